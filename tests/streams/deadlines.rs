//! The three deadlines of a resident kernel, against a backend whose kernel is stuck.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rlx::runtime::gpu::{
    Backend, Binding, GpuDevice, Limits, Mailbox, Progress, Queue, Region, ResidentStep, Waited,
};
use rlx::runtime::stream::{Settings, Step, Stepper};
use rlx::runtime::{Device, Result};
use rlx::{Compiler, Deadlines, Emitter, Plan, Program, Target};

use crate::{MIXER, Test, graph, h, tests};

pub const TESTS: &[Test] =
    tests![each_wait_ends_and_says_how_far_it_got, a_kernel_is_not_late_for_a_caller_that_was_away];

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Starting,
    Stepping,
    Stopping,
    /// Not stuck: it has left with a step open, which it finishes at the last of so many looks.
    Returning(u32),
}

/// A backend, its queue and its mailbox, none of which computes anything.
#[derive(Clone)]
struct Stuck {
    stage: Stage,
    target: Target,
    next: u32,
    abandoned: Arc<AtomicUsize>,
}

#[rustfmt::skip]
impl Backend for Stuck {
    type Buffer = ();
    type Kernels = ();
    type Queue = Stuck;

    fn target(&self) -> &Target { &self.target }
    fn limits(&self) -> Limits { Limits::HARDWARE }
    fn compile(&self, _: &Arc<Plan>) -> Result<()> { Ok(()) }
    fn allocate(&self, _: usize) -> Result<()> { Ok(()) }
    fn queue(&self, _: Option<Binding<'_, Self>>) -> Result<Stuck> { Ok(self.clone()) }
    fn mailbox(&self, _: ResidentStep<'_, Self>) -> Result<Option<Box<dyn Mailbox>>> {
        Ok(Some(Box::new(self.clone())))
    }
}

#[rustfmt::skip]
impl Queue<()> for Stuck {
    fn launch(&mut self, _: usize, _: Range<usize>, _: &[usize]) -> Result<()> { Ok(()) }
    fn upload(&mut self, _: Region<'_, ()>, _: &[u8]) -> Result<()> { Ok(()) }
    fn copy(&mut self, _: Region<'_, ()>, _: Region<'_, ()>) -> Result<()> { Ok(()) }
    fn download(&mut self, _: &[Region<'_, ()>]) -> Result<()> { Ok(()) }
    fn receive(&mut self, _: &mut dyn FnMut(usize, &[u8])) -> Result<()> { Ok(()) }
    fn submit(&mut self) -> Result<()> { Ok(()) }
    fn wait(&mut self, _: Duration) -> Result<Waited> { Ok(Waited::Finished) }
}

#[rustfmt::skip]
impl Mailbox for Stuck {
    fn write(&mut self, _: u32, _: usize, _: &[u8]) {}
    fn publish(&mut self, end: u32) -> Result<()> {
        if self.stage == Stage::Stopping { self.next = end }
        Ok(())
    }
    fn progress(&mut self) -> Result<Progress> {
        if let Stage::Returning(looks) = &mut self.stage {
            *looks -= 1;
            return Ok(Progress { is_online: *looks != 2, next: (*looks == 0).into() });
        }
        Ok(Progress { is_online: self.stage != Stage::Starting, next: self.next })
    }
    fn read(&self, _: u32, _: usize, _: &mut [u8]) {}
    fn stop(&mut self) -> Result<bool> { Ok(matches!(self.stage, Stage::Starting | Stage::Returning(_))) }
    fn whereabouts(&self) -> String { "it is stuck".to_owned() }
    fn abandon(&mut self) { self.abandoned.fetch_add(1, Ordering::Relaxed); }
}

fn stepper(stage: Stage, abandoned: &Arc<AtomicUsize>) -> Stepper {
    let [online, ticket, stop] = [20, 50, 30].map(Duration::from_millis);
    let deadlines = Deadlines { online, ticket, stop };
    let settings = Settings { depth: 4, deadlines, resident: true, idle: stop, first_ticket: 0 };
    let host = rlx_cpu::Cpu::new(NonZeroUsize::MIN, Emitter::best()).unwrap();
    let small = rlx_gpu::Capabilities {
        cores: 1,
        shared_bytes: 32 << 10,
        has_watchdog: false,
        library: None,
    };
    let target = rlx_gpu::target("stuck", small);
    let backend = Stuck { stage, target, next: 0, abandoned: abandoned.clone() };
    let device = GpuDevice::new(backend, &Default::default());
    let plan = rlx::plan_for(&graph(MIXER), device.target(), &Default::default()).unwrap();
    let program = Program::load(plan.for_streaming().unwrap(), &device, &host).unwrap();
    let mut stepper = Stepper::new(settings, Vec::new());
    stepper.set_state(&[h(0)]).unwrap();
    stepper.add(Step { program, may_not_end: false }).unwrap();
    assert!(stepper.is_resident());
    stepper
}

fn a_kernel_is_not_late_for_a_caller_that_was_away(_: &Compiler) {
    let mut stepper = stepper(Stage::Returning(4), &Arc::default());
    let ticket = stepper.submit(&[0], &|_, _| &[0; 8]).unwrap().last().unwrap();
    assert!(stepper.poll(ticket).unwrap().is_none());
    std::thread::sleep(Duration::from_millis(100));
    stepper.wait(ticket).unwrap();
}

fn each_wait_ends_and_says_how_far_it_got(_: &Compiler) {
    for (stage, expected, abandons) in [
        (Stage::Starting, "come online within 20ms, but it is stuck, with 2 steps open", 0),
        (Stage::Stepping, "a step to finish within 50ms, but it is stuck, with 2 steps open", 1),
        (Stage::Stopping, "to stop within 30ms, but it is stuck, with 0 steps open", 1),
    ] {
        for polls in [false, true] {
            let abandoned = Arc::default();
            let mut stepper = stepper(stage, &abandoned);
            let ticket = stepper.submit(&[0, 0], &|_, _| &[0; 8]).unwrap().last().unwrap();
            let mut outcome = if polls { Ok(false) } else { stepper.wait(ticket).map(|_| true) };
            while let Ok(false) = outcome {
                outcome = stepper.poll(ticket).map(|results| results.is_some());
            }
            let message = outcome.and_then(|_| stepper.close()).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
            drop(stepper);
            assert_eq!(abandoned.load(Ordering::Relaxed), abandons);
        }
    }
}
