//! Finds an NVRTC that suits both the device and the driver.
//!
//! It is loaded here and not by cudarc, which takes the first that the system's loader finds. That
//! may be too new for the driver, and is never one from a Python package.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fmt;

use rlx_gpu::{Compiler, Error, Library, Options, Result, Rtc};

use crate::driver::OLDEST_RELEASE;

const HELP: &str = "install the CUDA toolkit, or into the active Python environment `pip install \
                    nvidia-cuda-nvrtc` (for a driver that is for CUDA 12, or a GPU from before \
                    2018: nvidia-cuda-nvrtc-cu12); or name the library's folder in RLX_LIBRARY_PATH";

/// IEEE 754 arithmetic, with no multiply-add but those that the source names.
const FLAGS: [&str; 5] =
    ["--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"];

/// A compute capability. It displays as `sm_90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architecture {
    /// The generation: 9 for `sm_90`.
    pub major: i32,
    /// The revision within it.
    pub minor: i32,
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.major, self.minor)
    }
}

/// A compiler whose cubins run on this architecture, under a driver for this major release of CUDA.
pub fn compiler(architecture: Architecture, release: i32, options: &Options) -> Result<Compiler> {
    let mut first_problem = None;
    for release in (OLDEST_RELEASE..=release).rev() {
        let names = [format!("libnvrtc.so.{release}"), format!("nvrtc64_{release}0_0.dll")];
        for library in Library::search(&[&names[0], &names[1]], options) {
            match set_up(&library, architecture, options) {
                Ok(compiler) => return Ok(compiler),
                Err(problem) => first_problem = first_problem.or(Some(problem)),
            }
        }
    }
    let missing = || format!("NVRTC (libnvrtc) for CUDA {release} or earlier was not found");
    Err(Error::Unavailable { problem: first_problem.unwrap_or_else(missing), help: HELP })
}

fn set_up(library: &Library, device: Architecture, options: &Options) -> Result<Compiler, String> {
    // SAFETY: the library has NVRTC's name.
    let rtc = unsafe { Rtc::new(library, "nvrtc", "CUBIN") }?;
    let (major, minor) = rtc.version().map_err(|error| error.to_string())?;
    let version = format!("NVRTC {major}.{minor}");
    // NVRTC asks the system's loader for this when it first compiles. That of a Python package
    // does not say where to look, so it finds only one that is loaded already.
    let builtins = [
        format!("libnvrtc-builtins.so.{major}.{minor}"),
        format!("nvrtc-builtins64_{major}{minor}.dll"),
    ];
    library.companion(&[&builtins[0], &builtins[1]]);
    // A cubin also runs on the later minor versions of its architecture.
    let runs = |known: &Architecture| known.major == device.major && known.minor <= device.minor;
    let nearest = architectures(library)?.into_iter().filter(runs).max_by_key(|known| known.minor);
    let nearest = nearest.ok_or_else(|| format!("{version} cannot compile for {device}"))?;
    let flags =
        FLAGS.map(String::from).into_iter().chain([format!("--gpu-architecture={nearest}")]);
    Ok(Compiler::new(rtc, version, flags.collect(), options))
}

fn architectures(library: &Library) -> Result<Vec<Architecture>, String> {
    type Get = unsafe extern "C" fn(*mut c_int) -> c_int;
    // SAFETY: the type is that of `nvrtc.h`, and the list has the length that the library gave.
    let codes = unsafe {
        let get_count: Get = library.function("nvrtcGetNumSupportedArchs")?;
        let get_codes: Get = library.function("nvrtcGetSupportedArchs")?;
        let mut count = 0;
        let counted = get_count(&raw mut count) == 0;
        let mut codes = vec![0; count.max(0) as usize];
        if counted && get_codes(codes.as_mut_ptr()) == 0 { codes } else { Vec::new() }
    };
    Ok(codes.into_iter().map(|code| Architecture { major: code / 10, minor: code % 10 }).collect())
}
