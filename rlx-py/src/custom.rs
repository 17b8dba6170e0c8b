//! Makes an op of an `rlx.CustomOp`, whose parts are Python functions.

use std::sync::Arc;

use numpy::PyArrayDescr;
use pyo3::exceptions::{PyReferenceError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyWeakrefReference};
use rlx::custom::{
    Attribute, AttributeKind, Attributes, Backward, Call, CustomOp, Failure, Signature,
};
use rlx::ir::wording::counted;
use rlx::{Builder, Op, TensorType, Value};

use crate::arrays::{POOL, dtype, to_numpy, to_tensor};
use crate::error::{carry, raise};
use crate::running::callbacks::call_back;

/// An attribute's name and type, and its default if it has one.
type Declared = (String, AttributeKind, Option<Attribute>);

/// A method of an op. The garbage collector cannot look into a graph, so a strong reference there
/// would keep the op's module alive, with its open files unflushed, even at exit.
struct Method {
    op: Py<PyWeakrefReference>,
    name: &'static str,
}

impl Method {
    fn new(op: &Bound<'_, PyAny>, name: &'static str) -> PyResult<Method> {
        Ok(Method { op: PyWeakrefReference::new(op)?.unbind(), name })
    }

    fn call_back<T>(
        &self,
        work: impl FnOnce(&Bound<'_, PyAny>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        call_back(|py| {
            let gone = || PyReferenceError::new_err("the garbage collector has freed this op");
            let op = self.op.bind(py).upgrade().ok_or_else(gone);
            work(&op.and_then(|op| op.getattr(self.name)).map_err(carry)?)
        })
    }
}

/// The caller keeps `op` alive for as long as it uses the result.
pub fn define(op: &Bound<'_, PyAny>) -> PyResult<CustomOp> {
    if !op.is_instance(&op.py().import("rlx.custom")?.getattr("CustomOp")?)? {
        return Err(PyTypeError::new_err(format!("expected an rlx.CustomOp, found {op:?}")));
    }
    let name: String = op.getattr("name")?.extract()?;
    let declared = op.call_method0("_declared")?.try_iter()?.map(|entry| declaration(&entry?));
    let declared = declared.collect::<PyResult<Vec<_>>>()?;
    let shapes = Method::new(op, "_result_types")?;
    let forward = CustomOp::new(&name, move |operands, attributes| {
        shapes.call_back(|rule| result_types(rule, operands, attributes).map_err(carry))
    });
    let forward = with_function(forward, &declared, Method::new(op, "_results")?);
    if op.getattr("gradient")?.is_none() {
        return Ok(forward);
    }
    // The gradient is an op too. It takes the operands, the results and their cotangents.
    let backward = CustomOp::new(&format!("{name}.gradient"), |operands, attributes| {
        let operands = operands.iter().take(attributes.count(OPERANDS)?);
        Ok(operands.filter(|ty| ty.dtype.is_float()).cloned().collect())
    });
    let backward = backward.attribute(OPERANDS, AttributeKind::Int);
    let backward = Arc::new(with_function(backward, &declared, Method::new(op, "_gradients")?));
    Ok(forward.gradient(move |builder, given| differentiate(builder, given, &backward)))
}

/// The attribute that tells a gradient's op how many operands the op itself has.
const OPERANDS: &str = "_operands";

