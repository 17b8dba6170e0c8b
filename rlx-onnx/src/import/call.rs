//! What a rule sees of its node: the inputs and the attributes.

use std::collections::HashSet;

use rlx_ir::{Builder, DType, Tensor, Value};

use super::{Importer, Item, Sequence, not_a_tensor};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::file::{Attribute, Graph, Node, dtype};

/// The most sizes or axes that one input may list. Only Split needs more than two for each axis.
const LONGEST_LIST: usize = 1 << 16;

/// One node during its import. An input or attribute that the rule does not read is refused
/// afterwards, so that none is ever ignored.
pub struct Call<'a, 'r> {
    pub importer: &'a mut Importer<'r>,
    pub node: &'a Node,
    inputs: Vec<Option<Item>>,
    read_inputs: HashSet<usize>,
    read_attributes: HashSet<&'a str>,
}

/// A Rust type that an attribute can be read as.
pub trait FromAttribute<'a>: Sized {
    /// What an error says was expected.
    const KIND: &'static str;
    fn from_attribute(attribute: &'a Attribute) -> Option<Self>;
}

macro_rules! from_attribute {
    ($($rust:ty, $kind:literal, $variant:ident($value:ident) => $result:expr;)*) => {
        $(impl<'a> FromAttribute<'a> for $rust {
            const KIND: &'static str = $kind;
            fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
                let Attribute::$variant($value) = attribute else { return None };
                Some($result)
            }
        })*
    };
}
from_attribute! {
    f64, "a float", Float(value) => f64::from(*value);
    i64, "an integer", Int(value) => *value;
    &'a str, "a string", String(value) => value;
    &'a Tensor, "a tensor", Tensor(value) => value;
    &'a Graph, "a graph", Graph(value) => value;
    &'a [f32], "a list of floats", Floats(value) => value;
    &'a [i64], "a list of integers", Ints(value) => value;
    &'a [String], "a list of strings", Strings(value) => value;
}

impl<'a, 'r> Call<'a, 'r> {
    pub(super) fn new(
        importer: &'a mut Importer<'r>,
        node: &'a Node,
        inputs: Vec<Option<Item>>,
    ) -> Self {
        let (read_inputs, read_attributes) = Default::default();
        Call { importer, node, inputs, read_inputs, read_attributes }
    }

    /// The version of the default operator set.
    pub fn opset(&self) -> i64 {
        self.node.opset
    }

    /// A tensor that may be left out. A sequence in its place counts as not read, and so is refused.
    pub fn optional_input(&mut self, position: usize) -> Option<Value> {
        let tensor = self.inputs.get(position)?.as_ref()?.tensor()?;
        self.read_inputs.insert(position);
        Some(tensor)
    }

    /// An input of either kind that must be there.
    pub fn item(&mut self, position: usize) -> Result<Item> {
        self.read_inputs.insert(position);
        let missing = || invalid!("expected an input at position {position}, found none");
        self.inputs.get(position).cloned().flatten().ok_or_else(missing)
    }

    /// A tensor that must be there.
    pub fn input(&mut self, position: usize) -> Result<Value> {
        let item = self.item(position)?;
        item.tensor().ok_or_else(|| not_a_tensor("input", &self.node.inputs[position], &item))
    }

    /// As [`Call::input`], where the tensor may be of a narrow type, in the type that holds that.
    pub fn held_input(&mut self, position: usize) -> Result<Value> {
        match self.item(position)? {
            Item::Narrow(holder, _) => Ok(holder),
            _ => self.input(position),
        }
    }

    /// Whether the node names an input at this position.
    pub fn has_input(&self, position: usize) -> bool {
        self.inputs.get(position).is_some_and(Option::is_some)
    }

    /// A sequence that must be there.
    pub fn sequence(&mut self, position: usize) -> Result<Sequence> {
        let Item::Sequence(sequence) = self.item(position)? else {
            let name = &self.node.inputs[position];
            return Err(invalid!("input {name:?}: expected a sequence, found a tensor"));
        };
        Ok(sequence)
    }

