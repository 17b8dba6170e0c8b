//! Chooses between storing a sweep's residuals and recomputing them, and how far apart checkpoints lie.

use rlx_ir::{Scan, ScanBackward, Value};

use super::cut::{Cut, cheapest, cycles};
use super::twin::Twin;
use crate::Room;
use crate::loops::Blocks;
use crate::rewrite::{downstream, upstream};

/// The cycles that it takes to write a byte and read it back, where so many bytes are kept.
const PRICES: [(usize, f64); 3] = [(4 << 20, 0.05), (24 << 20, 0.08), (usize::MAX, 0.35)];
/// A price at which any recomputing is cheaper than one more byte.
const SCARCE_PRICE: f64 = 1e4;
/// For each halving or doubling of the best block. It only orders choices that are otherwise equal.
const WRONG_BLOCK_PENALTY: f64 = 0.02;
/// The residuals of a block should stay in a second-level cache.
const BLOCK_BYTES: usize = 256 << 10;
/// A block is long enough that its checkpoint costs little, and its products are deep.
const MIN_BLOCK_STEPS: usize = 32;
/// The least that a step costs: the latency of its carries.
const STEP_LATENCY: f64 = 8.0;
/// Each level runs the forward scan once more. Six reach a million steps with sixty checkpoints.
const MAX_LEVELS: u32 = 6;

pub(super) struct Strategy {
    /// The values of the step back that it is given.
    pub saved: Vec<Value>,
    /// As in `ScanBackward`. With none, the saved values are stored for every step.
    pub intervals: Vec<usize>,
    /// What is kept at once.
    pub bytes: usize,
    /// The cost of one step.
    cycles: f64,
}

impl Strategy {
    /// The fastest that keeps at most `allowance` bytes, or else the smallest.
    pub fn choose(sweep: &ScanBackward, twin: &Twin, allowance: usize, room: Room) -> Strategy {
        let (scan, length) = (&twin.scan, twin.scan.length);
        let (allowance, on_gpu) = match room {
            Room::Caches => (allowance, false),
            Room::Device(bytes) => (allowance.min(bytes), true),
        };
        let best_block = |cut: &Cut| if on_gpu { length } else { cached_block(scan, cut) };
        // The price of a cut depends on how much it keeps, and the best cut on the price.
        let priced = |free: &[Value], steps: &dyn Fn(&Cut) -> usize| {
            let mut cuts =
                PRICES.iter().map(|&(room, price)| (room, cheapest(sweep, twin, free, price)));
            let fitting = cuts.find(|(room, cut)| cut.bytes.saturating_mul(steps(cut)) <= *room);
            fitting.expect("the last price has no limit").1
        };
        let Cut { saved, bytes, cycles } = priced(&twin.stored_anyway, &|_| length);
        let stored =
            Strategy { saved, intervals: Vec::new(), bytes: bytes.saturating_mul(length), cycles };
        let fastest = priced(&[], &best_block);
        if stored.bytes <= allowance && best_block(&fastest).saturating_mul(2) > length {
            return stored;
        }
        // Only its bytes were dear, so its time is taken as that of a step that computes everything.
        let cycles = fastest.cycles + 2.0 * step_cycles(scan);
        let smallest = Cut { cycles, ..cheapest(sweep, twin, &[], SCARCE_PRICE) };

        let mut all = vec![stored];
        all.extend(
            [fastest, smallest]
                .iter()
                .flat_map(|cut| Strategy::with_checkpoints(scan, cut, best_block(cut))),
        );
        let least = all.iter().map(|strategy| strategy.bytes).min().unwrap_or(0);
        let fitting = all.into_iter().filter(|strategy| strategy.bytes <= allowance.max(least));
        fitting.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("the smallest always counts")
    }

    /// Each number of levels, with blocks of each power of two times the best length.
    fn with_checkpoints(scan: &Scan, cut: &Cut, best: usize) -> Vec<Strategy> {
        let (length, carry_bytes, step) = (scan.length, carry_bytes(scan), step_cycles(scan));
        let best = best.min(length);
        let checkpoint_cycles = PRICES[PRICES.len() - 1].1 * carry_bytes as f64 / best as f64;
        let mut all = Vec::new();
        for doublings in -(length.ilog2() as i32)..=length.ilog2() as i32 {
            let block = ((best as f64 * 2f64.powi(doublings)) as usize).clamp(1, length);
            let block = Blocks::near(length, block, scan.direction).block;
            for levels in 1..=MAX_LEVELS {
                let fan =
                    (length.div_ceil(block) as f64).powf(1.0 / f64::from(levels)).ceil() as usize;
                let interval = |level| block.saturating_mul(fan.saturating_pow(level));
                let mut intervals: Vec<usize> = (0..levels).rev().map(interval).collect();
                intervals.dedup();
                let checkpoints = (intervals.len() * fan).saturating_mul(carry_bytes);
                let cycles = cut.cycles + f64::from(levels) * step + checkpoint_cycles;
                all.push(Strategy {
                    saved: cut.saved.clone(),
                    bytes: checkpoints.saturating_add(block.saturating_mul(cut.bytes)),
                    cycles: cycles * (1.0 + WRONG_BLOCK_PENALTY * f64::from(doublings.abs())),
                    intervals,
                });
            }
        }
        all
    }
}

/// The steps between checkpoints, on a CPU for which memory is no object.
fn cached_block(scan: &Scan, cut: &Cut) -> usize {
    // Checkpoints and a block's residuals take least room together at this length. A quarter of it
    // takes about twice that room, and is kinder to the caches.
    let balanced =
        (scan.length as f64 * carry_bytes(scan) as f64 / cut.bytes.max(1) as f64).sqrt() as usize;
    (BLOCK_BYTES / cut.bytes.max(1)).max(MIN_BLOCK_STEPS).max(balanced / 4)
}

fn carry_bytes(scan: &Scan) -> usize {
    let carries = scan.outputs(&scan.body.output_values()).carries;
    carries.into_iter().map(|carry| scan.body.ty(carry).bytes()).sum::<usize>().max(1)
}

/// The cost of computing a scan's next carries.
fn step_cycles(scan: &Scan) -> f64 {
    let body = &*scan.body;
    let needed = upstream(body, scan.outputs(&body.output_values()).carries);
    let varying = downstream(body, body.input_values().into_iter().skip(scan.constants));
    let nodes = body.nodes().iter().filter(|node| needed.has(node) && varying.has(node));
    STEP_LATENCY + nodes.map(|node| cycles(body, node)).sum::<f64>()
}
