//! Device arrays, on every kind of device. The table covers what they hold; this is how they live.

use rlx::{Compiler, Device, Graph, Options, Tensor};
use rlx_testing::driver::{self, Trial};

use crate::common::downloaded;
use crate::stand_in::VENDORS;

type Test = fn(&Compiler);

const TESTS: [(&str, Test); 3] = [
    ("outputs_feed_the_next_run_and_another_program", feedback),
    ("reusing_outputs_leaves_their_clones_alone", reuse),
    ("an_array_of_the_wrong_type_is_refused", wrong_type),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (name, test) in TESTS {
        for device in [Device::Cpu, Device::Wgpu] {
            let open = move || {
                Compiler::new(&Options {
                    device,
                    placement: rlx::Placement::Host,
                    ..Options::default()
                })
            };
            trials.push(driver::trial(format!("{device}::{name}"), open, move |c| test(&c)));
        }
        trials.extend(VENDORS.map(|vendor| {
            vendor.trial(name, move |vendor| test(&Compiler::new(&vendor.options(0)).unwrap()))
        }));
    }
    trials.extend(VENDORS.map(|vendor| {
        let name = "an_array_of_another_device_is_refused";
        vendor.trial(name, |vendor| foreign(&vendor.options(0), &vendor.options(1)))
    }));
    trials
}

fn doubling() -> Graph {
    "rlx 1\ninput x: i16[3]\ny = add(x, x)\noutput y".parse().unwrap()
}

fn tensor(elements: [i16; 3]) -> Tensor {
    Tensor::new([3], &elements).unwrap()
}

fn feedback(compiler: &Compiler) {
    let double = compiler.compile(&doubling()).unwrap();
    let sums = "rlx 1\ninput x: i16[3]\ny = cumulative(x) op=sum axis=0\noutput y, x";
    let sums = compiler.compile(&sums.parse().unwrap()).unwrap();
    let mut state = vec![double.upload(&tensor([1, 2, 3])).unwrap()];
    let mut next = Vec::new();
    for _ in 0..5 {
        double.run_on_device_into(&state, &mut next).unwrap();
        std::mem::swap(&mut state, &mut next);
    }
    drop(double);
    let outputs = sums.run_on_device(&state).unwrap();
    assert_eq!(downloaded(&outputs), [tensor([32, 96, 192]), tensor([32, 64, 96])]);
}

fn reuse(compiler: &Compiler) {
    let program = compiler.compile(&doubling()).unwrap();
    let mut outputs =
        program.run_on_device(&[program.upload(&tensor([1, 2, 3])).unwrap()]).unwrap();
    let kept = outputs.clone();
    program.run_on_device_into(&kept, &mut outputs).unwrap();
    assert_eq!(downloaded(&kept), [tensor([2, 4, 6])]);
    assert_eq!(downloaded(&outputs), [tensor([4, 8, 12])]);
}

fn wrong_type(compiler: &Compiler) {
    let program = compiler.compile(&doubling()).unwrap();
    let wrong = Tensor::scalar(1.0f32);
    let error = program.run_on_device(&[program.upload(&wrong).unwrap()]).unwrap_err();
    assert_eq!(error.to_string(), program.run(&[wrong]).unwrap_err().to_string());
}

fn foreign(own: &Options, other: &Options) {
    let array = rlx::compile(&doubling(), own).unwrap().upload(&tensor([1, 2, 3])).unwrap();
    for options in [other, &Options::default()] {
        let program = rlx::compile(&doubling(), options).unwrap();
        let error = program.run_on_device(std::slice::from_ref(&array)).unwrap_err().to_string();
        assert!(error.starts_with("input \"x\" is on another device than the program"), "{error}");
    }
    assert_eq!(array.download().unwrap(), tensor([1, 2, 3]));
}
