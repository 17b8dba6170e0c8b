//! Each fault at every device call: never a wrong result, a hang or a leak.

use std::time::Duration;

use rlx::runtime::Error;
use rlx::sim::{Fault, Injection, Profile, Snapshot};
use rlx::{Cancel, DeviceArray, Program, Tensor};
use rlx_kernel::LoopForm;
use rlx_testing::Case;

use crate::{Sim, halving, negation, two_loops};

/// Something that a user does with a loaded program, and the outputs that it leads to.
type Use = fn(&Sim, &Program, &Case) -> rlx::Result<Vec<Tensor>>;

fn from_the_host(_: &Sim, program: &Program, case: &Case) -> rlx::Result<Vec<Tensor>> {
    let mut outputs = case.expected();
    let outcome = program.run_into(&case.inputs, &mut outputs);
    assert!(outcome.is_ok() || outputs.is_empty(), "a failed run has left outputs");
    Ok(outcome.map(|()| outputs)?)
}

fn downloaded(arrays: &[DeviceArray]) -> Result<Vec<Tensor>, Error> {
    arrays.iter().map(DeviceArray::download).collect()
}

fn with_arrays(_: &Sim, program: &Program, case: &Case) -> rlx::Result<Vec<Tensor>> {
    let inputs = case.inputs.iter().map(|input| program.upload(input));
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let outputs = program.run_on_device(&inputs);
    if let Err(Error::OutOfMemory { .. } | Error::ReadbackFailed { .. }) = outputs {
        assert_eq!(downloaded(&inputs).unwrap(), case.inputs, "a failed run has changed an input");
    }
    Ok(downloaded(&outputs?)?)
}

fn loading_another(sim: &Sim, program: &Program, case: &Case) -> rlx::Result<Vec<Tensor>> {
    let another = Program::load(program.plan().clone(), sim.device(), sim.device().host())?;
    Ok(another.run(&case.inputs)?)
}

fn is_reported_as(fault: Fault, error: &rlx::Error) -> bool {
    let rlx::Error::Runtime(error) = error else { return false };
    match fault {
        Fault::OutOfMemory => matches!(error, Error::OutOfMemory { .. }),
        Fault::DeviceLost => matches!(error, Error::DeviceLost { .. }),
        Fault::ReadbackFailure => matches!(error, Error::ReadbackFailed { .. }),
    }
}

fn held(Snapshot { statistics, .. }: Snapshot) -> [usize; 3] {
    [statistics.live_allocations, statistics.segments, statistics.resident_bytes]
}

/// Injects each fault at each call in turn, until it comes too late to strike.
fn sweep(open: impl Fn() -> Sim, case: &Case, action: Use) {
    for fault in Fault::ALL {
        let mut loaded = None;
        let mut failures = 0;
        for call in 1.. {
            let (sim, program) = loaded.take().unwrap_or_else(|| {
                let sim = open();
                let program = sim.run(case);
                (sim, program)
            });
            let (before, context) = (sim.device().snapshot(), format!("{fault:?} at call {call}"));
            sim.device().inject(fault, call);
            let outcome = action(&sim, &program, case);
            let after = sim.device().snapshot();
            sim.device().withdraw_fault();
            match &outcome {
                Ok(outputs) => case.check(outputs).expect(&context),
                Err(error) => assert!(is_reported_as(fault, error), "{context}: {error}"),
            }
            if after.faults == before.faults {
                outcome.expect(&context);
                break;
            }
            // Only a lack of memory can be overcome, by an eviction.
            assert!(outcome.is_err() || fault == Fault::OutOfMemory, "{context} went unnoticed");
            failures += usize::from(outcome.is_err());
            let counts = after.statistics;
            assert_eq!([counts.queued, counts.queued_bytes, counts.in_flight], [0; 3], "{context}");
            assert_eq!(counts.accepted, counts.completed + counts.discarded, "{context}");

            let next = action(&sim, &program, case);
            if fault == Fault::DeviceLost {
                let error = next.expect_err(&context).to_string();
                assert!(error.contains("the device must be reopened"), "{context}: {error}");
                drop(program);
                assert_eq!(held(sim.device().snapshot()), [0; 3], "{context}");
            } else {
                case.check(&next.expect(&context)).expect(&context);
                program.run(&case.inputs).expect(&context);
                assert_eq!(held(sim.device().snapshot()), held(before), "{context}");
                loaded = Some((sim, program));
            }
        }
        assert!(failures >= 5, "{fault:?} caused only {failures} failures");
    }
}

fn sweep_host_ops(action: Use) {
    let case = two_loops();
    assert_eq!(Sim::open(Profile::roomy()).compile(&case).plan().counts().host_ops, 2);
    // Each tensor has a segment, each upload has parts, and each command is a submission.
    let tiny = Profile { segment_bytes: 64, queue_bytes: 128, ..Profile::cramped() };
    for profile in [Profile::roomy(), tiny] {
        sweep(|| Sim::open(profile.clone()), &case, action);
    }
}

#[test]
fn a_run_with_host_ops_survives_each_fault_at_every_call() {
    sweep_host_ops(from_the_host);
}

#[test]
fn device_arrays_survive_each_fault_at_every_call() {
    sweep_host_ops(with_arrays);
}

#[test]
fn loading_survives_each_fault_at_every_call() {
    sweep_host_ops(loading_another);
}

#[test]
fn loops_on_the_device_survive_each_fault_at_every_call() {
    let three_steps = Case { inputs: vec![Tensor::scalar(6f32)], ..halving() };
    for case in [two_loops(), three_steps] {
        sweep(|| Sim::looping(LoopForm::Shared, Profile::cramped()), &case, from_the_host);
    }
}

#[test]
fn the_fault_of_a_profile_is_counted_from_when_the_device_opens() {
    let case = negation(1);
    let fault = Some(Injection { kind: Fault::OutOfMemory, call: 2 });
    let sim = Sim::without_host(Profile { fault, ..Profile::roomy() });
    let error = sim.0.compile(&case.graph).unwrap_err();
    assert_eq!(error.to_string(), "out of memory: cannot allocate 2 KiB on sim");
    let Snapshot { calls, faults, .. } = sim.device().snapshot();
    assert_eq!((calls, faults), (2, 1));
    sim.run(&case);
}

#[test]
fn a_failed_readback_is_counted_and_moves_no_bytes() {
    let (sim, case) = (Sim::without_host(Profile::roomy()), negation(1));
    let program = sim.run(&case);
    sim.device().inject(Fault::ReadbackFailure, 1);
    program.run(&case.inputs).unwrap_err();
    let counts = sim.statistics();
    assert_eq!((counts.readbacks, counts.failed_readbacks, counts.bytes_to_host), (1, 1, 1024));
}

#[test]
fn an_endless_loop_ends_at_its_deadline_on_the_host_and_on_the_device() {
    for sim in [Sim::open(Profile::roomy()), Sim::without_host(Profile::roomy())] {
        let (program, cancel) = (sim.compile(&halving()), Cancel::after(Duration::from_millis(20)));
        let outcome = program.until(&cancel.unwrap()).run(&[Tensor::scalar(f32::INFINITY)]);
        assert!(matches!(outcome, Err(Error::DeadlinePassed)), "{outcome:?}");
        assert_eq!(program.run(&[Tensor::scalar(6f32)]).unwrap(), [Tensor::scalar(0.75f32)]);
    }
}
