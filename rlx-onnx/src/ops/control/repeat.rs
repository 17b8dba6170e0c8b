//! Loop: a scan if the number of steps can be known, and a while loop otherwise.
//!
//! The body is imported once, as a closed graph, and then copied into whichever form it takes.

use std::sync::Arc;

use rlx_ir::{
    BinaryOp, Builder, CompareOp, DType, Direction, Graph, Op, ScanOutputs, Tensor, Value,
};

use super::as_condition;
use super::body::Body;
use super::rows::{StepOverRows, take_rows};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::import::{Call, Item};
use crate::ops::layout::merge_axes;
use crate::ops::numbers::{Numbers, as_scalar};

/// A Loop node's operands, and one step of it.
pub(super) struct Loop {
    /// The most steps, an i64 scalar.
    pub limit: Option<Value>,
    /// Whether the first step runs.
    pub starts: Value,
    /// The first state: the step's number, then the node's carries that are tensors.
    pub initial: Vec<Value>,
    /// Takes `captures` and a state. Gives the next state, whether to go on, and per-step outputs.
    pub step: Arc<Graph>,
    captures: Vec<Value>,
    /// Whether the body never ends the loop.
    always_goes_on: bool,
}

/// What one step gives.
pub(super) struct Step {
    pub state: Vec<Value>,
    pub goes_on: Value,
    pub per_step: Vec<Value>,
}

pub fn repeat(b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    let carries = (2..call.node.inputs.len()).map(|position| call.item(position));
    let mut carries: Vec<Item> = carries.collect::<Result<_>>()?;
    for (carry, name) in carries.iter().zip(call.node.inputs.iter().skip(2)) {
        let can_be_carried = matches!(carry, Item::Tensor(_) | Item::Sequence(_));
        ensure!(can_be_carried, "carry {name:?}: expected a tensor, found {}", carry.kind());
    }
    let sequences = carries.iter().filter(|carry| carry.tensor().is_none()).count();
    let is_stacking =
        sequences > 0 || call.node.outputs.iter().skip(carries.len()).any(|name| !name.is_empty());

    let mut results = tensor_results(b, call, &carries, is_stacking)?;
    let mut appended = results.split_off(results.len() - sequences).into_iter();
    let mut results = results.into_iter().map(Item::Tensor);
    for carry in &mut carries {
        match carry {
            Item::Sequence(sequence) => {
                let blocks = appended.next().expect("each sequence has a per-step output");
                let rows = merge_axes(b, blocks, 0)?;
                sequence.extend(b, rows)?;
            }
            _ => *carry = results.next().expect("each carry has a last value"),
        }
    }
    Ok(carries.into_iter().chain(results).collect())
}

/// The last carries that are tensors, and the per-step outputs of [`Body::import`] if they are read.
fn tensor_results(
    b: &mut Builder,
    call: &mut Call,
    carries: &[Item],
    is_stacking: bool,
) -> Result<Vec<Value>> {
    let mark = call.importer.windows.mark();
    let repeat = Loop::import(b, call, carries, is_stacking)?;
    let has_windows = call.importer.windows.any_since(mark);
    let is_differentiable = call.importer.is_differentiable;

    // Where a while loop will do, a length is not worth a stage, and a program for each value.
    let can_get: Test = if is_stacking || is_differentiable { knowable } else { pinnable };
    let mut length = repeat.stated_length(b, call, can_get)?;
    let mut most_steps = length;
    if length.is_none() && (is_stacking || has_windows) {
        let count = repeat.as_while(b, repeat.limit, &repeat.deciding_state())?[0];
        if !is_stacking && !pinnable(b, call, count) {
            let limit = repeat.known_limit(b, call, can_get)?;
            most_steps = limit.filter(|&steps| call.importer.windows.fit_for(mark, steps));
        }
        let is_data = !pinnable(b, call, count) && knowable(b, call, count);
        if most_steps.is_none() && is_data && !is_differentiable {
            b.set_name(call.node.name.clone());
            let (steps, results) = repeat.in_rounds(b, &mut call.importer.known, is_stacking)?;
            call.importer.windows.close_loop(mark, steps);
            return Ok(results);
        }
        if most_steps.is_none() {
            length = counted_length(b, call, count, is_stacking)?;
            most_steps = length;
        }
    }
    if most_steps.is_none() && (has_windows || is_differentiable) {
        most_steps = repeat.known_limit(b, call, knowable)?;
    }
    call.importer.windows.close_loop(mark, most_steps.unwrap_or(usize::MAX));

    match length {
        Some(length) => repeat.as_scan(b, call, length),
        None => {
            let everything: Vec<usize> = (0..repeat.initial.len()).collect();
            let literal = most_steps.map(|steps| b.constant(Tensor::scalar(steps as i64)));
            Ok(repeat.as_while(b, literal.or(repeat.limit), &everything)?.split_off(1))
        }
    }
}

