//! NonMaxSuppression: a loop in which every class of every image picks its best remaining box.

use rlx_functions::layout::{at_index, insert_axis};
use rlx_ir::{BinaryOp, Builder, CompareOp, DType, Op, ReduceOp, TensorType, Value};

use super::axes::positions;
use super::numbers::{Numbers, as_scalar, check_float};
use super::selection::{coordinates, selected, stacked_indices};
use crate::Result;
use crate::error::ensure;
use crate::import::Call;

/// The axis of the boxes in `[image, class, box]`.
const BOXES: usize = 2;

/// What stands in the list of picks for a class that has no box left.
const NO_BOX: f64 = -1.0;

/// Where boxes lie along one of an image's two axes, as `[image, class, box]`. Two of those may be 1.
#[derive(Clone, Copy)]
struct Span {
    low: Value,
    high: Value,
}

pub fn non_max_suppression(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [boxes, scores] = call.inputs()?;
    check_float(b, scores)?;
    let (found, shape) = (b.shape(boxes), b.shape(scores).to_vec());
    ensure!(
        shape.len() == 3 && found == [shape[0], shape[BOXES], 4],
        "expected boxes [images, boxes, 4] and scores [images, classes, boxes], found {} and {}",
        b.ty(boxes),
        b.ty(scores)
    );
    let most = match call.optional_input(2) {
        Some(_) => call.known_int(b, 2, "the most boxes for a class")?,
        None => 0,
    };
    let most = usize::try_from(most).unwrap_or(0).min(shape[BOXES]);
    let [overlap, least_score] = [3, 4].map(|position| {
        let threshold = call.optional_input(position);
        threshold.map(|threshold| as_scalar(b, threshold, "a threshold")).transpose()
    });
    let overlap = overlap?.unwrap_or_else(|| b.like(boxes, 0.0));
    let remaining = match least_score? {
        Some(least) => b.compare(CompareOp::Gt, scores, least)?,
        None => b.compare(CompareOp::Eq, scores, scores)?,
    };
    let is_centred = call.flag("center_point_box", false)?;
    let spans = [span(b, boxes, 0, is_centred)?, span(b, boxes, 1, is_centred)?];
    if most == 0 {
        return Ok(b.full(TensorType::new(DType::I64, [0, 3]), 0.0)?);
    }

    let picks = Candidates { scores, spans, overlap }.pick(b, remaining, most)?;
    let is_pick = b.test(CompareOp::Ne, picks, NO_BOX)?;
    call.importer.known.stages.keep(picks);
    let selected = selected(b, call, is_pick)?;
    let mut columns = coordinates(b, selected, &[shape[0], shape[1], most])?;
    let picks = b.reshape(picks, &[b.ty(picks).elements()])?;
    columns[BOXES] = b.take(picks, selected, 0)?;
    stacked_indices(b, &columns, 1)
}

/// A box is two opposite corners, or a centre and two extents.
fn span(b: &mut Builder, boxes: Value, axis: usize, is_centred: bool) -> Result<Span> {
    let boxes = insert_axis(b, boxes, 1)?;
    let (first, second) = (at_index(b, boxes, 3, axis)?, at_index(b, boxes, 3, axis + 2)?);
    if is_centred {
        let half = b.scale(second, 0.5)?;
        return Ok(Span { low: b.sub(first, half)?, high: b.add(first, half)? });
    }
    Ok(Span { low: b.min(first, second)?, high: b.max(first, second)? })
}

struct Candidates {
    scores: Value,
    spans: [Span; 2],
    /// A box goes if its intersection over union with a picked one is more than this.
    overlap: Value,
}

