//! Takes a GPU through a plan's loops and branches. The host counts the steps.
//!
//! A `Repeat` is queued with no wait of its own. `While` and `Branch` read their condition back.

use std::ops::Range;

use rlx_kernel::Counter;

use super::arena::Segments;
use super::stream::Stream;
use super::{Backend, Block, Part, Queue};
use crate::{Address, Call, Cancel, Plan, Result, Slot, Thunk};

/// A plan's thunks as commands. It has a step for each, and its size does not depend on any count.
pub(super) struct Script(Vec<Step>);

enum Step {
    /// A host op, which the executor runs, or a call that an earlier step replays.
    Skipped,
    Call {
        position: usize,
        parts: Vec<Part>,
    },
    Repeat {
        counter: Counter,
        steps: usize,
        body: Vec<Step>,
    },
    /// A `Repeat` of nothing but calls, for a backend that records them.
    Replay {
        counter: Counter,
        calls: usize,
        share: f64,
        blocks: Vec<(Block, usize)>,
    },
    While {
        counter: Counter,
        test: Vec<Step>,
        condition: Address,
        body: Vec<Step>,
    },
    Branch {
        condition: Address,
        then_steps: Vec<Step>,
        else_steps: Vec<Step>,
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
        Script(Writer { parts, block_commands, calls: 0, blocks: 0 }.steps(&plan.thunks))
    }

    /// For a plan that runs again and again: neighbouring calls become a loop of one step, whose
    /// counter follows the plan's own.
    pub fn replayed<'p>(plan: &'p Plan, block_commands: usize, parts: Parts<'_, 'p>) -> Script {
        let mut writer = Writer { parts, block_commands, calls: 0, blocks: 0 };
        let mut steps = writer.steps(&plan.thunks);
        let is_call = |step: &Step| matches!(step, Step::Call { .. });
        for run in steps.split_mut(|step| !is_call(step)) {
            for calls in run.chunks_mut(block_commands.max(1)).filter(|calls| calls.len() > 1) {
                if let Some(replay) = writer.replay(Counter(plan.counters), 1, calls) {
                    calls.fill_with(|| Step::Skipped);
                    calls[0] = replay;
                }
            }
        }
        Script(steps)
    }
}

impl<'p> Writer<'_, 'p> {
    /// Meets the calls in the order of [`Plan::calls`].
    fn steps(&mut self, thunks: &'p [Thunk]) -> Vec<Step> {
        thunks.iter().map(|thunk| self.step(thunk)).collect()
    }

    fn step(&mut self, thunk: &'p Thunk) -> Step {
        let address = |slot: &Slot| slot.address().expect("a GPU's conditions are in the arena");
        match thunk {
            Thunk::Launch(launch) => self.call(Call::Launch(launch)),
            Thunk::Library(call) => self.call(Call::Library(call)),
            Thunk::Repeat { counter, steps, body, .. } => {
                let (counter, steps, body) = (*counter, *steps, self.steps(body));
                self.replay(counter, steps, &body).unwrap_or(Step::Repeat { counter, steps, body })
            }
            Thunk::While { counter, test, condition, body, .. } => Step::While {
                counter: *counter,
                test: self.steps(test),
                condition: address(condition),
                body: self.steps(body),
            },
            Thunk::Branch { condition, then_thunks, else_thunks, .. } => Step::Branch {
                condition: address(condition),
                then_steps: self.steps(then_thunks),
                else_steps: self.steps(else_thunks),
            },
            Thunk::HostOp(_) => Step::Skipped,
            Thunk::Function(_) => unreachable!("a verified plan for a GPU calls no function"),
        }
    }

    fn call(&mut self, call: Call<'p>) -> Step {
        let position = self.calls;
        self.calls += 1;
        let mut parts = (self.parts)(position, call);
        parts.retain(|part| !part.pieces.is_empty());
        Step::Call { position, parts }
    }

    /// Blocks of as many steps as fit, and one for the steps that are left.
    fn replay(&mut self, counter: Counter, steps: usize, body: &[Step]) -> Option<Step> {
        let (mut commands, mut share) = (Vec::new(), 0.0);
        for step in body {
            let Step::Call { position, parts } = step else { return None };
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
        Some(Step::Replay { counter, calls: body.len(), share, blocks: blocks.collect() })
    }
}

/// One pass over a range of a script.
pub(super) struct Walk<'a, B: Backend> {
    pub stream: &'a mut Stream<B>,
    pub segments: &'a Segments<B>,
    pub counters: &'a mut [usize],
    pub cancel: &'a Cancel,
    pub launches: usize,
}

impl<B: Backend> Walk<'_, B> {
    /// Gives the number of calls that were queued.
    pub fn run(mut self, script: &Script, thunks: Range<usize>) -> Result<usize> {
        let outcome = self.steps(&script.0[thunks]);
        self.stream.count_launches(self.launches);
        outcome.map(|()| self.launches)
    }

    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        self.cancel.check()?;
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Skipped => {}
            Step::Call { position, parts } => {
                for Part { pieces, share } in parts {
                    self.cancel.check()?;
                    let counters = &*self.counters;
                    let launch =
                        |queue: &mut B::Queue| queue.launch(*position, pieces.clone(), counters);
                    self.stream.compute(*share, launch)?;
                }
                self.launches += 1;
            }
            Step::Repeat { counter, steps, body } => {
                self.counters[counter.0] = 0;
                for _ in 0..*steps {
                    self.steps(body)?;
                    self.counters[counter.0] += 1;
                }
            }
            Step::Replay { counter, calls, share, blocks } => {
                self.counters[counter.0] = 0;
                for (block, times) in blocks {
                    (0..*times).try_for_each(|_| self.replay(block, *calls, *share))?;
                }
            }
            Step::While { counter, test, condition, body } => {
                self.counters[counter.0] = 0;
                self.steps(test)?;
                while self.holds(*condition)? {
                    self.steps(body)?;
                    self.counters[counter.0] += 1;
                    self.steps(test)?;
                }
            }
            Step::Branch { condition, then_steps, else_steps } => {
                let holds = self.holds(*condition)?;
                self.steps(if holds { then_steps } else { else_steps })?;
            }
        }
        Ok(())
    }

    /// `calls` and `share` are those of one step.
    fn replay(&mut self, block: &Block, calls: usize, share: f64) -> Result<()> {
        self.cancel.check()?;
        let counters = &*self.counters;
        self.stream.compute(share * block.steps as f64, |queue| queue.replay(block, counters))?;
        self.counters[block.counter.0] += block.steps;
        self.launches += calls * block.steps;
        Ok(())
    }

    fn holds(&mut self, condition: Address) -> Result<bool> {
        let mut holds = false;
        let region = self.segments.region(condition, 1);
        self.stream.read([region], &mut |_, _, byte| holds = byte[0] != 0)?;
        Ok(holds)
    }
}
