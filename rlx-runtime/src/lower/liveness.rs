//! Finds when each buffer is alive, on a clock that ticks at each task and at each end of a loop.

use std::ops::RangeInclusive;

use rlx_kernel::{BufferId, Task};

use super::link::{Home, Linked, Step};

pub(super) type Lifetime = RangeInclusive<usize>;

/// The lifetime of each buffer. One that is resident lives from tick 0; one that is unused has none.
pub(super) fn lifetimes(linked: &Linked) -> Vec<Option<Lifetime>> {
    let mut walk = Walk { uses: vec![None; linked.buffers.len()], ..Walk::default() };
    let stored = linked.buffers.iter().enumerate();
    let resident = stored.filter(|(_, buffer)| buffer.home == Home::Resident);
    let resident: Vec<BufferId> = resident.map(|(position, _)| BufferId(position)).collect();

    walk.touch_all(&resident);
    for step in &linked.steps {
        match step {
            Step::Task(task) => walk.task(task),
            Step::HostOp { operands, results, .. } => {
                walk.now += 1;
                walk.touch_all(operands.iter().chain(results));
            }
        }
    }
    walk.now += 1;
    walk.touch_all(resident.iter().chain(&linked.outputs));
    walk.uses.iter().map(|uses| uses.map(|uses| walk.lifetime(uses))).collect()
}

#[derive(Default)]
struct Walk {
    now: usize,
    loops: Vec<Loop>,
    /// The innermost loop around `now`, as a position in `loops`.
    open_loop: Option<usize>,
    uses: Vec<Option<Uses>>,
}

struct Loop {
    start: usize,
    end: usize,
    parent: Option<usize>,
}

#[derive(Clone, Copy)]
struct Uses {
    first: Use,
    last: Use,
    /// A buffer that is read first holds what an earlier step of a loop left there.
    is_read_first: bool,
}

#[derive(Clone, Copy)]
struct Use {
    tick: usize,
    within: Option<usize>,
}

impl Walk {
    fn tasks(&mut self, tasks: &[Task]) {
        tasks.iter().for_each(|task| self.task(task));
    }

    fn task(&mut self, task: &Task) {
        self.now += 1;
        match task {
            Task::Launch(launch) => {
                for (&buffer, argument) in launch.buffers.iter().zip(&launch.kernel.arguments) {
                    self.touch(buffer, argument.read && !argument.written);
                }
            }
            Task::Library(call) => {
                let [left, right, result] = call.buffers;
                self.touch(left, true);
                self.touch(right, true);
                self.touch(result, false);
            }
            Task::Function(call) => {
                call.operands.iter().for_each(|&operand| self.touch(operand, true));
                self.touch_all(&call.results);
            }
            Task::Repeat { body, .. } => self.within_loop(|walk| walk.tasks(body)),
            Task::While { test, condition, body, .. } => self.within_loop(|walk| {
                walk.tasks(test);
                walk.touch(*condition, true);
                walk.tasks(body);
            }),
            Task::Branch { condition, then_tasks, else_tasks, .. } => {
                self.touch(*condition, true);
                self.tasks(then_tasks);
                self.tasks(else_tasks);
            }
        }
    }

    fn within_loop(&mut self, body: impl FnOnce(&mut Walk)) {
        let position = self.loops.len();
        let parent = self.open_loop.replace(position);
        self.loops.push(Loop { start: self.now, end: self.now, parent });
        body(self);
        self.now += 1;
        self.loops[position].end = self.now;
        self.open_loop = parent;
    }

    fn touch_all<'a>(&mut self, buffers: impl IntoIterator<Item = &'a BufferId>) {
        buffers.into_iter().for_each(|&buffer| self.touch(buffer, false));
    }

    fn touch(&mut self, buffer: BufferId, is_read: bool) {
        let here = Use { tick: self.now, within: self.open_loop };
        let first_use = Uses { first: here, last: here, is_read_first: is_read };
        self.uses[buffer.0].get_or_insert(first_use).last = here;
    }

    /// From the first use to the last, widened to any loop that the buffer enters or leaves.
    fn lifetime(&self, Uses { first, last, is_read_first }: Uses) -> Lifetime {
        let left =
            self.loops_around(first).take_while(|around| is_read_first || around.end < last.tick);
        let start = left.last().map_or(first.tick, |outermost| outermost.start);
        let entered = self.loops_around(last).take_while(|around| around.start >= start);
        start..=entered.last().map_or(last.tick, |outermost| outermost.end)
    }

    /// Innermost first.
    fn loops_around(&self, at: Use) -> impl Iterator<Item = &Loop> {
        let positions = std::iter::successors(at.within, |&inner| self.loops[inner].parent);
        positions.map(|position| &self.loops[position])
    }
}
