//! The types of the ops that hold nested graphs.

use super::{at_least, check_type};
use crate::error::{ensure, label};
use crate::limits::check_nesting;
use crate::wording::counted;
use crate::{
    BackwardInputs, BackwardOutputs, DType, Error, Graph, If, MAX_TENSOR_BYTES, Port, Result, Scan,
    ScanBackward, TensorType, While,
};

pub fn scan(scan: &Scan, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
    let (body, length) = (&*scan.body, scan.length);
    check_nesting(1 + body.nesting())?;
    check_input_count("the body", body, operands)?;
    ensure!(length <= MAX_TENSOR_BYTES, "{length} steps are past the limit of {MAX_TENSOR_BYTES}");
    check_groups(scan, operands.len())?;
    let (carries, given) = (scan.carries, body.outputs().len());
    ensure!(carries <= given, "the body takes {carries} carries, and gives {given}");

    let (types, inputs) = (scan.inputs(operands), scan.inputs(body.inputs()));
    let outputs = scan.outputs(body.outputs());
    let one_step = |port: &Port| body.ty(port.value).clone();
    let all_steps = |port: &Port| stacked(length, body.ty(port.value));
    check_ports("constant", &inputs.constants, one_step, &types.constants)?;
    check_ports("carry", &inputs.carries, one_step, &types.carries)?;
    check_ports("per-step input", &inputs.per_step, all_steps, &types.per_step)?;
    check_carries_keep_their_types(body, &inputs.carries, &outputs.carries)?;
    Ok(outputs.carries.iter().map(one_step).chain(outputs.per_step.iter().map(all_steps)).collect())
}

pub fn scan_backward(sweep: &ScanBackward, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
    let (forward, backward) = (&sweep.forward, &*sweep.backward);
    let (body, length) = (&*forward.body, forward.length);
    let (taken, cotangents, found) = (body.inputs().len(), sweep.cotangents, operands.len());
    ensure!(
        taken.saturating_add(cotangents) == found,
        "the body takes {taken} inputs and there are {cotangents} cotangents, found {found} operands"
    );
    check_groups(forward, taken)?;
    let intervals = &sweep.intervals;
    ensure!(
        intervals.is_sorted_by(|a, b| a >= b) && !intervals.contains(&0),
        "expected intervals of at least 1 in descending order, found {intervals:?}"
    );

    let (types, ports) = (sweep.inputs(operands), forward.inputs(body.inputs()));
    let one_step = |port: &Port| body.ty(port.value);
    let mut of_scan = forward.inputs(&operands[..taken]);
    if let Some(&interval) = intervals.first() {
        let checkpoints = |port: &Port| stacked(length.div_ceil(interval), one_step(port));
        check_ports("the checkpoints of carry", &ports.carries, checkpoints, &types.carries)?;
        of_scan.carries = ports.carries.iter().map(one_step).collect();
    }
    scan(forward, &of_scan.flatten())?;

    let step = BackwardInputs {
        carries: Vec::new(),
        per_step: ports.per_step.iter().map(one_step).collect(),
        residuals: forward.outputs(body.outputs()).per_step.iter().map(one_step).collect(),
        ..types
    };
    check_call("the backward step", backward, &step.flatten())?;
    let (sums, given) = (sweep.sums, backward.outputs().len());
    ensure!(
        cotangents.saturating_add(sums) <= given,
        "expected {cotangents} cotangents and {sums} sums from the backward step, found {given} results"
    );
    let carried = sweep.step_inputs(backward.inputs()).cotangents;
    check_carries_keep_their_types(backward, &carried, backward.outputs())?;
    let outputs = sweep.outputs(&output_types(backward));
    for sum in &outputs.sums {
        ensure!(sum.dtype.is_float(), "expected floats as a sum, found {sum}");
    }
    let per_step = outputs.per_step.iter().map(|ty| stacked(length, ty)).collect();
    Ok(BackwardOutputs { per_step, ..outputs }.flatten())
}

