//! Runs a long scan in blocks whose sums start from nothing, so that no total takes many small terms.
//!
//!     scan(s; x[100000]) { s + x }   =>   scan(s; x[25, 4000]) { s + scan(0; x) { t + x } }

use rlx_ir::{Builder, Graph, Name, Op, Result, Scan};

use super::blocks::{Blocks, Run};
use super::sums::sums;
use crate::rewrite::{EMPTY_SUM, graph_of_scan};

/// A sum over more than twice so many steps is taken in blocks, so that its error stays small.
pub(crate) const SUM_STEPS: usize = 4096;

/// A graph with the operands and the results of a scan, if that is long and adds things up.
pub fn sums_in_blocks(scan: &Scan, name: &Name) -> Result<Option<Graph>> {
    let mut sums = sums(scan);
    sums.retain(|sum| !sum.terms.is_empty());
    if scan.length <= 2 * SUM_STEPS || sums.is_empty() {
        return Ok(None);
    }
    let graph = graph_of_scan(scan, name, |operands, out| {
        let block = |run: Run<'_>, out: &mut Builder| {
            let mut start = run.carries.to_vec();
            for sum in &sums {
                start[sum.carry] = out.full(out.ty(start[sum.carry]).clone(), EMPTY_SUM)?;
            }
            let op = Op::Scan(Scan { length: run.length, ..scan.clone() });
            let results = out.push(op, &[&operands.constants, &start, run.per_step].concat())?;
            let mut results = scan.outputs(&results);
            for sum in &sums {
                let total = &mut results.carries[sum.carry];
                *total = out.add(run.carries[sum.carry], *total)?;
            }
            Ok(results)
        };
        let (carries, per_step) = (&operands.carries, &operands.per_step);
        let all = Run { length: scan.length, carries, per_step, per_block: &[] };
        Blocks::near(scan.length, SUM_STEPS, scan.direction).run(scan.direction, all, &block, out)
    })?;
    Ok(Some(graph))
}