fn declaration(entry: &Bound<'_, PyAny>) -> PyResult<Declared> {
    let (name, kind, default): (String, String, Bound<'_, PyAny>) = entry.extract()?;
    let value = Some(&default).filter(|default| !default.is_none());
    let (kind, default) = match &*kind {
        "int" => (AttributeKind::Int, value.map(|v| v.extract().map(Attribute::Int))),
        "float" => (AttributeKind::Float, value.map(|v| v.extract().map(Attribute::Float))),
        "ints" => (AttributeKind::Ints, value.map(|v| v.extract().map(Attribute::Ints))),
        "floats" => (AttributeKind::Floats, value.map(|v| v.extract().map(Attribute::Floats))),
        _ => (AttributeKind::Text, value.map(|v| v.extract().map(Attribute::Text))),
    };
    Ok((name, kind, default.transpose()?))
}

fn with_function(op: CustomOp, declared: &[Declared], method: Method) -> CustomOp {
    let op = declared.iter().fold(op, |op, (name, kind, default)| match default {
        Some(default) => op.attribute_or(name, default.clone()),
        None => op.attribute(name, *kind),
    });
    op.function(move |call| method.call_back(|function| run(function, call)))
}

fn to_dict<'py>(py: Python<'py>, attributes: &Attributes) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, attribute) in attributes.iter() {
        match attribute {
            Attribute::Int(number) => dict.set_item(name, number),
            Attribute::Float(number) => dict.set_item(name, number),
            Attribute::Text(text) => dict.set_item(name, text),
            Attribute::Ints(numbers) => dict.set_item(name, numbers),
            Attribute::Floats(numbers) => dict.set_item(name, numbers),
        }?;
    }
    Ok(dict)
}

fn result_types(
    rule: &Bound<'_, PyAny>,
    operands: &[TensorType],
    attributes: &Attributes,
) -> PyResult<Vec<TensorType>> {
    let py = rule.py();
    let pair = |ty: &TensorType| Ok((PyTuple::new(py, &ty.shape)?, dtype::to_numpy(py, ty.dtype)?));
    let operands = operands.iter().map(pair).collect::<PyResult<Vec<_>>>()?;
    let results: Vec<(Vec<usize>, Bound<'_, PyArrayDescr>)> =
        rule.call1((operands, to_dict(py, attributes)?))?.extract()?;
    let ty = |(shape, descr)| Ok(TensorType { dtype: dtype::from_numpy(&descr)?, shape });
    results.into_iter().map(ty).collect()
}

fn run(function: &Bound<'_, PyAny>, call: &mut Call<'_>) -> Result<(), Failure> {
    let signature = call.signature();
    let (operands, rooms) = call.bytes();
    let results = evaluate(function, signature, operands).map_err(carry)?;
    if results.len() != rooms.len() {
        let (expected, found) = (counted(rooms.len(), "result"), results.len());
        return Err(format!("expected {expected}, found {found}").into());
    }
    for (position, (ty, room)) in signature.results.iter().zip(rooms).enumerate() {
        let tensor = to_tensor(&results[position])?;
        if tensor.shape() != ty.shape {
            return Err(format!("expected {ty} as result {position}, found {}", tensor.ty()).into());
        }
        room.copy_from_slice(tensor.convert_checked(ty.dtype)?.bytes());
    }
    Ok(())
}

/// The function gets copies, since it may keep or change them.
fn evaluate<'py>(
    function: &Bound<'py, PyAny>,
    signature: &Signature,
    operands: &[&[u8]],
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let py = function.py();
    let copy = |(ty, bytes): (&TensorType, &&[u8])| {
        let mut copy = POOL.tensor(ty.clone()).map_err(raise)?;
        copy.bytes_mut().copy_from_slice(bytes);
        to_numpy(py, copy)
    };
    let operands =
        signature.operands.iter().zip(operands).map(copy).collect::<PyResult<Vec<_>>>()?;
    function.call1((operands, to_dict(py, &signature.attributes)?))?.extract()
}

fn differentiate(
    builder: &mut Builder,
    given: &Backward<'_>,
    backward: &Arc<CustomOp>,
) -> Result<Vec<Option<Value>>, Failure> {
    let own = given.attributes.iter().map(|(name, value)| (name, value.clone()));
    let count = (OPERANDS, Attribute::Int(given.operands.len() as i64));
    let op = Op::Custom(backward.with_attributes(&Vec::from_iter(own.chain([count])))?);
    let operands = [given.operands, given.results, given.cotangents].concat();
    let mut gradients = builder.push(op, &operands)?.into_iter();
    let gradient = |&operand| builder.dtype(operand).is_float().then(|| gradients.next()).flatten();
    Ok(given.operands.iter().map(gradient).collect())
}
