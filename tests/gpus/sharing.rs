//! Threads that share a program, and runs that are ended early, on every kind of device.

use std::time::Duration;

use rlx::runtime::Error;
use rlx::{Cancel, Compiler, Device, Graph, Options, Placement, Tensor};
use rlx_testing::driver::{self, Trial};

use crate::stand_in::VENDORS;

type Test = fn(&Options);

const TESTS: [(&str, Test); 3] = [
    ("sixteen_threads_share_a_program_with_a_host_op", threads),
    ("an_endless_loop_can_be_cancelled", cancelled),
    ("a_deadline_ends_an_endless_loop_and_a_wait_for_it", deadline),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (name, test) in TESTS {
        for device in [Device::Cpu, Device::Wgpu, Device::Sim] {
            let options = Options { device, placement: rlx::Placement::Host, ..Options::default() };
            let open = move || Compiler::new(&options).map(|_| options);
            trials.push(driver::trial(format!("{device}::{name}"), open, move |o| test(&o)));
        }
        // The device is not the one that a new thread starts with.
        trials.extend(VENDORS.map(|vendor| vendor.trial(name, move |v| test(&v.options(1)))));
    }
    trials
}

/// It never ends if its first element is positive, and otherwise takes no step.
fn endless() -> Graph {
    include_str!("../endless.rlx").parse().unwrap()
}

fn vector(value: f32) -> Vec<Tensor> {
    vec![Tensor::new([4], &[value; 4]).unwrap()]
}

fn threads(options: &Options) {
    let graph = "rlx 1
        input x: f32[4]
        doubled = add(x, x)
        zero: f32[] = constant(0)
        total, sums = scan(; zero; doubled) length=4 {
          input sum: f32[]
          input element: f32[]
          next = add(sum, element)
          yield next, next
        }
        y = sub(sums, x)
        output y";
    let options = Options { placement: Placement::Host, ..options.clone() };
    let program = rlx::compile(&graph.parse().unwrap(), &options).unwrap();
    let run = |value: f32| {
        let expected = [1.0, 3.0, 5.0, 7.0].map(|factor| factor * value);
        assert_eq!(program.run(&vector(value)).unwrap(), [Tensor::new([4], &expected).unwrap()]);
    };
    std::thread::scope(|scope| {
        for thread in 0..16u8 {
            scope.spawn(move || (0..15u8).for_each(|turn| run(f32::from(15 * thread + turn))));
        }
    });
    std::thread::spawn(move || drop(program)).join().unwrap();
}

fn cancelled(options: &Options) {
    for placement in [Placement::Auto, Placement::Host] {
        let program = rlx::compile(&endless(), &Options { placement, ..options.clone() }).unwrap();
        let (cancel, mut outputs) = (Cancel::new(), vector(1.0));
        let error = std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(30));
                cancel.cancel();
            });
            program.until(&cancel).run_into(&vector(2.0), &mut outputs).unwrap_err()
        });
        assert!(matches!(error, Error::Cancelled) && outputs.is_empty(), "{error}");
        assert!(matches!(program.until(&cancel).run(&vector(-1.0)), Err(Error::Cancelled)));
        assert_eq!(program.run(&vector(-1.0)).unwrap(), vector(-1.0));
    }
}

/// The first run goes on until the second has ended, and on a GPU keeps that from starting.
fn deadline(options: &Options) {
    let (program, first) = (rlx::compile(&endless(), options).unwrap(), Cancel::new());
    std::thread::scope(|scope| {
        scope.spawn(|| program.until(&first).run(&vector(2.0)).unwrap_err());
        std::thread::sleep(Duration::from_millis(10));
        let second = Cancel::after(Duration::from_millis(30)).unwrap();
        let outcome = program.until(&second).run(&vector(2.0));
        first.cancel();
        assert!(matches!(outcome, Err(Error::DeadlinePassed)), "{outcome:?}");
    });
}
