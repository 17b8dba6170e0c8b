//! RNN, GRU and LSTM: one scan for each direction, around the step of a cell.

mod cell;

use rlx_functions::layout::{at_index, insert_axis, stack};
use rlx_ir::wording::counted;
use rlx_ir::{Builder, CompareOp, Direction, ScanOutputs, TensorType, Value};

use super::activation::Activation;
use super::indexing::{check_lengths, within_lengths};
use super::numbers::{Numbers, check_float};
use crate::Result;
use crate::error::ensure;
use crate::import::Call;
use cell::{Cell, Kind, Weights};

// The positions of the inputs that all three ops have, and of LSTM's last.
const SEQUENCE: usize = 0;
const INPUT_WEIGHTS: usize = 1;
const HIDDEN_WEIGHTS: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATE: usize = 5;
const PEEPHOLES: usize = 7;

/// A node's checked operands, with time as the first axis and the batch as the second.
struct Layer {
    directions: &'static [Direction],
    /// `[steps, batch, inputs]`
    sequence: Value,
    /// Each has a leading axis of directions, as have the initial states.
    weights: Weights,
    initial: Vec<Value>,
    lengths: Option<Value>,
}

pub fn rnn(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    recurrent(b, call, Kind::Rnn)
}

pub fn gru(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let linear_before_reset = call.flag("linear_before_reset", false)?;
    recurrent(b, call, Kind::Gru { linear_before_reset })
}

pub fn lstm(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let input_forget = call.flag("input_forget", false)?;
    recurrent(b, call, Kind::Lstm { input_forget })
}

fn recurrent(b: &mut Builder, call: &mut Call, kind: Kind) -> Result<Vec<Value>> {
    let batch_first = call.flag("layout", false)?;
    let layer = Layer::read(b, call, kind, batch_first)?;
    let activations = activations(call, kind, layer.directions.len())?;
    let clip: Option<f64> = call.optional("clip")?;
    if let Some(clip) = clip {
        let is_positive = clip > 0.0;
        ensure!(is_positive, "attribute \"clip\": expected a positive number, found {clip}");
    }

    let mut passes = Vec::new();
    for (pass, activations) in activations.chunks(kind.default_activations().len()).enumerate() {
        let weights = layer.weights.of_direction(b, pass)?;
        let cell = Cell::new(b, kind, weights, activations, clip)?;
        passes.push(layer.pass(b, &cell, pass)?);
    }

    let hidden: Vec<Value> = passes.iter().map(|pass| pass.per_step[0]).collect();
    let hidden = stack(b, &hidden, 1)?;
    let mut results = vec![if batch_first { b.move_axis(hidden, 2, 0)? } else { hidden }];
    for state in 0..kind.states() {
        let last: Vec<Value> = passes.iter().map(|pass| pass.carries[state]).collect();
        results.push(stack(b, &last, batch_first.into())?);
    }
    Ok(results)
}

impl Layer {
    fn read(b: &mut Builder, call: &mut Call, kind: Kind, batch_first: bool) -> Result<Layer> {
        use Direction::{Forward, Reverse};
        let choices: [(_, &[Direction]); 3] = [
            ("forward", &[Forward]),
            ("reverse", &[Reverse]),
            ("bidirectional", &[Forward, Reverse]),
        ];
        let directions = call.choice("direction", &choices)?;

        let (sequence, hidden_weights) = (call.input(SEQUENCE)?, call.input(HIDDEN_WEIGHTS)?);
        check_float(b, sequence)?;
        for operand in [sequence, hidden_weights] {
            ensure!(
                b.ty(operand).rank() == 3,
                "expected X and R with 3 axes, found {}",
                b.ty(operand)
            );
        }
        let sequence = b.move_axis(sequence, batch_first.into(), 0)?;
        let [steps, batch, inputs] = [0, 1, 2].map(|axis| b.shape(sequence)[axis]);
        let (dtype, hidden) = (b.dtype(sequence), b.shape(hidden_weights)[2]);
        let stated = call.attribute("hidden_size", hidden as i64)?;
        ensure!(
            stated == hidden as i64,
            "attribute \"hidden_size\": expected {hidden}, as in R, found {stated}"
        );

        let (passes, width) = (directions.len(), kind.gates() * hidden);
        let mut operand = |b: &Builder, position, role, shape: &[usize]| {
            checked(b, call, position, role, TensorType::new(dtype, shape))
        };
        operand(b, INPUT_WEIGHTS, "W", &[passes, width, inputs])?;
        operand(b, HIDDEN_WEIGHTS, "R", &[passes, width, hidden])?;
        let biases = operand(b, BIASES, "B", &[passes, 2 * width])?;
        let peepholes = match kind {
            Kind::Lstm { .. } => operand(b, PEEPHOLES, "P", &[passes, 3 * hidden])?,
            _ => None,
        };
        let mut initial = Vec::new();
        for (state, role) in ["initial_h", "initial_c"].into_iter().enumerate().take(kind.states())
        {
            let shape = if batch_first { [batch, passes, hidden] } else { [passes, batch, hidden] };
            initial.push(match operand(b, FIRST_STATE + state, role, &shape)? {
                Some(given) => b.move_axis(given, batch_first.into(), 0)?,
                None => b.full(TensorType::new(dtype, [passes, batch, hidden]), 0.0)?,
            });
        }
        let weights = Weights {
            input: call.input(INPUT_WEIGHTS)?,
            hidden: hidden_weights,
            biases,
            peepholes,
        };
        let lengths = uneven_lengths(b, call, batch, steps)?;
        Ok(Layer { directions, sequence, weights, initial, lengths })
    }

