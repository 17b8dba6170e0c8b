//! What Python calls on a `Builder`: each method converts its arguments and calls one builder function.

use pyo3::prelude::*;
use rlx::functions::control::{self, Closure};
use rlx::functions::gradients::{self, Rule};
use rlx::functions::indexing::{self, Dimensions, Misfit};
use rlx::functions::layout::{self, Margin};
use rlx::functions::products::{self, Convolution, Sweep};
use rlx::functions::{bits, elementary, linalg, order, random};
use rlx::ir::{Result, ScanInputs};
use rlx::{AxisPair, Op, SliceRange, Tensor, TensorType, WindowStep};

use super::{Builder, Value};
use crate::error::raise;
use crate::graph::derivatives::{self, Mode};
use crate::graph::{Graph, gaps, names};

/// What is added before an axis, after it, and between its elements.
type Margins = (i64, i64, usize);
/// The margins, the stride and the dilation along one axis.
type Sweeps = (Margins, usize, usize);
/// The fields of [`Dimensions`], in order.
type Axes = [Vec<usize>; 5];

#[pymethods]
impl Builder {
    #[new]
    fn new() -> Builder {
        Builder::default()
    }

    /// Names the nodes that follow.
    fn set_name(&mut self, name: &str) {
        self.inner.set_name(name);
    }

    /// The graph with these outputs. The builder is left empty.
    fn finish(&mut self, names: Vec<String>, outputs: Vec<Value>) -> PyResult<Graph> {
        let outputs = self.own(&outputs)?;
        let finished = std::mem::take(self).inner;
        finished.finish(names.into_iter().zip(outputs)).map(Graph).map_err(raise)
    }

    fn input(&mut self, name: &str, dtype: &str, shape: Vec<usize>) -> PyResult<Value> {
        self.one(&[], |b, _| b.input(name, ty(dtype, shape)?))
    }

    fn inline(&mut self, graph: &Graph, arguments: Vec<Value>) -> PyResult<Vec<Value>> {
        self.many(&arguments, |b, arguments| b.inline(&graph.0, arguments))
    }

    fn constant(&mut self, dtype: &str, shape: Vec<usize>, data: &[u8]) -> PyResult<Value> {
        self.one(&[], |b, _| Ok(b.constant(Tensor::from_bytes(ty(dtype, shape)?, data)?)))
    }

    fn full(&mut self, dtype: &str, shape: Vec<usize>, number: f64) -> PyResult<Value> {
        self.one(&[], |b, _| b.full(ty(dtype, shape)?, number))
    }

    fn iota(&mut self, dtype: &str, shape: Vec<usize>, axis: usize) -> PyResult<Value> {
        self.one(&[], |b, _| b.iota(ty(dtype, shape)?, axis))
    }

    /// A function that has no parameters, such as `add` or `lgamma`.
    fn apply(&mut self, name: &str, operands: Vec<Value>) -> PyResult<Value> {
        self.one(&operands, |b, v| names::apply(b, name, v))
    }

    fn convert(&mut self, x: Value, dtype: &str) -> PyResult<Value> {
        self.one(&[x], |b, v| b.convert(v[0], names::dtype(dtype)?))
    }

    fn bitcast(&mut self, x: Value, dtype: &str) -> PyResult<Value> {
        self.one(&[x], |b, v| bits::bitcast(b, v[0], names::dtype(dtype)?))
    }

    fn integer_power(&mut self, x: Value, exponent: i64) -> PyResult<Value> {
        self.one(&[x], |b, v| elementary::integer_power(b, v[0], exponent))
    }

    fn reduce_precision(&mut self, x: Value, exponent: u32, mantissa: u32) -> PyResult<Value> {
        self.one(&[x], |b, v| bits::reduce_precision(b, v[0], exponent, mantissa))
    }

    fn select_n(&mut self, index: Value, cases: Vec<Value>) -> PyResult<Value> {
        self.one(&[vec![index], cases].concat(), |b, v| control::select_n(b, v[0], &v[1..]))
    }

    fn broadcast(&mut self, x: Value, shape: Vec<usize>, axes: Vec<usize>) -> PyResult<Value> {
        self.one(&[x], |b, v| b.broadcast(v[0], &shape, &axes))
    }

