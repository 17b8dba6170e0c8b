//! What the suites that run cases on devices share.

use std::path::{Path, PathBuf};

use rlx::{DeviceArray, Program, Tensor};
use rlx_testing::Case;

/// Runs a case from the host and then with device arrays. Both runs have to give the same bits.
pub fn check(program: &Program, case: &Case) -> Vec<Tensor> {
    let first = program.run(&case.inputs).unwrap();
    case.check(&first).unwrap();
    let arrays: Vec<_> = case.inputs.iter().map(|input| program.upload(input).unwrap()).collect();
    let second = program.run_on_device(&arrays).unwrap();
    assert!(downloaded(&second) == first, "a second run gave other bits");
    first
}

pub fn downloaded(arrays: &[DeviceArray]) -> Vec<Tensor> {
    arrays.iter().map(|array| array.download().unwrap()).collect()
}

/// Where `cargo xtask install-drivers` puts what it does not install for the whole system.
pub fn installed() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/drivers")
}

/// Where the vendors' real libraries may be.
pub fn library_path() -> Vec<PathBuf> {
    let named = std::env::var_os("RLX_LIBRARY_PATH").unwrap_or_default();
    let named = std::env::split_paths(&named).filter(|path| path.is_absolute());
    named.chain([installed().join("toolchains")]).collect()
}
