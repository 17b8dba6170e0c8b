//! A node whose op the user has registered, as `domain.Type`.

use std::sync::Arc;

use rlx_ir::custom::{self, CustomOp};
use rlx_ir::{Builder, Op, Value};

use crate::Result;
use crate::error::invalid;
use crate::file::Attribute;
use crate::import::Call;

pub fn apply(op: &Arc<CustomOp>, b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let mut attributes = Vec::new();
    for (name, attribute) in call.all_attributes() {
        attributes.push((name, convert(name, attribute)?));
    }
    Ok(b.push(Op::Custom(op.with_attributes(&attributes)?), &call.inputs_from(0)?)?)
}

fn convert(name: &str, attribute: &Attribute) -> Result<custom::Attribute> {
    Ok(match attribute {
        Attribute::Int(number) => (*number).into(),
        Attribute::Float(number) => f64::from(*number).into(),
        Attribute::String(text) => text.as_str().into(),
        Attribute::Ints(numbers) => numbers.clone().into(),
        Attribute::Floats(numbers) => Vec::from_iter(numbers.iter().copied().map(f64::from)).into(),
        other => {
            return Err(invalid!("attribute {name:?}: a custom op cannot take {}", other.kind()));
        }
    })
}