pub fn while_loop(repeat: &While, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
    let (condition, body) = (&*repeat.condition, &*repeat.body);
    check_call("the condition", condition, operands)?;
    check_call("the body", body, operands)?;
    let (constants, found) = (repeat.constants, operands.len());
    ensure!(constants <= found, "expected {constants} constants, found {found} operands");

    let answers = output_types(condition);
    ensure!(answers.len() == 1, "expected one result from the condition, found {}", answers.len());
    check_condition(&answers[0])?;
    let carries = repeat.inputs(body.inputs()).carries;
    let (taken, given) = (carries.len(), body.outputs().len());
    ensure!(taken == given, "the body takes {}, and gives {given}", counted(taken, "carry"));
    check_carries_keep_their_types(body, &carries, body.outputs())?;
    Ok(output_types(body))
}

pub fn if_else(branch: &If, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
    let ([condition], arguments) = at_least(operands)?;
    check_condition(condition)?;
    check_call("the then branch", &branch.then_branch, arguments)?;
    check_call("the else branch", &branch.else_branch, arguments)?;
    let (results, others) = (output_types(&branch.then_branch), output_types(&branch.else_branch));
    let (count, other_count) = (results.len(), others.len());
    ensure!(
        count == other_count,
        "one branch gives {}, and the other {other_count}",
        counted(count, "result")
    );
    for (position, (ty, other)) in results.iter().zip(&others).enumerate() {
        ensure!(ty == other, "result {position} is {ty} in one branch, and {other} in the other");
    }
    Ok(results)
}

fn output_types(graph: &Graph) -> Vec<TensorType> {
    graph.outputs().iter().map(|port| graph.ty(port.value).clone()).collect()
}

fn stacked(length: usize, ty: &TensorType) -> TensorType {
    TensorType::new(ty.dtype, [&[length], &ty.shape[..]].concat())
}

fn check_groups(scan: &Scan, operands: usize) -> Result<()> {
    let (constants, carries) = (scan.constants, scan.carries);
    ensure!(
        constants.saturating_add(carries) <= operands,
        "expected {constants} constants and {carries} carries, found {operands} operands"
    );
    Ok(())
}

fn check_condition(found: &TensorType) -> Result<()> {
    check_type("the condition", &TensorType::new(DType::Bool, []), found)
}

fn check_call(role: &str, graph: &Graph, operands: &[&TensorType]) -> Result<()> {
    check_nesting(1 + graph.nesting())?;
    check_input_count(role, graph, operands)?;
    let ty = |port: &Port| graph.ty(port.value).clone();
    check_ports(&format!("{role}'s input"), graph.inputs(), ty, operands)
}

fn check_input_count(role: &str, graph: &Graph, operands: &[&TensorType]) -> Result<()> {
    let (expected, found) = (graph.inputs().len(), operands.len());
    ensure!(
        expected == found,
        "{role} takes {}, found {}",
        counted(expected, "input"),
        counted(found, "operand")
    );
    Ok(())
}

fn check_ports(
    role: &str,
    ports: &[Port],
    expected: impl Fn(&Port) -> TensorType,
    operands: &[&TensorType],
) -> Result<()> {
    for (position, (port, found)) in ports.iter().zip(operands).enumerate() {
        check_type(&format!("{role} {}", label(&port.name, position)), &expected(port), found)?;
    }
    Ok(())
}

fn check_carries_keep_their_types(body: &Graph, inputs: &[Port], outputs: &[Port]) -> Result<()> {
    for (position, (input, output)) in inputs.iter().zip(outputs).enumerate() {
        let (before, after) = (body.ty(input.value), body.ty(output.value));
        if before == after {
            continue;
        }
        let (changed, advice) = if before.shape == after.shape {
            ("element type", "convert the new value back")
        } else {
            ("shape", "return a value that grows as a per-step output")
        };
        let named_source = body.producer(output.value).filter(|node| !node.name.is_empty());
        let source =
            named_source.map_or(String::new(), |node| format!(", from node {:?}", node.name));
        return Err(Error::Invalid(format!(
            "the body changes the {changed} of carry {}\n  \
             it goes in as {before} and comes out as {after}{source}\n  \
             help: a carry keeps its {changed}; {advice}",
            label(&input.name, position)
        )));
    }
    Ok(())
}
