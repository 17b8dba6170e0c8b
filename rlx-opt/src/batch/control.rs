//! Batches loops and branches. The batch's axis goes inside a loop, and so after a scan's own.

use rlx_ir::{
    Builder, Direction, If, Op, ReduceOp, Result, Scan, ScanInputs, ScanOutputs, Value, While,
};

use super::{Operand, batch_graph, flagged, flags, spread, values};
use crate::flow::{Flow, Passing};
use crate::rewrite::{kept, may_diverge, put_back};

pub fn scan(
    scan: &Scan,
    operands: &[Operand],
    wanted: &[bool],
    size: usize,
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let (operands, wanted) = (scan.inputs(operands), scan.outputs(wanted));
    let carries = conform(&operands.carries, &wanted.carries, size, out)?;
    let per_step = exchange_axes(&operands.per_step, out)?;
    let results =
        out.scan_with(scan.length, scan.direction, &carries, &per_step, |out, h, x| {
            let inputs = ScanInputs {
                constants: operands.constants,
                carries: flagged(h, &wanted.carries),
                per_step: flagged(x, &flags(&operands.per_step)),
            };
            let outputs = scan.outputs(&batch_graph(&scan.body, &inputs.flatten(), size, out)?);
            Ok(ScanOutputs {
                carries: conform(&outputs.carries, &wanted.carries, size, out)?,
                per_step: conform(&outputs.per_step, &wanted.per_step, size, out)?,
            })
        })?;
    let per_step = exchange_axes(&flagged(&results.per_step, &wanted.per_step), out)?;
    Ok(ScanOutputs { per_step, ..results }.flatten())
}

/// With a batched condition it runs until every member is done, and holds those that are.
pub fn while_loop(
    repeat: &While,
    operands: &[Operand],
    wanted: &[bool],
    size: usize,
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let grouped = repeat.inputs(operands);
    let condition = &*repeat.condition;
    let seeds = kept(&condition.input_values(), &[&flags(&grouped.constants), wanted].concat());
    let batched = Flow::new(condition, Passing::Dependence).downstream(seeds);
    let stops_apart = batched.any(&condition.output_values());
    if stops_apart && repeat.body.nodes().iter().any(|node| may_diverge(&node.op)) {
        return one_by_one(Op::While(repeat.clone()), operands, size, out);
    }

    let run = |graph, carries: &[Value], out: &mut Builder| {
        let inputs = [grouped.constants.clone(), flagged(carries, wanted)].concat();
        batch_graph(graph, &inputs, size, out)
    };
    let any_goes_on = |out: &mut Builder, carries: &[Value]| {
        let goes_on = run(condition, carries, out)?[0].value;
        if stops_apart { out.reduce(ReduceOp::Max, goes_on, &[0]) } else { Ok(goes_on) }
    };
    let step = |out: &mut Builder, carries: &[Value]| {
        let mut next = conform(&run(&repeat.body, carries, out)?, wanted, size, out)?;
        if stops_apart {
            let goes_on = run(condition, carries, out)?[0].value;
            for (next, &held) in next.iter_mut().zip(carries) {
                let shape = out.shape(held).to_vec();
                let goes_on = out.broadcast(goes_on, &shape, &[0])?;
                *next = out.select(goes_on, *next, held)?;
            }
        }
        Ok(next)
    };
    let carries = conform(&grouped.carries, wanted, size, out)?;
    out.while_loop(&carries, any_goes_on, step)
}

/// With a batched condition each member takes its own branch. Computing both would let a NaN from
/// the other reach its gradient, and the optimiser still does so later where they are cheap.
pub fn if_else(
    branch: &If,
    operands: &[Operand],
    wanted: &[bool],
    size: usize,
    out: &mut Builder,
) -> Result<Vec<Value>> {
    if operands[0].batched {
        return one_by_one(Op::If(branch.clone()), operands, size, out);
    }
    let side = |graph, out: &mut Builder| {
        conform(&batch_graph(graph, &operands[1..], size, out)?, wanted, size, out)
    };
    out.if_else(
        operands[0].value,
        |out| side(&branch.then_branch, out),
        |out| side(&branch.else_branch, out),
    )
}

/// A scan over the batch.
pub fn one_by_one(
    op: Op,
    operands: &[Operand],
    size: usize,
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let (mut arguments, batched) = (values(operands), flags(operands));
    let stacks = kept(&arguments, &batched);
    let results = out.scan_with(size, Direction::Forward, &[], &stacks, |out, _, members| {
        put_back(&mut arguments, &batched, members);
        Ok(ScanOutputs { carries: Vec::new(), per_step: out.push(op, &arguments)? })
    })?;
    Ok(results.per_step)
}

/// Gives the new axis to each operand that is `wanted` with it. No other has it.
fn conform(
    operands: &[Operand],
    wanted: &[bool],
    size: usize,
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let one =
        |(&x, &wanted): (&Operand, _)| if wanted { spread(x, size, out) } else { Ok(x.value) };
    operands.iter().zip(wanted).map(one).collect()
}

/// Exchanges the axis of the batch with that of the steps.
fn exchange_axes(stacks: &[Operand], out: &mut Builder) -> Result<Vec<Value>> {
    stacks
        .iter()
        .map(|x| if x.batched { out.move_axis(x.value, 0, 1) } else { Ok(x.value) })
        .collect()
}