    /// The first `N` inputs, which must be there.
    pub fn inputs<const N: usize>(&mut self) -> Result<[Value; N]> {
        let values = (0..N).map(|position| self.input(position)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|position| values[position]))
    }

    /// The inputs from position `first` on, of which none may be left out.
    pub fn inputs_from(&mut self, first: usize) -> Result<Vec<Value>> {
        (first..self.inputs.len()).map(|position| self.input(position)).collect()
    }

    /// The value of an input, which is pinned or read from a stage. `what` names it in errors.
    pub fn known_input(&mut self, b: &Builder, position: usize, what: &str) -> Result<Tensor> {
        let value = self.input(position)?;
        let what = format!("{what} ({:?})", self.node.inputs[position]);
        self.importer.known.require(b, value, &what)
    }

    /// As [`Call::known_input`], for a list of integers.
    pub fn known_ints(&mut self, b: &Builder, position: usize, what: &str) -> Result<Vec<i64>> {
        let ty = b.ty(self.input(position)?);
        ensure!(ty.dtype.is_integer() && ty.rank() <= 1, "expected integers as {what}, found {ty}");
        ensure!(ty.elements() <= LONGEST_LIST, "expected a short list as {what}, found {ty}");
        Ok(self.known_input(b, position, what)?.to_i64())
    }

    /// As [`Call::known_input`], for one number. A float is truncated.
    pub fn known_int(&mut self, b: &Builder, position: usize, what: &str) -> Result<i64> {
        let ty = b.ty(self.input(position)?);
        ensure!(ty.elements() == 1, "expected one number as {what}, found {ty}");
        Ok(self.known_input(b, position, what)?.to_i64()[0])
    }

    /// An optional list of integers that older opsets give as the attribute `name`, and newer ones
    /// as the input at `position`.
    pub fn listed(
        &mut self,
        b: &Builder,
        name: &'static str,
        position: usize,
    ) -> Result<Option<Vec<i64>>> {
        match self.optional_input(position) {
            Some(_) => self.known_ints(b, position, &format!("the {name}")).map(Some),
            None => Ok(self.optional::<&[i64]>(name)?.map(Vec::from)),
        }
    }

    /// As [`Call::listed`], for a list that must be there.
    pub fn required_list(
        &mut self,
        b: &Builder,
        name: &'static str,
        position: usize,
    ) -> Result<Vec<i64>> {
        let missing = || invalid!("expected {name:?} as an attribute or an input, found neither");
        self.listed(b, name, position)?.ok_or_else(missing)
    }

    /// An attribute that may be left out.
    pub fn optional<T: FromAttribute<'a>>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.read_attributes.insert(name);
        let convert = |attribute: &'a Attribute| {
            T::from_attribute(attribute).ok_or_else(|| {
                invalid!("attribute {name:?}: expected {}, found {}", T::KIND, attribute.kind())
            })
        };
        self.node.attributes.get(name).map(convert).transpose()
    }

    /// An attribute that has a default.
    pub fn attribute<T: FromAttribute<'a>>(&mut self, name: &'static str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    /// An attribute that must be there.
    pub fn required<T: FromAttribute<'a>>(&mut self, name: &'static str) -> Result<T> {
        let missing = || invalid!("attribute {name:?}: expected {}, found nothing", T::KIND);
        self.optional(name)?.ok_or_else(missing)
    }

    /// An attribute that is 0 or 1.
    pub fn flag(&mut self, name: &'static str, default: bool) -> Result<bool> {
        let number = self.attribute(name, i64::from(default))?;
        ensure!(matches!(number, 0 | 1), "attribute {name:?}: expected 0 or 1, found {number}");
        Ok(number == 1)
    }

    /// The meaning of a string attribute among `choices`, of which the first is the default.
    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        choices: &[(&'static str, T)],
    ) -> Result<T> {
        let found = self.attribute(name, choices[0].0)?;
        let chosen = choices.iter().find(|(spelling, _)| *spelling == found);
        chosen.map(|&(_, meaning)| meaning).ok_or_else(|| {
            let spellings: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
            invalid!("attribute {name:?}: expected one of {spellings:?}, found {found:?}")
        })
    }

    /// An attribute that names an element type. Without a default it must be there.
    pub fn dtype(&mut self, name: &'static str, default: Option<DType>) -> Result<DType> {
        match (self.optional::<i64>(name)?, default) {
            (None, Some(default)) => Ok(default),
            _ => dtype(self.required(name)?).map_err(|error| error.within("attribute", name)),
        }
    }

    /// Every attribute, with its name.
    pub fn all_attributes(&mut self) -> impl Iterator<Item = (&'a str, &'a Attribute)> + use<'a> {
        self.read_attributes.extend(self.node.attributes.keys().map(String::as_str));
        self.node.attributes.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Accepts an attribute that cannot affect any result that the rule gives.
    pub fn irrelevant(&mut self, name: &'static str) {
        self.read_attributes.insert(name);
    }

    pub(super) fn check_all_was_read(&self) -> Result<()> {
        for name in self.node.attributes.keys() {
            let was_read = self.read_attributes.contains(name.as_str());
            ensure!(was_read, "attribute {name:?} is not supported here");
        }
        for (position, name) in self.node.inputs.iter().enumerate() {
            let was_read = name.is_empty() || self.read_inputs.contains(&position);
            if let Some(item) = self.inputs[position].as_ref().filter(|_| !was_read)
                && item.tensor().is_none()
            {
                return Err(not_a_tensor("input", name, item));
            }
            ensure!(was_read, "expected no input at position {position}, found {name:?}");
        }
        Ok(())
    }
}
