//! The choices that opening a device takes.

use std::path::PathBuf;

/// Where CUDA and ROCm find their libraries, and keep compiled kernels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Where to look for libraries before the system's loader is asked. Each is a folder of
    /// libraries, or the root of a toolkit or of a Python or conda environment.
    ///
    /// The usual roots of the two toolkits come last. NVIDIA's driver always comes from the loader.
    pub library_path: Vec<PathBuf>,
    /// The folder that keeps compiled kernels. Processes may share it. By default there is none.
    pub kernel_cache: Option<PathBuf>,
}
