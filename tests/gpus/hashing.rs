//! The hash ops on the stand-in, and what the vendors' real compilers make of their kernels.

#[path = "../hashing/cases.rs"]
mod cases;

use rlx::{DType, Options, Target, TensorType};
use rlx_gpu::source::{self, Module};
use rlx_hash::{Algorithm, Function};
use rlx_testing::driver::{self, Trial};

use crate::compilers::compiler;
use crate::stand_in::{VENDORS, Vendor};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (vendor, (name, case)) in VENDORS.into_iter().flat_map(|v| cases::CASES.map(|c| (v, c))) {
        let test = move |vendor: &Vendor| case(&rlx::Compiler::new(&vendor.options(0)).unwrap());
        trials.push(vendor.trial(&format!("hashing::{name}"), test));
    }
    let name = "sm_90::hashing::the_kernels_have_no_spills";
    trials.push(driver::trial(
        name,
        || compiler("sm_90"),
        |(compiler, target)| {
            for module in modules(&target) {
                let log = compiler.log(&module, "--ptxas-options=-v").unwrap();
                let clean = " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";
                assert_eq!(log.matches(clean).count(), module.names.len(), "{log}");
            }
        },
    ));
    let name = "gfx90a::hashing::the_kernels_compile";
    trials.push(driver::trial(
        name,
        || compiler("gfx90a"),
        |(compiler, target)| {
            let images = compiler.compile(&modules(&target)).unwrap();
            assert!(images.iter().all(|image| image.starts_with(b"\x7fELF")));
        },
    ));
    trials
}

/// For a million messages of 1 KiB, and for a ragged batch.
fn modules(target: &Target) -> Vec<Module> {
    let function = Function::from(Algorithm::Shake256);
    let types = [
        TensorType::new(DType::U8, [1_000_000, 1024]),
        TensorType::new(DType::U8, [10_000_000]),
        TensorType::new(DType::U32, [10_001]),
    ];
    let graph = cases::graph_of(&types, |b, x| {
        let digests = [function.hash(b, x[0]), function.hash_ragged(b, x[1], x[2])];
        b.concat(&digests.map(Result::unwrap), 0).unwrap()
    });
    let options = Options { placement: rlx::Placement::Host, ..Options::default() };
    let plan = rlx::plan_for(&graph, target, &options).unwrap();
    assert_eq!(plan.counts().host_ops, 0);
    source::modules(plan.launches().into_iter().map(|launch| &*launch.kernel)).unwrap()
}
