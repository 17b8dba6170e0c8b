//! Finds the step of a loop at which a difference or a NaN begins.

use rlx_ir::{Builder, Direction, Graph, Op, Scan, SliceRange, Tensor, TensorType, Value, While};

use super::Finding;
use super::agreement::first_nan;
use super::interpreter::Interpreter;
use super::search::{Search, Sought, bisect, graph_of};
use crate::Result;

const DRIFT_HELP: &str = "help: this step agrees when it starts from the interpreter's carries, so \
                          rounding has added up over the steps before it";

/// What the body takes and gives at one step, in the interpreter.
struct Step {
    /// See [`Place::step`](super::Place::step).
    number: usize,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl Search<'_> {
    /// The step of a `Scan` or a `While`, and the place in its body.
    pub(super) fn in_loop(
        self,
        op: &Op,
        operands: &[Tensor],
    ) -> Result<(Option<usize>, Option<Finding>)> {
        let (body, steps) = match op {
            Op::Scan(scan) => (&scan.body, scan_steps(self.interpreter, scan, operands)?),
            Op::While(repeat) => (&repeat.body, while_steps(self.interpreter, repeat, operands)?),
            other => unreachable!("{} is not a loop", other.name()),
        };
        let found = match self.sought {
            Sought::Nan => {
                let has_nan = |step: &&Step| step.outputs.iter().any(|y| first_nan(y).is_some());
                steps.iter().find(has_nan).map(|step| (step, None))
            }
            Sought::Difference(..) => {
                let found = bisect(steps.len(), |count| {
                    if count == 0 {
                        return Ok(None);
                    }
                    let wanted = results_after(op, &steps[..count])?;
                    self.difference_in(&first_steps(op, operands, count)?, operands, &wanted)
                })?;
                found.map(|(count, (_, detail))| (&steps[count - 1], Some(detail)))
            }
        };
        let Some((step, detail)) = found else { return Ok((None, None)) };
        let drift = detail
            .map(|detail| Finding { path: Vec::new(), detail: format!("{detail}\n{DRIFT_HELP}") });
        Ok((Some(step.number), self.within(&self.interpret(body, &step.inputs)?)?.or(drift)))
    }
}

fn scan_steps(interpreter: &Interpreter, scan: &Scan, operands: &[Tensor]) -> Result<Vec<Step>> {
    let (operands, mut steps) = (scan.inputs(operands), Vec::new());
    let mut carries = operands.carries;
    for count in 0..scan.length {
        let number =
            if scan.direction == Direction::Forward { count } else { scan.length - 1 - count };
        let mut inputs = [&operands.constants[..], &carries].concat();
        for stack in &operands.per_step {
            let mut ranges: Vec<SliceRange> =
                stack.shape().iter().map(|&n| (0..n).into()).collect();
            ranges[0] = (number..number + 1).into();
            let row = interpreter.evaluate(&Op::Slice { ranges }, std::slice::from_ref(stack))?;
            inputs.push(row[0].reshaped(&stack.shape()[1..])?);
        }
        let outputs = interpreter.interpret(&scan.body, &inputs)?;
        carries = scan.outputs(&outputs).carries;
        steps.push(Step { number, inputs, outputs });
    }
    Ok(steps)
}

fn while_steps(
    interpreter: &Interpreter,
    repeat: &While,
    operands: &[Tensor],
) -> Result<Vec<Step>> {
    let (constants, mut inputs) = (repeat.inputs(operands).constants, operands.to_vec());
    let mut steps = Vec::new();
    while interpreter.interpret(&repeat.condition, &inputs)?[0].to_i64()[0] != 0 {
        let outputs = interpreter.interpret(&repeat.body, &inputs)?;
        let next = [&constants[..], &outputs].concat();
        steps.push(Step {
            number: steps.len(),
            inputs: std::mem::replace(&mut inputs, next),
            outputs,
        });
    }
    Ok(steps)
}

/// The results of a loop that ends after these steps, of which there is at least one.
fn results_after(op: &Op, steps: &[Step]) -> Result<Vec<Tensor>> {
    let mut results = steps[steps.len() - 1].outputs.clone();
    let Op::Scan(scan) = op else { return Ok(results) };
    let mut rows: Vec<&Step> = steps.iter().collect();
    rows.sort_by_key(|step| step.number);
    for (position, stack) in results.iter_mut().enumerate().skip(scan.carries) {
        let bytes: Vec<&[u8]> = rows.iter().map(|step| step.outputs[position].bytes()).collect();
        let ty = TensorType::new(stack.dtype(), [&[steps.len()], stack.shape()].concat());
        *stack = Tensor::from_bytes(ty, &bytes.concat())?;
    }
    Ok(results)
}

/// The graph that takes a loop's operands, and ends it after `count` steps.
fn first_steps(op: &Op, operands: &[Tensor], count: usize) -> rlx_ir::Result<Graph> {
    graph_of(operands, |b, inputs| match op {
        Op::Scan(scan) => first_steps_of_scan(b, scan, inputs, count),
        Op::While(repeat) => {
            let mut results = b.inline(&rlx_opt::first_steps(repeat, count)?, inputs)?;
            results.pop();
            Ok(results)
        }
        other => unreachable!("{} is not a loop", other.name()),
    })
}

fn first_steps_of_scan(
    b: &mut Builder,
    scan: &Scan,
    operands: &[Value],
    count: usize,
) -> rlx_ir::Result<Vec<Value>> {
    let first = if scan.direction == Direction::Forward { 0 } else { scan.length - count };
    let mut operands = scan.inputs(operands);
    for stack in &mut operands.per_step {
        *stack = b.slice_axis(*stack, 0, first..first + count)?;
    }
    b.push(Op::Scan(Scan { length: count, ..scan.clone() }), &operands.flatten())
}
