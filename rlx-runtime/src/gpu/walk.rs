//! Turns a plan's calls into a GPU's commands, and queues them.
//!
//! A `Repeat` is queued with no wait of its own. `While` and `Branch` read their condition back.

use std::iter::repeat_n;
use std::ops::Range;

use rlx_kernel::Counter;

use super::arena::Segments;
use super::stream::Stream;
use super::{Backend, Block, Part, Queue};
use crate::script::{self, Translate, Walk};
use crate::{Address, Call, Cancel, Plan, Result, Slot, Thunk};

/// A plan's thunks as commands. It has a step for each.
pub(super) struct Script(Vec<Step>);

type Step = script::Step<Commands, Address>;

pub(super) enum Commands {
    /// A host op, which the executor runs, or a call that an earlier step replays.
    Skipped,
    Call {
        position: usize,
        parts: Vec<Part>,
    },
    /// A `Repeat` of nothing but calls, for a backend that records them. `calls` and `share` are
    /// those of one step, and each block comes with how often it runs.
    Replay {
        counter: Counter,
        calls: usize,
        share: f64,
        blocks: Vec<(Block, usize)>,
    },
}

type Parts<'a, 'p> = &'a dyn Fn(usize, Call<'p>) -> Vec<Part>;

struct Writer<'a, 'p> {
    parts: Parts<'a, 'p>,
    block_commands: usize,
    calls: usize,
    blocks: usize,
}

impl Script {
    pub fn new<'p>(plan: &'p Plan, block_commands: usize, parts: Parts<'_, 'p>) -> Script {
        Script(Writer { parts, block_commands, calls: 0, blocks: 0 }.translate(&plan.thunks))
    }

    /// For a plan that runs again and again: neighbouring calls become a loop of one step, whose
    /// counter follows the plan's own.
    pub fn replayed<'p>(plan: &'p Plan, block_commands: usize, parts: Parts<'_, 'p>) -> Script {
        let mut writer = Writer { parts, block_commands, calls: 0, blocks: 0 };
        let mut steps = writer.translate(&plan.thunks);
        let is_call = |step: &Step| matches!(step, Step::Work(Commands::Call { .. }));
        for run in steps.split_mut(|step| !is_call(step)) {
            for calls in run.chunks_mut(block_commands.max(1)).filter(|calls| calls.len() > 1) {
                if let Some(replay) = writer.at_once(Counter(plan.counters), 1, calls) {
                    calls.fill_with(|| Step::Work(Commands::Skipped));
                    calls[0] = Step::Work(replay);
                }
            }
        }
        Script(steps)
    }
}

impl<'p> Translate<'p, Commands, Address> for Writer<'_, 'p> {
    fn work(&mut self, thunk: &'p Thunk, before: &mut Vec<Step>) {
        let call = match thunk {
            Thunk::Launch(launch) => Call::Launch(launch),
            Thunk::Library(call) => Call::Library(call),
            Thunk::HostOp(_) => return before.push(Step::Work(Commands::Skipped)),
            _ => unreachable!("a verified plan for a GPU calls no function"),
        };
        let position = self.calls;
        self.calls += 1;
        let mut parts = (self.parts)(position, call);
        parts.retain(|part| !part.pieces.is_empty());
        before.push(Step::Work(Commands::Call { position, parts }));
    }

    fn condition(&mut self, slot: &Slot) -> Address {
        slot.address().expect("a GPU's conditions are in the arena")
    }

    /// Blocks of as many steps as fit, and one for the steps that are left.
    fn at_once(&mut self, counter: Counter, steps: usize, body: &[Step]) -> Option<Commands> {
        let (mut commands, mut share) = (Vec::new(), 0.0);
        for step in body {
            let Step::Work(Commands::Call { position, parts }) = step else { return None };
            commands.extend(parts.iter().map(|part| (*position, part.pieces.clone())));
            share += parts.iter().map(|part| part.share).sum::<f64>();
        }
        if self.block_commands == 0 || commands.is_empty() {
            return None;
        }
        let most = (self.block_commands / commands.len()).min(share.recip() as usize).max(1);
        let lengths = [(most, steps / most), (steps % most, 1)].into_iter();
        let blocks = lengths.filter(|&(steps, times)| steps * times > 0).map(|(steps, times)| {
            self.blocks += 1;
            (Block { number: self.blocks, counter, steps, commands: commands.clone() }, times)
        });
        Some(Commands::Replay { counter, calls: body.len(), share, blocks: blocks.collect() })
    }
}

/// One pass over a range of a script.
pub(super) struct Run<'a, B: Backend> {
    pub stream: &'a mut Stream<B>,
    pub segments: &'a Segments<B>,
    pub counters: &'a mut [usize],
    pub launches: usize,
}

impl<B: Backend> Run<'_, B> {
    /// Gives the number of calls that were queued.
    pub fn queue(
        mut self,
        script: &Script,
        thunks: Range<usize>,
        cancel: &Cancel,
    ) -> Result<usize> {
        let outcome = self.walk(&script.0[thunks], cancel);
        self.stream.count_launches(self.launches);
        outcome.map(|()| self.launches)
    }
}

impl<B: Backend> Walk<Commands, Address> for Run<'_, B> {
    fn work(&mut self, commands: &Commands, cancel: &Cancel) -> Result<()> {
        let Run { stream, counters, launches, .. } = self;
        match commands {
            Commands::Skipped => {}
            Commands::Call { position, parts } => {
                for Part { pieces, share } in parts {
                    cancel.check()?;
                    stream.compute(*share, |queue| {
                        queue.launch(*position, pieces.clone(), counters)
                    })?;
                }
                *launches += 1;
            }
            Commands::Replay { counter, calls, share, blocks } => {
                counters[counter.0] = 0;
                for block in blocks.iter().flat_map(|(block, times)| repeat_n(block, *times)) {
                    cancel.check()?;
                    stream.compute(share * block.steps as f64, |queue| {
                        queue.replay(block, counters)
                    })?;
                    counters[counter.0] += block.steps;
                    *launches += calls * block.steps;
                }
            }
        }
        Ok(())
    }

    fn holds(&mut self, condition: &Address) -> Result<bool> {
        let mut holds = false;
        let region = self.segments.region(*condition, 1);
        self.stream.read([region], &mut |_, _, byte| holds = byte[0] != 0)?;
        Ok(holds)
    }

    fn counter(&mut self, counter: Counter) -> &mut usize {
        &mut self.counters[counter.0]
    }
}
