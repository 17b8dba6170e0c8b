//! Which messages of a file lie in which, for those who walk it without decoding it.

/// A message of `onnx.proto`. The fuzzer takes files apart by these too.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    Model,
    Opset,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    Dimension,
}

impl MessageKind {
    /// The message in the field of this number.
    pub fn of_field(self, number: u32) -> Option<MessageKind> {
        use MessageKind::*;
        Some(match (self, number) {
            (Model, 8) | (Function, 9) => Opset,
            (Model, 25) => Function,
            (Model, 7) | (Attribute, 6) => Graph,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph | Attribute, 5) => Tensor,
            (Graph, 11 | 12) => ValueInfo,
            (ValueInfo, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            (Shape, 1) => Dimension,
            _ => return None,
        })
    }
}