    fn reshape(&mut self, x: Value, shape: Vec<usize>) -> PyResult<Value> {
        self.one(&[x], |b, v| b.reshape(v[0], &shape))
    }

    fn transpose(&mut self, x: Value, permutation: Vec<usize>) -> PyResult<Value> {
        self.one(&[x], |b, v| b.transpose(v[0], &permutation))
    }

    /// Each range is a start, a length and a step.
    fn slice(&mut self, x: Value, ranges: Vec<(usize, usize, usize)>) -> PyResult<Value> {
        let ranges = ranges.into_iter().map(|(start, len, step)| SliceRange { start, len, step });
        self.one(&[x], |b, v| b.slice(v[0], &ranges.collect::<Vec<_>>()))
    }

    fn slice_axis(&mut self, x: Value, axis: usize, start: usize, end: usize) -> PyResult<Value> {
        self.one(&[x], |b, v| b.slice_axis(v[0], axis, start..end))
    }

    fn at_index(&mut self, x: Value, axis: usize, index: usize) -> PyResult<Value> {
        self.one(&[x], |b, v| layout::at_index(b, v[0], axis, index))
    }

    fn reverse(&mut self, x: Value, axes: Vec<usize>) -> PyResult<Value> {
        self.one(&[x], |b, v| b.reverse(v[0], &axes))
    }

    fn pad(&mut self, x: Value, fill: Value, margins: Vec<Margins>) -> PyResult<Value> {
        let margins: Vec<Margin> = margins.into_iter().map(margin).collect();
        self.one(&[x, fill], |b, v| layout::pad(b, v[0], v[1], &margins))
    }

    fn concat(&mut self, parts: Vec<Value>, axis: usize) -> PyResult<Value> {
        self.one(&parts, |b, v| b.concat(v, axis))
    }

    fn stack(&mut self, parts: Vec<Value>, axis: usize) -> PyResult<Value> {
        self.one(&parts, |b, v| layout::stack(b, v, axis))
    }

    fn tile(&mut self, x: Value, counts: Vec<usize>) -> PyResult<Value> {
        self.one(&[x], |b, v| layout::tile(b, v[0], &counts))
    }

    fn dynamic_slice(&mut self, x: Value, at: Vec<Value>, shape: Vec<usize>) -> PyResult<Value> {
        self.one(&[vec![x], at].concat(), |b, v| b.dynamic_slice(v[0], &v[1..], &shape))
    }

    fn dynamic_update(&mut self, x: Value, update: Value, at: Vec<Value>) -> PyResult<Value> {
        self.one(&[vec![x, update], at].concat(), |b, v| b.dynamic_update(v[0], v[1], &v[2..]))
    }

    fn gather(
        &mut self,
        operands: [Value; 2],
        axes: Axes,
        sizes: Vec<usize>,
        fill: Option<Value>,
    ) -> PyResult<Value> {
        self.one(&[&operands, fill.as_slice()].concat(), |b, v| {
            indexing::gather(b, [v[0], v[1]], &dimensions(axes), &sizes, v.get(2).copied())
        })
    }

    fn scatter(
        &mut self,
        operands: [Value; 3],
        axes: Axes,
        combine: Option<&str>,
        clamp: bool,
    ) -> PyResult<Value> {
        let misfit = if clamp { Misfit::Clamp } else { Misfit::Drop };
        self.one(&operands, |b, v| {
            let combine = combine.map(names::reduction).transpose()?;
            indexing::scatter(b, [v[0], v[1], v[2]], &dimensions(axes), combine, misfit)
        })
    }

    fn reduce(&mut self, op: &str, x: Value, axes: Vec<usize>) -> PyResult<Value> {
        self.one(&[x], |b, v| match op {
            "and" | "or" | "xor" => bits::reduce(b, names::binary(op)?, v[0], &axes),
            _ => b.reduce(names::reduction(op)?, v[0], &axes),
        })
    }

    fn cumulative(&mut self, op: &str, x: Value, axis: usize, reverse: bool) -> PyResult<Value> {
        let direction = names::direction(reverse);
        self.one(&[x], |b, v| {
            b.apply(Op::Cumulative { op: names::reduction(op)?, axis, direction }, v)
        })
    }

