//! The loops and branches of a plan, which every device takes in the same way.
//!
//! A device [translates](Translate) the other thunks into work of its own, and [walks](Walk) the
//! steps that result. Their size does not depend on the count of any loop.

use rlx_kernel::Counter;

use crate::{Cancel, Result, Slot, Thunk};

/// A [`Thunk`] in a device's own terms.
#[derive(Clone)]
pub enum Step<Work, Condition> {
    /// What the device does by itself.
    Work(Work),
    /// See [`Thunk::Repeat`].
    Repeat {
        /// Holds the number of the step, and afterwards `steps`.
        counter: Counter,
        /// How often the body runs.
        steps: usize,
        /// One step.
        body: Vec<Self>,
    },
    /// See [`Thunk::While`].
    While {
        /// Holds the number of the steps that have finished.
        counter: Counter,
        /// Writes the condition.
        test: Vec<Self>,
        /// Whether there is another step.
        condition: Condition,
        /// One step.
        body: Vec<Self>,
    },
    /// See [`Thunk::Branch`].
    Branch {
        /// Which side runs.
        condition: Condition,
        /// The side for true.
        then_steps: Vec<Self>,
        /// The side for false.
        else_steps: Vec<Self>,
    },
}

/// Makes steps of thunks. It meets them in the order of [`Plan::calls`](crate::Plan::calls).
pub trait Translate<'plan, Work, Condition> {
    /// Adds a thunk that nests no others to the steps before it, or to the last of those.
    fn work(&mut self, thunk: &'plan Thunk, before: &mut Vec<Step<Work, Condition>>);

    /// How the device finds a bool.
    fn condition(&mut self, slot: &'plan Slot) -> Condition;

    /// A whole `Repeat` as one item of work, which leaves `steps` in the counter.
    fn at_once(
        &mut self,
        _counter: Counter,
        _steps: usize,
        _body: &[Step<Work, Condition>],
    ) -> Option<Work> {
        None
    }

    /// The steps for some thunks.
    fn translate(&mut self, thunks: &'plan [Thunk]) -> Vec<Step<Work, Condition>> {
        let mut all = Vec::new();
        for thunk in thunks {
            match *thunk {
                Thunk::Repeat { counter, steps, ref body, .. } => {
                    let body = self.translate(body);
                    all.push(match self.at_once(counter, steps, &body) {
                        Some(work) => Step::Work(work),
                        None => Step::Repeat { counter, steps, body },
                    });
                }
                Thunk::While { counter, ref test, ref condition, ref body, .. } => {
                    let (test, body) = (self.translate(test), self.translate(body));
                    let condition = self.condition(condition);
                    all.push(Step::While { counter, test, condition, body });
                }
                Thunk::Branch { ref condition, ref then_thunks, ref else_thunks, .. } => {
                    all.push(Step::Branch {
                        condition: self.condition(condition),
                        then_steps: self.translate(then_thunks),
                        else_steps: self.translate(else_thunks),
                    });
                }
                _ => self.work(thunk, &mut all),
            }
        }
        all
    }
}

/// Runs steps. The host counts those of each loop.
pub trait Walk<Work, Condition> {
    /// Does some work, or queues it.
    fn work(&mut self, work: &Work, cancel: &Cancel) -> Result<()>;

    /// The value of a bool, after all earlier work.
    fn holds(&mut self, condition: &Condition) -> Result<bool>;

    /// One of [`Plan::counters`](crate::Plan::counters).
    fn counter(&mut self, counter: Counter) -> &mut usize;

    /// Runs some steps, and looks at the token before each list of them.
    fn walk(&mut self, steps: &[Step<Work, Condition>], cancel: &Cancel) -> Result<()> {
        cancel.check()?;
        for step in steps {
            match step {
                Step::Work(work) => self.work(work, cancel)?,
                Step::Repeat { counter, steps, body } => {
                    *self.counter(*counter) = 0;
                    for _ in 0..*steps {
                        self.walk(body, cancel)?;
                        *self.counter(*counter) += 1;
                    }
                }
                Step::While { counter, test, condition, body } => {
                    *self.counter(*counter) = 0;
                    self.walk(test, cancel)?;
                    while self.holds(condition)? {
                        self.walk(body, cancel)?;
                        *self.counter(*counter) += 1;
                        self.walk(test, cancel)?;
                    }
                }
                Step::Branch { condition, then_steps, else_steps } => {
                    let chosen = if self.holds(condition)? { then_steps } else { else_steps };
                    self.walk(chosen, cancel)?;
                }
            }
        }
        Ok(())
    }
}
