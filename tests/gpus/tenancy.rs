//! How resident kernels come and go: idling, sharing a device, and each way to fail.
//!
//! The stand-in's calls to allocate, free, load and unload wait for the whole device, and end the
//! process if a kernel never leaves. So a test with an endless idle time shows that each is prepared for.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rlx::{Compiler, Graph, Stream, Tensor};
use rlx_testing::driver::Trial;

use crate::gpu_streams::{self, RNN, Run, STEPS, SUM, WIDE};
use crate::own_device::{OwnDevice, Trouble};
use crate::runs::inputs_of;
use crate::stand_in::{self, CUDA, Vendor};
use crate::streams::patient;

const SHORT: Duration = Duration::from_millis(50);

pub fn trials() -> Vec<Trial> {
    stand_in::trials(&[
        ("streams::an_idle_kernel_leaves_and_comes_back", idling),
        ("streams::no_step_is_lost_or_repeated_as_the_kernel_leaves", leaving_race),
        ("streams::a_busy_kernel_lets_another_library_wait_for_the_device", lease),
        ("streams::programs_and_streams_come_and_go_beside_a_busy_one", beside_a_busy_one),
        ("streams::kernels_take_three_quarters_of_a_device_however_often_it_is_open", room),
        ("streams::each_kernel_has_a_hardware_queue", queues),
        ("streams::dropping_one_stops_it", dropping),
        ("streams::another_version_of_the_mailbox_is_refused", other_version),
        ("streams::a_kernel_that_does_not_start_is_late", late_start),
        ("streams::a_kernel_that_does_not_start_again_is_late", late_restart),
        ("streams::a_step_that_does_not_end_is_late", late_step),
        ("streams::a_kernel_that_does_not_stop_is_late_and_keeps_its_memory", late_stop),
        ("streams::a_fault_fails_the_open_tickets", fault),
    ])
}

fn endless(step: &gpu_streams::Step, steps: usize) -> Run {
    let mut run = patient(step, steps);
    run.options.idle = Duration::MAX;
    run
}

#[track_caller]
fn assert_says<T>(outcome: rlx::Result<T>, phrases: &[&str]) {
    let error = outcome.err().expect("it fails").to_string();
    assert!(phrases.iter().all(|phrase| error.contains(phrase)), "{error}");
}

fn idling(vendor: &Vendor) {
    let (device, mut run) = (OwnDevice::new(vendor, 0, 4), patient(&WIDE, 3));
    run.options.idle = Duration::from_millis(1);
    let mut stream = run.open(&device.open()).unwrap();
    for step in 0..3 {
        device.synchronize();
        let before = device.census().launches;
        run.step(&mut stream, step);
        assert_eq!(device.census().launches, before + 1);
    }
}

/// The pauses sweep across the time at which the kernel gives up.
fn leaving_race(vendor: &Vendor) {
    const MANY: usize = 400;
    let (device, mut run) = (OwnDevice::new(vendor, 1, 4), patient(&SUM, MANY));
    run.options.idle = Duration::from_micros(300);
    let mut stream = run.open(&device.open()).unwrap();
    for step in 0..MANY {
        run.step(&mut stream, step);
        thread::sleep(Duration::from_micros(step as u64 % 40 * 50));
    }
    assert!(device.census().launches > 1);
}

/// Keeps a stream stepping, and right, for as long as `meanwhile` takes.
fn while_busy(compiler: &Compiler, idle: Duration, meanwhile: impl FnOnce(&dyn Fn())) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let mut run = patient(&SUM, 1);
    (run.options.idle, run.options.initial) = (idle, Vec::new());
    let mut stream = run.open(compiler).unwrap();
    assert!(stream.is_resident());
    let (is_done, taken) = (AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        let busy = scope.spawn(|| {
            let (x, mut sum) = (Tensor::new([2], &[1, 1]).unwrap(), 0i32);
            while !is_done.load(Relaxed) {
                sum = sum.wrapping_mul(3).wrapping_add(1);
                let expected = Tensor::new([2], &[sum, sum]).unwrap();
                assert_eq!(stream.step(&[("x", &x)]).unwrap(), [expected]);
                taken.fetch_add(1, Relaxed);
            }
        });
        let _done = Done(&is_done);
        let await_step = || {
            let before = taken.load(Relaxed);
            while taken.load(Relaxed) == before && !busy.is_finished() {
                thread::sleep(Duration::from_millis(1));
            }
        };
        await_step();
        meanwhile(&await_step);
    });
}

fn lease(vendor: &Vendor) {
    let device = OwnDevice::new(vendor, 0, 4);
    while_busy(&device.open(), 10 * SHORT, |await_step| {
        device.synchronize();
        await_step();
    });
}

fn beside_a_busy_one(vendor: &Vendor) {
    let device = OwnDevice::new(vendor, 1, 8);
    let compiler = device.open();
    let graphs = [include_str!("../plans/large_products.rlx"), include_str!("../plans/decay.rlx")];
    let graphs = graphs.map(|text| text.parse::<Graph>().unwrap());
    while_busy(&compiler, Duration::MAX, |await_step| {
        for compiler in [compiler.clone(), device.open()] {
            gpu_streams::check(&compiler, &mut endless(&RNN, STEPS), true);
            await_step();
        }
        let options =
            crate::placed::on_device(Some(rlx_kernel::LoopForm::Shared), device.options.clone());
        let compiler = Compiler::new(&options).unwrap();
        // One loads a library, and the other captures a graph.
        drop(compiler.compile(&graphs[0]).unwrap());
        crate::runs::assert_equals_cpu(&compiler.compile(&graphs[1]).unwrap(), &graphs[1]);
        await_step();
    });
}

