//! Adds a term that is nearly all zeros in place, as the gradient of an indexed table is.
//!
//!     scan(s; u, i) { s + scatter(0, u, i) }   =>   s + scan(0; u, i) { scatter(t, u, i) }

use rlx_ir::{Builder, Graph, Op, Result, Value};

use super::sums::{keep_own_totals, peel};
use crate::rewrite::{Copier, Site};
use crate::sparse::{self, is_sparse};

pub(crate) fn add_in_place(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let Op::Scan(scan) = site.op else { return Ok(None) };
    let test = |term| is_sparse(&*scan.body, peel(&scan.body, term, |_| false).0);
    let add = |body: &Graph, term, copy: &Copier<'_>, total, out: &mut Builder| {
        let node = body.producer(term).expect("a sparse term is an update");
        sparse::add(total, &node.op, &copy.all(&node.operands), out)
    };
    keep_own_totals(scan, site.operands, test, |_| false, add, out)
}
