//! ONNX models through `Model`, compiled: mapped weights, and sizes that depend on data.

mod files;
mod stages;
mod weights;