    fn argmax(&mut self, x: Value, axis: usize) -> PyResult<Value> {
        self.one(&[x], |b, v| b.argmax(v[0], axis))
    }

    fn argmin(&mut self, x: Value, axis: usize) -> PyResult<Value> {
        self.one(&[x], |b, v| b.argmin(v[0], axis))
    }

    fn sort(&mut self, operands: Vec<Value>, keys: usize, axis: usize) -> PyResult<Vec<Value>> {
        self.many(&operands, |b, v| order::sort(b, v, keys, axis))
    }

    fn top_k(&mut self, x: Value, count: usize, axis: usize) -> PyResult<Vec<Value>> {
        self.many(&[x], |b, v| order::top_k(b, v[0], count, axis))
    }

    fn dot(
        &mut self,
        operands: [Value; 2],
        batch: Vec<(usize, usize)>,
        contract: Vec<(usize, usize)>,
        dtype: &str,
    ) -> PyResult<Value> {
        let [batch, contract]: [Vec<_>; 2] = [batch, contract]
            .map(|pairs| pairs.into_iter().map(|(left, right)| AxisPair { left, right }).collect());
        self.one(&operands, |b, v| {
            products::dot(b, [v[0], v[1]], &batch, &contract, names::dtype(dtype)?)
        })
    }

    /// `axes` are for the input, the weights and the result, and `groups` for channels and batch.
    fn convolve(
        &mut self,
        operands: [Value; 2],
        axes: [Vec<usize>; 3],
        steps: Vec<Sweeps>,
        groups: [usize; 2],
        dtype: &str,
    ) -> PyResult<Value> {
        let ([input_axes, weight_axes, result_axes], [channel_groups, batch_groups]) =
            (axes, groups);
        let (sweeps, dtype) = (sweeps(steps), names::dtype(dtype).map_err(raise)?);
        let how = Convolution {
            input_axes,
            weight_axes,
            result_axes,
            sweeps,
            channel_groups,
            batch_groups,
            dtype,
        };
        self.one(&operands, |b, v| products::convolve(b, [v[0], v[1]], &how))
    }

    fn reduce_windows(
        &mut self,
        op: &str,
        x: Value,
        window: Vec<usize>,
        steps: Vec<Sweeps>,
    ) -> PyResult<Value> {
        self.one(&[x], |b, v| {
            products::reduce_windows(b, names::reduction(op)?, v[0], &window, &sweeps(steps))
        })
    }

    /// The derivative of `reduce_windows` at the first operand, applied to the second.
    fn pooling_derivative(
        &mut self,
        op: &str,
        operands: [Value; 2],
        window: Vec<usize>,
        steps: Vec<Sweeps>,
        reverse: bool,
    ) -> PyResult<Value> {
        let (mode, sweeps) = (if reverse { Mode::Reverse } else { Mode::Forward }, sweeps(steps));
        self.one(&operands, |b, v| {
            derivatives::pooling(b, names::reduction(op)?, [v[0], v[1]], (&window, &sweeps), mode)
        })
    }

    fn lu(&mut self, a: Value) -> PyResult<Vec<Value>> {
        self.many(&[a], |b, v| {
            linalg::lu(b, v[0]).map(|lu| [lu.factors, lu.pivots, lu.permutation])
        })
    }

    fn householder_qr(&mut self, a: Value) -> PyResult<Vec<Value>> {
        self.many(&[a], |b, v| linalg::householder_qr(b, v[0]))
    }

    #[pyo3(signature = (operands, *, on_the_right, lower, transposed, unit_diagonal))]
    fn triangular_solve(
        &mut self,
        operands: [Value; 2],
        on_the_right: bool,
        lower: bool,
        transposed: bool,
        unit_diagonal: bool,
    ) -> PyResult<Value> {
        let how = linalg::Triangular { on_the_right, lower, transposed, unit_diagonal };
        self.one(&operands, |b, v| linalg::triangular_solve(b, v[0], v[1], how))
    }

