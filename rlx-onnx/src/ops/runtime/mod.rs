//! The fused ops that ONNX Runtime's optimiser and quantiser write into transformer models.

pub mod attention;
pub mod layers;
pub mod products;