fn room(vendor: &Vendor) {
    let device = OwnDevice::new(vendor, 0, 4);
    let (wide, small) = (endless(&WIDE, 1), endless(&SUM, STEPS));
    let open = |run: &Run| run.open(&device.open()).unwrap();
    let mut streams = [open(&small), open(&wide), open(&small)];
    assert_eq!(streams.each_ref().map(Stream::is_resident), [true, true, false]);
    small.step(&mut streams[2], 0);
    small.step(&mut streams[0], 0);
    wide.step(&mut streams[1], 0);
    assert_eq!((device.census().blocks, device.census().most_blocks), (3, 3));

    let [mut first, second, _] = streams;
    second.close().unwrap();
    assert!(open(&small).is_resident());
    small.step(&mut first, 1);
}

fn queues(vendor: &Vendor) {
    let (compiler, run) = (OwnDevice::new(vendor, 0, 100).open(), patient(&SUM, 1));
    let mut streams = Vec::from_iter((0..9).map(|_| run.open(&compiler).unwrap()));
    streams.iter_mut().for_each(|stream| run.step(stream, 0));
    let resident = streams.iter().filter(|stream| stream.is_resident()).count();
    assert_eq!(resident, if vendor.name == CUDA.name { 8 } else { 4 });
}

fn dropping(vendor: &Vendor) {
    let (device, run) = (OwnDevice::new(vendor, 0, 4), endless(&SUM, STEPS));
    for steps in [0, 3] {
        let mut stream = run.open(&device.open()).unwrap();
        stream.submit_batch(&Vec::from_iter((0..steps).map(|step| run.inputs(step)))).unwrap();
        drop(stream);
        assert_eq!((device.census().blocks, device.census().allocations), (0, 0));
    }
}

fn other_version(vendor: &Vendor) {
    let (device, run) = (OwnDevice::new(vendor, 0, 4), patient(&WIDE, 1));
    let compiler = device.open();
    device.set(Trouble::OtherVersion);
    assert_says(run.open(&compiler), &["it has ABI version 1, and the mailbox has version 2"]);
    device.set(Trouble::None);
    run.check(&mut run.open(&compiler).unwrap());
}

/// Lets the kernels go on, and checks that the device then has all its room again.
fn recover(device: &OwnDevice) {
    device.set(Trouble::None);
    device.synchronize();
    gpu_streams::check(&device.open(), &mut patient(&WIDE, 1), true);
}

fn late_start(vendor: &Vendor) {
    let (device, mut run) = (OwnDevice::new(vendor, 0, 4), patient(&WIDE, 1));
    (run.options.deadlines.online, run.options.deadlines.stop) = (20 * SHORT, SHORT);
    device.set(Trouble::Crowded);
    let phrases = ["to come online within 1s", "2 of the kernel's 3 blocks have started"];
    assert_says(run.open(&device.open()), &phrases);
    recover(&device);
}

fn late_restart(vendor: &Vendor) {
    let (device, mut run) = (OwnDevice::new(vendor, 0, 4), patient(&SUM, 1));
    (run.options.deadlines.online, run.options.deadlines.stop) = (20 * SHORT, 20 * SHORT);
    let mut stream = run.open(&device.open()).unwrap();
    device.synchronize();
    device.set(Trouble::Crowded);
    let phrases = ["to come online within 1s", "0 of the kernel's 1 blocks have started"];
    assert_says(stream.step(&run.inputs(0)), &phrases);
    recover(&device);
}

/// The kernel goes on before the time to stop is up, so only the stream fails.
fn late_step(vendor: &Vendor) {
    let (device, mut run) = (OwnDevice::new(vendor, 0, 4), endless(&SUM, STEPS));
    (run.options.deadlines.ticket, run.options.first_ticket) = (20 * SHORT, 7);
    let mut stream = run.open(&device.open()).unwrap();
    device.set(Trouble::Stall);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| stream.step(&run.inputs(0)).map(drop));
        while !device.census().has_ignored_a_stop {
            thread::sleep(SHORT / 10);
        }
        device.set(Trouble::None);
        let phrases = ["a step to finish within 1s", "the kernel is in the step of ticket 7"];
        assert_says(waiting.join().unwrap(), &phrases);
    });
    stream.reset().unwrap();
    run.step(&mut stream, 0);
}

fn late_stop(vendor: &Vendor) {
    let (device, mut run) = (OwnDevice::new(vendor, 0, 4), endless(&SUM, STEPS));
    run.options.deadlines.stop = 20 * SHORT;
    let (other, graph) = (device.open(), run.graph.clone());
    let program = other.compile(&graph).unwrap();
    program.run(&inputs_of(&graph)).unwrap();
    let mut stream = run.open(&device.open()).unwrap();
    device.set(Trouble::StallAfterReply);
    run.step(&mut stream, 0);
    let before = device.census().allocations;
    assert_says(stream.close(), &["the resident kernel to stop within 1s", "the kernel is"]);

    // A call that would wait for the kernel is refused, or left out.
    assert_says(other.compile(&graph), &["a stream's resident kernel has not left in 1s"]);
    program.run(&inputs_of(&graph)).unwrap();
    drop(program);
    assert_eq!(device.census().allocations, before);
    recover(&device);
    other.compile(&graph).unwrap();
}

fn fault(vendor: &Vendor) {
    let (device, run) = (OwnDevice::new(vendor, 0, 4), patient(&WIDE, 3));
    let mut stream = run.open(&device.open()).unwrap();
    run.step(&mut stream, 0);
    device.set(Trouble::Fault);
    for ticket in stream.submit_batch(&[run.inputs(1), run.inputs(2)]).unwrap() {
        assert_says(stream.wait(ticket), &["the device was lost", "a fault was asked for"]);
    }
}
