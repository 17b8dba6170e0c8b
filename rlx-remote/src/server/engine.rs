//! What a server needs of a compiler, and how that may fail.

use std::sync::Arc;

use rlx_ir::custom::Catalog;
use rlx_ir::{DType, Graph, Name, Tensor};
use rlx_runtime::Cancel;
use tonic::Status;

use crate::{Description, Hints};

/// A compiler with an open device.
pub trait Engine: Send + Sync + 'static {
    /// What it runs on.
    fn description(&self) -> Description;

    /// The bytes that its device has free, or 0 if it cannot tell.
    fn free_memory(&self) -> usize;

    /// The custom ops that a graph may name.
    fn catalog(&self) -> &Catalog;

    /// Compiles an uploaded graph.
    fn compile(&self, graph: &Graph, hints: Hints) -> Result<Compiled, Fault>;
}

/// An uploaded graph that is ready to run.
pub struct Compiled {
    /// What runs it.
    pub program: rlx_runtime::Program,
    /// The memory that it holds between runs.
    pub bytes: usize,
}

/// A model that a worker serves by name.
pub trait Runnable: Send + Sync + 'static {
    /// What it takes.
    fn inputs(&self) -> Vec<Port>;

    /// What it gives.
    fn outputs(&self) -> Vec<Port>;

    /// All of its outputs, in order. The inputs come in any order, and have not been checked.
    fn run(&self, inputs: &[(&str, &Tensor)], cancel: &Cancel) -> Result<Vec<Tensor>, Fault>;
}

/// An input or an output, as far as a model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// Its name in the model.
    pub name: Name,
    /// The type of its elements, if that is stated.
    pub dtype: Option<DType>,
    /// An open extent is `None`.
    pub shape: Vec<Option<usize>>,
}

impl Port {
    /// These ports of a graph.
    pub fn of_graph(graph: &Graph, ports: &[rlx_ir::Port]) -> Vec<Port> {
        let declared = |port: &rlx_ir::Port| Port {
            name: port.name.clone(),
            dtype: Some(graph.ty(port.value).dtype),
            shape: graph.shape(port.value).iter().copied().map(Some).collect(),
        };
        ports.iter().map(declared).collect()
    }
}

/// Why a worker did not do what it was asked, which tells a client what to try next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The request or the graph is wrong, and would be anywhere.
    #[error("{0}")]
    Invalid(String),
    /// It is beyond this worker's limits, or needs what this worker lacks.
    #[error("{0}")]
    Unfit(String),
    /// The device has failed, and may work again.
    #[error("{0}")]
    Device(String),
    /// The device has failed for good, so the worker stops.
    #[error("{0}")]
    Lost(String),
}

impl From<rlx_ir::Error> for Fault {
    fn from(error: rlx_ir::Error) -> Fault {
        use rlx_ir::Error::{FileChanged, OutOfMemory};
        match error {
            OutOfMemory(_) | FileChanged(_) => Fault::Unfit(error.to_string()),
            _ => Fault::Invalid(error.to_string()),
        }
    }
}

impl From<rlx_runtime::Error> for Fault {
    fn from(error: rlx_runtime::Error) -> Fault {
        use rlx_runtime::Error::{DeviceLost, Graph, OutOfMemory, Placement, QueueFull, TimedOut};
        match error {
            Graph(error) => error.into(),
            OutOfMemory { .. } | Placement { .. } | QueueFull { .. } => {
                Fault::Unfit(error.to_string())
            }
            DeviceLost { .. } | TimedOut { .. } => Fault::Lost(error.to_string()),
            _ if error.is_of_device() => Fault::Device(error.to_string()),
            _ => Fault::Invalid(error.to_string()),
        }
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Status {
        let message = shortened(&fault.to_string());
        match fault {
            Fault::Invalid(_) => Status::invalid_argument(message),
            Fault::Unfit(_) => Status::failed_precondition(message),
            Fault::Device(_) | Fault::Lost(_) => Status::unavailable(message),
        }
    }
}

/// A message may quote a client at any length, and travels in a header, where escapes triple it and
/// clients allow 8 KiB.
pub(super) fn shortened(message: &str) -> String {
    const LONGEST: usize = 2000;
    match message.floor_char_boundary(LONGEST) {
        end if end < message.len() => format!("{}...", &message[..end]),
        _ => message.into(),
    }
}

/// A model with the name that requests give.
pub(super) type Named = (String, Arc<dyn Runnable>);
