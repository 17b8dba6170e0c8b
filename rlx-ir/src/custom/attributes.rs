//! The values that are fixed for one use of a custom op.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::{Error, Name, Result};

/// The value of an attribute. Floats are equal if their bits are.
#[derive(Clone, Debug)]
pub enum Attribute {
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A string.
    Text(String),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A list of floats.
    Floats(Vec<f64>),
}

/// The type of an [`Attribute`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AttributeKind {
    /// An integer.
    Int,
    /// A float.
    Float,
    /// A string.
    Text,
    /// A list of integers.
    Ints,
    /// A list of floats.
    Floats,
}

impl Attribute {
    /// Its type.
    pub fn kind(&self) -> AttributeKind {
        match self {
            Attribute::Int(_) => AttributeKind::Int,
            Attribute::Float(_) => AttributeKind::Float,
            Attribute::Text(_) => AttributeKind::Text,
            Attribute::Ints(_) => AttributeKind::Ints,
            Attribute::Floats(_) => AttributeKind::Floats,
        }
    }

    fn identity(&self) -> (AttributeKind, &[u8]) {
        let bytes = match self {
            Attribute::Int(number) => bytemuck::bytes_of(number),
            Attribute::Float(number) => bytemuck::bytes_of(number),
            Attribute::Text(text) => text.as_bytes(),
            Attribute::Ints(numbers) => bytemuck::cast_slice(numbers),
            Attribute::Floats(numbers) => bytemuck::cast_slice(numbers),
        };
        (self.kind(), bytes)
    }
}

impl PartialEq for Attribute {
    fn eq(&self, other: &Attribute) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Attribute {}

impl Hash for Attribute {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

macro_rules! conversions {
    ($($rust:ty => $variant:ident),*) => {
        $(impl From<$rust> for Attribute {
            fn from(value: $rust) -> Attribute {
                Attribute::$variant(value.into())
            }
        })*
    };
}
conversions!(i64 => Int, f64 => Float, &str => Text, Vec<i64> => Ints, Vec<f64> => Floats);

impl fmt::Display for AttributeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            AttributeKind::Int => "an integer",
            AttributeKind::Float => "a float",
            AttributeKind::Text => "a string",
            AttributeKind::Ints => "a list of integers",
            AttributeKind::Floats => "a list of floats",
        })
    }
}

/// A value for each attribute that an op declares, in that order. Asking for another name, or for
/// the wrong type, is an error.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attributes(pub(super) Vec<(Name, Attribute)>);

impl Attributes {
    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    /// An integer.
    pub fn int(&self, name: &str) -> Result<i64> {
        match self.find(name) {
            Some(Attribute::Int(number)) => Ok(*number),
            found => Err(mismatch(name, AttributeKind::Int, found)),
        }
    }

    /// An integer that must not be negative.
    pub fn count(&self, name: &str) -> Result<usize> {
        let number = self.int(name)?;
        usize::try_from(number).map_err(|_| {
            Error::Invalid(format!("attribute {name:?}: expected 0 or more, found {number}"))
        })
    }

    /// A float.
    pub fn float(&self, name: &str) -> Result<f64> {
        match self.find(name) {
            Some(Attribute::Float(number)) => Ok(*number),
            found => Err(mismatch(name, AttributeKind::Float, found)),
        }
    }

    /// A string.
    pub fn text(&self, name: &str) -> Result<&str> {
        match self.find(name) {
            Some(Attribute::Text(text)) => Ok(text),
            found => Err(mismatch(name, AttributeKind::Text, found)),
        }
    }

    /// A list of integers.
    pub fn ints(&self, name: &str) -> Result<&[i64]> {
        match self.find(name) {
            Some(Attribute::Ints(numbers)) => Ok(numbers),
            found => Err(mismatch(name, AttributeKind::Ints, found)),
        }
    }

    /// A list of floats.
    pub fn floats(&self, name: &str) -> Result<&[f64]> {
        match self.find(name) {
            Some(Attribute::Floats(numbers)) => Ok(numbers),
            found => Err(mismatch(name, AttributeKind::Floats, found)),
        }
    }

    fn find(&self, name: &str) -> Option<&Attribute> {
        self.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }
}

pub(super) fn mismatch(name: &str, expected: AttributeKind, found: Option<&Attribute>) -> Error {
    let found = found.map_or("nothing".into(), |value| value.kind().to_string());
    Error::Invalid(format!("attribute {name:?}: expected {expected}, found {found}"))
}
