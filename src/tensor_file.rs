//! Named tensors in the safetensors format, for a stream's state and for the command.

use std::cmp::Reverse;
use std::collections::HashSet;

use rlx_ir::{DType, Tensor, TensorType};
use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::{Error, Result};

/// The key under which the header keeps notes, so that no tensor can have it.
const RESERVED_NAME: &str = "__metadata__";

/// The header is padded to the size of the widest element.
const ALIGNMENT: usize = 8;

fn type_code(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}

/// The wanted tensors of a file, by the order of their names. Each is copied when it is reached.
pub fn decode<'a>(
    bytes: &'a [u8],
    is_wanted: &dyn Fn(&str) -> bool,
) -> Result<impl Iterator<Item = (String, Result<Tensor>)> + use<'a>> {
    let mut views = SafeTensors::deserialize(bytes).map_err(damaged)?.tensors();
    views.retain(|(name, _)| is_wanted(name));
    // They come in the order of a hash table, which would change the first error from run to run.
    views.sort_unstable_by(|(name, _), (other, _)| name.cmp(other));
    Ok(views.into_iter().map(|(name, view)| (name, tensor(&view))))
}

/// The note in a file's header that has this key.
pub fn note(bytes: &[u8], key: &str) -> Result<Option<String>> {
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    Ok(header.metadata().as_ref().and_then(|notes| notes.get(key)).cloned())
}

/// A file of these tensors, and perhaps a note with its key.
pub fn encode(tensors: &[(&str, &Tensor)], note: Option<(&str, &str)>) -> Result<Vec<u8>> {
    let (header, contents) = parts(tensors, note)?;
    Ok([&[&header[..]], &contents[..]].concat().concat())
}

/// As [`encode`], with no copy: the start of the file, and the slices that follow it.
pub fn parts<'a>(
    tensors: &[(&str, &'a Tensor)],
    note: Option<(&str, &str)>,
) -> Result<(Vec<u8>, Vec<&'a [u8]>)> {
    // With the widest elements first, each tensor is aligned.
    let mut tensors = tensors.to_vec();
    tensors.sort_by_key(|&(name, tensor)| (Reverse(tensor.dtype().size()), name));
    let (mut entries, mut names, mut end) = (Vec::new(), HashSet::new(), 0);
    for &(name, tensor) in &tensors {
        if name == RESERVED_NAME {
            return Err(invalid(format!("{name:?}: the format reserves this name")));
        }
        if !names.insert(name) {
            return Err(invalid(format!("two tensors are named {name:?}")));
        }
        let (dtype, shape) = (type_code(tensor.dtype()), tensor.shape().into());
        let data_offsets = (end, end + tensor.bytes().len());
        entries.push((name.to_owned(), TensorInfo { dtype, shape, data_offsets }));
        end = data_offsets.1;
    }
    let notes = note.map(|(key, value)| [(key.to_owned(), value.to_owned())].into());
    let header = Metadata::new(notes, entries).map_err(|cause| invalid(cause.to_string()))?;
    let mut text = serde_json::to_vec(&header).map_err(|cause| invalid(cause.to_string()))?;
    text.resize(text.len().next_multiple_of(ALIGNMENT), b' ');
    let start = [&(text.len() as u64).to_le_bytes(), &text[..]].concat();
    Ok((start, tensors.iter().map(|(_, tensor)| tensor.bytes()).collect()))
}

fn tensor(view: &TensorView<'_>) -> Result<Tensor> {
    let code = view.dtype();
    let dtype =
        DType::ALL.into_iter().find(|&dtype| type_code(dtype) == code).ok_or_else(|| {
            invalid(format!(
                "expected bools, integers or real floats of 16 bits or more, found the type {code}"
            ))
        })?;
    Ok(Tensor::from_bytes(TensorType::new(dtype, view.shape()), view.data())?)
}

fn damaged(cause: SafeTensorError) -> Error {
    invalid(format!("it is truncated, damaged or not in the safetensors format: {cause}"))
}

fn invalid(problem: String) -> Error {
    rlx_ir::Error::Invalid(problem).into()
}
