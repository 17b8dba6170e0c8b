//! A program that has a fallback, on a simulator that is made to fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rlx::runtime::Error;
use rlx::sim::{Fault, Profile};
use rlx::{Cancel, Compiler, Options, Placement, Program};
use rlx_testing::compare;

use crate::loops::streams;
use crate::{inputs_of, simulator};

/// The device, a program on it, and the number of times that it has fallen back.
fn with_fallback() -> (Compiler, Program, Arc<AtomicUsize>) {
    let (compiler, count) = (simulator(Profile::roomy(), Placement::Host), Arc::default());
    let counted = Arc::<AtomicUsize>::clone(&count);
    let program = compiler.compile(&streams(3, 5)).unwrap().with_fallback(move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        Ok(rlx::compile(&streams(3, 5), &Options::default()).unwrap())
    });
    (compiler, program, count)
}

#[test]
fn a_run_is_right_whichever_call_fails() {
    let inputs = inputs_of(&streams(3, 5));
    let expected = rlx::interpret(&streams(3, 5), &inputs).unwrap();
    for fault in [Fault::DeviceLost, Fault::ReadbackFailure] {
        for call in 1.. {
            let (compiler, program, count) = with_fallback();
            let device = compiler.simulator().unwrap();
            device.inject(fault, call);
            compare(&program.run(&inputs).unwrap(), &expected).unwrap();
            if device.snapshot().faults == 0 {
                assert!(call > 3 && program.plan().target.name == "sim");
                break;
            }
            compare(&program.run(&inputs).unwrap(), &expected).unwrap();
            assert_eq!((&*program.plan().target.name, count.load(Ordering::Relaxed)), ("cpu", 1));
        }
    }
}

#[test]
fn resident_inputs_and_device_arrays_follow_it_to_the_cpu() {
    let inputs = inputs_of(&streams(3, 5));
    let (compiler, program, _) = with_fallback();
    let mut resident = program.resident(&inputs).unwrap();
    assert_eq!(resident.run().unwrap().host_ops, 1);
    compiler.simulator().unwrap().inject(Fault::DeviceLost, 1);
    assert_eq!([(); 2].map(|()| resident.run().unwrap().host_ops), [0, 0]);

    let (compiler, program, _) = with_fallback();
    let arrays: Vec<_> = inputs.iter().map(|input| program.upload(input).unwrap()).collect();
    compiler.simulator().unwrap().inject(Fault::ReadbackFailure, 1);
    let loss = program.run_on_device(&arrays).unwrap()[0].download().unwrap();
    compare(&[loss], &rlx::interpret(&streams(3, 5), &inputs).unwrap()).unwrap();
    assert_eq!(program.plan().target.name, "cpu");
}

#[test]
fn a_cancelled_run_or_a_wrong_input_is_not_tried_again() {
    let ((_compiler, program, count), cancel) = (with_fallback(), Cancel::new());
    cancel.cancel();
    let cancelled = program.until(&cancel).run(&inputs_of(&streams(3, 5)));
    assert!(matches!(cancelled, Err(Error::Cancelled)));
    assert!(matches!(program.run(&[]), Err(Error::Graph(_))));
    assert_eq!(count.load(Ordering::Relaxed), 0);
}
