//! Decodes element types and tensors.

use rlx_ir::wording::counted;
use rlx_ir::{DType, Tensor, TensorType};

use super::Storage;
use super::proto::TensorProto;
use crate::Result;
use crate::error::{ensure, invalid};

/// The element type with this number in `TensorProto.DataType`.
pub fn dtype(code: i64) -> Result<DType> {
    let unsupported = |kind| {
        Err(invalid!("expected a bool, an integer or a float, found element type {code} ({kind})"))
    };
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        8 => return unsupported("string"),
        14 | 15 => return unsupported("complex"),
        17..=28 => return unsupported("a narrow type, for quantised values inside a model"),
        _ => return unsupported("undefined"),
    })
}

/// Sizes or counts as the model states them. `what` names them in the error for a negative one.
pub fn extents(numbers: &[i64], what: &str) -> Result<Vec<usize>> {
    let converted = numbers.iter().map(|&number| usize::try_from(number).ok());
    converted
        .collect::<Option<_>>()
        .ok_or_else(|| invalid!("expected no negative number in {what}, found {numbers:?}"))
}

/// The tensor, from whichever field or file holds its elements.
pub fn decode(proto: &TensorProto, storage: &Storage) -> Result<Tensor> {
    let ty = TensorType::new(dtype(proto.data_type.into())?, extents(&proto.dims, "the shape")?);
    ty.check()?;
    elements(proto, ty, storage)
}

/// As [`decode`], with the data read as this type.
pub fn elements(proto: &TensorProto, ty: TensorType, storage: &Storage) -> Result<Tensor> {
    if proto.is_external {
        let folder = storage.folder.as_ref().ok_or_else(|| {
            invalid!("its data is in another file\n  help: load the model by its path")
        })?;
        return folder.read(&proto.external_data, ty);
    }
    if !proto.raw_data.is_empty() {
        return storage.embedded(ty, &proto.raw_data);
    }
    match ty.dtype {
        DType::F32 => Ok(Tensor::new(ty.shape, &proto.float_data)?),
        DType::F64 => Ok(Tensor::new(ty.shape, &proto.double_data)?),
        DType::I64 => Ok(Tensor::new(ty.shape, &proto.int64_data)?),
        DType::U32 | DType::U64 => from_low_bytes(ty, proto.uint64_data.iter().copied()),
        _ => from_low_bytes(ty, proto.int32_data.iter().map(|&word| word as u64)),
    }
}

/// A narrow type is stored in the low end of a wider integer, and a 16-bit float as its bits.
fn from_low_bytes(ty: TensorType, words: impl ExactSizeIterator<Item = u64>) -> Result<Tensor> {
    let (expected, found) = (ty.elements(), words.len());
    ensure!(expected == found, "{ty} has {}, found {found}", counted(expected, "element"));
    let size = ty.dtype.size();
    let bytes: Vec<u8> = words.flat_map(|word| word.to_le_bytes().into_iter().take(size)).collect();
    Ok(Tensor::from_bytes(ty, &bytes)?)
}
