//! The options that come from the environment: where libraries are, and where kernels are kept.

use std::env;
use std::path::{Path, PathBuf};

use crate::Options;

/// The variables that name the root of a toolkit, or of a Python or conda environment.
const ROOTS: [&str; 5] = ["CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"];

impl Options {
    /// The defaults, with the library path and the kernel cache that the command and the Python
    /// package use. The library reads the environment only when it is asked to, as here.
    pub fn from_environment() -> Options {
        Options { library_path: library_path(), kernel_cache: kernel_cache(), ..Options::default() }
    }
}

fn paths(variable: &str) -> Vec<PathBuf> {
    let paths = env::var_os(variable).map(|value| Vec::from_iter(env::split_paths(&value)));
    paths.into_iter().flatten().filter(|path| !path.as_os_str().is_empty()).collect()
}

/// Each `bin` on the `PATH` leads to a root too, which finds the packages of the user's Python.
fn library_path() -> Vec<PathBuf> {
    let programs = paths("PATH").into_iter().filter(|folder| folder.ends_with("bin"));
    let roots = ROOTS.into_iter().flat_map(paths);
    let roots = roots.chain(programs.filter_map(|folder| folder.parent().map(Path::to_owned)));
    let roots = roots.chain(env::home_dir().map(|home| home.join(".local")));
    // Code is never loaded from the current folder unless the user has asked for that.
    let implied = roots.filter(|root| root.is_absolute());
    let named = paths("RLX_LIBRARY_PATH").into_iter().filter_map(|path| path.canonicalize().ok());
    named.chain(implied).collect()
}

fn kernel_cache() -> Option<PathBuf> {
    if let Some(folder) = env::var_os("RLX_KERNEL_CACHE") {
        return (!folder.is_empty()).then(|| folder.into());
    }
    let named = ["XDG_CACHE_HOME", "LOCALAPPDATA"].into_iter().filter_map(env::var_os);
    let mut caches =
        named.map(PathBuf::from).chain(env::home_dir().map(|home| home.join(".cache")));
    caches.find(|folder| folder.is_absolute()).map(|folder| folder.join("rlx").join("kernels"))
}
