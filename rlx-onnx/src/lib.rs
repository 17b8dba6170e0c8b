//! Imports ONNX models.
