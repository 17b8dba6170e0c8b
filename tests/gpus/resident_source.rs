//! The source of resident kernels, through the vendors' real compilers.

use rlx::runtime::gpu::Field;
use rlx::runtime::{Address, Offset, Segment, Slot};
use rlx::{Options, Target};
use rlx_gpu::resident::{self, State, Step};
use rlx_gpu::source::Module;
use rlx_gpu::{Compiler, Library, Rtc};
use rlx_kernel::LoopForm;
use rlx_testing::driver::{self, Trial};

use crate::compilers::compiler;
use crate::gpu_streams::{self, ALL, LAYERS, RNN, Run};
use crate::placed::on_device;

pub fn trials() -> Vec<Trial> {
    let compiles = |architecture| {
        let name = format!("{architecture}::compiles_resident_kernels");
        driver::trial(name, move || compiler(architecture), |(own, target)| compile(&own, &target))
    };
    let mut trials = Vec::from(["gfx90a", "sm_80", "gfx1100", "sm_90"].map(compiles));
    let name = "sm_90::a_resident_kernel_has_its_scopes_and_no_incoherent_load";
    trials.push(driver::trial(name, || compiler("sm_90"), |(own, target)| inspect(&own, &target)));
    trials
}

fn module(step: &gpu_streams::Step, target: &Target) -> Module {
    let Run { graph, options, .. } = Run::new(step, 1);
    let plan =
        rlx::plan_for(&graph, target, &on_device(Some(LoopForm::Shared), Options::default()));
    let (plan, states) = (plan.unwrap(), options.state.len());
    let (inputs, fed) = plan.inputs[options.constants.len()..].split_at(states);
    // A stream finds a place for an input that is only passed on. To compile, any will do.
    let start = Address { segment: Segment(0), offset: Offset(0) };
    let address = |slot: &Slot| slot.address().unwrap_or(start);
    let message = |slots: &[Slot]| {
        let mut end = 0;
        let field = |slot: &Slot| {
            let (offset, bytes) = (end, slot.ty.bytes());
            end += bytes.next_multiple_of(Field::ALIGNMENT);
            Field { address: address(slot), offset, bytes }
        };
        (Vec::from_iter(slots.iter().map(field)), end)
    };
    let ((feeds, request_bytes), (replies, reply_bytes)) =
        (message(fed), message(&plan.outputs[states..]));
    let state = |(input, output): (&Slot, &Slot)| State {
        input: input.address(),
        output: address(output),
        bytes: input.ty.bytes(),
    };
    let states = inputs.iter().zip(&plan.outputs).map(state).collect();
    let (plan, feeds, replies) = (&plan, &feeds, &replies);
    let step = Step { plan, feeds, replies, states, request_bytes, reply_bytes, slots: 4 };
    resident::module(&step).unwrap().expect("it fits")
}

fn compile(compiler: &Compiler, target: &Target) {
    let modules = ALL.map(|step| module(step, target));
    for image in compiler.compile(&modules).unwrap_or_else(|error| panic!("{error}")) {
        assert!(image.starts_with(b"\x7fELF") && image.windows(8).any(|at| at == b"resident"));
    }
}

/// An ordinary kernel reads its operands with `ld.global.nc`, which would give a resident one old values.
#[allow(unsafe_code)]
fn inspect(real: &Compiler, target: &Target) {
    let options =
        rlx_gpu::Options { library_path: crate::common::library_path(), kernel_cache: None };
    let nvrtc = Library::search(&["libnvrtc.so.13"], &options).next().unwrap();
    // SAFETY: it is NVRTC, whose functions for PTX have the types of those for a cubin.
    let rtc = unsafe { Rtc::new(&nvrtc, "nvrtc", "PTX") }.unwrap();
    let flags = ["--std=c++17", "--gpu-architecture=compute_90"].map(String::from).into();
    let printer = Compiler::new(rtc, String::new(), flags, &options);
    let ptx = |module| rlx_gpu::text_in(&printer.compile(&[module]).unwrap()[0]);

    let plan =
        rlx::plan_for(&Run::new(&RNN, 1).graph, target, &on_device(None, Options::default()));
    let plan = plan.unwrap();
    let ordinary = rlx_gpu::source::modules(plan.launches().iter().map(|launch| &*launch.kernel));
    assert!(ptx(ordinary.unwrap().remove(0)).contains("ld.global.nc"));
    for step in [&RNN, &LAYERS] {
        let text = ptx(module(step, target));
        assert!(!text.contains(".nc") && !text.contains("ldu."), "{text}");
        for access in ["ld.acquire.sys", "st.release.sys", "ld.acquire.gpu", "atom.release.gpu"] {
            assert!(text.contains(access), "{access}");
        }
    }
    let log = real.log(&module(&RNN, target), "--ptxas-options=-v").unwrap();
    assert!(log.contains(" 0 bytes stack frame, 0 bytes spill stores"), "{log}");
}
