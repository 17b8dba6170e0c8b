//! Optionals, which are resolved during the import. One that has an element is that element.

use rlx_ir::{Builder, Tensor, Value};

use crate::Result;
use crate::error::invalid;
use crate::import::{Call, Item};

pub fn construct(_: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    call.irrelevant("type");
    Ok(vec![element(call)?])
}

pub fn has_element(b: &mut Builder, call: &mut Call) -> Result<Value> {
    Ok(b.constant(Tensor::scalar(!matches!(element(call)?, Item::Absent))))
}

pub fn get_element(_: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    match call.item(0)? {
        Item::Absent => Err(invalid!("expected an optional with an element, found an empty one")),
        element => Ok(vec![element]),
    }
}

fn element(call: &mut Call) -> Result<Item> {
    if call.has_input(0) { call.item(0) } else { Ok(Item::Absent) }
}
