//! An open device, and what must not touch it after a fork.

use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rlx::Device;

use crate::error::{DeviceError, FallbackWarning, losses};
use crate::{options, running};

/// The [generation](rlx::generation) of the first process that has started a GPU's driver.
static DRIVER_STARTED_IN: AtomicUsize = AtomicUsize::new(usize::MAX);

/// A compiler, as the models, programs and arrays on it share it.
pub struct Opened {
    pub compiler: rlx::Compiler,
    generation: usize,
    losses: usize,
    has_warned: AtomicBool,
}

/// Something on an open device. If that is a GPU, the child of a fork can neither use nor free it.
pub struct OnDevice<T> {
    /// There is none only while it is dropped.
    value: Option<T>,
    pub opened: Arc<Opened>,
}

impl Opened {
    /// The device of these options. A GPU that is open with the same ones is shared, so that its
    /// models take each other's arrays; unless some device has been lost since it was opened.
    pub fn new(py: Python<'_>, options: &rlx::Options) -> PyResult<Arc<Opened>> {
        static GPUS: Mutex<Vec<Weak<Opened>>> = Mutex::new(Vec::new());
        let gpus = || GPUS.lock().unwrap_or_else(PoisonError::into_inner);
        // Only reading a file needs the registry.
        let options = rlx::Options { registry: rlx::Registry::new(), ..options.clone() };
        if matches!(options.device, Device::Cpu | Device::Auto) {
            return Opened::open(py, &options);
        }
        let suits = |gpu: &Arc<Opened>| {
            !gpu.is_left_behind() && gpu.losses == losses() && *gpu.compiler.options() == options
        };
        let known = gpus().iter().filter_map(Weak::upgrade).find(suits);
        let opened = known.map_or_else(|| Opened::open(py, &options), Ok)?;
        gpus().retain(|gpu| gpu.strong_count() > 0 && gpu.as_ptr() != Arc::as_ptr(&opened));
        gpus().push(Arc::downgrade(&opened));
        Ok(opened)
    }

    fn open(py: Python<'_>, options: &rlx::Options) -> PyResult<Arc<Opened>> {
        let has_driver = has_driver(options.device);
        if has_driver {
            refuse_inherited_driver()?;
        }
        let compiler = running::detached(py, || rlx::Compiler::new(options))?;
        let generation = rlx::generation();
        if has_driver {
            DRIVER_STARTED_IN.fetch_min(generation, Relaxed);
        }
        Ok(Arc::new(Opened {
            compiler,
            generation,
            losses: losses(),
            has_warned: AtomicBool::new(false),
        }))
    }

    pub fn device(&self) -> Device {
        self.compiler.options().device
    }

    /// Gives the `FallbackWarning` once, if there is cause.
    #[inline]
    pub fn warn(&self, py: Python<'_>) -> PyResult<()> {
        match self.compiler.fallback() {
            Some(cause) if !self.has_warned.swap(true, Relaxed) => {
                let message = CString::new(format!("running on the CPU, since {cause}"))?;
                PyErr::warn(py, &py.get_type::<FallbackWarning>(), &message, 1)
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn is_left_behind(&self) -> bool {
        self.generation != rlx::generation() && self.compiler.gpu_device().is_some()
    }
}

impl<T> OnDevice<T> {
    pub fn new(value: T, opened: &Arc<Opened>) -> OnDevice<T> {
        OnDevice { value: Some(value), opened: opened.clone() }
    }

    #[inline]
    pub fn get(&self) -> PyResult<&T> {
        self.value.as_ref().filter(|_| !self.opened.is_left_behind()).ok_or_else(forked)
    }
}

impl<T> Drop for OnDevice<T> {
    fn drop(&mut self) {
        if self.opened.is_left_behind() {
            std::mem::forget((self.value.take(), self.opened.clone()));
        }
    }
}

fn has_driver(device: Device) -> bool {
    !matches!(device, Device::Cpu | Device::Sim | Device::Remote | Device::Auto)
}

fn refuse_inherited_driver() -> PyResult<()> {
    if DRIVER_STARTED_IN.load(Relaxed) < rlx::generation() { Err(forked()) } else { Ok(()) }
}

fn forked() -> PyErr {
    DeviceError::new_err(
        "a GPU cannot be used in the child of a fork, once the parent has opened one\n  \
         help: start processes with multiprocessing's 'spawn' or 'forkserver', or use device='cpu'",
    )
}

/// The name of each device, whether it can run, and what it runs on or why it cannot.
#[pyfunction]
#[pyo3(signature = (**options))]
pub fn devices(
    py: Python<'_>,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<Vec<(String, bool, String)>> {
    let options = options::parse_for(py, Device::Remote, options)?;
    refuse_inherited_driver()?;
    let statuses = running::detached(py, || Ok(rlx::devices(&options)))?;
    if statuses.iter().any(|status| status.available && has_driver(status.device)) {
        DRIVER_STARTED_IN.fetch_min(rlx::generation(), Relaxed);
    }
    Ok(statuses.into_iter().map(|s| (s.device.to_string(), s.available, s.detail)).collect())
}
