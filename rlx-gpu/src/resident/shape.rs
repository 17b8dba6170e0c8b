//! Decides whether a step fits one kernel, and with how many threads and blocks.

use std::sync::Arc;

use rlx_kernel::ir::Kernel;
use rlx_kernel::{Effort, GpuTarget, Machine};
use rlx_runtime::{Launch, Plan, Thunk};
use rustc_hash::FxHashMap;

use super::protocol::{Layout, Message, header};
use super::step::Step;
use crate::source::{self, Team};

/// Beyond this, compiling them as one takes long, and the host's launches hide behind one another.
const MOST_LAUNCHES: usize = 128;

/// Beside a longer step a launch costs little, and whoever needs the whole device would wait for it.
const MOST_SECONDS: f64 = 1e-3;

/// A mailbox is pinned whole, however few tickets are ever open.
const MOST_MAILBOX_BYTES: usize = 256 << 20;

/// Cores are not taken from other streams to gain less than this factor.
const NEARLY: f64 = 1.1;

/// The threads of a block, unless a team needs more or fewer. The most leaves each 128 registers.
const FEWEST_THREADS: usize = 128;
const MOST_THREADS: usize = 512;

// Round figures for a recent NVIDIA core. None of them was measured.
/// The cycles of a load from the last cache, with which each round of pieces starts.
const ROUND_CYCLES: f64 = 300.0;
/// Those of a barrier among blocks.
const MEETING_CYCLES: f64 = 2000.0;
/// What one core does in a cycle: instructions, bytes of the last cache, and bytes of the bus.
const CORE_INSTRUCTIONS: f64 = 128.0;
const CORE_BYTES: f64 = 64.0;
const BUS_BYTES: f64 = 4.0;

/// A step as one kernel, for any number of blocks.
pub(crate) struct Shape<'a> {
    pub step: &'a Step<'a>,
    /// Those of a block.
    pub threads: usize,
    pub layout: Layout,
    /// Each distinct kernel of the plan, with its number.
    pub teams: FxHashMap<&'a Arc<Kernel>, (usize, Team)>,
    target: GpuTarget,
}

impl<'a> Shape<'a> {
    /// An error is the reason why it does not fit.
    pub fn new(step: &'a Step<'a>) -> Result<Shape<'a>, &'static str> {
        let Plan { thunks, target, .. } = step.plan;
        let Machine::Gpu(target) = target.machine else { return Err("it is not for a GPU") };
        check_thunks(thunks)?;
        let launches = step.plan.launches();
        if launches.len() > MOST_LAUNCHES {
            return Err("it has too many launches");
        }
        if step.plan.segments.len() + step.states.len() > source::MAX_ARGUMENTS {
            return Err("it has too many buffers");
        }
        let mut teams = FxHashMap::default();
        for Launch { kernel, .. } in &launches {
            let number = teams.len();
            teams.entry(kernel).or_insert_with(|| (number, Team::of(kernel)));
        }
        let widest = launches.iter().map(|launch| launch.pieces.saturating_mul(launch.kernel.team));
        let words = step.request_bytes.max(step.reply_bytes) / 4;
        let wanted = widest.chain([2 * words]).max().unwrap_or(0);
        let threads = block_threads(teams.values().map(|(_, team)| team), wanted, &target)?;
        // Half of the threads, so that one is left for the header.
        let message = |bytes| Message::new(bytes, threads / 2);
        let (request, reply) = (message(step.request_bytes), message(step.reply_bytes));
        let layout = Layout { request, reply, slots: step.slots };
        if layout.words() > MOST_MAILBOX_BYTES / size_of::<u64>() {
            return Err("its ring would be too large");
        }
        Ok(Shape { step, threads, layout, teams, target })
    }

    /// The shared memory that comes with the launch. The plan's kernels take turns with it.
    pub fn shared_bytes(&self) -> usize {
        self.teams.values().map(|(_, team)| team.block_bytes(self.threads)).max().unwrap_or(0)
    }

