//! The transposes of products, convolutions and window sums, each of which is another of its kind.

use rlx_ir::{
    AxisPair, Builder, Op, Padding, ReduceOp, Result, SliceRange, Value, WindowStep, other_axes,
};

use crate::autodiff::sum::pad_with_zeros;

/// The cotangent of the operand at `position`.
pub fn dot(
    operands: &[Value],
    position: usize,
    batch: &[AxisPair],
    contract: &[AxisPair],
    cotangent: Value,
    out: &mut Builder,
) -> Result<Value> {
    let axis_of = |side: usize, pair: &AxisPair| [pair.left, pair.right][side];
    let free_axes = |side: usize| {
        let paired: Vec<usize> = batch.iter().chain(contract).map(|p| axis_of(side, p)).collect();
        other_axes(out.shape(operands[side]).len(), &paired)
    };
    let other = 1 - position;
    let (own_free, other_free) = (free_axes(position), free_axes(other));
    let first_of_other = batch.len() + if position == 0 { own_free.len() } else { 0 };
    let pair = |(left, right)| AxisPair { left, right };
    let shared: Vec<_> = (0..).zip(batch.iter().map(|p| axis_of(other, p))).map(pair).collect();
    let summed: Vec<_> = (first_of_other..).zip(other_free).map(pair).collect();
    let product = out.dot(cotangent, operands[other], &shared, &summed)?;

    let mut contract = contract.to_vec();
    contract.sort_by_key(|pair| axis_of(other, pair));
    let own = |pairs: &[AxisPair]| pairs.iter().map(|p| axis_of(position, p)).collect();
    arrange(product, &[own(batch), own_free, own(&contract)].concat(), out)
}

/// Makes axis `i` of `x` axis `places[i]`. A product swaps its operands if that does it.
pub fn arrange(x: Value, places: &[usize], out: &mut Builder) -> Result<Value> {
    let mut permutation = other_axes(places.len(), &[]);
    permutation.sort_by_key(|&axis| places[axis]);
    if let Some(node) = out.producer(x).filter(|_| !permutation.is_sorted())
        && let (Op::Dot { batch, contract }, &[left, right]) = (&node.op, &node.operands[..])
    {
        let first_of_right = out.shape(left).len() - contract.len();
        let swapped = (0..batch.len()).chain(first_of_right..places.len());
        if swapped.chain(batch.len()..first_of_right).eq(permutation.iter().copied()) {
            let swap = |pair: &AxisPair| AxisPair { left: pair.right, right: pair.left };
            let [batch, contract] =
                [batch, contract].map(|p| p.iter().map(swap).collect::<Vec<_>>());
            return out.dot(right, left, &batch, &contract);
        }
    }
    out.transpose(x, &permutation)
}

pub fn window_sum(
    shape: &[usize],
    window: &[usize],
    steps: &[WindowStep],
    cotangent: Value,
    out: &mut Builder,
) -> Result<Value> {
    let (padded, steps) = spread_out(cotangent, shape, window, steps, out)?;
    out.apply(Op::WindowReduce { op: ReduceOp::Sum, window: window.into(), steps }, &[padded])
}

/// Convolves with the mirrored weights, whose filters and channels change places in each group.
pub fn convolution_input(
    shape: &[usize],
    weights: Value,
    groups: usize,
    steps: &[WindowStep],
    cotangent: Value,
    out: &mut Builder,
) -> Result<Value> {
    let of_weights = out.shape(weights).to_vec();
    let (filters, channels, window) = (of_weights[0] / groups, of_weights[1], &of_weights[2..]);
    let mirrored = out.reverse(weights, &other_axes(shape.len(), &[0, 1]))?;
    let grouped = out.reshape(mirrored, &[&[groups, filters, channels], window].concat())?;
    let swapped = out.move_axis(grouped, 2, 1)?;
    let weights = out.reshape(swapped, &[&[groups * channels, filters], window].concat())?;
    let (padded, steps) = spread_out(cotangent, &shape[2..], window, steps, out)?;
    out.apply(Op::Convolution { groups, steps }, &[padded, weights])
}

/// Convolves `x` with the cotangent. The batch is summed over, as channels otherwise are.
pub fn convolution_weights(
    x: Value,
    shape: &[usize],
    groups: usize,
    steps: &[WindowStep],
    cotangent: Value,
    out: &mut Builder,
) -> Result<Value> {
    let of_x = out.shape(x).to_vec();
    let (batch, channels, spatial) = (of_x[0], shape[1], &of_x[2..]);
    let grouped = out.reshape(x, &[&[batch, groups, channels], spatial].concat())?;
    let permutation: Vec<usize> = [2, 1, 0].into_iter().chain(3..=of_x.len()).collect();
    let swapped = out.transpose(grouped, &permutation)?;
    let x = out.reshape(swapped, &[&[channels, groups * batch], spatial].concat())?;
    let exchange = |step: &WindowStep| WindowStep { stride: step.dilation, dilation: step.stride };
    let convolution = Op::Convolution { groups, steps: steps.iter().map(exchange).collect() };
    let filters = out.move_axis(cotangent, 1, 0)?;
    let taps = out.apply(convolution, &[x, filters])?;
    let taps = out.move_axis(taps, 1, 0)?;
    // Where the last window stops short of the end, more taps fit than there are.
    out.slice(taps, &shape.iter().map(|&extent| (0..extent).into()).collect::<Vec<SliceRange>>())
}

/// Pads the last axes so that window `i`, under the new steps, holds each result that read `i`.
fn spread_out(
    cotangent: Value,
    extents: &[usize],
    window: &[usize],
    steps: &[WindowStep],
    out: &mut Builder,
) -> Result<(Value, Vec<WindowStep>)> {
    let shape = out.shape(cotangent);
    let (leading, counts) = shape.split_at(shape.len() - steps.len());
    let mut padding = vec![Padding::default(); leading.len()];
    padding.extend(steps.iter().enumerate().map(|(axis, step)| Padding {
        before: (window[axis] - 1) * step.dilation,
        after: extents[axis] - 1 - (counts[axis] - 1) * step.stride,
        between: step.stride - 1,
    }));
    let steps = steps.iter().map(|&step| WindowStep { stride: 1, ..step }).collect();
    Ok((pad_with_zeros(cotangent, &padding, out)?, steps))
}
