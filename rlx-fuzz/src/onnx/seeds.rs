//! Small models, written as text, for a run that has no Python to make the larger corpus.

use super::message::{Field, Kind, Message};

const OPSET: i64 = 21;

/// One model to a line. See [`model`].
const SEEDS: &str = "\
    x:2,3 w:3,4 b:4 | p=Gemm(x,w,b) | y=Softmax(p) axis=1
    x:1,2,5,5 w:4,1,3,3 | c=Conv(x,w) group=2 pads=[1,0,1,0] strides=[2,1] dilations=[1,2] | y=Relu(c)
    x:1,2,6 | y=MaxPool(x) kernel_shape=[3] strides=[2] pads=[1,1] ceil_mode=1
    x:1,2,6 | y=AveragePool(x) kernel_shape=[2] pads=[1,0] count_include_pad=1
    x:4,5 a=1,0 b=4,5 c=0,1 d=1,2 | s=Slice(x,a,b,c,d) | y=Transpose(s) perm=[1,0]
    x:2,3 p=1,0,0,2 | q=Pad(x,p) | y=Concat(q,q) axis=0
    x:2,3 s=3,-1 r=2,1 | a=Reshape(x,s) | y=Tile(a,r)
    x:3,1 s=2,3,4 a=0,2 | e=Expand(x,s) | y=ReduceMean(e,a) keepdims=0
    x:4,3 i=2,0,-1 | g=Gather(x,i) axis=0 | y=ArgMax(g) axis=1
    x:3,4 k=2 | y,i=TopK(x,k) axis=1
    x:2,4 g:4 | n=LayerNormalization(x,g) axis=-1 | a,y=Split(n) axis=1 num_outputs=2
    x:2,3 | s=Shape(x) | c=ConstantOfShape(s) | y=Add(x,c)
    x:3,2,2 w:1,8,2 r:1,8,2 | y=LSTM(x,w,r) hidden_size=2
    x:3,2,2 w:1,6,2 r:1,6,2 | y=GRU(x,w,r) hidden_size=2 linear_before_reset=1";

/// A few models, which between them use the main kinds of op.
pub fn seeds() -> Vec<Vec<u8>> {
    SEEDS.lines().map(model).collect()
}

/// The model for `VALUES | NODE | NODE`, whose output is `y`.
///
/// A value is a float input `x:2,3`, or a list of integers `a=1,0`. A node is `y=Op(x,a)`, and then
/// attributes such as `axis=1` and `pads=[1,0]`.
fn model(line: &str) -> Vec<u8> {
    let mut parts = line.split('|');
    let values = parts.next().into_iter().flat_map(str::split_whitespace).map(value);
    let output = (12, message(Kind::ValueInfo, [(1, text("y"))]));
    let graph = values.chain(parts.map(|part| (1, node(part)))).chain([output]);
    let opset = message(Kind::Opset, [(2, Field::Integer(OPSET))]);
    Message { kind: Kind::Model, fields: vec![(7, message(Kind::Graph, graph)), (8, opset)] }
        .encode()
}

fn value(word: &str) -> (u32, Field) {
    if let Some((name, list)) = word.split_once('=') {
        let data = integers(list).flat_map(i64::to_le_bytes).collect();
        let (count, int64) = (Field::Integer(integers(list).count() as i64), Field::Integer(7));
        let fields = [(1, count), (2, int64), (8, text(name)), (9, Field::Bytes(data))];
        return (5, message(Kind::Tensor, fields));
    }
    let (name, shape) = word.split_once(':').expect("a value has `=` or `:`");
    let dims = integers(shape).map(|n| (1, message(Kind::Dimension, [(1, Field::Integer(n))])));
    let tensor =
        message(Kind::TensorType, [(1, Field::Integer(1)), (2, message(Kind::Shape, dims))]);
    (11, message(Kind::ValueInfo, [(1, text(name)), (2, message(Kind::Type, [(1, tensor)]))]))
}

fn node(part: &str) -> Field {
    let [outputs, op, inputs, attributes] =
        part.trim().splitn(4, ['=', '(', ')']).collect::<Vec<_>>()[..]
    else {
        panic!("expected a node, found {part}");
    };
    let inputs = inputs.split(',').map(|name| (1, text(name)));
    let outputs = outputs.split(',').map(|name| (2, text(name)));
    let attributes = attributes.split_whitespace().map(|word| (5, attribute(word)));
    message(Kind::Node, inputs.chain(outputs).chain([(4, text(op))]).chain(attributes))
}

fn attribute(word: &str) -> Field {
    let (name, list) = word.split_once('=').expect("an attribute has a value");
    // The field for the value, and the number in `AttributeType`.
    let (number, kind) = if list.starts_with('[') { (8, 7) } else { (3, 2) };
    let items = integers(list.trim_matches(['[', ']'])).map(|n| (number, Field::Integer(n)));
    message(Kind::Attribute, items.chain([(1, text(name)), (20, Field::Integer(kind))]))
}

fn integers(list: &str) -> impl Iterator<Item = i64> {
    list.split_terminator(',').map(|word| word.parse().expect("a seed lists integers"))
}

fn text(text: &str) -> Field {
    Field::Bytes(text.into())
}

fn message(kind: Kind, fields: impl IntoIterator<Item = (u32, Field)>) -> Field {
    Field::Message(Message { kind, fields: fields.into_iter().collect() })
}
