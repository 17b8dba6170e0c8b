//! Chooses how a team of one size shares each nest of a kernel, which constants stay in registers,
//! and how far ahead each loop loads its inputs.

use rustc_hash::FxHashMap;

use super::work::{Phase, Work};
use crate::lowering::{DOT_BLOCK, Lowering};
use crate::nest::{Nest, TermKind, Var, points};
use crate::schedule::BufferId;
use crate::step::Step;
use crate::target::GpuTarget;
use crate::tiling::{MEMORY_LATENCY, Sharing, Style, WARP};

/// The most registers that a thread can name.
const THREAD_REGISTERS: usize = 255;
/// What a thread needs beside constants: its carries, its temporaries, and the inputs that it awaits.
const WORKING_REGISTERS: usize = 56;
/// Bounds the straight-line code of one nest, and of the steps of a loop that share their loads.
const MOST_INSTRUCTIONS: f64 = 1500.0;
/// The same on WebGPU, where each load is a guarded one: lavapipe takes minutes over a few hundred.
const MOST_PORTABLE_INSTRUCTIONS: f64 = 250.0;
const MOST_TURNS: usize = 64;
/// The steps of a reduction that are written out within a loop over turns.
const FEW_STEPS: usize = 4;
/// The elements of one load from shared memory, which is 16 bytes of f32.
const RUN: usize = 4;
/// The registers that a loop's coming inputs should wait in, and the most that they may.
const AWAITED_REGISTERS: [f64; 2] = [16.0, 48.0];
/// The most steps whose inputs are loaded together.
const MOST_AHEAD: f64 = 16.0;

/// The registers that each constant takes. Nests that walk one in the same way share its loads.
pub(super) type Held = FxHashMap<(BufferId, usize), usize>;

pub(super) struct Phases<'a, 'l> {
    lowering: &'a Lowering<'l>,
    member: Var,
    while_steps: usize,
    held: Held,
    /// The width that the reductions over so many points have chosen.
    widths: FxHashMap<usize, usize>,
    /// See [`Teams::lookahead`](crate::step::Teams::lookahead).
    pub lookahead: FxHashMap<Var, usize>,
}

impl<'a, 'l> Phases<'a, 'l> {
    pub fn new(lowering: &'a Lowering<'l>, member: Var, while_steps: usize) -> Self {
        let (held, widths, lookahead) = Default::default();
        Phases { lowering, member, while_steps, held, widths, lookahead }
    }

    /// Gives each nest its tiling, unless one has a reduction that is too long for the team.
    pub fn plan(&mut self, steps: &mut [Step]) -> Option<Work> {
        // The reductions go first, so that the other nests can follow them.
        self.visit(steps, None, true)?;
        self.visit(steps, None, false)
    }

    /// The registers of each thread.
    pub fn registers(&self) -> usize {
        WORKING_REGISTERS + self.held.values().sum::<usize>()
    }

    /// `counter` is that of the innermost loop around the steps.
    fn visit(&mut self, steps: &mut [Step], counter: Option<Var>, reduces: bool) -> Option<Work> {
        let mut total = Work::default();
        for step in steps {
            total = total.then(match step {
                Step::Nest(nest, tiling) => {
                    let phase = Phase::new(self.lowering, nest, counter);
                    if nest.terms.iter().any(|term| term.kind.is_reduction()) == reduces {
                        tiling.style = Style::Shared(self.choose(&phase, reduces)?);
                    }
                    let Style::Shared(sharing) = tiling.style else { continue };
                    phase.work(sharing)
                }
                Step::Repeat { counter, body, .. } => {
                    let step = self.visit(body, Some(*counter), reduces)?;
                    self.look_ahead(*counter, step).repeated(counter.extent)
                }
                Step::While { counter, test, body, .. } => {
                    let test = self.visit(test, Some(*counter), reduces)?;
                    let body = self.visit(body, Some(*counter), reduces)?;
                    test.then(test.then(body).repeated(self.while_steps))
                }
                // Threads that disagree run both sides.
                _ => step.lists_mut().into_iter().try_fold(Work::default(), |so_far, side| {
                    Some(so_far.then(self.visit(side, counter, reduces)?))
                })?,
            });
        }
        Some(total)
    }

