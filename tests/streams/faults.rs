//! A step that fails leaves the state as it was, or else fails the stream.

use std::time::Duration;

use rlx::runtime::Error::{DeviceLost, Late, StreamFailed};
use rlx::sim::Fault;
use rlx::{Compiler, Deadlines, Device, Error, Options, Placement, State, StreamOptions, Tensor};

use crate::{Test, assert_refused, carrying, graph, h, mixer, tests, x, y};

pub const ON_CPU: &[Test] = tests![
    a_step_that_does_not_end_is_ended,
    a_long_counted_loop_is_ended,
    only_a_brief_step_is_taken_as_one
];

pub const ON_SIM: &[Test] = tests![
    a_lost_device_fails_the_open_tickets_and_the_state_resumes_elsewhere,
    no_fault_at_any_call_gives_a_wrong_result,
    a_host_op_that_does_not_end_fails_the_stream,
    a_long_counted_loop_is_ended,
    a_slow_device_misses_the_deadline,
    a_reader_is_told_of_a_failure_or_of_another_device,
    dropping_a_stream_frees_the_device,
];

/// Counts up to `x` in twos, so an odd one never ends it.
fn counter(compiler: &Compiler) -> rlx::Stream {
    let text = "rlx 1
        input h: u32[]
        input x: u32[]
        zero: u32[] = constant(0)
        counted = while(x; zero) {
          input end: u32[]
          input n: u32[]
          differs = ne(n, end)
          yield differs
        } do {
          input end: u32[]
          input n: u32[]
          two: u32[] = constant(2)
          more = add(n, two)
          yield more
        }
        next = add(h, counted)
        output next";
    let deadlines = Deadlines { ticket: Duration::from_millis(500), ..Deadlines::default() };
    compiler
        .stream(&graph(text), &StreamOptions { deadlines, ..carrying(&[("h", "next")]) })
        .unwrap()
}

fn a_step_that_does_not_end_is_ended(compiler: &Compiler) {
    let mut stream = counter(compiler);
    let [four, odd] = [4u32, 1].map(Tensor::scalar);
    stream.step(&[("x", &four)]).unwrap();
    assert!(matches!(stream.step(&[("x", &odd)]), Err(Error::Runtime(Late { .. }))));
    stream.step(&[("x", &four)]).unwrap();
    assert_eq!(stream.state().unwrap().get("h"), Some(&Tensor::scalar(8u32)));

    // Later steps were submitted in the belief that this one would be taken.
    let tickets = stream.submit_batch(&[&four, &odd, &four].map(|x| [("x", x)])).unwrap();
    stream.wait(tickets[0]).unwrap();
    for &ticket in &tickets[1..] {
        assert_refused(stream.wait(ticket), "after 3 steps: cpu: expected a step to finish within");
    }
    assert_refused(stream.step(&[("x", &four)]), "the stream has failed");
    assert_refused(stream.state(), "the stream has failed");
    stream.reset().unwrap();
    stream.step(&[("x", &four)]).unwrap();
    assert_eq!(stream.state().unwrap().get("h"), Some(&four));
}

/// Each step would take many seconds, on the host.
fn grinder(compiler: &Compiler) -> rlx::Stream {
    let text = "rlx 1
        input h: f32[]
        next = scan(; h;) length=2000000000 {
          input h: f32[]
          next = sin(h)
          yield next
        }
        output next";
    let options = Options { placement: Placement::Host, ..compiler.options().clone() };
    let deadlines = Deadlines { ticket: Duration::from_millis(50), ..Deadlines::default() };
    let choices = StreamOptions { deadlines, ..carrying(&[("h", "next")]) };
    Compiler::new(&options).unwrap().stream(&graph(text), &choices).unwrap()
}

fn a_long_counted_loop_is_ended(compiler: &Compiler) {
    assert_refused(grinder(compiler).step(&[]), "expected a step to finish within 50ms");
}

fn only_a_brief_step_is_taken_as_one(compiler: &Compiler) {
    let (mut stream, first) = (mixer(compiler, StreamOptions::default()), x(0));
    let (inputs, odd) = ([("x", (&first).into())], Tensor::scalar(1u32));
    assert_eq!(stream.step_if_brief(&[("x", (&odd).into())]).unwrap(), None);
    assert_eq!(stream.step_if_brief(&inputs).unwrap().unwrap(), y(0));
    assert_eq!(grinder(compiler).step_if_brief(&[]).unwrap(), None);
    assert_eq!(counter(compiler).step_if_brief(&[("x", (&odd).into())]).unwrap(), None);
    let sim = Compiler::new(&Options { device: Device::Sim, ..Options::default() }).unwrap();
    assert_eq!(mixer(&sim, StreamOptions::default()).step_if_brief(&inputs).unwrap(), None);
}