    /// Takes the two words of the key, and the two of the counter.
    fn threefry(&mut self, words: [Value; 4]) -> PyResult<Vec<Value>> {
        self.many(&words, |b, v| random::threefry(b, [v[0], v[1]], [v[2], v[3]]))
    }

    fn positions(&mut self, shape: Vec<usize>) -> PyResult<Vec<Value>> {
        self.many(&[], |b, _| random::positions(b, &shape))
    }

    fn random_split(&mut self, keys: Value, shape: Vec<usize>) -> PyResult<Value> {
        self.one(&[keys], |b, v| random::split(b, v[0], &shape))
    }

    fn random_bits(&mut self, keys: Value, dtype: &str, shape: Vec<usize>) -> PyResult<Value> {
        self.one(&[keys], |b, v| random::bits(b, v[0], &ty(dtype, shape)?))
    }

    fn philox_bits(
        &mut self,
        state: Value,
        dtype: &str,
        shape: Vec<usize>,
    ) -> PyResult<Vec<Value>> {
        self.many(&[state], |b, v| random::philox_bits(b, v[0], &ty(dtype, shape)?))
    }

    /// `inputs` are the constants, the carries and the per-step inputs.
    fn scan(
        &mut self,
        body: &Graph,
        length: usize,
        reverse: bool,
        inputs: [Vec<Value>; 3],
    ) -> PyResult<Vec<Value>> {
        let [constants, carries, per_step] = self.groups(inputs)?;
        let (inputs, direction) =
            (ScanInputs { constants, carries, per_step }, names::direction(reverse));
        self.many(&[], |b, _| Ok(control::scan(b, &body.0, length, direction, &inputs)?.flatten()))
    }

    /// `inputs` are the condition's constants, the body's constants and the carries.
    fn while_loop(
        &mut self,
        condition: &Graph,
        body: &Graph,
        inputs: [Vec<Value>; 3],
    ) -> PyResult<Vec<Value>> {
        let [of_condition, of_body, carries] = &self.groups(inputs)?;
        let condition = Closure { graph: &condition.0, constants: of_condition };
        let body = Closure { graph: &body.0, constants: of_body };
        self.many(&[], |b, _| control::while_loop(b, condition, body, carries))
    }

    fn switch(
        &mut self,
        index: Value,
        branches: Vec<PyRef<'_, Graph>>,
        arguments: Vec<Value>,
    ) -> PyResult<Vec<Value>> {
        let branches: Vec<&rlx::Graph> = branches.iter().map(|branch| &branch.0).collect();
        let operands = [vec![index], arguments].concat();
        self.many(&operands, |b, v| control::switch(b, v[0], &branches, &v[1..]))
    }

    /// Values of these types, in place of a branch that could not be translated.
    fn gap(&mut self, number: usize, types: Vec<(String, Vec<usize>)>) -> PyResult<Vec<Value>> {
        let types = types.into_iter().map(|(dtype, shape)| ty(&dtype, shape));
        self.many(&[], |b, _| gaps::gap(b, number, types.collect::<Result<_>>()?))
    }

    /// `values` are a function's arguments, its results and its residuals.
    fn with_gradient(&mut self, values: [Vec<Value>; 3], backward: &Graph) -> PyResult<Vec<Value>> {
        let [arguments, results, residuals] = &self.groups(values)?;
        let rule = Rule { arguments, results, residuals, backward: &backward.0 };
        self.many(&[], |b, _| gradients::with_gradient(b, rule))
    }
}

fn ty(dtype: &str, shape: Vec<usize>) -> Result<TensorType> {
    Ok(TensorType::new(names::dtype(dtype)?, shape))
}

fn margin((before, after, between): Margins) -> Margin {
    Margin { before, after, between }
}

fn sweeps(steps: Vec<Sweeps>) -> Vec<Sweep> {
    let sweep = |(margins, stride, dilation)| Sweep {
        margin: margin(margins),
        step: WindowStep { stride, dilation },
    };
    steps.into_iter().map(sweep).collect()
}

fn dimensions([block_axes, collapsed, start_axes, operand_batch, start_batch]: Axes) -> Dimensions {
    Dimensions { block_axes, collapsed, start_axes, operand_batch, start_batch }
}
