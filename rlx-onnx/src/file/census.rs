//! Counts what a file holds before it is decoded, since two bytes can decode to hundreds.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use rlx_ir::{MAX_NESTING, MAX_NODES, check_node_count};

use crate::Result;
use crate::error::ensure;

/// The most attributes in a file.
const MAX_ATTRIBUTES: usize = 4 * MAX_NODES;

/// The most names, strings and small messages in a file.
const MAX_FIELDS: usize = 32 * MAX_NODES;

/// The messages of `onnx.proto` that hold lists.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
}

impl Message {
    /// The message in the field of this number.
    fn field(self, number: u32) -> Option<Message> {
        use Message::*;
        Some(match (self, number) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 5) | (Attribute, 5) => Tensor,
            (Graph, 11 | 12) => ValueInfo,
            (ValueInfo, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            _ => return None,
        })
    }
}

/// Refuses a file that is past the limits. Damage is left for the decoder to report.
pub fn check(file: &[u8]) -> Result<()> {
    Census::default().visit(Message::Model, file, 0)
}

#[derive(Default)]
struct Census {
    /// With the other entries of graphs: initializers, inputs and outputs.
    nodes: usize,
    attributes: usize,
    fields: usize,
}

impl Census {
    /// `graphs` is the number of those around the message.
    fn visit(&mut self, message: Message, mut bytes: &[u8], graphs: usize) -> Result<()> {
        // The reader refuses this nesting, and can say where it is.
        if graphs > MAX_NESTING + 1 {
            return Ok(());
        }
        while let Some((number, contents)) = next_delimited(&mut bytes) {
            self.fields += 1;
            ensure!(
                self.fields <= MAX_FIELDS,
                "the model is too large: the limit is {MAX_FIELDS} fields"
            );
            let Some(inner) = message.field(number) else { continue };
            if inner == Message::Attribute {
                self.attributes += 1;
                ensure!(
                    self.attributes <= MAX_ATTRIBUTES,
                    "the model is too large: the limit is {MAX_ATTRIBUTES} attributes"
                );
            } else if message == Message::Graph
                || matches!(inner, Message::Node | Message::Function)
            {
                self.nodes += 1;
                check_node_count(self.nodes)?;
            }
            self.visit(inner, contents, graphs + usize::from(inner == Message::Graph))?;
        }
        Ok(())
    }
}

/// The number and contents of the next field that has a length.
fn next_delimited<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(bytes).ok()?;
        if wire_type == WireType::LengthDelimited {
            let length = decode_varint(bytes).ok()?.try_into().ok()?;
            return Some((number, bytes.split_off(..length)?));
        }
        skip_field(wire_type, number, bytes, DecodeContext::default()).ok()?;
    }
    None
}
