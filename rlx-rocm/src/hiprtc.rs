//! Finds hipRTC, and makes sure that it knows the architecture: it crashes on one that it does not.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

use rlx_gpu::{Compiler, Error, Library, Options, Result, Rtc, text_at};

const HELP: &str = "install a release of ROCm that supports this GPU, with its packages \
                    hip-runtime-amd and comgr; or name the library's folder in RLX_LIBRARY_PATH";

/// IEEE 754 arithmetic, with no multiply-add but those that the source names.
const FLAGS: [&str; 6] = [
    "-std=c++17",
    "-O3",
    "-fno-fast-math",
    "-ffp-contract=off",
    "-fno-gpu-flush-denormals-to-zero",
    "-fhip-fp32-correctly-rounded-divide-sqrt",
];

/// The code object manager, which does hipRTC's work. ROCm 6.4 began its third version.
const COMGR_NAMES: [&str; 4] =
    ["libamd_comgr.so.3", "libamd_comgr.so.2", "amd_comgr_3.dll", "amd_comgr_2.dll"];

/// A compiler from this major release of HIP, for an architecture such as `gfx90a:xnack-`.
pub fn compiler(architecture: &str, release: i32, options: &Options) -> Result<Compiler> {
    set_up(architecture, release, options)
        .map_err(|problem| Error::Unavailable { problem, help: HELP })
}

fn set_up(architecture: &str, release: i32, options: &Options) -> Result<Compiler, String> {
    let mut names = vec![format!("libhiprtc.so.{release}")];
    names.extend((0..10).rev().map(|minor| format!("hiprtc{release:02}{minor:02}.dll")));
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let library = Library::search(&names, options).next();
    let library = library.ok_or_else(|| format!("hipRTC ({}) was not found", names[0]))?;
    // SAFETY: the library has hipRTC's name.
    let rtc = unsafe { Rtc::new(&library, "hiprtc", "Code") }?;

    let comgr = library.companion(&COMGR_NAMES);
    let comgr = comgr.ok_or("hipRTC's code object manager (libamd_comgr) was not found")?;
    // hipRTC gives one version for many releases, so that of comgr has to tell them apart.
    let version = format!("hipRTC {release} with comgr {}", comgr_version(&comgr)?);
    let processor = crate::processor(architecture);
    if !processors(&comgr)?.iter().any(|known| known == processor) {
        return Err(format!("{version} cannot compile for {processor}"));
    }
    let flags =
        FLAGS.map(String::from).into_iter().chain([format!("--offload-arch={architecture}")]);
    Ok(Compiler::new(rtc, version, flags.collect(), options))
}

fn comgr_version(comgr: &Library) -> Result<String, String> {
    type GetVersion = unsafe extern "C" fn(*mut usize, *mut usize);
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the type is that of `amd_comgr.h`.
    unsafe {
        comgr.function::<GetVersion>("amd_comgr_get_version")?(&raw mut major, &raw mut minor)
    };
    Ok(format!("{major}.{minor}"))
}

/// The last part of each name such as `amdgcn-amd-amdhsa--gfx90a`.
fn processors(comgr: &Library) -> Result<Vec<String>, String> {
    type GetCount = unsafe extern "C" fn(*mut usize) -> c_int;
    type GetName = unsafe extern "C" fn(usize, *mut *const c_char) -> c_int;
    // SAFETY: the types are those of `amd_comgr.h`. A name is a static string, and a call that fails
    // leaves its result as it was.
    unsafe {
        let get_count: GetCount = comgr.function("amd_comgr_get_isa_count")?;
        let get_name: GetName = comgr.function("amd_comgr_get_isa_name")?;
        let mut count = 0;
        get_count(&raw mut count);
        let processor = |position| {
            let mut name = std::ptr::null();
            get_name(position, &raw mut name);
            text_at(name).rsplit("--").next().unwrap_or_default().to_owned()
        };
        Ok((0..count).map(processor).collect())
    }
}
