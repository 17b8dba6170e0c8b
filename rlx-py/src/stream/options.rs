//! Reads a stream's options from keyword arguments.

use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use rlx::{ByteInput, Name, StreamOptions};

use super::SharedState;
use crate::arguments::{Names, Parameters};
use crate::arrays;
use crate::error::raise;

/// The input for the length, and perhaps the bound.
#[derive(FromPyObject)]
enum Length {
    #[pyo3(annotation = "str")]
    Named(String),
    #[pyo3(annotation = "tuple[str, int]")]
    Bounded(String, usize),
}

/// The options that these keywords give. One that is `None` keeps its default.
pub fn parse(
    keywords: Option<&Bound<'_, PyDict>>,
    parameters: &Parameters,
) -> PyResult<StreamOptions> {
    let mut options = StreamOptions::default();
    for (key, value) in keywords.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        let key = key.to_string();
        set_option(&mut options, &key, &value, parameters).inspect_err(|error| {
            _ = error.add_note(value.py(), format!("in the option `{key}` of the stream"));
        })?;
    }
    Ok(options)
}

fn set_option(
    options: &mut StreamOptions,
    key: &str,
    value: &Bound<'_, PyAny>,
    parameters: &Parameters,
) -> PyResult<()> {
    let tensor = |name: &str, array: &Bound<'_, PyAny>| {
        let array = arrays::input(array, name, parameters.dtype(name), None)?;
        array.into_host(value.py())?.owned().map_err(raise)
    };
    match key {
        "state" => options.state = items(value, |_, name| Ok(name.extract::<String>()?.into()))?,
        "initial" => options.initial = items(value, tensor)?,
        "constants" => options.constants = items(value, tensor)?,
        "shared" => {
            let share = |state: &Bound<'_, SharedState>| state.get().0.get().cloned();
            options.shared = items(value, |_, state| share(state.cast()?))?;
        }
        "bytes" => {
            let input = |(input, length)| match length {
                Length::Named(length) => ByteInput { input, length: length.into(), most: None },
                Length::Bounded(length, n) => {
                    ByteInput { input, length: length.into(), most: Some(n) }
                }
            };
            options.bytes =
                items(value, |_, length| length.extract())?.into_iter().map(input).collect();
        }
        "outputs" => {
            let Names(names) = value.extract()?;
            options.outputs = Some(names.into_iter().map(Name::from).collect());
        }
        "stateless" => options.stateless = value.extract()?,
        "depth" => options.depth = value.extract()?,
        "timeout" => options.deadlines.ticket = seconds(value)?,
        "online_timeout" => options.deadlines.online = seconds(value)?,
        "stop_timeout" => options.deadlines.stop = seconds(value)?,
        "resident" => options.resident = value.extract()?,
        "idle" => options.idle = seconds(value)?,
        _ => return Err(PyTypeError::new_err(format!("a stream has no option {key:?}"))),
    }
    Ok(())
}

/// The entries of a mapping from names.
pub fn items<T>(
    mapping: &Bound<'_, PyAny>,
    read: impl Fn(&str, &Bound<'_, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<(Name, T)>> {
    let item = |item: Bound<'_, PyAny>| {
        let (name, value): (String, Bound<'_, PyAny>) = item.extract()?;
        Ok((name.as_str().into(), read(&name, &value)?))
    };
    mapping.cast::<PyMapping>()?.items()?.into_iter().map(item).collect()
}

fn seconds(value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    let problem = |_| PyValueError::new_err(format!("expected a time in seconds, found {value}"));
    match value.extract()? {
        f64::INFINITY => Ok(Duration::MAX),
        seconds => Duration::try_from_secs_f64(seconds).map_err(problem),
    }
}
