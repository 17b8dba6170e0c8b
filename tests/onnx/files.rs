//! Writes small ONNX files, field by field.

use rlx::{DType, Tensor};

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn integer(field: usize, number: usize) -> Vec<u8> {
    [varint(field << 3), varint(number)].concat()
}

fn delimited(field: usize, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let contents = contents.as_ref();
    [&varint(field << 3 | 2), &varint(contents.len()), contents].concat()
}

fn code(dtype: DType) -> usize {
    if dtype == DType::F32 { 1 } else { 7 }
}

/// A node from a line such as `y = Add a b` or `y z = Split x _ axis=1`, where `_` is left out.
pub fn node(line: &str) -> Vec<u8> {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let (op, arguments) = call.split_once(' ').unwrap();
    let argument = |word: &str| match word.split_once('=') {
        Some((name, value)) => delimited(5, [delimited(1, name), attribute(value)].concat()),
        None => delimited(1, if word == "_" { "" } else { word }),
    };
    let outputs = outputs.split(' ').flat_map(|name| delimited(2, name)).collect();
    let arguments = arguments.split(' ').flat_map(argument).collect();
    delimited(1, [arguments, outputs, delimited(4, op)].concat())
}

/// The value and the kind of an attribute that is an integer or a string.
fn attribute(value: &str) -> Vec<u8> {
    match value.parse() {
        Ok(number) => [integer(3, number), integer(20, 2)].concat(),
        Err(_) => [delimited(4, value), integer(20, 3)].concat(),
    }
}

/// An input of f32 or i64, of any shape.
pub fn input(name: &str, dtype: DType) -> Vec<u8> {
    let ty = delimited(2, delimited(1, integer(1, code(dtype))));
    delimited(11, [delimited(1, name), ty].concat())
}

/// An initializer. Its elements are in the file, unless they start the file at `location`.
pub fn initializer(name: &str, tensor: &Tensor, location: Option<&str>) -> Vec<u8> {
    let dims = tensor.shape().iter().flat_map(|&extent| integer(1, extent)).collect();
    let entry = |location| [delimited(1, "location"), delimited(2, location)].concat();
    let data = match location {
        Some(location) => [delimited(13, entry(location)), integer(14, 1)].concat(),
        None => delimited(9, tensor.bytes()),
    };
    delimited(5, [dims, integer(2, code(tensor.dtype())), delimited(8, name), data].concat())
}

/// A model of these nodes, inputs and initializers, whose output is `y`.
pub fn model(parts: &[Vec<u8>]) -> Vec<u8> {
    let graph = [parts.concat(), delimited(12, delimited(1, "y"))].concat();
    [integer(1, 8), delimited(7, graph), delimited(8, integer(2, 17))].concat()
}
