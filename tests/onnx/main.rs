//! ONNX models through `Model`, compiled: mapped weights, new lengths, and sizes that depend on data.

mod files;
mod lengths;
mod stages;
mod weights;
