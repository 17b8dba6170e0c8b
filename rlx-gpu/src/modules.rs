//! Loads kernels onto a device, each once for as long as some plan uses it.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rlx_kernel::ir::Kernel;
use rlx_runtime::gpu::Work;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::device::THREAD_ITERATIONS;
use crate::link::Link;
use crate::{Compiler, Handle, Result, source};

/// A kernel that is ready to launch.
#[derive(Clone)]
pub(crate) struct Function {
    pub entry: Entry,
    module: Arc<Loaded>,
}

/// It is good for as long as its module is loaded.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub handle: Handle,
    /// What each launch has to bring.
    pub shared_bytes: u32,
    pub work: Work,
}

pub(crate) struct Loaded {
    driver: Link,
    handle: Handle,
    /// HIP reads it when a function is first used.
    _image: Vec<u8>,
}

impl Loaded {
    fn new(driver: &Link, image: Vec<u8>) -> Result<Loaded> {
        // SAFETY: the image is the vendor's compiler's own, and is kept with the module.
        let handle = driver.alone(|| unsafe { driver.load_module(&image) })?;
        Ok(Loaded { driver: driver.clone(), handle, _image: image })
    }

    /// A driver that loads lazily does so now.
    fn function(&self, name: &str, shared_bytes: u32) -> Result<Handle> {
        let name = CString::new(name).expect("the printer's names have no zeros");
        // SAFETY: the module is loaded.
        self.driver.alone(|| unsafe { self.driver.function(self.handle, &name, shared_bytes) })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: each arena holds its functions until its stream has been waited for.
        self.driver.release(|| unsafe { self.driver.unload_module(self.handle) });
    }
}

type Known = FxHashMap<Arc<Kernel>, (Entry, Weak<Loaded>)>;

pub(crate) struct Modules {
    driver: Link,
    compiler: Compiler,
    known: Mutex<Known>,
}

impl Modules {
    pub fn new(driver: Link, compiler: Compiler) -> Modules {
        Modules { driver, compiler, known: Mutex::default() }
    }

    /// The function for each of the kernels, which may repeat.
    pub fn load(&self, kernels: &[&Arc<Kernel>]) -> Result<FxHashMap<Arc<Kernel>, Function>> {
        let (mut functions, mut missing) = (FxHashMap::default(), Vec::new());
        let mut seen = FxHashSet::default();
        for &kernel in kernels.iter().filter(|&&kernel| seen.insert(kernel)) {
            match self.find(kernel) {
                Some(function) => _ = functions.insert(kernel.clone(), function),
                None => missing.push(kernel),
            }
        }
        let modules = source::modules(missing.iter().map(|kernel| kernel.as_ref()))?;
        let mut missing = missing.into_iter();
        for (module, image) in modules.iter().zip(self.compiler.compile(&modules)?) {
            let loaded = Arc::new(Loaded::new(&self.driver, image)?);
            for (name, kernel) in module.names.iter().zip(&mut missing) {
                let scalar = rlx_kernel::vectorize(kernel, 0);
                let shared_bytes = source::launch_shared_bytes(&scalar);
                let handle = loaded.function(name, shared_bytes)?;
                let entry =
                    Entry { handle, shared_bytes, work: Work::of(&scalar, THREAD_ITERATIONS) };
                let function = Function { entry, module: loaded.clone() };
                self.remember(kernel, &function);
                functions.insert(kernel.clone(), function);
            }
        }
        Ok(functions)
    }

    /// A module of one function, which is shared with nobody.
    pub fn load_own(&self, module: source::Module, shared_bytes: u32) -> Result<(Loaded, Handle)> {
        let image = self.compiler.compile(std::slice::from_ref(&module))?.remove(0);
        let loaded = Loaded::new(&self.driver, image)?;
        let function = loaded.function(&module.names[0], shared_bytes)?;
        Ok((loaded, function))
    }

    fn find(&self, kernel: &Arc<Kernel>) -> Option<Function> {
        let known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let (entry, module) = known.get(kernel)?;
        Some(Function { entry: *entry, module: module.upgrade()? })
    }

    fn remember(&self, kernel: &Arc<Kernel>, Function { entry, module }: &Function) {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        // Sweeping only when the table is about to grow keeps the cost constant for each entry.
        if known.len() == known.capacity() {
            known.retain(|_, (_, module)| module.strong_count() > 0);
        }
        known.insert(kernel.clone(), (*entry, Arc::downgrade(module)));
    }
}
