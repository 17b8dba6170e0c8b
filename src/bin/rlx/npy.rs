//! One array in NumPy's format. The elements move in bulk, straight to or from a tensor's memory.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use npyz::{Endianness, NpyHeader, Order, TypeStr, WriteOptions, WriterBuilder};
use rlx::ir::row_major_strides;
use rlx::{DType, Tensor, TensorType};

const MAGIC: &[u8] = b"\x93NUMPY";

/// The magic, the version, and the part of the header's length that could look like a newline.
const PREAMBLE_BYTES: usize = 10;

/// NumPy's own limit when it loads a file.
const LONGEST_HEADER: u64 = 10_000;

/// NumPy's name for a type, without its byte order. It stores `ml_dtypes.bfloat16` as two raw bytes.
fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::BF16 => 'V',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.size())
}

pub fn read(mut reader: impl BufRead) -> Result<Tensor> {
    let header = read_header(&mut reader)?;
    let (dtype, endianness) = element_type(&header)?;
    let shape: Result<Vec<usize>, _> = header.shape().iter().map(|&n| n.try_into()).collect();
    let mut tensor = Tensor::zeros(TensorType::new(dtype, shape?))?;
    match reader.read_exact(tensor.bytes_mut()) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            bail!("it is truncated: {} needs {} bytes", tensor.ty(), tensor.ty().bytes())
        }
        outcome => outcome?,
    }
    // An archive compares a member's checksum when it is read to its end.
    io::copy(&mut reader, &mut io::sink())?;

    if endianness == Endianness::Big {
        tensor.bytes_mut().chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if dtype == DType::Bool {
        tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    match header.order() {
        Order::C => Ok(tensor),
        Order::Fortran => from_column_major(&tensor),
    }
}

fn read_header(reader: &mut impl BufRead) -> Result<NpyHeader> {
    let mut bytes = Vec::new();
    reader.by_ref().take(PREAMBLE_BYTES as u64).read_to_end(&mut bytes)?;
    ensure!(bytes.starts_with(MAGIC), "expected an array in NumPy's .npy format");
    reader.take(LONGEST_HEADER).read_until(b'\n', &mut bytes)?;
    // A plain array has one dictionary and one tuple. The parser is slow on deep nesting.
    let brackets = bytes.iter().skip(PREAMBLE_BYTES).filter(|byte| b"{[(".contains(byte));
    ensure!(brackets.count() <= 2, "expected an array of numbers or bools, found one of records");
    NpyHeader::from_reader(&bytes[..]).context("its header is damaged")
}

fn element_type(header: &NpyHeader) -> Result<(DType, Endianness)> {
    ensure!(
        !header.uses_pickled_array(),
        "it holds pickled Python objects, which are never loaded\n  \
         help: save an array of numbers or bools"
    );
    if let npyz::DType::Plain(ty) = header.dtype() {
        let code = format!("{}{}", ty.type_char().to_str(), ty.size_field());
        if let Some(dtype) = DType::ALL.into_iter().find(|&dtype| type_code(dtype) == code) {
            return Ok((dtype, ty.endianness()));
        }
    }
    bail!("expected bools, integers or real floats, found NumPy's type {}", header.dtype().descr())
}

/// The row-major tensor for one whose elements were stored with the first axis running fastest.
fn from_column_major(stored: &Tensor) -> Result<Tensor> {
    let (shape, size) = (stored.shape(), stored.dtype().size());
    let strides = row_major_strides(shape);
    let mut tensor = Tensor::zeros(stored.ty().clone())?;
    let (bytes, mut index, mut position) = (tensor.bytes_mut(), vec![0; shape.len()], 0);
    for element in stored.bytes().chunks_exact(size) {
        bytes[position * size..][..size].copy_from_slice(element);
        for axis in 0..shape.len() {
            index[axis] += 1;
            position += strides[axis];
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
            position -= strides[axis] * shape[axis];
        }
    }
    Ok(tensor)
}

pub fn write(writer: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    let ty: TypeStr = format!("{order}{}", type_code(tensor.dtype())).parse()?;
    let shape: Vec<u64> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    let header = WriteOptions::new_header_only().dtype(npyz::DType::Plain(ty)).shape(&shape);
    Ok(header.writer(writer).write_header_only()?.write_all(tensor.bytes())?)
}
