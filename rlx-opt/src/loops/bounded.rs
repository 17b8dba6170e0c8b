//! Takes a bounded number of a `While`'s steps, so that whoever repeats that can stop in between.
//!
//!     while(h) test { f(h) }   =>   h, n = while(h, 0) test && n < 1000 { f(h), n + 1 }; h, n == 1000

use rlx_ir::{BinaryOp, Builder, CompareOp, DType, Graph, Result, Value, While};

use crate::rewrite::finish_body;
use crate::signature::copy_inputs;

/// A graph with the operands of a loop, that gives its carries after at most `steps` steps, and then
/// whether it took them all. `steps` is from 1 to `i32::MAX`.
pub fn first_steps(repeat: &While, steps: usize) -> Result<Graph> {
    let mut out = Builder::new();
    let operands = repeat.inputs(&copy_inputs(&repeat.body, &mut out)?);
    let count = operands.carries.len();
    let arguments = |state: &[Value]| [&operands.constants, &state[..count]].concat();
    let limit = |out: &mut Builder| out.scalar(DType::I32, steps as f64);
    let test = |out: &mut Builder, state: &[Value]| {
        let (goes_on, limit) = (out.inline(&repeat.condition, &arguments(state))?[0], limit(out));
        let has_time = out.compare(CompareOp::Lt, state[count], limit)?;
        out.binary(BinaryOp::And, goes_on, has_time)
    };
    let step = |out: &mut Builder, state: &[Value]| {
        let (mut next, one) =
            (out.inline(&repeat.body, &arguments(state))?, out.scalar(DType::I32, 1.0));
        next.push(out.add(state[count], one)?);
        Ok(next)
    };
    let start = [&operands.carries[..], &[out.scalar(DType::I32, 0.0)]].concat();
    let mut results = out.while_loop(&start, test, step)?;
    let limit = limit(&mut out);
    results[count] = out.compare(CompareOp::Eq, results[count], limit)?;
    finish_body(out, results)
}
