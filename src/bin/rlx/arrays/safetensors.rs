//! Named arrays in the safetensors format.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rlx::{DType, Signature, Tensor, TensorType};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::about;

/// The key under which the header keeps notes, so that no array can have it.
const RESERVED_NAME: &str = "__metadata__";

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

pub fn read(
    path: &Path,
    is_wanted: &dyn Fn(&str) -> bool,
    signature: &Signature,
) -> Result<Vec<(String, Tensor)>> {
    let bytes = fs::read(path)?;
    let file = SafeTensors::deserialize(&bytes)
        .context("it is truncated, damaged or not in the safetensors format")?;
    let mut views = file.tensors();
    views.retain(|(name, _)| is_wanted(name));
    // They come in the order of a hash table, which would change the first error from run to run.
    views.sort_unstable_by(|(name, _), (other, _)| name.cmp(other));
    let read_input = |(name, view): (String, TensorView<'_>)| {
        let stored = decode(&view).with_context(|| about(&name))?;
        let tensor = signature.convert(&name, &stored)?;
        Ok((name, tensor))
    };
    views.into_iter().map(read_input).collect()
}

fn decode(view: &TensorView<'_>) -> Result<Tensor> {
    let code = view.dtype();
    let dtype =
        DType::ALL.into_iter().find(|&dtype| type_code(dtype) == code).with_context(|| {
            format!(
                "expected bools, integers or real floats of 16 bits or more, found the type {code}"
            )
        })?;
    Ok(Tensor::from_bytes(TensorType::new(dtype, view.shape()), view.data())?)
}

pub fn write(file: &mut File, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let mut views = Vec::new();
    for &(name, tensor) in tensors {
        ensure!(name != RESERVED_NAME, "output {name:?}: the format reserves this name");
        let view =
            TensorView::new(type_code(tensor.dtype()), tensor.shape().into(), tensor.bytes())?;
        views.push((name, view));
    }
    Ok(file.write_all(&safetensors::serialize(views, None)?)?)
}