/// The value of `count`, which is the part of a loop that decides its length.
fn counted_length(
    b: &Builder,
    call: &mut Call,
    count: Value,
    is_stacking: bool,
) -> Result<Option<usize>> {
    match call.importer.known.require(b, count, "the number of steps") {
        Ok(steps) => Ok(Some(steps.to_i64()[0] as usize)),
        Err(error) if is_stacking => {
            Err(invalid!("the loop has per-step outputs or carries a sequence: {error}"))
        }
        // Without a length the windows may still fit, and their check says so if they do not.
        Err(_) => Ok(None),
    }
}

/// Whether a value can be had during the import, at a price that is worth it.
type Test = fn(&Builder, &mut Call, Value) -> bool;

fn pinnable(b: &Builder, call: &mut Call, value: Value) -> bool {
    call.importer.known.is_pinnable(b, value)
}

fn knowable(b: &Builder, call: &mut Call, value: Value) -> bool {
    call.importer.known.is_knowable(b, value)
}

impl Loop {
    fn import(
        b: &mut Builder,
        call: &mut Call,
        carries: &[Item],
        is_stacking: bool,
    ) -> Result<Loop> {
        let body =
            Body { graph: call.required("body")?, first_carry_input: 2, first_carry_output: 1 };
        let limit = call.optional_input(0).map(|limit| as_limit(b, limit)).transpose()?;
        let starts = call.optional_input(1).unwrap_or_else(|| b.scalar(DType::Bool, 1.0));
        let (condition_type, starts) = (b.ty(starts).clone(), as_condition(b, starts)?);
        let mut initial = vec![b.scalar(DType::I64, 0.0)];
        initial.extend(carries.iter().filter_map(Item::tensor));

        let mark = call.importer.windows.mark();
        let mut always_goes_on = false;
        let template = b.try_scan(1, Direction::Forward, &initial, &[], |b, state, _| {
            // A step runs only if the condition held.
            let held = b.full(condition_type, 1.0)?;
            let arguments = [&[state[0], held], &state[1..]].concat();
            let mut outputs = body.import(b, call, carries, &arguments)?;
            let goes_on = as_condition(b, outputs.per_step[0])?;
            outputs.per_step[0] = goes_on;
            let next_number = b.with(BinaryOp::Add, state[0], 1.0)?;
            outputs.carries.insert(0, next_number);

            let importer = &mut *call.importer;
            let known = &mut importer.known;
            importer.windows.follow_carry(b, known, mark, [initial[0], state[0], next_number])?;
            let answer = match is_stacking && known.is_pinnable(b, goes_on) {
                true => Some(known.require(b, goes_on, "the condition")?),
                false => known.constant(b, goes_on)?,
            };
            always_goes_on = answer.is_some_and(|answer| answer.to_i64() == [1]);
            Result::Ok(outputs)
        })?;
        ensure!(
            limit.is_some()
                || !always_goes_on
                || !pinnable(b, call, starts)
                || !holds(b, call, starts)?,
            "expected a trip count or a condition that can fail, found a loop that never ends"
        );

        let node = b.producer(template.carries[0]).expect("the scan was just added");
        let Op::Scan(scan) = &node.op else { unreachable!("a scan defines its results") };
        let (step, captures) = (scan.body.clone(), scan.inputs(&node.operands).constants);
        Ok(Loop { limit, starts, initial, step, captures, always_goes_on })
    }

    /// The trip count, if there is one and it can be known.
    fn known_limit(&self, b: &Builder, call: &mut Call, can_get: Test) -> Result<Option<usize>> {
        let Some(limit) = self.limit.filter(|&limit| can_get(b, call, limit)) else {
            return Ok(None);
        };
        let limit = call.importer.known.require(b, limit, "the trip count")?;
        Ok(Some(limit.to_i64()[0].max(0) as usize))
    }

