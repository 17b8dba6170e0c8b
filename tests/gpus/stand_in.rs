//! Builds the stand-in driver, and opens its devices.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, io};

use rlx::{Device, Options, Placement};
use rlx_testing::driver::{self, Trial};

/// The name that cudarc asks the loader for first, and so the name that the stand-in goes by.
const DRIVER: &str = "libcuda.so";

/// NVRTC asks the loader for this name. The stand-in claims a release that does not exist, so that a
/// real NVRTC in the same process is not handed this file.
const NVRTC_BUILTINS: &str = "libnvrtc-builtins.so.13.100";

/// The devices of one vendor, as `cuda.h` and `hip.h` number them.
pub struct Vendor {
    pub name: &'static str,
    pub device: fn(usize) -> Device,
    /// Each width of a warp, in each order.
    pub working: &'static [usize],
    /// The files that stand for the driver, for the compiler, and for the library of products.
    pub files: [&'static [&'static str]; 3],
}

pub const IGNORING_WAITS: usize = 2;
pub const UNKNOWN_TO_THE_COMPILER: usize = 3;

pub static CUDA: Vendor = Vendor {
    name: "cuda",
    device: Device::Cuda,
    working: &[0, 1],
    files: [&[DRIVER], &["libnvrtc.so.13", NVRTC_BUILTINS], &["libcublasLt.so.13"]],
};

pub static ROCM: Vendor = Vendor {
    name: "rocm",
    device: Device::Rocm,
    working: &[0, 1, 4, 5],
    files: [&["libamdhip64.so.6"], &["libhiprtc.so.6", "libamd_comgr.so.2"], &["libhipblas.so.2"]],
};

pub static VENDORS: [&Vendor; 2] = [&CUDA, &ROCM];

static FOLDER: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| {
    let folder = build().map_err(|cause| format!("cannot build the stand-in driver: {cause}"))?;
    library(&folder).ok_or("cannot load the stand-in driver")?;
    Ok(folder)
});

fn library(folder: &Path) -> Option<rlx_gpu::Library> {
    let options = rlx_gpu::Options { library_path: vec![folder.to_owned()], kernel_cache: None };
    rlx_gpu::Library::search(&[DRIVER], &options).next()
}

/// One of the functions that the stand-in has for tests.
///
/// # Safety
///
/// `F` is its type in `library.cpp`.
#[allow(unsafe_code)]
pub unsafe fn function<F: Copy>(name: &str) -> F {
    // SAFETY: the caller's promise. The library is never unloaded.
    unsafe { library(folder().unwrap()).unwrap().function(name) }.unwrap()
}

/// How many graphs this thread has launched.
#[allow(unsafe_code)]
pub fn graphs_launched() -> usize {
    // SAFETY: the type is that in `library.cpp`.
    let count = unsafe { function::<extern "C" fn() -> usize>("stand_in_graphs_launched") };
    count()
}

/// What can befall the work that a thread waits for, as `work.h` numbers it.
#[derive(Clone, Copy, PartialEq)]
pub enum Mishap {
    Fault = 1,
    Hang = 2,
}

impl Mishap {
    #[allow(unsafe_code)]
    pub fn during<T>(self, calls: impl FnOnce() -> T) -> T {
        // SAFETY: the type is that in `library.cpp`.
        let cause = unsafe { function::<extern "C" fn(i32)>("stand_in_cause") };
        cause(self as i32);
        let outcome = calls();
        cause(0);
        outcome
    }
}

/// The folder that holds the stand-in under each of its names, once it has been loaded.
pub fn folder() -> Result<&'static Path, &'static str> {
    FOLDER.as_deref().map_err(String::as_str)
}

impl Vendor {
    pub fn options(&self, number: usize) -> Options {
        let library_path = vec![folder().unwrap().to_owned()];
        let threads = std::num::NonZeroUsize::new(1);
        // Whatever can run on the stand-in does, however slow it is.
        let (device, placement) = ((self.device)(number), Placement::Host);
        Options { device, placement, library_path, threads, ..Options::default() }
    }

    /// A test that needs the stand-in.
    pub fn trial(
        &'static self,
        name: &str,
        test: impl FnOnce(&'static Vendor) + Send + 'static,
    ) -> Trial {
        driver::trial(format!("stand_in_{}::{name}", self.name), folder, move |_| test(self))
    }
}

pub type Test = fn(&'static Vendor);

/// Each test for each vendor.
pub fn trials(tests: &[(&str, Test)]) -> Vec<Trial> {
    let of_vendor =
        |vendor: &'static Vendor| tests.iter().map(|&(name, test)| vendor.trial(name, test));
    VENDORS.into_iter().flat_map(of_vendor).collect()
}

/// The folder is named for the sources, and appears whole, so processes may build it at once.
fn build() -> io::Result<PathBuf> {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpus/stand_in");
    let mut files =
        fs::read_dir(&sources)?.map(|file| Ok(file?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    let mut hasher = DefaultHasher::new();
    files.iter().try_for_each(|file| fs::read(file).map(|contents| contents.hash(&mut hasher)))?;
    let builds = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = builds.join(format!("stand-in-{:016x}", hasher.finish()));
    if !folder.exists() {
        let draft = tempfile::tempdir_in(builds)?;
        fill(draft.path(), &sources)?;
        fs::rename(&draft, &folder)
            .or_else(|cause| if folder.exists() { Ok(()) } else { Err(cause) })?;
    }
    Ok(folder)
}

fn fill(folder: &Path, sources: &Path) -> io::Result<()> {
    let link = |file: &str, name: &str, inputs: &[&std::ffi::OsStr]| {
        let mut gcc = Command::new("g++");
        gcc.args(["-std=c++17", "-O2", "-Wall", "-shared", "-fPIC", "-pthread", "-o", file]);
        let output =
            gcc.arg(format!("-Wl,-soname,{name}")).args(inputs).current_dir(folder).output();
        match output
            .map_err(|cause| io::Error::other(format!("it needs g++ 12 or later: {cause}")))?
        {
            output if output.status.success() => Ok(()),
            output => Err(io::Error::other(String::from_utf8_lossy(&output.stderr))),
        }
    };
    link(DRIVER, DRIVER, &[sources.join("library.cpp").as_os_str()])?;
    // cudarc finds cuBLASLt by the name inside the file. This one has that, and leads to the driver.
    let forward = ["-Wl,--no-as-needed", DRIVER].map(std::ffi::OsStr::new);
    link(CUDA.files[2][0], "libcublasLt.so", &forward)?;
    link(NVRTC_BUILTINS, NVRTC_BUILTINS, &forward)?;
    fs::copy(sources.join("device.h"), folder.join("device.h"))?;
    let names = VENDORS.into_iter().flat_map(|vendor| vendor.files).flatten();
    for name in names.filter(|name| !folder.join(name).exists()) {
        link_to(Path::new(DRIVER), &folder.join(name))?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
pub fn link_to(file: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(file, link)
}

#[cfg(not(target_os = "linux"))]
pub fn link_to(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::Error::other("it needs Linux"))
}
