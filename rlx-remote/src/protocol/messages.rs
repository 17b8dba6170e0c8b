//! The protocol's messages, with the fields that RLX uses. The numbers are the specification's.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

/// The numbers of the fields that hold most of a large message.
pub(crate) const RAW_INPUTS: u32 = 7;
pub(crate) const RAW_OUTPUTS: u32 = 6;
pub(crate) const FILES: u32 = 3;

/// Any message with no field, or with none that matters.
#[derive(Clone, PartialEq, Message)]
pub struct Empty {}

/// A `ServerLiveRequest` that takes time to send. The field is unknown to servers, which skip it.
#[derive(Clone, PartialEq, Message)]
pub struct Padded {
    /// Any bytes.
    #[prost(bytes = "bytes", tag = "1000")]
    pub padding: Bytes,
}

/// The response of `ServerLive`, `ServerReady` and `ModelReady`.
#[derive(Clone, PartialEq, Message)]
pub struct Answer {
    #[prost(bool, tag = "1")]
    pub yes: bool,
}

/// The request of `ModelReady` and `ModelMetadata`.
#[derive(Clone, PartialEq, Message)]
pub struct ModelRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ServerMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(string, repeated, tag = "3")]
    pub extensions: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ModelMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub versions: Vec<String>,
    #[prost(string, tag = "3")]
    pub platform: String,
    #[prost(message, repeated, tag = "4")]
    pub inputs: Vec<TensorHeader>,
    #[prost(message, repeated, tag = "5")]
    pub outputs: Vec<TensorHeader>,
}

/// `TensorMetadata`, `InferInputTensor` and `InferOutputTensor`, which number their fields alike.
#[derive(Clone, PartialEq, Message)]
pub struct TensorHeader {
    /// Its name in the model.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Such as `FP32`.
    #[prost(string, tag = "2")]
    pub datatype: String,
    /// In metadata an open extent is -1.
    #[prost(int64, repeated, tag = "3")]
    pub shape: Vec<i64>,
    /// Only their names are read, to refuse them.
    #[prost(btree_map = "string, message", tag = "4")]
    pub parameters: BTreeMap<String, Empty>,
    /// Its elements, unless they are raw.
    #[prost(message, optional, boxed, tag = "5")]
    pub contents: Option<Box<Contents>>,
}

/// Elements that are listed by their type, where a request has no raw contents.
#[derive(Clone, PartialEq, Message)]
pub struct Contents {
    #[prost(bool, repeated, tag = "1")]
    pub bools: Vec<bool>,
    #[prost(int32, repeated, tag = "2")]
    pub ints: Vec<i32>,
    #[prost(int64, repeated, tag = "3")]
    pub longs: Vec<i64>,
    #[prost(uint32, repeated, tag = "4")]
    pub unsigned_ints: Vec<u32>,
    #[prost(uint64, repeated, tag = "5")]
    pub unsigned_longs: Vec<u64>,
    #[prost(float, repeated, tag = "6")]
    pub floats: Vec<f32>,
    #[prost(double, repeated, tag = "7")]
    pub doubles: Vec<f64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RequestedOutput {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "string, message", tag = "2")]
    pub parameters: BTreeMap<String, Empty>,
}

/// The request of `ModelInfer`.
#[derive(Clone, PartialEq, Message)]
pub struct InferRequest {
    /// That of a served model, or of an upload.
    #[prost(string, tag = "1")]
    pub model_name: String,
    /// Empty, or `1`.
    #[prost(string, tag = "2")]
    pub model_version: String,
    /// The response repeats it.
    #[prost(string, tag = "3")]
    pub id: String,
    /// In any order.
    #[prost(message, repeated, tag = "5")]
    pub inputs: Vec<TensorHeader>,
    /// Those that are wanted. If it is empty, all are.
    #[prost(message, repeated, tag = "6")]
    pub outputs: Vec<RequestedOutput>,
    /// The little-endian elements of each input.
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pub raw_inputs: Vec<Bytes>,
}

/// The response of `ModelInfer`.
#[derive(Clone, PartialEq, Message)]
pub struct InferResponse {
    /// The request's.
    #[prost(string, tag = "1")]
    pub model_name: String,
    /// Always `1`.
    #[prost(string, tag = "2")]
    pub model_version: String,
    /// The request's.
    #[prost(string, tag = "3")]
    pub id: String,
    /// In the order in which they were asked for.
    #[prost(message, repeated, tag = "5")]
    pub outputs: Vec<TensorHeader>,
    /// The little-endian elements of each output.
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub raw_outputs: Vec<Bytes>,
}

/// The request of `RepositoryModelLoad` and `RepositoryModelUnload`.
#[derive(Clone, PartialEq, Message)]
pub struct RepositoryRequest {
    #[prost(string, tag = "2")]
    pub model_name: String,
    #[prost(btree_map = "string, message", tag = "3")]
    pub parameters: BTreeMap<String, RepositoryParameter>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RepositoryParameter {
    #[prost(oneof = "ParameterValue", tags = "3, 4")]
    pub value: Option<ParameterValue>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum ParameterValue {
    #[prost(string, tag = "3")]
    Text(String),
    #[prost(bytes = "bytes", tag = "4")]
    File(Bytes),
}

#[derive(Clone, PartialEq, Message)]
pub struct RepositoryIndex {
    #[prost(message, repeated, tag = "1")]
    pub models: Vec<IndexEntry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct IndexEntry {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(string, tag = "3")]
    pub state: String,
}
