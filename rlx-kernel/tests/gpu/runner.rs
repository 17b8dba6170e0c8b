//! Runs a schedule's tasks in the evaluator.

use std::collections::HashMap;

use rlx_kernel::ir::Kernel;
use rlx_kernel::{Launch, Task};

pub struct Runner<'a> {
    name: &'a str,
    /// The bytes of each buffer.
    pub contents: Vec<Vec<u8>>,
    counters: Vec<i64>,
    expanded: HashMap<*const Kernel, Kernel>,
}

impl<'a> Runner<'a> {
    pub fn new(name: &'a str, contents: Vec<Vec<u8>>, counters: usize) -> Self {
        Runner { name, contents, counters: vec![0; counters], expanded: HashMap::new() }
    }

    pub fn run(&mut self, tasks: &[Task]) {
        for task in tasks {
            match task {
                Task::Launch(launch) => self.launch(launch),
                Task::Repeat { counter, steps, body, .. } => {
                    for step in 0..*steps {
                        self.counters[counter.0] = step as i64;
                        self.run(body);
                    }
                }
                Task::While { test, condition, body, .. } => {
                    self.run(test);
                    while self.contents[condition.0][0] != 0 {
                        self.run(body);
                        self.run(test);
                    }
                }
                Task::Branch { condition, then_tasks, else_tasks, .. } => {
                    self.run(if self.contents[condition.0][0] != 0 {
                        then_tasks
                    } else {
                        else_tasks
                    });
                }
                other => panic!("expected no call, found {other:?}"),
            }
        }
    }

    fn launch(&mut self, launch: &Launch) {
        let known = self.expanded.entry(&raw const *launch.kernel);
        let kernel = known.or_insert_with(|| crate::expanded(&launch.kernel));
        let mut own: Vec<Vec<u8>> =
            launch.buffers.iter().map(|id| std::mem::take(&mut self.contents[id.0])).collect();
        let mut arguments: Vec<&mut [u8]> = own.iter_mut().map(Vec::as_mut_slice).collect();
        let params: Vec<i64> = launch.params.iter().map(|own| self.counters[own.0]).collect();
        for piece in 0..launch.pieces {
            let outcome = kernel.evaluate(&mut arguments, &params, piece);
            outcome.unwrap_or_else(|fault| panic!("{}, {}: {fault}", self.name, launch.label));
        }
        launch.buffers.iter().zip(own).for_each(|(id, bytes)| self.contents[id.0] = bytes);
    }
}
