//! One step of an RNN, a GRU or an LSTM.
//!
//! A step is written plainly, with both of its products inside. The compiler decides what to hoist.

use rlx_functions::layout::at_index;
use rlx_ir::{Builder, Value};

use crate::Result;
use crate::ops::activation::Activation;
use crate::ops::numbers::Numbers;

/// Which cell, with the attribute that only it has.
#[derive(Clone, Copy)]
pub enum Kind {
    Rnn,
    /// The gates are update, reset and candidate.
    Gru {
        linear_before_reset: bool,
    },
    /// The gates are input, output, forget and candidate.
    Lstm {
        input_forget: bool,
    },
}

impl Kind {
    pub fn gates(self) -> usize {
        match self {
            Kind::Rnn => 1,
            Kind::Gru { .. } => 3,
            Kind::Lstm { .. } => 4,
        }
    }

    /// How many carries a step has. The first is also its output.
    pub fn states(self) -> usize {
        if matches!(self, Kind::Lstm { .. }) { 2 } else { 1 }
    }

    pub fn default_activations(self) -> &'static [Activation] {
        use Activation::{Sigmoid, Tanh};
        match self {
            Kind::Rnn => &[Tanh],
            Kind::Gru { .. } => &[Sigmoid, Tanh],
            Kind::Lstm { .. } => &[Sigmoid, Tanh, Tanh],
        }
    }
}

/// The parameters as ONNX lays them out: W, R, B and P.
pub struct Weights {
    pub input: Value,
    pub hidden: Value,
    /// Those that go with the input, then those that go with the hidden state.
    pub biases: Option<Value>,
    pub peepholes: Option<Value>,
}

impl Weights {
    /// The parameters at one index of their leading axis.
    pub fn of_direction(&self, b: &mut Builder, pass: usize) -> Result<Weights> {
        let mut pick = |all| at_index(b, all, 0, pass);
        Ok(Weights {
            input: pick(self.input)?,
            hidden: pick(self.hidden)?,
            biases: self.biases.map(&mut pick).transpose()?,
            peepholes: self.peepholes.map(&mut pick).transpose()?,
        })
    }
}

/// The step of one direction.
pub struct Cell<'a> {
    kind: Kind,
    /// The extent of the hidden state, and of each gate.
    size: usize,
    /// `[inputs, gates * size]`
    input_weights: Value,
    /// `[size, gates * size]`
    hidden_weights: Value,
    /// All of the biases that can be added at once, for every gate.
    bias: Option<Value>,
    /// The bias that a GRU's reset gate multiplies.
    gated_bias: Option<Value>,
    peepholes: Option<Value>,
    activations: &'a [Activation],
    clip: Option<f64>,
}

