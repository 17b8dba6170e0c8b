//! Chooses between storing a sweep's residuals and recomputing them, and how far apart checkpoints lie.

use rlx_ir::{ScanBackward, Value};

use super::cut::{Cut, cheapest, cycles};
use super::twin::Twin;
use crate::loops::Blocks;
use crate::rewrite::{downstream, upstream};

/// The cycles that it takes to write a byte and read it back, where so many bytes are kept.
const PRICES: [(usize, f64); 3] = [(4 << 20, 0.05), (24 << 20, 0.08), (usize::MAX, 0.35)];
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
    pub fn choose(sweep: &ScanBackward, twin: &Twin, allowance: usize) -> Strategy {
        let (scan, length) = (&twin.scan, twin.scan.length);
        let outputs = scan.outputs(&scan.body.output_values());
        let carry_bytes =
            outputs.carries.iter().map(|&carry| scan.body.ty(carry).bytes()).sum::<usize>().max(1);
        // The price of a cut depends on how much it keeps, and the best cut on the price.
        let priced = |free: &[Value], steps: &dyn Fn(&Cut) -> usize| {
            let cuts =
                PRICES.iter().map(|&(room, price)| (room, cheapest(sweep, twin, free, price)));
            cuts.into_iter()
                .find(|(room, cut)| cut.bytes.saturating_mul(steps(cut)) <= *room)
                .expect("the last has no limit")
                .1
        };
        let stored = priced(&super::record::stored_anyway(scan), &|_| length);
        let bytes = stored.bytes.saturating_mul(length);
        let mut all = vec![Strategy {
            bytes,
            cycles: stored.cycles,
            saved: stored.saved,
            intervals: Vec::new(),
        }];

        let preferred = |cut: &Cut| {
            // Past the square root, checkpoints would take more room than anything else.
            let balanced =
                (length as f64 * carry_bytes as f64 / cut.bytes.max(1) as f64).sqrt() as usize;
            (BLOCK_BYTES / cut.bytes.max(1)).max(MIN_BLOCK_STEPS).max(balanced / 4)
        };
        let fastest = priced(&[], &preferred);
        if bytes <= allowance && preferred(&fastest).saturating_mul(2) > length {
            return all.remove(0);
        }
        let smallest = cheapest(sweep, twin, &[], 1e4);
        // Only its bytes were dear, so its time is taken as that of a step that computes everything.
        let smallest = Cut { cycles: fastest.cycles + 2.0 * step_cycles(twin), ..smallest };
        for cut in [fastest, smallest] {
            let best = preferred(&cut).min(length);
            let doublings = (0..=length.ilog2() as i32).flat_map(|n| [n, -n]);
            for (rank, shift) in doublings.enumerate() {
                let block = ((best as f64 * 2f64.powi(shift)) as usize).clamp(1, length);
                let block = Blocks::near(length, block, scan.direction).block;
                for levels in 1..=MAX_LEVELS {
                    let fan = (length.div_ceil(block) as f64).powf(1.0 / f64::from(levels)).ceil()
                        as usize;
                    let mut intervals: Vec<usize> = (0..levels)
                        .rev()
                        .map(|level| block.saturating_mul(fan.saturating_pow(level)))
                        .collect();
                    intervals.dedup();
                    let checkpoints = (intervals.len() * fan).saturating_mul(carry_bytes);
                    let recomputing = f64::from(levels) * step_cycles(twin)
                        + PRICES[2].1 * carry_bytes as f64 / best as f64;
                    all.push(Strategy {
                        saved: cut.saved.clone(),
                        bytes: checkpoints.saturating_add(block.saturating_mul(cut.bytes)),
                        cycles: (cut.cycles + recomputing) * (1.0 + 0.01 * rank as f64),
                        intervals,
                    });
                }
            }
        }
        let least = all.iter().map(|strategy| strategy.bytes).min().unwrap_or(0);
        let fitting = all.into_iter().filter(|strategy| strategy.bytes <= allowance.max(least));
        fitting.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("the smallest always counts")
    }
}

/// The cost of computing a scan's next carries.
fn step_cycles(twin: &Twin) -> f64 {
    let (scan, body) = (&twin.scan, &*twin.scan.body);
    let needed = upstream(body, scan.outputs(&body.output_values()).carries);
    let varying = downstream(body, body.input_values().into_iter().skip(scan.constants));
    let nodes = body.nodes().iter().filter(|node| needed.has(node) && varying.has(node));
    STEP_LATENCY + nodes.map(|node| cycles(body, node)).sum::<f64>()
}
