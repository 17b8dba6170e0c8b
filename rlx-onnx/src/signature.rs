//! What a model declares of its inputs and outputs, and the check of inputs against that.

use std::collections::HashMap;
use std::fmt;

use rlx_ir::wording::{also_missing, printable};
use rlx_ir::{DType, Name, Tensor};

use crate::error::invalid;
use crate::file::dtype;
use crate::file::proto::{DimensionProto, TensorTypeProto, ValueInfoProto};
use crate::import::SMALL_ELEMENTS;
use crate::{Error, Result};

/// The declared extent of one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// Exactly this extent.
    Fixed(usize),
    /// Any extent, but the same wherever the inputs use this name.
    Symbolic(Name),
    /// Any extent.
    Unknown,
}

/// An input of a model. It displays as its type, such as `f32[batch,3,?]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// What the model calls it.
    pub name: Name,
    /// The type of each element.
    pub dtype: DType,
    /// The axes, unless even their number is left open.
    pub dims: Option<Vec<Dim>>,
    /// Whether an initializer stands in for the input when it is not supplied.
    pub has_default: bool,
}

/// An output of a model, as declared. The specialised graph has its real type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// What the model calls it.
    pub name: Name,
    /// The type of each element, if that is declared.
    pub dtype: Option<DType>,
    /// The axes, if they are declared.
    pub dims: Option<Vec<Dim>>,
}

impl Dim {
    fn new(proto: &DimensionProto) -> Dim {
        match (proto.dim_value, proto.dim_param.as_str()) {
            // Some exporters write -1 or "?" for an extent that they do not know.
            (Some(extent), _) => usize::try_from(extent).map_or(Dim::Unknown, Dim::Fixed),
            (None, "" | "?") => Dim::Unknown,
            (None, symbol) => Dim::Symbolic(symbol.into()),
        }
    }
}

impl Input {
    pub(crate) fn new(info: &ValueInfoProto, has_default: bool) -> Result<Input> {
        let place = |error: Error| error.within("input", &info.name);
        let not_a_tensor = || invalid!("expected a tensor type, found another kind or none");
        let ty = tensor_type(info).ok_or_else(not_a_tensor).map_err(place)?;
        let dtype = dtype(ty.elem_type.into()).map_err(place)?;
        Ok(Input { name: info.name.as_str().into(), dtype, dims: dims(ty), has_default })
    }

    /// Whether the rank and the fixed extents are as declared.
    pub fn admits(&self, shape: &[usize]) -> bool {
        let fits = |(dim, &extent): (&Dim, &usize)| !matches!(*dim, Dim::Fixed(n) if n != extent);
        let all_fit =
            |dims: &Vec<Dim>| dims.len() == shape.len() && dims.iter().zip(shape).all(fits);
        self.dims.as_ref().is_none_or(all_fit)
    }
}

impl Output {
    pub(crate) fn new(info: &ValueInfoProto) -> Result<Output> {
        let ty = tensor_type(info);
        let code = ty.map(|ty| ty.elem_type.into()).filter(|&code| code != 0);
        let dtype =
            code.map(dtype).transpose().map_err(|error| error.within("output", &info.name))?;
        Ok(Output { name: info.name.as_str().into(), dtype, dims: ty.and_then(dims) })
    }
}

/// The type of a tensor, or of an optional one, which has to be there.
fn tensor_type(info: &ValueInfoProto) -> Option<&TensorTypeProto> {
    let ty = info.ty.as_ref()?;
    let element = ty.optional_type.as_ref().and_then(|optional| optional.elem_type.as_deref());
    element.unwrap_or(ty).tensor_type.as_ref()
}

fn dims(ty: &TensorTypeProto) -> Option<Vec<Dim>> {
    ty.shape.as_ref().map(|shape| shape.dim.iter().map(Dim::new).collect())
}

/// Checks the supplied tensors against the declarations, and puts them in the declared order.
pub(crate) fn match_inputs(
    declared: &[Input],
    supplied: &[(&str, &Tensor)],
) -> Result<Vec<(Name, Tensor)>> {
    let refusal = |name: &str, problem: String| Err(Error::Input { name: name.into(), problem });
    let mut tensors: HashMap<&str, Option<&Tensor>> =
        declared.iter().map(|input| (&*input.name, None)).collect();
    for &(name, tensor) in supplied {
        let Some(slot) = tensors.get_mut(name) else {
            let required = declared.iter().filter(|input| !input.has_default);
            let names: Vec<&Name> = required.map(|input| &input.name).collect();
            return refusal(name, format!("the model has no such input; it needs {names:?}"));
        };
        if slot.replace(tensor).is_some() {
            return refusal(name, "it is supplied twice".into());
        }
    }

    let mut missing =
        declared.iter().filter(|input| !input.has_default && tensors[&*input.name].is_none());
    if let Some(first) = missing.next() {
        let others = also_missing(missing.map(|input| (&*input.name, input)));
        let problem = format!("it is missing: expected {first}, found nothing{others}");
        return refusal(&first.name, problem);
    }

    let mut matched = Vec::new();
    let mut symbols = HashMap::new();
    for input in declared {
        let name = &input.name;
        let Some(tensor) = tensors[&**name] else { continue };
        let found = tensor.ty();
        if input.dtype != found.dtype || !input.admits(&found.shape) {
            return refusal(name, format!("expected {input}, found {found}"));
        }
        for (dim, &extent) in input.dims.iter().flatten().zip(tensor.shape()) {
            let Dim::Symbolic(symbol) = dim else { continue };
            let (size, source) = *symbols.entry(symbol).or_insert((extent, name));
            if size != extent {
                let binding = format!("{dim} = {size} as in input {source:?}");
                return refusal(name, format!("expected {input} with {binding}, found {found}"));
            }
        }
        // A small input may be pinned, and then lives on as a constant of the graph.
        let is_small = found.elements() <= SMALL_ELEMENTS;
        matched.push((name.clone(), if is_small { tensor.owned()? } else { tensor.clone() }));
    }
    Ok(matched)
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(extent) => write!(f, "{extent}"),
            Dim::Symbolic(symbol) => f.write_str(&printable(symbol)),
            Dim::Unknown => f.write_str("?"),
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dims) = &self.dims else { return write!(f, "{}[...]", self.dtype) };
        let dims: Vec<String> = dims.iter().map(Dim::to_string).collect();
        write!(f, "{}[{}]", self.dtype, dims.join(","))
    }
}
