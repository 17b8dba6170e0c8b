//! Cases shaped like recurrent networks.

use rlx_ir::DType::*;
use rlx_ir::{Builder, CompareOp, Direction, Result, TensorType, Value};

use super::Table;
use super::draft::{Draft, Weights, mul_add, scale_add, step};

const LENGTH: usize = 5;
const FEATURES: usize = 7;

#[derive(Clone, Copy)]
struct Size {
    batch: usize,
    hidden: usize,
}

pub fn add_cases(table: &mut Table) {
    for (batch, hidden, kind) in [
        (1, 67, Weights::Constants),
        (1, 16, Weights::Inputs),
        (5, 33, Weights::Inputs),
        (19, 17, Weights::Constants),
    ] {
        let size = Size { batch, hidden };
        let suffix = format!("batch_{batch}_with_{kind:?}").to_lowercase();
        table.add(&format!("rnn_{suffix}"), |d| rnn(d, size, kind));
        table.add(&format!("gru_{suffix}"), |d| gru(d, size, kind));
        table.add(&format!("lstm_{suffix}"), |d| lstm(d, size, kind));
    }
    table.add("bidirectional_rnn_with_sequence_lengths", bidirectional_rnn);
    table.add("neural_ode", neural_ode);
}

/// `x @ matrix + bias`
#[derive(Clone, Copy)]
struct Dense {
    matrix: Value,
    bias: Value,
}

impl Dense {
    fn new(d: &mut Draft, kind: Weights, inputs: usize, outputs: usize) -> Result<Dense> {
        Ok(Dense {
            matrix: d.weights(kind, &[inputs, outputs])?,
            bias: d.weights(kind, &[outputs])?,
        })
    }

    fn apply(self, b: &mut Builder, x: Value) -> Result<Value> {
        let product = b.matmul(x, self.matrix)?;
        b.add(product, self.bias)
    }
}

/// The operands of one recurrent layer.
struct Layer {
    from_input: Dense,
    from_state: Dense,
    start: Value,
    xs: Value,
}

impl Layer {
    fn new(d: &mut Draft, size: Size, kind: Weights, gates: usize) -> Result<Layer> {
        Ok(Layer {
            from_input: Dense::new(d, kind, FEATURES, gates * size.hidden)?,
            from_state: Dense::new(d, kind, size.hidden, gates * size.hidden)?,
            start: d.floats(&[size.batch, size.hidden])?,
            xs: d.floats(&[LENGTH, size.batch, FEATURES])?,
        })
    }

    fn preactivation(&self, b: &mut Builder, h: Value, x: Value) -> Result<Value> {
        let (driven, recurrent) = (self.from_input.apply(b, x)?, self.from_state.apply(b, h)?);
        b.add(driven, recurrent)
    }
}

fn gate(b: &mut Builder, all: Value, size: Size, index: usize) -> Result<Value> {
    b.slice_axis(all, 1, index * size.hidden..(index + 1) * size.hidden)
}

fn rnn(d: &mut Draft, size: Size, kind: Weights) -> Result<()> {
    let layer = Layer::new(d, size, kind, 1)?;
    let readout = Dense::new(d, kind, size.hidden, 3)?;
    let results = d.scan(&[layer.start], &[layer.xs], |b, h, x| {
        let sum = layer.preactivation(b, h[0], x[0])?;
        let next = b.tanh(sum)?;
        step(&[next], &[next, readout.apply(b, next)?])
    })?;
    d.scan_outputs(results)
}

fn gru(d: &mut Draft, size: Size, kind: Weights) -> Result<()> {
    let layer = Layer::new(d, size, kind, 3)?;
    let results = d.scan(&[layer.start], &[layer.xs], |b, h, x| {
        let (driven, recurrent) =
            (layer.from_input.apply(b, x[0])?, layer.from_state.apply(b, h[0])?);
        let mut open = |index| {
            let parts = (gate(b, driven, size, index)?, gate(b, recurrent, size, index)?);
            let sum = b.add(parts.0, parts.1)?;
            b.logistic(sum)
        };
        let (keep, reset) = (open(0)?, open(1)?);
        let (driven, recurrent) = (gate(b, driven, size, 2)?, gate(b, recurrent, size, 2)?);
        let sum = mul_add(b, reset, recurrent, driven)?;
        let candidate = b.tanh(sum)?;
        let difference = b.sub(h[0], candidate)?;
        let next = mul_add(b, keep, difference, candidate)?;
        step(&[next], &[next])
    })?;
    d.scan_outputs(results)
}

fn lstm(d: &mut Draft, size: Size, kind: Weights) -> Result<()> {
    let layer = Layer::new(d, size, kind, 4)?;
    let memory = d.floats(&[size.batch, size.hidden])?;
    let results = d.scan(&[layer.start, memory], &[layer.xs], |b, h, x| {
        let all = layer.preactivation(b, h[0], x[0])?;
        let mut open = |index| gate(b, all, size, index).and_then(|sum| b.logistic(sum));
        let (input, forget, output) = (open(0)?, open(1)?, open(2)?);
        let candidate = gate(b, all, size, 3).and_then(|sum| b.tanh(sum))?;
        let added = b.mul(input, candidate)?;
        let memory = mul_add(b, forget, h[1], added)?;
        let squashed = b.tanh(memory)?;
        let next = b.mul(output, squashed)?;
        step(&[next, memory], &[next])
    })?;
    d.scan_outputs(results)
}

fn bidirectional_rnn(d: &mut Draft) -> Result<()> {
    let lengths = d.listed(I32, &[3, 1], &[5.0, 0.0, 2.0])?;
    let times = d.iota(TensorType::new(I32, [LENGTH]), 0)?;
    let mut sequences = Vec::new();
    for direction in Direction::ALL {
        let layer = Layer::new(d, Size { batch: 3, hidden: 17 }, Weights::Constants, 1)?;
        let results =
            d.scan_with(LENGTH, direction, &[layer.start], &[layer.xs, times], |b, h, x| {
                let sum = layer.preactivation(b, h[0], x[0])?;
                let (next, zero) = (b.tanh(sum)?, b.scalar(F32, 0.0));
                let is_live = b.compare(CompareOp::Lt, x[1], lengths)?;
                step(&[b.select(is_live, next, h[0])?], &[b.select(is_live, next, zero)?])
            })?;
        d.outputs(&results.carries)?;
        sequences.extend(results.per_step);
    }
    d.emit(|b| b.concat(&sequences, 2))
}

/// The midpoint method, so that each weight is used twice in a step.
fn neural_ode(d: &mut Draft) -> Result<()> {
    let (widen, narrow) =
        (Dense::new(d, Weights::Constants, 3, 33)?, Dense::new(d, Weights::Constants, 33, 3)?);
    let slope = |b: &mut Builder, y| {
        let hidden = widen.apply(b, y)?;
        let hidden = b.tanh(hidden)?;
        narrow.apply(b, hidden)
    };
    let start = d.floats(&[19, 3])?;
    let results = d.scan_with(7, Direction::Forward, &[start], &[], |b, h, _| {
        let first = slope(b, h[0])?;
        let midpoint = scale_add(b, first, 0.1, h[0])?;
        let second = slope(b, midpoint)?;
        step(&[scale_add(b, second, 0.2, h[0])?], &[])
    })?;
    d.scan_outputs(results)
}
