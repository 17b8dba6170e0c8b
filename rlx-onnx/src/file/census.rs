//! Counts what a file holds before it is decoded, since two bytes can decode to hundreds.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use rlx_ir::{MAX_NESTING, MAX_NODES, check_node_count};

use super::MessageKind;
use crate::Result;
use crate::error::ensure;

/// The most attributes in a file.
const MAX_ATTRIBUTES: usize = 4 * MAX_NODES;

/// The most names, strings and small messages in a file.
const MAX_FIELDS: usize = 32 * MAX_NODES;

/// Refuses a file that is past the limits. Damage is left for the decoder to report.
pub fn check(file: &[u8]) -> Result<()> {
    Census::default().visit(MessageKind::Model, file, 0)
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
    fn visit(&mut self, message: MessageKind, mut bytes: &[u8], graphs: usize) -> Result<()> {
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
            let Some(inner) = message.of_field(number) else { continue };
            if inner == MessageKind::Attribute {
                self.attributes += 1;
                ensure!(
                    self.attributes <= MAX_ATTRIBUTES,
                    "the model is too large: the limit is {MAX_ATTRIBUTES} attributes"
                );
            } else if message == MessageKind::Graph
                || matches!(inner, MessageKind::Node | MessageKind::Function)
            {
                self.nodes += 1;
                check_node_count(self.nodes)?;
            }
            self.visit(inner, contents, graphs + usize::from(inner == MessageKind::Graph))?;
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
