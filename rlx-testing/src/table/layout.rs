//! Cases for views, iota, pad and concat.

use rlx_ir::DType::{self, *};
use rlx_ir::{Op, Padding, Result, SliceRange, TensorType};

use super::draft::Draft;
use super::{AWKWARD_SIZES, Table, any_type};

pub fn add_cases(table: &mut Table) {
    table.add_for_types("layout", any_type, each_op);
    table.add("views_of_views", views_of_views);
    table.add("transposes", transposes);
    table.add("concats_and_pads", concats_and_pads);
    table.add("layout_of_empty_tensors", empty_tensors);
}

fn range(start: usize, len: usize, step: usize) -> SliceRange {
    SliceRange { start, len, step }
}

fn padding(before: usize, after: usize, between: usize) -> Padding {
    Padding { before, after, between }
}

fn each_op(d: &mut Draft, dtype: DType) -> Result<()> {
    let (x, y) = (d.random(dtype, &[3, 17])?, d.random(dtype, &[3, 2])?);
    let fill = d.random(dtype, &[])?;
    d.emit(|b| b.iota(TensorType::new(dtype, [2, 300]), 1))?;
    d.emit(|b| b.broadcast(x, &[3, 2, 17], &[0, 2]))?;
    d.emit(|b| b.reshape(x, &[17, 3]))?;
    d.emit(|b| b.transpose(x, &[1, 0]))?;
    d.emit(|b| b.slice(x, &[range(1, 2, 1), range(2, 5, 3)]))?;
    d.emit(|b| b.reverse(x, &[1]))?;
    d.emit(|b| b.pad(x, fill, &[padding(1, 0, 1), padding(2, 3, 0)]))?;
    d.emit(|b| b.concat(&[y, x, y], 1))
}

fn views_of_views(d: &mut Draft) -> Result<()> {
    let x = d.floats(&[6, 5, 14])?;
    let turned = d.transpose(x, &[2, 0, 1])?;
    let regrouped = d.reshape(turned, &[21, 20])?;
    let strided = d.slice(regrouped, &[range(1, 7, 3), range(3, 9, 2)])?;
    let reversed = d.reverse(strided, &[0, 1])?;
    let repeated = d.broadcast(reversed, &[7, 4, 9], &[0, 2])?;
    let flat = d.reshape(repeated, &[252])?;
    let sparse = d.slice(flat, &[range(5, 33, 7)])?;
    d.outputs(&[regrouped, reversed, flat, sparse])?;

    let squashed = d.tanh(x)?;
    let split = d.reshape(squashed, &[2, 3, 5, 2, 7])?;
    let shuffled = d.transpose(split, &[3, 1, 4, 0, 2])?;
    let merged = d.reshape(shuffled, &[6, 5, 14])?;
    d.emit(|b| b.add(merged, squashed))?;

    let square = d.floats(&[17, 17])?;
    let grown = d.exp(square)?;
    let mirrored = d.transpose(grown, &[1, 0])?;
    d.emit(|b| b.sub(grown, mirrored))
}

fn transposes(d: &mut Draft) -> Result<()> {
    for (rows, columns) in AWKWARD_SIZES.into_iter().zip(AWKWARD_SIZES.into_iter().rev()) {
        let x = d.floats(&[rows, columns])?;
        d.emit(|b| b.transpose(x, &[1, 0]))?;
    }
    let x = d.floats(&[3, 17, 5])?;
    for permutation in [[0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        d.emit(|b| b.transpose(x, &permutation))?;
    }
    let many_axes = d.floats(&[2, 3, 1, 2, 2, 3, 1, 2, 2])?;
    d.emit(|b| b.transpose(many_axes, &[8, 0, 7, 1, 6, 2, 5, 3, 4]))
}

fn concats_and_pads(d: &mut Draft) -> Result<()> {
    let parts = AWKWARD_SIZES.map(|size| d.floats(&[size]));
    let parts = parts.into_iter().collect::<Result<Vec<_>>>()?;
    let joined = d.concat(&parts, 0)?;
    d.emit(|b| b.tanh(joined))?;
    d.emit(|b| b.slice_axis(joined, 0, 2..60))?;
    d.emit(|b| b.concat(&[parts[1]; 40], 0))?;

    let (x, fill) = (d.floats(&[3, 5, 17])?, d.floats(&[])?);
    let negated = d.neg(x)?;
    for axis in 0..3 {
        d.emit(|b| b.concat(&[x, negated], axis))?;
    }
    // The padding must not go through the op before it, and must go through the op after it.
    let grown = d.exp(x)?;
    let padded = d.pad(grown, fill, &[padding(0, 1, 0), padding(2, 2, 0), padding(1, 20, 2)])?;
    d.emit(|b| b.cos(padded))?;
    let wide = d.concat(&[x, negated], 2)?;
    let turned = d.transpose(wide, &[2, 1, 0])?;
    let tall = d.concat(&[turned, turned], 1)?;
    d.emit(|b| b.pad(tall, fill, &[padding(1, 1, 0); 3]))?;

    let ty = TensorType::new(I32, [3, 5, 17]);
    (0..3).try_for_each(|axis| d.emit_op(Op::Iota { ty: ty.clone(), axis }, &[]))
}

fn empty_tensors(d: &mut Draft) -> Result<()> {
    let (empty, x, fill) = (d.floats(&[0, 3])?, d.floats(&[2, 3])?, d.floats(&[])?);
    d.emit(|b| b.concat(&[empty, x, empty], 0))?;
    d.emit(|b| b.concat(&[empty, empty], 1))?;
    d.emit(|b| b.pad(empty, fill, &[padding(1, 2, 4), padding(0, 1, 0)]))?;
    d.emit(|b| b.transpose(empty, &[1, 0]))?;
    d.emit(|b| b.reshape(empty, &[5, 0, 7]))?;
    d.emit(|b| b.reverse(empty, &[0, 1]))?;
    d.emit(|b| b.slice_axis(x, 1, 3..3))?;
    d.emit(|b| b.broadcast_to(x, &[0, 2, 3]))?;
    d.emit(|b| b.iota(TensorType::new(F32, [0]), 0))
}
