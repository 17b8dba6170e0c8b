//! Writes steps, and threads the buffers that live in registers through their control flow.

use super::Emitter;
use crate::ir::{Binary, Control, Val};
use crate::nest::Var;
use crate::schedule::BufferId;
use crate::step::{Region, Step, cycles};
use crate::target::Machine;

/// About 10 ms. A loop that is estimated to take longer can be cancelled at each step.
pub(super) const LONG_CYCLES: f64 = 4e7;

impl Emitter<'_> {
    pub(super) fn step(&mut self, step: &Step) {
        match step {
            Step::Nest(nest, tiling) => self.nest(nest, tiling),
            Step::Region(region) => self.region(region),
            Step::Custom(custom) => self.custom(custom),
            Step::Teams(_) | Step::Library(_) | Step::Function(_) => {
                unreachable!("it is a task of its own")
            }
            Step::Repeat { counter, body, .. } => self.threading(step, |e, changed, initial| {
                if let Some(&ahead) = e.teams.and_then(|teams| teams.lookahead.get(counter)) {
                    return e.repeat_ahead((*counter, ahead), body, changed, initial);
                }
                let (start, end) = (e.number(0), e.number(counter.extent as i64));
                e.for_loop(start, end, initial, |e, step, current| {
                    e.count(*counter, step);
                    e.poll_if(cycles(body) * counter.extent as f64 >= LONG_CYCLES);
                    e.run(body, changed, current)
                })
            }),
            Step::While { counter, test, condition, body, .. } => {
                self.threading(step, |e, changed, initial| {
                    let initial = [&[e.number(0)], initial].concat();
                    let test = |e: &mut Self, current: &[Val]| {
                        e.count(*counter, current[0]);
                        e.run(test, changed, &current[1..]);
                        e.condition(*condition)
                    };
                    let last = e.while_loop(&initial, test, |e, current| {
                        e.poll_if(true);
                        let one = e.number(1);
                        [
                            vec![e.builder.binary(Binary::Add, current[0], one)],
                            e.run(body, changed, &current[1..]),
                        ]
                        .concat()
                    });
                    e.count(*counter, last[0]);
                    last[1..].to_vec()
                })
            }
            Step::Branch { condition, then_steps, else_steps, .. } => {
                self.threading(step, |e, changed, before| {
                    let condition = e.condition(*condition);
                    e.if_else(
                        condition,
                        |e| e.run(then_steps, changed, before),
                        |e| e.run(else_steps, changed, before),
                    )
                })
            }
        }
    }

    fn region(&mut self, region: &Region) {
        let uneven = region.last.as_ref().and(region.sweep.tiles.last()).map(|tile| tile.axis);
        let last_tile =
            |axis: Var| if Some(axis) == uneven { vec![axis.extent - 1] } else { Vec::new() };
        self.sweep(&region.sweep, &last_tile, &mut |e, lane| {
            let is_last = || {
                uneven.is_some_and(|at| e.bindings[&at].as_constant() == Some(at.extent as i64 - 1))
            };
            let steps = region.last.as_ref().filter(|_| is_last()).unwrap_or(&region.body);
            e.enter(region, steps, lane);
            steps.iter().for_each(|step| e.step(step));
            e.leave(region);
        });
    }

    /// Lets a cancelled run end here, if this is in a loop that `is_long`.
    pub(super) fn poll_if(&mut self, is_long: bool) {
        if is_long && matches!(self.machine, Machine::Cpu(_)) {
            self.builder.poll();
        }
    }

    fn count(&mut self, counter: Var, value: Val) {
        let variable = self.variable(value, counter.extent);
        self.bindings.insert(counter, variable);
    }

    /// `build` takes the register buffers that a step changes and their elements, and gives the
    /// elements afterwards. Those that turn out to be dead are removed with the other dead code.
    fn threading(
        &mut self,
        step: &Step,
        build: impl FnOnce(&mut Self, &[BufferId], &[Val]) -> Vec<Val>,
    ) {
        let mut changed: Vec<BufferId> =
            step.nests().iter().flat_map(|nest| nest.written().map(|w| w.0)).collect();
        changed.retain(|buffer| self.registers.contains_key(buffer));
        changed.sort_unstable();
        changed.dedup();
        let before = self.contents(&changed);
        let after = build(self, &changed, &before);
        self.restore(&changed, &after);
    }

    /// Writes steps that start from these elements, and gives the elements that they leave.
    pub(super) fn run(
        &mut self,
        steps: &[Step],
        buffers: &[BufferId],
        elements: &[Val],
    ) -> Vec<Val> {
        self.restore(buffers, elements);
        steps.iter().for_each(|step| self.step(step));
        self.contents(buffers)
    }

    fn contents(&self, buffers: &[BufferId]) -> Vec<Val> {
        buffers.iter().flat_map(|buffer| self.registers[buffer].iter().copied()).collect()
    }

    fn restore(&mut self, buffers: &[BufferId], mut elements: &[Val]) {
        for &buffer in buffers {
            let (own, rest) = elements.split_at(self.registers[&buffer].len());
            self.registers.insert(buffer, own.to_vec());
            elements = rest;
        }
    }
}