    /// The number of steps, if the trip count and the first condition settle it.
    fn stated_length(&self, b: &Builder, call: &mut Call, can_get: Test) -> Result<Option<usize>> {
        if !self.always_goes_on || !can_get(b, call, self.starts) {
            return Ok(None);
        }
        let Some(limit) = self.known_limit(b, call, can_get)? else { return Ok(None) };
        Ok(Some(if holds(b, call, self.starts)? { limit } else { 0 }))
    }

    /// The places in the state of the step's number and of all that the condition depends on.
    fn deciding_state(&self) -> Vec<usize> {
        let (size, outputs) = (self.initial.len(), self.step.output_values());
        let mut is_needed = vec![false; self.step.value_count()];
        let mut pending = vec![outputs[0], outputs[size]];
        while let Some(value) = pending.pop() {
            if std::mem::replace(&mut is_needed[value.index()], true) {
                continue;
            }
            match (self.step.producer(value), value.index().checked_sub(self.captures.len())) {
                (Some(node), _) => pending.extend(&node.operands),
                (None, Some(place)) => pending.push(outputs[place]),
                (None, None) => {}
            }
        }
        (0..size).filter(|place| is_needed[self.captures.len() + place]).collect()
    }

    /// Adds a copy of `step`, which takes the captures and then `arguments`.
    pub fn add_step(
        &self,
        b: &mut Builder,
        step: &Graph,
        arguments: &[Value],
    ) -> rlx_ir::Result<Step> {
        let mut results = b.inline(step, &[&self.captures, arguments].concat())?;
        let rest = results.split_off(self.initial.len());
        Ok(Step { state: results, goes_on: rest[0], per_step: rest[1..].into() })
    }

    /// The node's results. The step's number is a carry, so that it takes no memory for each step.
    fn as_scan(&self, b: &mut Builder, call: &mut Call, length: usize) -> Result<Vec<Value>> {
        let StepOverRows { step, sequences } =
            take_rows(b, &mut call.importer.known, &self.step, &self.captures, length)?;
        b.set_name(call.node.name.clone());
        let body = |b: &mut Builder, state: &[Value], rows: &[Value]| {
            let Step { state, per_step, .. } = self.add_step(b, &step, &[state, rows].concat())?;
            Ok(ScanOutputs { carries: state, per_step })
        };
        let results = b.scan_with(length, Direction::Forward, &self.initial, &sequences, body)?;
        Ok(results.flatten().split_off(1))
    }

    /// Whether the step of this number runs, given what the step before it said.
    pub fn goes_on(
        b: &mut Builder,
        said: Value,
        number: Value,
        limit: Option<Value>,
    ) -> rlx_ir::Result<Value> {
        let Some(limit) = limit else { return Ok(said) };
        let is_within = b.compare(CompareOp::Lt, number, limit)?;
        b.binary(BinaryOp::And, said, is_within)
    }

    /// The last values of these places in the state. They depend on no others, and include place 0.
    fn as_while(
        &self,
        b: &mut Builder,
        limit: Option<Value>,
        places: &[usize],
    ) -> Result<Vec<Value>> {
        let carried = |state: &[Value], goes_on| {
            places.iter().map(|&place| state[place]).chain([goes_on]).collect::<Vec<_>>()
        };
        let condition = |b: &mut Builder, carries: &[Value]| {
            Loop::goes_on(b, carries[places.len()], carries[0], limit)
        };
        let body = |b: &mut Builder, carries: &[Value]| {
            let mut state = self.initial.clone();
            for (&place, &carry) in places.iter().zip(carries) {
                state[place] = carry;
            }
            let next = self.add_step(b, &self.step, &state)?;
            Ok(carried(&next.state, next.goes_on))
        };
        let mut last = b.while_loop(&carried(&self.initial, self.starts), condition, body)?;
        last.truncate(places.len());
        Ok(last)
    }
}

fn as_limit(b: &mut Builder, limit: Value) -> Result<Value> {
    ensure!(
        b.dtype(limit) == DType::I64,
        "expected an i64 as the trip count, found {}",
        b.ty(limit)
    );
    as_scalar(b, limit, "the trip count")
}

fn holds(b: &Builder, call: &mut Call, condition: Value) -> Result<bool> {
    Ok(call.importer.known.require(b, condition, "the condition")?.to_i64() == [1])
}
