//! Tensors in messages: their names, their types and their elements.

use std::collections::HashSet;

use bytes::Bytes;
use rlx_ir::{DType, Error, MAX_RANK, Name, Port, Result, Tensor, TensorType};

use super::messages::{Contents, TensorHeader};

/// The protocol's name for an element type.
pub fn datatype(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "BOOL",
        DType::I8 => "INT8",
        DType::I16 => "INT16",
        DType::I32 => "INT32",
        DType::I64 => "INT64",
        DType::U8 => "UINT8",
        DType::U16 => "UINT16",
        DType::U32 => "UINT32",
        DType::U64 => "UINT64",
        DType::F16 => "FP16",
        DType::BF16 => "BF16",
        DType::F32 => "FP32",
        DType::F64 => "FP64",
    }
}

/// What messages call a graph's inputs or outputs: their names, or if those do not tell them apart,
/// the `role` and a position.
pub fn port_names<'a>(names: impl Iterator<Item = &'a Name> + Clone, role: &str) -> Vec<String> {
    let mut seen = HashSet::new();
    match names.clone().all(|name| !name.is_empty() && seen.insert(name)) {
        true => names.map(|name| name.to_string()).collect(),
        false => (0..names.count()).map(|position| format!("{role}{position}")).collect(),
    }
}

/// A header for each of these ports of a graph.
pub fn headers(graph: &rlx_ir::Graph, ports: &[Port], role: &str) -> Vec<TensorHeader> {
    let names = port_names(ports.iter().map(|port| &port.name), role);
    names.into_iter().zip(ports).map(|(name, port)| header(name, graph.ty(port.value))).collect()
}

pub fn header(name: String, ty: &TensorType) -> TensorHeader {
    let shape = ty.shape.iter().map(|&extent| extent as i64).collect();
    TensorHeader { name, datatype: datatype(ty.dtype).into(), shape, ..TensorHeader::default() }
}

/// The elements, in the tensor's own memory.
pub fn raw(tensor: &Tensor) -> Bytes {
    struct Elements(Tensor);
    impl AsRef<[u8]> for Elements {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }
    Bytes::from_owner(Elements(tensor.clone()))
}

/// The tensor that a header describes, from `raw` or else from the header's own list of elements.
pub fn tensor(header: &TensorHeader, raw: Option<&Bytes>) -> Result<Tensor> {
    if let Some(name) = header.parameters.keys().next() {
        return Err(Error::Invalid(format!("the parameter {name:?} is not supported")));
    }
    let ty = tensor_type(header)?;
    match (raw, &header.contents) {
        (Some(raw), None) => Tensor::borrowing(ty, raw.clone()),
        (Some(_), Some(_)) => Err(Error::Invalid("it has both raw and typed contents".into())),
        (None, Some(contents)) => listed(ty, contents),
        (None, None) => Tensor::from_bytes(ty, &[]),
    }
}

pub fn tensor_type(header: &TensorHeader) -> Result<TensorType> {
    let TensorHeader { datatype: name, shape, .. } = header;
    let dtype = DType::ALL.into_iter().find(|&dtype| datatype(dtype) == name);
    let dtype = dtype.ok_or_else(|| {
        let known = DType::ALL.map(datatype).join(", ");
        Error::Invalid(format!("expected a datatype among {known}, found {name:?}"))
    })?;
    // One axis more than the limit is enough to be refused.
    let extents = shape.iter().take(MAX_RANK + 1).map(|&extent| {
        usize::try_from(extent)
            .map_err(|_| Error::Invalid(format!("expected extents from 0 up, found {extent}")))
    });
    let ty = TensorType::new(dtype, extents.collect::<Result<Vec<_>>>()?);
    ty.check().map(|()| ty)
}

fn listed(TensorType { dtype, shape }: TensorType, contents: &Contents) -> Result<Tensor> {
    let widest = match dtype {
        DType::Bool => Tensor::new(shape, &contents.bools),
        DType::I8 | DType::I16 | DType::I32 => Tensor::new(shape, &contents.ints),
        DType::I64 => Tensor::new(shape, &contents.longs),
        DType::U8 | DType::U16 | DType::U32 => Tensor::new(shape, &contents.unsigned_ints),
        DType::U64 => Tensor::new(shape, &contents.unsigned_longs),
        DType::F32 => Tensor::new(shape, &contents.floats),
        DType::F64 => Tensor::new(shape, &contents.doubles),
        DType::F16 | DType::BF16 => Err(Error::Invalid(format!("{dtype} needs raw contents"))),
    };
    widest?.convert_checked(dtype)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ints(datatype: &str, shape: &[i64], ints: &[i32]) -> Result<Tensor, String> {
        let contents = Some(Box::new(Contents { ints: ints.into(), ..Contents::default() }));
        let (datatype, shape) = (datatype.into(), shape.into());
        tensor(&TensorHeader { datatype, shape, contents, ..TensorHeader::default() }, None)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn listed_elements_are_narrowed_only_if_they_fit() {
        assert_eq!(ints("INT8", &[2], &[-128, 7]), Ok(Tensor::new([2], &[-128i8, 7]).unwrap()));
        assert!(ints("INT8", &[1], &[128]).unwrap_err().contains("128"));
    }

    #[test]
    fn a_malformed_header_is_refused_before_memory_is_taken() {
        for (datatype, shape, problem) in [
            ("BYTES", &[1][..], "expected a datatype"),
            ("INT32", &[-1], "extents from 0 up"),
            ("INT32", &[1 << 62, 1 << 62], "too large"),
            ("INT32", &[1; 1000], "axes"),
            ("INT32", &[1 << 36], "found 1"),
            ("FP16", &[1], "raw contents"),
        ] {
            let error = ints(datatype, shape, &[0]).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
