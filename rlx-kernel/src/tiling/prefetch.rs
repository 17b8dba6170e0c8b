//! Fetches the next panel of packed weights while the present one is in use.
//!
//! A model's weights come from memory at each run. The first pass over a panel would wait for them,
//! and the later passes leave the memory idle. So each pass fetches its share of the next panel.

use super::{LINE_BYTES, Sweep};
use crate::nest::{Affine, Var, points, row_major};

/// More prefetches than this in a step take the place of its loads, and the product is then bound by
/// memory anyway.
const MAX_LINES: usize = 2;

/// The indices to fetch at each step of the loop over `inner`, which reads packed elements of
/// `size` bytes at `index`.
pub(super) fn next_panel(
    index: &Affine,
    sweep: &Sweep,
    inner: &[Var],
    size: usize,
) -> impl Iterator<Item = Affine> + use<> {
    let vector = sweep.vector().expect("only vectors are packed");
    let passes = sweep.tiles.iter().skip_while(|tile| tile.axis != vector.axis).skip(1);
    let (pass, counts): (Vec<Affine>, Vec<usize>) = passes
        .map(|tile| (Affine::from(tile.axis).quotient(tile.size as i64), tile.count()))
        .unzip();
    let steps: Vec<Affine> = inner.iter().map(|&var| var.into()).collect();
    let extents: Vec<usize> = inner.iter().map(|var| var.extent).collect();

    let (panel, passes) = (points(inner) * vector.size, counts.iter().product());
    let per_step = vector.size.div_ceil(passes);
    let lane = Affine::from(vector.axis).remainder(vector.size as i64);
    let start = index.without(inner) - lane;
    let first = start
        + panel as i64
        + row_major(&pass, &counts) * panel.div_ceil(passes) as i64
        + row_major(&steps, &extents) * per_step as i64;

    let lines = (per_step * size).div_ceil(LINE_BYTES);
    let pays = passes > 1 && vector.count() > 1 && lines <= MAX_LINES;
    let lines = if pays { 0..lines } else { 0..0 };
    lines.map(move |line| first.clone() + (line * LINE_BYTES / size) as i64)
}
