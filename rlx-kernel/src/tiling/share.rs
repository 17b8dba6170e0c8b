//! Decides whether threads share a sweep, and along which axis.

use super::{Share, Sweep};
use crate::lowering::{Lowering, Scope};
use crate::nest::Var;

/// Waking a sleeping thread and waiting for it: about 8 µs.
const WAKE_CYCLES: f64 = 30_000.0;
/// The same among threads that are spinning already, beyond the barrier that each stage pays.
const HAND_OFF_CYCLES: f64 = 400.0;
/// Past about half a millisecond, more pieces let a fast thread cover for a slow one.
const LONG_PIECE_CYCLES: f64 = 2e6;
const MAX_PIECES_PER_THREAD: usize = 8;

impl Lowering<'_> {
    /// The best way to run a sweep that is not yet shared. The `ordered` axes cannot be.
    pub fn share(&self, sweep: Sweep, ordered: &[Var], scope: Scope) -> Sweep {
        self.share_at_least(sweep, ordered, scope, &|_| 0.0)
    }

    /// The same, where each way to share takes at least the cycles that `floor` gives.
    pub fn share_at_least(
        &self,
        mut sweep: Sweep,
        ordered: &[Var],
        scope: Scope,
        floor: &dyn Fn(&Share) -> f64,
    ) -> Sweep {
        let threads = self.cpu().threads;
        let overhead = match scope {
            Scope::Launches if threads > 1 => WAKE_CYCLES,
            Scope::RepeatedLaunches if threads > 1 => HAND_OFF_CYCLES,
            _ => return sweep,
        };
        let rounds = (sweep.cycles / LONG_PIECE_CYCLES) as usize / threads;
        let rounds =
            if scope == Scope::Launches { rounds.clamp(1, MAX_PIECES_PER_THREAD) } else { 1 };
        let mut candidates = vec![(None, sweep.cycles)];
        // The loops around the shared one interleave the threads' memory, which costs a little. In a
        // loop it costs more: each thread then wants what another wrote in the launch before.
        let (mut interleaving, each) = (1.0, if scope == Scope::Launches { 1.05 } else { 1.25 });
        for tile in sweep.tiles.iter().filter(|tile| tile.count() > 1) {
            let per_thread = tile.count().div_ceil(threads);
            let rounds =
                (1..=rounds).rfind(|&n| per_thread.is_multiple_of(n) || per_thread > 16 * n);
            let tiles_per_piece = per_thread.div_ceil(rounds.unwrap_or(1));
            let share = Share {
                axis: tile.axis,
                tiles_per_piece,
                pieces: tile.count().div_ceil(tiles_per_piece),
            };
            let longest = (per_thread * tile.size) as f64 / tile.axis.extent as f64;
            if !ordered.contains(&tile.axis) {
                candidates.push((
                    Some(share),
                    floor(&share).max(sweep.cycles * longest * interleaving) + overhead,
                ));
            }
            interleaving *= each;
        }
        (sweep.share, sweep.cycles) =
            self.dice.choose(candidates, |c| c.1).expect("one thread always can");
        sweep
    }
}
