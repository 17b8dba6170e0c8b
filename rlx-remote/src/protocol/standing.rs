//! What a worker says of itself in the metadata of its responses.

use http::{HeaderMap, HeaderValue};

/// In every response to a client that has been let in.
const FREE_MEMORY: &str = "rlx-free-memory";
/// These are in the response to `ServerReady`.
const DEVICE: &str = "rlx-device";
const FIGURES: &str = "rlx-figures";
const LARGEST_MESSAGE: &str = "rlx-largest-message";

/// What a worker runs on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// The name of its device, as `--device` takes it.
    pub device: String,
    /// The figures of the cost model for that device, in an order that the engine chooses.
    pub figures: Vec<u64>,
}

/// A worker that is ready.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// What it runs on.
    pub description: Description,
    /// The bytes that its device has free, or 0 if it cannot tell.
    pub free_memory: usize,
    /// The limit on a request, and on the outputs of one.
    pub largest_message: usize,
}

impl Standing {
    /// Gives nothing if the server is not a worker.
    pub(crate) fn read(headers: &HeaderMap) -> Option<Standing> {
        let figures = text(headers, FIGURES)?.split_whitespace().map(|figure| figure.parse().ok());
        let (device, figures) = (text(headers, DEVICE)?.into(), figures.collect::<Option<_>>()?);
        Some(Standing {
            description: Description { device, figures },
            free_memory: free_memory(headers)?,
            largest_message: text(headers, LARGEST_MESSAGE)?.parse().ok()?,
        })
    }
}

pub(crate) fn describe(headers: &mut HeaderMap, description: &Description, largest_message: usize) {
    let figures = Vec::from_iter(description.figures.iter().map(u64::to_string)).join(" ");
    for (name, text) in [(DEVICE, &description.device), (FIGURES, &figures)] {
        if let Ok(value) = HeaderValue::try_from(text) {
            headers.insert(name, value);
        }
    }
    headers.insert(LARGEST_MESSAGE, largest_message.into());
}

pub(crate) fn free_memory(headers: &HeaderMap) -> Option<usize> {
    text(headers, FREE_MEMORY)?.parse().ok()
}

pub(crate) fn tell_free_memory(headers: &mut HeaderMap, bytes: usize) {
    headers.insert(FREE_MEMORY, bytes.into());
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