fn a_host_op_that_does_not_end_fails_the_stream(compiler: &Compiler) {
    let options = Options { placement: Placement::Host, ..compiler.options().clone() };
    let mut stream = counter(&Compiler::new(&options).unwrap());
    let [four, odd] = [4u32, 1].map(Tensor::scalar);
    assert_refused(stream.step(&[("x", &odd)]), "failed after 0 steps: sim: expected a step");
    stream.reset().unwrap();
    stream.step(&[("x", &four)]).unwrap();
    assert_eq!(stream.state().unwrap().get("h"), Some(&four));
}

fn a_lost_device_fails_the_open_tickets_and_the_state_resumes_elsewhere(compiler: &Compiler) {
    let mut stream = mixer(compiler, StreamOptions::default());
    let finished = stream.submit(&[("x", &x(0))]).unwrap();
    let saved = stream.state().unwrap().to_bytes().unwrap();
    compiler.simulator().unwrap().inject(Fault::DeviceLost, 1);
    for ticket in stream.submit_batch(&[[("x", &x(1))], [("x", &x(2))]]).unwrap() {
        let Err(Error::Runtime(StreamFailed { steps: 1, cause })) = stream.wait(ticket) else {
            panic!("{ticket:?} has not failed");
        };
        assert!(matches!(*cause, DeviceLost { .. }));
    }
    assert_eq!(stream.wait(finished).unwrap(), y(0));
    assert_refused(stream.state(), "the device was lost");
    assert_refused(stream.reset(), "the device was lost");
    assert_refused(stream.step(&[("x", &x(1))]), "the device was lost");

    for device in [Device::Cpu, Device::Sim] {
        let elsewhere = Compiler::new(&Options { device, ..Options::default() }).unwrap();
        let mut resumed = mixer(&elsewhere, StreamOptions::default());
        resumed.restore(&State::from_bytes(&saved).unwrap()).unwrap();
        assert_eq!(resumed.step(&[("x", &x(1))]).unwrap(), y(1));
    }
}

fn no_fault_at_any_call_gives_a_wrong_result(compiler: &Compiler) {
    for fault in Fault::ALL {
        let mut call = 1;
        while survives(&Compiler::new(compiler.options()).unwrap(), fault, call) {
            call += 1;
        }
        assert!(call > 20, "{fault:?} has struck only {call} times");
    }
}

/// Gives whether the fault has struck.
fn survives(compiler: &Compiler, fault: Fault, call: usize) -> bool {
    let (mut stream, sim) =
        (mixer(compiler, StreamOptions::default()), compiler.simulator().unwrap());
    sim.inject(fault, call);
    let mut taken = 0;
    for _ in 0..2 {
        let batch = stream.submit_batch(&[[("x", &x(taken))], [("x", &x(taken + 1))]]);
        for ticket in batch.unwrap_or_default() {
            if let Ok(results) = stream.wait(ticket) {
                assert_eq!(results, y(taken));
            }
            taken += 1;
        }
        if let Ok(state) = stream.state() {
            assert_eq!(state.get("h"), Some(&h(taken)));
        }
    }
    sim.withdraw_fault();
    if fault != Fault::DeviceLost {
        stream.reset().unwrap();
        assert_eq!(stream.step(&[("x", &x(0))]).unwrap(), y(0));
    }
    sim.snapshot().faults > 0
}

fn a_slow_device_misses_the_deadline(compiler: &Compiler) {
    let mut options = compiler.options().clone();
    options.sim_profile.gpu.launch_ticks = 1_000_000;
    let deadlines = Deadlines { ticket: Duration::from_micros(500), ..Deadlines::default() };
    let slow = Compiler::new(&options).unwrap();
    let mut stream = mixer(&slow, StreamOptions { deadlines, ..Default::default() });
    let outcome = stream.step(&[("x", &x(0))]);
    assert_refused(outcome, "after 0 steps: sim: a submission has not finished in 500µs");
}

fn a_reader_is_told_of_a_failure_or_of_another_device(compiler: &Compiler) {
    let mut source = mixer(compiler, StreamOptions::default());
    let shared = vec![("x".into(), source.share("h").unwrap())];
    let options = StreamOptions { shared, ..carrying(&[("h", "next")]) };
    let cpu = Compiler::new(&Options::default()).unwrap();
    assert_refused(cpu.stream(&graph(crate::MIXER), &options), "only on the same device");
    // One that has opened the device for itself joins the source.
    let mut reader = mixer(&Compiler::new(compiler.options()).unwrap(), options);
    compiler.simulator().unwrap().inject(Fault::ReadbackFailure, 1);
    assert_refused(source.step(&[("x", &x(0))]), "a readback failed");
    assert_refused(reader.step(&[]), "cannot read the state of another stream");
    source.restore(&State { tensors: vec![("h".into(), x(0))] }).unwrap();
    assert_eq!(reader.step(&[]).unwrap(), y(0));
}

fn dropping_a_stream_frees_the_device(compiler: &Compiler) {
    let mut stream = mixer(compiler, StreamOptions::default());
    stream.submit_batch(&[[("x", &x(0))], [("x", &x(1))]]).unwrap();
    drop(stream);
    let statistics = compiler.statistics().unwrap();
    assert_eq!((statistics.resident_bytes, statistics.queued, statistics.in_flight), (0, 0, 0));
}
