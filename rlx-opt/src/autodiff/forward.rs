//! Forward mode: each value travels with its tangent, through loops and branches too.
//!
//!     scan(h; x) { h * x }   =>   scan(h, dh; x, dx) { h * x, dh * x + h * dx }

use rlx_ir::{Builder, Graph, If, Op, Result, Scan, ScanInputs, ScanOutputs, Value, While};

use super::tangent::{Primal, tangent};
use super::{as_recurrence, or_zeros};
use crate::flow::{Flow, Passing};
use crate::rewrite::placed;

/// A value and its tangent.
#[derive(Clone, Copy)]
pub struct Dual {
    pub value: Value,
    pub tangent: Option<Value>,
}

impl Dual {
    pub fn constant(value: Value) -> Dual {
        Dual { value, tangent: None }
    }

    pub fn values(duals: &[Dual]) -> Vec<Value> {
        duals.iter().map(|dual| dual.value).collect()
    }
}

/// Copies a graph, and gives its outputs with their tangents.
pub fn push_forward(graph: &Graph, arguments: &[Dual], out: &mut Builder) -> Result<Vec<Dual>> {
    let seeds = graph.values().zip(arguments).filter(|(_, dual)| dual.tangent.is_some());
    let varied = Flow::new(graph, Passing::Derivative).downstream(seeds.map(|(input, _)| input));
    let mut duals = arguments.to_vec();
    let read = |duals: &[Dual], values: &[Value]| -> Vec<Dual> {
        let dual = |&value: &Value| match duals[value.index()] {
            dual if varied[value] => dual,
            dual => Dual::constant(dual.value),
        };
        values.iter().map(dual).collect()
    };
    for node in graph.nodes() {
        let (operands, varies) = (read(&duals, &node.operands), varied.flags(&node.results));
        out.set_name(node.name.clone());
        duals.extend(push_node(&node.op, &operands, &varies, out)?);
    }
    Ok(read(&duals, &graph.output_values()))
}

/// `varies` says which results need a tangent.
fn push_node(op: &Op, operands: &[Dual], varies: &[bool], out: &mut Builder) -> Result<Vec<Dual>> {
    let values = Dual::values(operands);
    if !varies.contains(&true) {
        return Ok(out.push(op.clone(), &values)?.into_iter().map(Dual::constant).collect());
    }
    if let Some(recurrence) = as_recurrence(op, &values, out)? {
        return push_forward(&recurrence, operands, out);
    }
    match op {
        Op::Scan(scan) => push_scan(scan, operands, varies, out),
        Op::While(repeat) => push_while(repeat, operands, varies, out),
        Op::If(branch) => push_if(branch, operands, varies, out),
        _ => {
            let results = out.push(op.clone(), &values)?;
            let tangents: Vec<_> = operands.iter().map(|dual| dual.tangent).collect();
            let tangents =
                tangent(Primal { op, operands: &values, results: &results }, &tangents, out)?;
            let dual = |(value, tangent)| Dual { value, tangent };
            Ok(results.into_iter().zip(tangents).map(dual).collect())
        }
    }
}

fn push_scan(
    scan: &Scan,
    operands: &[Dual],
    varies: &[bool],
    out: &mut Builder,
) -> Result<Vec<Dual>> {
    let (operands, varies) = (scan.inputs(operands), scan.outputs(varies));
    let input_varies: Vec<bool> = operands.per_step.iter().map(|x| x.tangent.is_some()).collect();
    let carries = pack(&operands.carries, &varies.carries, out)?;
    let per_step = pack(&operands.per_step, &input_varies, out)?;
    let results =
        out.scan_with(scan.length, scan.direction, &carries, &per_step, |out, h, x| {
            let (carries, per_step) = (unpack(h, &varies.carries), unpack(x, &input_varies));
            let inputs = ScanInputs { constants: operands.constants, carries, per_step };
            let outputs = scan.outputs(&push_forward(&scan.body, &inputs.flatten(), out)?);
            Ok(ScanOutputs {
                carries: pack(&outputs.carries, &varies.carries, out)?,
                per_step: pack(&outputs.per_step, &varies.per_step, out)?,
            })
        })?;
    let carries = unpack(&results.carries, &varies.carries);
    Ok(ScanOutputs { carries, per_step: unpack(&results.per_step, &varies.per_step) }.flatten())
}

fn push_while(
    repeat: &While,
    operands: &[Dual],
    varies: &[bool],
    out: &mut Builder,
) -> Result<Vec<Dual>> {
    let operands = repeat.inputs(operands);
    let inputs = |carries: &[Value]| [operands.constants.clone(), unpack(carries, varies)].concat();
    let carries = pack(&operands.carries, varies, out)?;
    let results = out.while_loop(
        &carries,
        |out, carries| Ok(out.inline(&repeat.condition, &Dual::values(&inputs(carries)))?[0]),
        |out, carries| pack(&push_forward(&repeat.body, &inputs(carries), out)?, varies, out),
    )?;
    Ok(unpack(&results, varies))
}

fn push_if(
    branch: &If,
    operands: &[Dual],
    varies: &[bool],
    out: &mut Builder,
) -> Result<Vec<Dual>> {
    let side =
        |graph, out: &mut Builder| pack(&push_forward(graph, &operands[1..], out)?, varies, out);
    let results = out.if_else(
        operands[0].value,
        |out| side(&branch.then_branch, out),
        |out| side(&branch.else_branch, out),
    )?;
    Ok(unpack(&results, varies))
}

/// The values, and then the tangents of those that vary.
fn pack(duals: &[Dual], varies: &[bool], out: &mut Builder) -> Result<Vec<Value>> {
    let mut packed = Dual::values(duals);
    for (dual, _) in duals.iter().zip(varies).filter(|(_, varies)| **varies) {
        packed.push(or_zeros(dual.tangent, dual.value, out)?);
    }
    Ok(packed)
}

fn unpack(packed: &[Value], varies: &[bool]) -> Vec<Dual> {
    let (values, tangents) = packed.split_at(varies.len());
    let tangents = placed(varies, tangents);
    values.iter().zip(tangents).map(|(&value, tangent)| Dual { value, tangent }).collect()
}