impl<'a> Cell<'a> {
    /// Prepares the weights of one direction, outside the loop.
    pub fn new(
        b: &mut Builder,
        kind: Kind,
        weights: Weights,
        activations: &'a [Activation],
        clip: Option<f64>,
    ) -> Result<Cell<'a>> {
        let size = b.shape(weights.hidden)[1];
        let width = kind.gates() * size;
        let (mut bias, mut gated_bias) = (None, None);
        if let Some(biases) = weights.biases {
            let is_gated = matches!(kind, Kind::Gru { linear_before_reset: true });
            let summed = if is_gated { width - size } else { width };
            let of_input = b.slice_axis(biases, 0, 0..summed)?;
            let of_hidden = b.slice_axis(biases, 0, width..width + summed)?;
            let mut parts = vec![b.add(of_input, of_hidden)?];
            if is_gated {
                parts.push(b.slice_axis(biases, 0, summed..width)?);
                gated_bias = Some(b.slice_axis(biases, 0, width + summed..2 * width)?);
            }
            bias = Some(b.concat(&parts, 0)?);
        }
        let input_weights = b.transpose(weights.input, &[1, 0])?;
        let hidden_weights = b.transpose(weights.hidden, &[1, 0])?;
        let peepholes = weights.peepholes;
        Ok(Cell {
            kind,
            size,
            input_weights,
            hidden_weights,
            bias,
            gated_bias,
            peepholes,
            activations,
            clip,
        })
    }

    /// The next states, for one row `x` of each sequence.
    pub fn step(&self, b: &mut Builder, states: &[Value], x: Value) -> Result<Vec<Value>> {
        let from_input = b.matmul(x, self.input_weights)?;
        let from_input = add_optional(b, from_input, self.bias)?;
        let all_gates = |b: &mut Builder| {
            let from_hidden = b.matmul(states[0], self.hidden_weights)?;
            b.add(from_input, from_hidden)
        };
        match self.kind {
            Kind::Rnn => {
                let sum = all_gates(b)?;
                Ok(vec![self.activate(b, 0, sum)?])
            }
            Kind::Gru { linear_before_reset } => {
                Ok(vec![self.gru(b, from_input, states[0], linear_before_reset)?])
            }
            Kind::Lstm { input_forget } => {
                let sums = all_gates(b)?;
                self.lstm(b, sums, states[1], input_forget)
            }
        }
    }

    fn gru(
        &self,
        b: &mut Builder,
        from_input: Value,
        hidden: Value,
        linear_before_reset: bool,
    ) -> Result<Value> {
        // Unless the reset comes after it, the candidate's product has to wait for the reset gate.
        let early_gates = if linear_before_reset { 3 } else { 2 };
        let early_weights = b.slice_axis(self.hidden_weights, 1, 0..early_gates * self.size)?;
        let from_hidden = b.matmul(hidden, early_weights)?;
        let mut open = |gate| {
            let parts = (self.gate(b, from_input, gate)?, self.gate(b, from_hidden, gate)?);
            let sum = b.add(parts.0, parts.1)?;
            self.activate(b, 0, sum)
        };
        let (update, reset) = (open(0)?, open(1)?);

        let remembered = if linear_before_reset {
            let product = self.gate(b, from_hidden, 2)?;
            let biased = add_optional(b, product, self.gated_bias)?;
            b.mul(reset, biased)?
        } else {
            let (kept, late_weights) =
                (b.mul(reset, hidden)?, self.gate(b, self.hidden_weights, 2)?);
            b.matmul(kept, late_weights)?
        };
        let seen = self.gate(b, from_input, 2)?;
        let sum = b.add(seen, remembered)?;
        let candidate = self.activate(b, 1, sum)?;
        let renewal = complement(b, update)?;
        mix(b, [(renewal, candidate), (update, hidden)])
    }

    fn lstm(
        &self,
        b: &mut Builder,
        sums: Value,
        memory: Value,
        input_forget: bool,
    ) -> Result<Vec<Value>> {
        let open = |b: &mut Builder, gate, memory| {
            let mut sum = self.gate(b, sums, gate)?;
            if let Some(peepholes) = self.peepholes {
                let peephole = self.gate(b, peepholes, gate)?;
                let glimpse = b.mul(peephole, memory)?;
                sum = b.add(sum, glimpse)?;
            }
            self.activate(b, 0, sum)
        };
        let input = open(b, 0, memory)?;
        let forget = if input_forget { complement(b, input)? } else { open(b, 2, memory)? };
        let candidate = self.gate(b, sums, 3)?;
        let candidate = self.activate(b, 1, candidate)?;
        let memory = mix(b, [(forget, memory), (input, candidate)])?;
        let (output, squashed) = (open(b, 1, memory)?, self.activations[2].apply(b, memory)?);
        Ok(vec![b.mul(output, squashed)?, memory])
    }

    /// One gate's part of the last axis.
    fn gate(&self, b: &mut Builder, all: Value, gate: usize) -> Result<Value> {
        let axis = b.ty(all).rank() - 1;
        Ok(b.slice_axis(all, axis, gate * self.size..(gate + 1) * self.size)?)
    }

    fn activate(&self, b: &mut Builder, which: usize, sum: Value) -> Result<Value> {
        let clipped = match self.clip {
            Some(clip) => b.clamp(sum, -clip, clip)?,
            None => sum,
        };
        self.activations[which].apply(b, clipped)
    }
}

fn add_optional(b: &mut Builder, x: Value, bias: Option<Value>) -> Result<Value> {
    Ok(bias.map_or(Ok(x), |bias| b.add(x, bias))?)
}

/// `1 - share`
fn complement(b: &mut Builder, share: Value) -> Result<Value> {
    let one = b.like(share, 1.0);
    Ok(b.sub(one, share)?)
}

/// The sum of two values, each times its share.
fn mix(b: &mut Builder, [first, second]: [(Value, Value); 2]) -> Result<Value> {
    let (first, second) = (b.mul(first.0, first.1)?, b.mul(second.0, second.1)?);
    Ok(b.add(first, second)?)
}
