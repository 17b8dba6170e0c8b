//! The types of the ops that hold nested graphs.

use super::{at_least, check_type};
use crate::error::{ensure, label};
use crate::limits::check_nesting;
use crate::{DType, Error, Graph, If, MAX_TENSOR_BYTES, Port, Result, Scan, TensorType, While};

pub fn scan(scan: &Scan, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
    let (body, length) = (&*scan.body, scan.length);
    check_nesting(1 + nesting(body))?;
    check_input_count("the body", body, operands)?;
    ensure!(length <= MAX_TENSOR_BYTES, "{length} steps are past the limit of {MAX_TENSOR_BYTES}");
    let (constants, carries) = (scan.constants, scan.carries);
    ensure!(
        constants.saturating_add(carries) <= operands.len(),
        "expected {constants} constants and {carries} carries, found {} operands",
        operands.len()
    );
    let given = body.outputs().len();
    ensure!(carries <= given, "the body takes {carries} carries, and gives {given}");

    let (types, inputs) = (scan.inputs(operands), scan.inputs(body.inputs()));
    let outputs = scan.outputs(body.outputs());
    let one_step = |port: &Port| body.ty(port.value).clone();
    let all_steps = |port: &Port| {
        let ty = body.ty(port.value);
        TensorType::new(ty.dtype, [&[length], &ty.shape[..]].concat())
    };
    check_ports("constant", &inputs.constants, one_step, &types.constants)?;
    check_ports("carry", &inputs.carries, one_step, &types.carries)?;
    check_ports("per-step input", &inputs.per_step, all_steps, &types.per_step)?;
    check_carries_keep_their_types(body, &inputs.carries, &outputs.carries)?;
    Ok(outputs.carries.iter().map(one_step).chain(outputs.per_step.iter().map(all_steps)).collect())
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
    ensure!(taken == given, "the body takes {taken} carries, and gives {given}");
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
    ensure!(count == other_count, "one branch gives {count} results, and the other {other_count}");
    for (position, (ty, other)) in results.iter().zip(&others).enumerate() {
        ensure!(ty == other, "result {position} is {ty} in one branch, and {other} in the other");
    }
    Ok(results)
}

/// How many levels of graphs lie below this one. Every graph was checked, so the recursion is short.
fn nesting(graph: &Graph) -> usize {
    let nested = graph.nodes().iter().flat_map(|node| node.op.graphs());
    nested.map(|graph| 1 + nesting(graph)).max().unwrap_or(0)
}

fn output_types(graph: &Graph) -> Vec<TensorType> {
    graph.outputs().iter().map(|port| graph.ty(port.value).clone()).collect()
}

fn check_condition(found: &TensorType) -> Result<()> {
    check_type("the condition", &TensorType::new(DType::Bool, []), found)
}

fn check_call(role: &str, graph: &Graph, operands: &[&TensorType]) -> Result<()> {
    check_nesting(1 + nesting(graph))?;
    check_input_count(role, graph, operands)?;
    let ty = |port: &Port| graph.ty(port.value).clone();
    check_ports(&format!("{role}'s input"), graph.inputs(), ty, operands)
}

fn check_input_count(role: &str, graph: &Graph, operands: &[&TensorType]) -> Result<()> {
    let (expected, found) = (graph.inputs().len(), operands.len());
    ensure!(expected == found, "{role} takes {expected} inputs, found {found} operands for them");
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
