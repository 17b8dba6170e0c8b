//! A protobuf message as a tree, which can be changed and still be well formed.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
pub use rlx_onnx::MessageKind as Kind;

/// How deep messages are taken apart: room for a few nested graphs.
const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub struct Message {
    pub kind: Kind,
    /// With their numbers.
    pub fields: Vec<(u32, Field)>,
}

#[derive(Clone, Debug)]
pub enum Field {
    Integer(i64),
    Float(f32),
    Bytes(Vec<u8>),
    Message(Message),
}

impl Message {
    pub fn decode_model(bytes: &[u8]) -> Option<Message> {
        Message::decode(Kind::Model, bytes, 0)
    }

    fn decode(kind: Kind, mut bytes: &[u8], depth: usize) -> Option<Message> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let (number, wire_type) = decode_key(&mut bytes).ok()?;
            let field = match wire_type {
                WireType::Varint => Field::Integer(decode_varint(&mut bytes).ok()? as i64),
                WireType::ThirtyTwoBit => {
                    Field::Float(f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?))
                }
                WireType::LengthDelimited => {
                    let length = decode_varint(&mut bytes).ok()? as usize;
                    let contents = bytes.split_off(..length)?;
                    match kind.of_field(number).filter(|_| depth < MAX_DEPTH) {
                        Some(kind) => Field::Message(Message::decode(kind, contents, depth + 1)?),
                        None => Field::Bytes(contents.into()),
                    }
                }
                _ => return None,
            };
            fields.push((number, field));
        }
        Some(Message { kind, fields })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (number, field) in &self.fields {
            match field {
                Field::Integer(integer) => {
                    encode_key(*number, WireType::Varint, &mut bytes);
                    encode_varint(*integer as u64, &mut bytes);
                }
                Field::Float(float) => prost::encoding::float::encode(*number, float, &mut bytes),
                Field::Bytes(contents) => {
                    prost::encoding::bytes::encode(*number, contents, &mut bytes)
                }
                Field::Message(inner) => {
                    prost::encoding::bytes::encode(*number, &inner.encode(), &mut bytes)
                }
            }
        }
        bytes
    }

    /// Calls `visit` on every message within this one, and then on this one.
    pub fn for_each(&mut self, visit: &mut impl FnMut(&mut Message)) {
        for (_, field) in &mut self.fields {
            if let Field::Message(inner) = field {
                inner.for_each(visit);
            }
        }
        visit(self);
    }
}
