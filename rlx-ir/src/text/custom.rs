//! Writes a custom op's attributes, and reads them back by the types that the op declares.

use super::attributes::Attributes;
use super::line::Line;
use super::literal;
use super::ops::list;
use crate::custom::{Attribute, AttributeKind, Catalog, Custom};
use crate::{DType, Result};

pub fn attributes(op: &Custom) -> Vec<String> {
    let float = |number: &f64| literal::spell(DType::F64, &number.to_le_bytes());
    let spell = |(name, value): (&str, &Attribute)| match value {
        Attribute::Int(number) => format!("{name}={number}"),
        Attribute::Float(number) => format!("{name}={}", float(number)),
        Attribute::Text(text) => format!("{name}={text:?}"),
        Attribute::Ints(numbers) => format!("{name}={}", list(numbers, i64::to_string)),
        Attribute::Floats(numbers) => format!("{name}={}", list(numbers, float)),
    };
    op.attributes().iter().map(spell).collect()
}

pub fn read(name: &str, fields: &mut Attributes<'_>, catalog: &Catalog) -> Result<Custom> {
    let op = catalog.find(name)?;
    let mut given = Vec::new();
    for (key, mut line) in fields.take_all() {
        given.push((key, value(&mut line, op.attribute_kind(key)?)?));
    }
    op.with_attributes(&given)
}

fn value(line: &mut Line<'_>, kind: AttributeKind) -> Result<Attribute> {
    let int = |line: &mut Line<'_>| line.word("an integer", |word| word.parse().ok());
    let float = |line: &mut Line<'_>| {
        line.word("a float", |word| literal::parse(DType::F64, word).map(f64::from_bits))
    };
    Ok(match kind {
        AttributeKind::Int => Attribute::Int(int(line)?),
        AttributeKind::Float => Attribute::Float(float(line)?),
        AttributeKind::Text => Attribute::Text(line.name()?.to_string()),
        AttributeKind::Ints => Attribute::Ints(line.list(int)?),
        AttributeKind::Floats => Attribute::Floats(line.list(float)?),
    })
}
