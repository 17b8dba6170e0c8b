//! What the suites that run cases on devices share.

use std::ops::Range;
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

/// The seeds of the random graphs: those in `RLX_SEEDS`, or else the usual few.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("RLX_SEEDS") else { return usual };
    let (start, end) = text.split_once("..").expect("RLX_SEEDS is a range, such as 0..100");
    start.parse().unwrap()..end.parse().unwrap()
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