    /// The fewest blocks up to `most` that are nearly as fast as any, if that beats launching the step.
    pub fn blocks(&self, most: usize) -> Result<usize, &'static str> {
        let counts = 1..=most.min(header::MOST_BLOCKS);
        let times = Vec::from_iter(counts.map(|blocks| self.resident_seconds(blocks)));
        let best = times.iter().copied().reduce(f64::min);
        let best = best.ok_or("the device has no room for another resident kernel")?;
        let limit = (best * NEARLY).min(self.launched_seconds()).min(MOST_SECONDS);
        let fewest = times.iter().position(|&seconds| seconds <= limit);
        fewest.map(|position| position + 1).ok_or("it is too large to gain from that")
    }

    fn resident_seconds(&self, blocks: usize) -> f64 {
        let meeting = if blocks > 1 { MEETING_CYCLES } else { 0.0 };
        let launch = |launch: &Launch| {
            let Effort { latency, stalls, instructions, bytes } = launch.effort;
            let rounds = launch.pieces.div_ceil(blocks * self.threads / launch.kernel.team);
            let waiting = rounds as f64 * (ROUND_CYCLES + latency + stalls);
            let working = (instructions / CORE_INSTRUCTIONS).max(bytes / CORE_BYTES);
            meeting + waiting.max(working / blocks as f64)
        };
        let Step { plan, states, request_bytes, reply_bytes, .. } = self.step;
        // Each state is read and written on its way in, and again on its way out.
        let states: f64 = states.iter().map(|state| 4.0 * state.bytes as f64).sum();
        let copies = states / CORE_BYTES + (request_bytes + reply_bytes) as f64 / BUS_BYTES;
        self.target.costs.cycles.seconds(meeting + copies + total(&plan.thunks, &launch))
    }

    /// An upload, a graph with the copies of the states, and a readback.
    fn launched_seconds(&self) -> f64 {
        let (costs, step) = (self.target.costs, self.step);
        let launch = |launch: &Launch| {
            costs.repeated_launch.as_secs_f64() + costs.cycles.seconds(launch.cycles)
        };
        let copies = costs.copy * (1 + step.states.len() as u32);
        (copies + costs.launch + costs.readback).as_secs_f64()
            + costs.upload.seconds(step.request_bytes as f64)
            + costs.download.seconds(step.reply_bytes as f64)
            + total(&step.plan.thunks, &launch)
    }
}

/// A kernel hears a call to stop only between steps, so each has to be sure to end.
fn check_thunks(thunks: &[Thunk]) -> Result<(), &'static str> {
    thunks.iter().try_for_each(|thunk| match thunk {
        Thunk::Launch(_) => Ok(()),
        Thunk::Repeat { body, .. } => check_thunks(body),
        Thunk::Branch { then_thunks, else_thunks, .. } => {
            check_thunks(then_thunks).and(check_thunks(else_thunks))
        }
        Thunk::While { .. } => Err("it has a loop with no bound"),
        Thunk::Library(_) => Err("it calls a library"),
        Thunk::Function(_) | Thunk::HostOp(_) => Err("part of it runs on the host"),
    })
}

/// The sum over the launches of the longest way through.
fn total(thunks: &[Thunk], of: &dyn Fn(&Launch) -> f64) -> f64 {
    let own = |thunk: &Thunk| match thunk {
        Thunk::Launch(launch) => of(launch),
        Thunk::Repeat { steps, body, .. } => *steps as f64 * total(body, of),
        Thunk::Branch { then_thunks, else_thunks, .. } => {
            total(then_thunks, of).max(total(else_thunks, of))
        }
        _ => 0.0,
    };
    thunks.iter().map(own).sum()
}

/// The nearest to `wanted` that suits every team.
fn block_threads<'a>(
    teams: impl Iterator<Item = &'a Team> + Clone,
    wanted: usize,
    target: &GpuTarget,
) -> Result<usize, &'static str> {
    let wanted = wanted.clamp(FEWEST_THREADS, MOST_THREADS).next_power_of_two();
    let suits = |&threads: &usize| {
        let fits =
            |team: &Team| team.suits(threads) && team.block_bytes(threads) <= target.shared_bytes;
        teams.clone().all(fits)
    };
    let sizes = (1..=target.largest_team.ilog2()).map(|power| 1usize << power).filter(suits);
    let nearest = sizes.min_by_key(|threads| threads.ilog2().abs_diff(wanted.ilog2()));
    nearest.ok_or("no size of block suits all its launches")
}