    /// Runs one direction. Past its length, a sequence keeps its states and gives zeros.
    fn pass(&self, b: &mut Builder, cell: &Cell, pass: usize) -> Result<ScanOutputs<Value>> {
        let steps = b.shape(self.sequence)[0];
        let initial = self.initial.iter().map(|&state| at_index(b, state, 0, pass));
        let initial = initial.collect::<rlx_ir::Result<Vec<_>>>()?;
        let mut per_step = vec![self.sequence];
        if let Some(lengths) = self.lengths {
            let is_active = within_lengths(b, lengths, steps)?;
            let is_active = b.transpose(is_active, &[1, 0])?;
            let is_active = insert_axis(b, is_active, 2)?;
            // Padding may hold anything, and a NaN there would reach the weights' gradients.
            per_step = vec![b.zero_unless(is_active, self.sequence)?, is_active];
        }

        let mut results =
            b.try_scan(steps, self.directions[pass], &initial, &per_step, |b, states, row| {
                let mut carries = cell.step(b, states, row[0])?;
                let mut output = carries[0];
                if let Some(&is_active) = row.get(1) {
                    output = b.zero_unless(is_active, output)?;
                    for (next, &current) in carries.iter_mut().zip(states) {
                        *next = b.select(is_active, *next, current)?;
                    }
                }
                Result::Ok(ScanOutputs { carries, per_step: vec![output] })
            })?;

        // ONNX does not say what an empty sequence ends with. ONNX Runtime gives zeros.
        if let Some(lengths) = self.lengths {
            let has_steps = b.test(CompareOp::Gt, lengths, 0.0)?;
            let has_steps = insert_axis(b, has_steps, 1)?;
            for state in &mut results.carries {
                *state = b.zero_unless(has_steps, *state)?;
            }
        }
        Ok(results)
    }
}

/// An optional input, which must have exactly this type.
fn checked(
    b: &Builder,
    call: &mut Call,
    position: usize,
    role: &str,
    expected: TensorType,
) -> Result<Option<Value>> {
    let Some(value) = call.optional_input(position) else { return Ok(None) };
    let (name, found) = (&call.node.inputs[position], b.ty(value));
    ensure!(*found == expected, "expected {expected} as {role} ({name:?}), found {found}");
    Ok(Some(value))
}

/// The sequence lengths, unless they are absent or all known to be `steps`.
fn uneven_lengths(
    b: &Builder,
    call: &mut Call,
    batch: usize,
    steps: usize,
) -> Result<Option<Value>> {
    let Some(lengths) = call.optional_input(LENGTHS) else { return Ok(None) };
    check_lengths(b, call, lengths, batch, steps)?;
    let known = call.importer.known.constant(b, lengths)?;
    let are_full = known.is_some_and(|known| known.to_i64().iter().all(|&n| n == steps as i64));
    Ok((!are_full).then_some(lengths))
}

/// The activations of every direction, in order. Those with an `alpha` or `beta` take the next one.
fn activations(call: &mut Call, kind: Kind, passes: usize) -> Result<Vec<Activation>> {
    let mut alphas = call.attribute::<&[f32]>("activation_alpha", &[])?.iter();
    let mut betas = call.attribute::<&[f32]>("activation_beta", &[])?.iter();
    let defaults = kind.default_activations().repeat(passes);
    let Some(names) = call.optional::<&[String]>("activations")? else { return Ok(defaults) };
    // RNN's own default names two functions even for one direction.
    let spare = usize::from(matches!(kind, Kind::Rnn) && passes == 1);
    let expected = defaults.len();
    ensure!(
        (expected..=expected + spare).contains(&names.len()),
        "attribute \"activations\": expected {}, found {names:?}",
        counted(expected, "name")
    );
    let mut parameter = |which| {
        let source = if which == "alpha" { &mut alphas } else { &mut betas };
        Ok(source.next().map(|&number| f64::from(number)))
    };
    names[..expected].iter().map(|name| Activation::named(name, &mut parameter)).collect()
}
