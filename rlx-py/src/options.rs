//! Reads the compiler's options from keyword arguments.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use rlx::remote::{Setup, Workers};
use rlx::{Device, Options, Placement};

use crate::custom;
use crate::error::raise;

const NAMES: [&str; 13] = [
    "device",
    "placement",
    "threads",
    "memory_budget",
    "expected_runs",
    "emitter",
    "library_path",
    "kernel_cache",
    "ops",
    "workers",
    "token_file",
    "tls_ca",
    "insecure",
];

/// A copy of these keywords, in which `ops` is a tuple that is not empty, if it is there at all. That
/// keeps the ops alive, as an iterator would not.
pub fn keep<'py>(
    py: Python<'py>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyDict>> {
    let kept = keywords.map_or_else(|| Ok(PyDict::new(py)), PyDictMethods::copy)?;
    let ops = kept.call_method1("pop", ("ops", py.None()))?;
    if !ops.is_none() {
        let ops = py.get_type::<PyTuple>().call1((ops,))?;
        if ops.is_truthy()? {
            kept.set_item("ops", ops)?;
        }
    }
    Ok(kept)
}

/// The options that these keywords give. One that is `None` keeps its default.
pub fn parse(py: Python<'_>, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Options> {
    parse_for(py, Device::default(), keywords)
}

/// As [`parse`], with another default for the device.
pub fn parse_for(
    py: Python<'_>,
    device: Device,
    keywords: Option<&Bound<'_, PyDict>>,
) -> PyResult<Options> {
    let (mut options, mut setup) =
        (Options { device, ..Options::from_environment() }, Setup::default());
    // NVRTC and its like come as packages of the interpreter, whose environment may not be active.
    options.library_path.push(py.import("sys")?.getattr("prefix")?.extract()?);
    rlx_hash::register(&mut options.registry).map_err(raise)?;
    for (name, value) in keywords.into_iter().flatten() {
        let name: &str = name.extract()?;
        set(&mut options, &mut setup, name, &value).inspect_err(|error| {
            _ = error.add_note(py, format!("in the option {name:?}"));
        })?;
    }
    if matches!(options.device, Device::Remote | Device::Auto) {
        let workers = setup.workers().map_err(|error| PyValueError::new_err(error.to_string()))?;
        options.workers = shared(workers);
    } else if setup.list.is_some() {
        return Err(PyValueError::new_err("workers need device='remote' or device='auto'"));
    }
    Ok(options)
}

/// Models that are loaded in a row for the same workers share the connections, and what is known of
/// their health. The GIL is held throughout, so no fork finds the lock taken.
fn shared(workers: Workers) -> Workers {
    static LATEST: Mutex<Option<Workers>> = Mutex::new(None);
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    latest.take_if(|latest| *latest != workers);
    latest.get_or_insert(workers).clone()
}

fn set(
    options: &mut Options,
    setup: &mut Setup,
    name: &str,
    value: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let given = Some(value).filter(|value| !value.is_none());
    match (name, given) {
        ("device", Some(value)) => {
            options.device = value.str()?.to_str()?.parse().map_err(raise)?
        }
        ("placement", Some(value)) => options.placement = placement(value.extract()?)?,
        ("threads", Some(value)) => options.threads = Some(positive(name, value)?),
        ("expected_runs", Some(value)) => {
            let runs = positive(name, value)?.try_into();
            options.expected_runs = Some(runs.unwrap_or(NonZero::<u32>::MAX));
        }
        ("memory_budget", Some(value)) => options.memory_budget = Some(bytes(value)?),
        ("emitter", Some(value)) => {
            let emitter = value.extract::<&str>()?.parse::<rlx::Emitter>();
            options.emitter = Some(emitter.map_err(|e| PyValueError::new_err(e.to_string()))?);
        }
        ("library_path", Some(value)) => {
            let one = value.extract::<PathBuf>().map(|folder| vec![folder]);
            let folders = one.or_else(|_| value.extract())?.into_iter().map(std::path::absolute);
            options.library_path.splice(..0, folders.collect::<Result<Vec<_>, _>>()?);
        }
        ("kernel_cache", Some(value)) if matches!(value.extract(), Ok(true)) => {}
        ("kernel_cache", Some(value)) => {
            options.kernel_cache = value.is_truthy()?.then(|| value.extract()).transpose()?;
        }
        ("workers", Some(value)) => {
            let entries = || value.extract::<Vec<String>>().map(|entries| entries.join(","));
            setup.list = Some(value.extract::<String>().or_else(|_| entries())?);
        }
        ("token_file", Some(value)) => setup.token_file = Some(value.extract()?),
        ("tls_ca", Some(value)) => setup.trusted_file = Some(value.extract()?),
        ("insecure", Some(value)) => setup.insecure = value.extract()?,
        ("ops", Some(value)) => {
            for op in value.try_iter()? {
                options.registry.register(custom::define(&op?)?).map_err(raise)?;
            }
        }
        (_, None) if NAMES.contains(&name) => {}
        _ => {
            return Err(PyTypeError::new_err(format!("expected one of {NAMES:?}, found {name:?}")));
        }
    }
    Ok(())
}

fn placement(name: &str) -> PyResult<Placement> {
    match name {
        "auto" => Ok(Placement::Auto),
        "host" => Ok(Placement::Host),
        "device" => Ok(Placement::Device),
        _ => Err(PyValueError::new_err(format!(
            "unknown placement {name:?}: expected auto, host or device"
        ))),
    }
}

fn positive(name: &str, value: &Bound<'_, PyAny>) -> PyResult<NonZero<usize>> {
    let number = usize::try_from(value.extract::<i64>()?).ok().and_then(NonZero::new);
    number.ok_or_else(|| PyValueError::new_err(format!("expected {name} from 1 up, found {value}")))
}

/// A number, or a text such as `128MiB`.
fn bytes(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    let size = parse_size::parse_size(value.str()?.to_str()?).ok();
    size.and_then(|size| size.try_into().ok()).ok_or_else(|| {
        PyValueError::new_err(format!(
            "expected bytes, or a size such as '128MiB', found {value:?}"
        ))
    })
}
