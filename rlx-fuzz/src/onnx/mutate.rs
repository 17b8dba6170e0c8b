//! Changes one thing in a model, in ways that often leave it valid.

use rand::Rng;
use rand::rngs::SmallRng;

use super::message::{Field, Kind, Message};
use crate::{EDGES, pick};

const FLOATS: [f32; 9] = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 1e30, f32::INFINITY, f32::NAN];

/// The numbers in `TensorProto.DataType` of the supported types.
const ELEMENT_TYPES: [i64; 13] = [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16];

/// A field, by the message that it is in and its number there.
type Role = (Kind, u32);

const ELEMENT_TYPE: Role = (Kind::TensorType, 1);
const EXTENT: Role = (Kind::Dimension, 1);
const OPSET: Role = (Kind::Opset, 2);
const RAW_DATA: Role = (Kind::Tensor, 9);

/// A mutation of `model`, which may take a part from `donor`. `None` if either is no protobuf.
pub fn mutate(model: &[u8], donor: &[u8], rng: &mut SmallRng) -> Option<Vec<u8>> {
    let mut model = Message::decode_model(model)?;
    let (own, donated) = (fields(&mut model), fields(&mut Message::decode_model(donor)?));
    if own.is_empty() {
        return None;
    }
    let chosen = rng.random_range(0..own.len());
    let (role, old) = &own[chosen];
    let alike: Vec<&Field> =
        donated.iter().filter(|(other, _)| other == role).map(|(_, field)| field).collect();
    let borrowed = if alike.is_empty() { old.clone() } else { pick(&alike, rng).clone() };
    let replacement = match (rng.random_range(0..10), old) {
        (0, _) => Vec::new(),
        (1, _) => vec![old.clone(), borrowed],
        (_, Field::Integer(_)) => vec![Field::Integer(another_integer(*role, rng))],
        (_, Field::Float(_)) => vec![Field::Float(pick(&FLOATS, rng))],
        (_, Field::Bytes(bytes)) if *role == RAW_DATA => vec![with_another_element(bytes, rng)],
        _ => vec![borrowed],
    };

    // Operands mostly have to agree in their types and extents.
    let is_everywhere = [ELEMENT_TYPE, EXTENT].contains(role) && rng.random_ratio(3, 4);
    let is_twin = |other: Role, field: &Field| matches!((field, old), (Field::Integer(a), Field::Integer(b)) if a == b && other == *role);
    let mut positions = 0..;
    model.for_each(&mut |message| {
        for (number, field) in std::mem::take(&mut message.fields) {
            let is_chosen = positions.next() == Some(chosen);
            match is_chosen || (is_everywhere && is_twin((message.kind, number), &field)) {
                true => message.fields.extend(replacement.iter().map(|new| (number, new.clone()))),
                false => message.fields.push((number, field)),
            }
        }
    });
    Some(model.encode())
}

/// Every field at every depth, in the order of [`Message::for_each`].
fn fields(model: &mut Message) -> Vec<(Role, Field)> {
    let mut all = Vec::new();
    model.for_each(&mut |Message { kind, fields }| {
        all.extend(fields.iter().map(|(number, field)| ((*kind, *number), field.clone())));
    });
    all
}

fn another_integer(role: Role, rng: &mut SmallRng) -> i64 {
    match role {
        ELEMENT_TYPE => pick(&ELEMENT_TYPES, rng),
        OPSET => rng.random_range(6..30),
        _ => pick(&EDGES, rng),
    }
}

/// The data with one i64 or one f32 replaced.
fn with_another_element(data: &[u8], rng: &mut SmallRng) -> Field {
    let element = match rng.random_ratio(3, 4) {
        true => pick(&EDGES, rng).to_le_bytes().to_vec(),
        false => pick(&FLOATS, rng).to_le_bytes().to_vec(),
    };
    let mut data = data.to_vec();
    let position = rng.random_range(0..data.len().div_ceil(element.len()).max(1));
    if let Some(place) = data.chunks_mut(element.len()).nth(position) {
        place.copy_from_slice(&element[..place.len()]);
    }
    Field::Bytes(data)
}
