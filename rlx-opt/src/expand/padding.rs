//! Turns the padding that a window slides over into concatenations. What is padded is then computed
//! straight into its place, and only the border is filled.
//!
//!     convolution(pad(relu(y), 0), w)   =>   convolution(concat(0, relu(y), 0), w)

use rlx_ir::{Builder, Graph, Op, Padding, Result, Value};

use crate::rewrite::everywhere;

/// Each border is a loop of its own, which costs about what copying this many elements does.
const MIN_ELEMENTS: usize = 4096;

/// Rewrites the padded operand of each convolution and window reduction.
pub fn pad_in_place(graph: &Graph) -> Result<Graph> {
    everywhere(graph, &mut |site, out| {
        if !matches!(site.op, Op::Convolution { .. } | Op::WindowReduce { .. }) {
            return Ok(None);
        }
        let Some(pad) = out.producer(site.operands[0]) else { return Ok(None) };
        let (Op::Pad { padding }, &[x, fill]) = (pad.op.clone(), &pad.operands[..]) else {
            return Ok(None);
        };
        if out.ty(x).elements() < MIN_ELEMENTS || padding.iter().any(|axis| axis.between > 0) {
            return Ok(None);
        }
        let mut operands = site.operands.to_vec();
        operands[0] = with_borders(x, fill, &padding, out)?;
        out.push(site.op.clone(), &operands).map(Some)
    })
}

fn with_borders(mut x: Value, fill: Value, all: &[Padding], out: &mut Builder) -> Result<Value> {
    for (axis, padding) in all.iter().enumerate().rev() {
        let mut border = |width: usize| {
            let mut shape = out.shape(x).to_vec();
            shape[axis] = width;
            (width > 0).then(|| out.broadcast(fill, &shape, &[])).transpose()
        };
        let parts = [border(padding.before)?, Some(x), border(padding.after)?];
        if let parts @ [_, _, ..] = &parts.into_iter().flatten().collect::<Vec<_>>()[..] {
            x = out.apply(Op::Concat { axis }, parts)?;
        }
    }
    Ok(x)
}