    /// One step of a loop, with the time that it waits for its inputs.
    fn look_ahead(&mut self, counter: Var, mut step: Work) -> Work {
        let awaited = std::mem::take(&mut step.awaited);
        self.lookahead.remove(&counter);
        if awaited > AWAITED_REGISTERS[1] || (awaited > 0.0 && counter.extent < 2) {
            step.latency += MEMORY_LATENCY;
        } else if awaited > 0.0 {
            let room =
                (AWAITED_REGISTERS[0] / awaited).min(self.most_instructions() / step.instructions);
            let most = (MEMORY_LATENCY / step.latency).ceil().min(room).min(MOST_AHEAD);
            let most = (most as usize).clamp(1, counter.extent / 2);
            // Steps that are left over need code of their own, and wait for their inputs.
            let even =
                (most.div_ceil(2)..=most).rfind(|&ahead| counter.extent.is_multiple_of(ahead));
            let ahead = even.unwrap_or(most);
            self.lookahead.insert(counter, ahead);
            step.latency = step.latency.max(MEMORY_LATENCY / ahead as f64);
        }
        step
    }

    fn choose(&mut self, phase: &Phase<'_>, reduces: bool) -> Option<Sharing> {
        let (nest, team) = (phase.nest, self.member.extent);
        let longest = nest.loops.iter().map(|vars| points(vars)).max().unwrap_or(1);
        let widths: Vec<usize> = if needs_one_member(nest) {
            vec![1]
        } else if reduces {
            let widest = longest.next_power_of_two().min(team);
            (0..=widest.ilog2()).map(|exponent| 1 << exponent).collect()
        } else {
            vec![self.widths.get(&Sharing::points(nest)).copied().unwrap_or(1)]
        };
        let accurate = widths.into_iter().filter(|&width| longest.div_ceil(width) <= DOT_BLOCK);
        let all = accurate.map(|width| self.with_width(phase, width));
        let warps = team.div_ceil(WARP);
        let best = self.lowering.dice.choose(all, |&own| phase.work(own).time_alone(warps))?;
        self.held = self.held_with(phase, best);
        if reduces && best.turns(nest) == 1 {
            self.widths.entry(Sharing::points(nest)).or_insert(best.width);
        }
        Some(best)
    }

    /// Writes out as much as the registers and the size of the code allow.
    fn with_width(&self, phase: &Phase<'_>, width: usize) -> Sharing {
        let extents = || phase.nest.loops.iter().flatten().map(|var| var.extent);
        let has_runs = extents().all(|extent| extent.is_multiple_of(width * RUN));
        let run = if has_runs && self.member.extent > 1 { RUN } else { 1 };
        let mut sharing = Sharing {
            member: self.member,
            width,
            run,
            is_written_out: true,
            resident: 0,
            waits: false,
        };
        let available =
            (self.lowering.gpu().core_registers / self.member.extent).min(THREAD_REGISTERS);
        let fits = |sharing: Sharing| {
            let registers = self.held_with(phase, sharing).values().sum::<usize>();
            let has_room = registers
                <= available.saturating_sub(WORKING_REGISTERS).max(self.held.values().sum());
            has_room && phase.code(sharing) <= self.most_instructions()
        };
        let turns = sharing.turns(phase.nest);
        sharing.is_written_out = turns == 1 || (turns <= MOST_TURNS && fits(sharing));
        let steps = extents().map(|extent| sharing.whole_steps(extent)).max().unwrap_or(0);
        let steps = if sharing.is_written_out || steps <= FEW_STEPS { steps } else { 0 };
        let counts: Vec<usize> = (1..=steps.min(MOST_INSTRUCTIONS as usize)).collect();
        sharing.resident =
            counts.partition_point(|&resident| fits(Sharing { resident, ..sharing }));
        sharing
    }

    fn most_instructions(&self) -> f64 {
        let has_wide_loads = self.lowering.gpu().access_bytes > GpuTarget::PORTABLE.access_bytes;
        if has_wide_loads { MOST_INSTRUCTIONS } else { MOST_PORTABLE_INSTRUCTIONS }
    }

    fn held_with(&self, phase: &Phase<'_>, sharing: Sharing) -> Held {
        let mut held = self.held.clone();
        for (key, registers) in phase.held(sharing) {
            let so_far = held.entry(key).or_default();
            *so_far = registers.max(*so_far);
        }
        held
    }
}

/// Whether a nest's points cannot be shared by groups: they go in order, or a reduction needs an
/// element that the point overwrites, which only the member that stores it may read.
fn needs_one_member(nest: &Nest) -> bool {
    let feeds_reduction = |read: usize| {
        nest.terms.iter().any(|term| {
            matches!(term.kind, TermKind::Reduce { body, .. } if nest.needed_for(body)[read])
        })
    };
    !nest.ordered.is_empty() || nest.reads_in_place().any(|read| feeds_reduction(read.0))
}
