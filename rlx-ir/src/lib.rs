//! The tensor graph: types, ops, builder, verifier, text form and interpreter.

mod backward;
mod buffer;
mod builder;
mod control;
mod conversion;
pub mod custom;
mod error;
mod graph;
mod infer;
mod inputs;
mod interpreter;
mod limits;
mod mapped_file;
mod names;
mod number;
mod op;
mod tensor;
mod text;
mod types;
mod verify;
pub mod wording;

pub use backward::{BackwardInputs, BackwardOutputs, ScanBackward};
pub use buffer::LentMemory;
pub use builder::{Builder, common_shape};
pub use control::{If, Scan, ScanInputs, ScanOutputs, While, WhileInputs};
pub use error::{Error, Result};
pub use graph::{Graph, Name, Node, Port, Value};
pub use half::{bf16, f16};
pub use interpreter::{Budget, Watcher, evaluate, evaluate_within, interpret, interpret_within};
pub use limits::{
    MAX_FILE_BYTES, MAX_NESTING, MAX_NODES, MAX_RANK, MAX_TENSOR_BYTES, check_node_count,
    read_model_file,
};
pub use mapped_file::{MappedFile, MappedFiles};
pub use op::{
    AxisPair, BinaryOp, CompareOp, Direction, Op, Padding, ReduceOp, SliceRange, UnaryOp,
    WindowStep,
};
pub use tensor::{Element, Tensor};
pub use types::{DType, TensorType, other_axes, row_major_strides};
pub use verify::verify;
