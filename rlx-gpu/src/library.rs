//! Finds the vendors' shared libraries, and the functions in them.
#![allow(unsafe_code)]

use std::error::Error as _;
use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};

use crate::Options;

/// Where the vendors' installers put their toolkits.
const USUAL_ROOTS: [&str; 3] = ["/usr/local/cuda", "/opt/cuda", "/opt/rocm"];

/// Where a root keeps libraries. The last ones are those of NVIDIA's Python packages.
const FOLDERS: [&str; 9] = [
    "",
    "lib",
    "lib64",
    "bin",
    "bin/x64",
    // Later releases of ROCm 7 install each version apart.
    "core*/lib",
    "lib/python3*/*-packages/nvidia/*/lib",
    "Lib/site-packages/nvidia/*/bin",
    "Lib/site-packages/nvidia/*/bin/x86_64",
];

/// A shared library. It is never unloaded, since drivers leave threads and exit handlers behind.
#[derive(Clone, Debug)]
pub struct Library {
    loaded: &'static libloading::Library,
    path: PathBuf,
}

impl Library {
    /// Loads, one by one, each library that has one of these file names: those on the options' path,
    /// those that the system's loader finds, and those in the usual roots.
    pub fn search(names: &[&str], options: &Options) -> impl Iterator<Item = Library> {
        let files_under = |root: &Path| {
            let folders = folders_of(root).into_iter();
            let files = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
            files.filter(|file| file.is_file())
        };
        let named = options.library_path.iter().map(PathBuf::as_path).flat_map(files_under);
        let usual = USUAL_ROOTS.map(Path::new).into_iter().flat_map(files_under);
        named.chain(names.iter().map(PathBuf::from)).chain(usual).filter_map(Library::load)
    }

    /// Loads a library that this one needs: from the same folder, or failing that as `search` does.
    pub fn companion(&self, names: &[&str]) -> Option<Library> {
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let library_path = folder.map(Path::to_owned).into_iter().collect();
        Library::search(names, &Options { library_path, kernel_cache: None }).next()
    }

    /// The files that match a pattern in the folder of the library that has this function.
    pub fn files_beside(&self, function: &str, pattern: &str) -> Vec<PathBuf> {
        let file = self.file_with(function).unwrap_or_else(|| self.path.clone());
        let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty());
        folder.map_or_else(Vec::new, |folder| matching(folder, pattern))
    }

    /// Where the system's loader has found it.
    #[cfg(unix)]
    fn file_with(&self, function: &str) -> Option<PathBuf> {
        // SAFETY: the function is not called. Zeros are a valid `Dl_info`, and the loader keeps the name.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            let is_known = libc::dladdr(self.function(function).ok()?, &raw mut found) != 0;
            is_known.then(|| text_at(found.dli_fname).into())
        }
    }

    #[cfg(not(unix))]
    fn file_with(&self, _: &str) -> Option<PathBuf> {
        None
    }

    fn load(path: PathBuf) -> Option<Library> {
        // SAFETY: loading runs the library's initialisers. It is a vendor's, from a place that the
        // user or the system has named.
        match unsafe { libloading::Library::new(&path) } {
            Ok(loaded) => Some(Library { loaded: Box::leak(Box::new(loaded)), path }),
            Err(cause) => {
                tracing::debug!("cannot load {}: {:?}", path.display(), cause.source());
                None
            }
        }
    }

    /// The function of this name, or a sentence that says that it is missing.
    ///
    /// # Safety
    ///
    /// `F` is a pointer to a function with its signature.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        let symbol = unsafe { self.loaded.get::<F>(name) };
        symbol.map(|symbol| *symbol).map_err(|_| format!("{} lacks {name}", self.path.display()))
    }
}

fn folders_of(root: &Path) -> Vec<PathBuf> {
    match root.to_str() {
        Some(_) => FOLDERS.into_iter().flat_map(|folder| matching(root, folder)).collect(),
        None => vec![root.to_owned()],
    }
}

fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten().collect()
}

/// The text of a C string. A null pointer has none.
///
/// # Safety
///
/// `start` is null, or points to a string that ends with a zero.
pub unsafe fn text_at(start: *const c_char) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
}

/// The text before the first zero in a buffer that a driver has filled.
pub fn text_in(buffer: &[u8]) -> String {
    let end = buffer.iter().position(|&byte| byte == 0).unwrap_or(buffer.len());
    String::from_utf8_lossy(&buffer[..end]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_python_environment_offers_the_folders_of_its_packages() {
        let root = tempfile::TempDir::with_prefix("odd [name] *").unwrap();
        let packages = root.path().join("lib/python3.12/site-packages/nvidia");
        let expected = ["cu13/lib", "cuda_nvrtc/lib"].map(|folder| packages.join(folder));
        expected.iter().for_each(|folder| std::fs::create_dir_all(folder).unwrap());
        let folders = folders_of(root.path());
        assert_eq!(folders[..2], [root.path().to_owned(), root.path().join("lib")]);
        assert_eq!(folders[2..4], expected);
    }

    #[test]
    fn a_file_that_is_no_library_is_passed_over() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("libdamaged.so"), "text").unwrap();
        let options = Options { library_path: vec![root.path().to_owned()], kernel_cache: None };
        assert_eq!(Library::search(&["libdamaged.so"], &options).count(), 0);
    }
}
