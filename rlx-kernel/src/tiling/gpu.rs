//! Tiles a nest for a GPU: a thread for each point, or for each small block of a product.

use super::{Style, Sweep, Tile, Tiling};
use crate::nest::{Nest, TermKind, points};
use crate::tuning::Dice;

/// A block of 4 by 4 does 16 multiply-adds for 8 loads, and fits any GPU's registers.
const BLOCK: usize = 4;
/// Below this many threads, more of them are worth more than fewer loads.
const ENOUGH_THREADS: usize = 1024;

pub(super) fn tile(nest: &Nest, dice: &Dice) -> Tiling {
    let dependences = nest.dependences();
    let is_read = |id: &usize| matches!(nest.terms[*id].kind, TermKind::Read(..));
    let reads = (0..nest.terms.len()).filter(is_read).map(|id| dependences[id]);
    let mut unshared: Vec<u64> =
        reads.filter(|read| read.inside.is_some()).map(|read| read.axes).collect();

    let mut sweep = Sweep::pointwise(&nest.axes, 0.0);
    let mut threads = points(&nest.axes);
    let mut blocked = 0;
    // A block along an axis shares each read that does not move with that axis.
    for (bit, tile) in sweep.tiles.iter_mut().enumerate().rev() {
        let moves = |axes: &u64| axes & (1 << bit) != 0;
        if blocked < 2 && tile.axis.extent >= BLOCK && !unshared.iter().all(moves) {
            let cost = |&size: &usize| f64::from((size > 1) != (threads / BLOCK >= ENOUGH_THREADS));
            if dice.choose([1, BLOCK], cost) == Some(BLOCK) {
                *tile = Tile { size: BLOCK, ..*tile };
                unshared.retain(moves);
                (threads, blocked) = (threads / BLOCK, blocked + 1);
            }
        }
    }
    Tiling { sweep, style: Style::Threads }
}