impl Candidates {
    /// The picked boxes as `[image, class, most]`, best first.
    fn pick(&self, b: &mut Builder, remaining: Value, most: usize) -> Result<Value> {
        let shape = b.shape(remaining).to_vec();
        let numbers = positions(b, &shape, BOXES)?;
        let picks =
            b.full(TensorType::new(b.dtype(numbers), [shape[0], shape[1], most]), NO_BOX)?;
        let zero = b.like(numbers, 0.0);
        let goes_on = |b: &mut Builder, carries: &[Value]| {
            let has_room = b.test(CompareOp::Lt, carries[0], most as f64)?;
            let any_remains = b.reduce(ReduceOp::Max, carries[1], &[0, 1, BOXES])?;
            Result::Ok(b.binary(BinaryOp::And, has_room, any_remains)?)
        };
        let step = |b: &mut Builder, carries: &[Value]| {
            let (count, remaining, picks) = (carries[0], carries[1], carries[2]);
            let best = self.best(b, remaining, numbers)?;
            let is_other = b.compare(CompareOp::Ne, numbers, best)?;
            let remaining = b.binary(BinaryOp::And, remaining, is_other)?;
            let (overlaps, gone) = (self.overlaps(b, best)?, b.like(remaining, 0.0));
            Ok(vec![
                b.with(BinaryOp::Add, count, 1.0)?,
                b.select(overlaps, gone, remaining)?,
                b.dynamic_update(picks, best, &[zero, zero, count])?,
            ])
        };
        Ok(b.try_while(&[zero, remaining, picks], goes_on, step)?[2])
    }

    /// The first remaining box of the highest score, as `[image, class, 1]`.
    fn best(&self, b: &mut Builder, remaining: Value, numbers: Value) -> Result<Value> {
        let lowest = b.like(self.scores, f64::NEG_INFINITY);
        let scores = b.select(remaining, self.scores, lowest)?;
        let highest = b.reduce(ReduceOp::Max, scores, &[BOXES])?;
        let highest = insert_axis(b, highest, BOXES)?;
        let is_highest = b.compare(CompareOp::Eq, self.scores, highest)?;
        let is_best = b.binary(BinaryOp::And, remaining, is_highest)?;
        let past_the_end = b.like(numbers, b.shape(numbers)[BOXES] as f64);
        let best = b.select(is_best, numbers, past_the_end)?;
        let first = b.reduce(ReduceOp::Min, best, &[BOXES])?;
        let (is_none, none) =
            (b.compare(CompareOp::Eq, first, past_the_end)?, b.like(first, NO_BOX));
        let first = b.select(is_none, none, first)?;
        Ok(insert_axis(b, first, BOXES)?)
    }

    /// Whether each box overlaps its class's `best` too much. A box with no area overlaps none.
    fn overlaps(&self, b: &mut Builder, best: Value) -> Result<Value> {
        let mut of_best = |edges: Value| {
            let edges = at_index(b, edges, 1, 0)?;
            Result::Ok(b.apply(Op::Gather { batch: 1 }, &[edges, best])?)
        };
        let [picked_rows, picked_columns] = self.spans.map(|Span { low, high }| {
            Result::Ok(Span { low: of_best(low)?, high: of_best(high)? })
        });
        let picked = [picked_rows?, picked_columns?];
        let [rows, columns] = [0, 1].map(|axis| self.spans[axis].within(b, picked[axis]));
        let shared = area(b, [rows?, columns?])?;
        let (own, other) = (area(b, self.spans)?, area(b, picked)?);
        let both = b.add(own, other)?;
        let union = b.sub(both, shared)?;
        let ratio = b.div(shared, union)?;
        Ok(b.compare(CompareOp::Gt, ratio, self.overlap)?)
    }
}

impl Span {
    fn within(self, b: &mut Builder, other: Span) -> Result<Span> {
        Ok(Span { low: b.max(self.low, other.low)?, high: b.min(self.high, other.high)? })
    }
}

fn area(b: &mut Builder, spans: [Span; 2]) -> Result<Value> {
    let [height, width] = spans.map(|Span { low, high }| {
        let extent = b.sub(high, low)?;
        b.with(BinaryOp::Max, extent, 0.0)
    });
    Ok(b.mul(height?, width?)?)
}
