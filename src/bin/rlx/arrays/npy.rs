//! One array in NumPy's format. The elements move in bulk, straight to or from a tensor's memory.

use std::io::{BufRead, ErrorKind, Read, Write};
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use rlx::{Builder, DType, Options, Signature, Tensor, TensorType};

use super::about;

const MAGIC: &[u8] = b"\x93NUMPY";

/// What a pickle starts with.
const PICKLE_OPCODE: u8 = 0x80;

const PICKLED: &str = "it holds pickled Python objects, which are never loaded\n  \
                       help: save an array of numbers or bools";

const DAMAGED: &str = "its header is damaged";

/// Where the header's length is, after the magic and the version.
const LENGTH_OFFSET: usize = 8;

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

/// What the start of a file says about the rest.
struct Header {
    ty: TensorType,
    endianness: Endianness,
    order: Order,
    /// The bytes before the first element.
    length: usize,
}

/// The array as the type of the input `name`. `size` is that of the file, unless it is a pipe.
pub fn read_input(
    mut reader: impl BufRead,
    size: Option<u64>,
    name: &str,
    signature: &Signature,
) -> Result<Tensor> {
    let header = read_header(&mut reader).with_context(|| about(name))?;
    signature.check(name, &header.ty)?;
    let stored = read_elements(reader, size, &header).with_context(|| about(name))?;
    Ok(signature.convert(name, &stored)?)
}

fn read_elements(mut reader: impl Read, size: Option<u64>, header: &Header) -> Result<Tensor> {
    let ty = &header.ty;
    let truncated = || format!("it is truncated: {ty} needs {} bytes", ty.bytes());
    ensure!(size.is_none_or(|size| size >= (header.length + ty.bytes()) as u64), truncated());
    let mut tensor = Tensor::lasting_zeros(ty.clone())?;
    match reader.read_exact(tensor.bytes_mut()) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!(truncated()),
        outcome => outcome?,
    }
    // This read also has an archive compare the member's checksum.
    ensure!(reader.read(&mut [0])? == 0, "expected one array, found more bytes after its {ty}");

    if header.endianness == Endianness::Big {
        tensor.bytes_mut().chunks_exact_mut(ty.dtype.size()).for_each(<[u8]>::reverse);
    }
    if ty.dtype == DType::Bool {
        tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    match header.order {
        Order::C => Ok(tensor),
        Order::Fortran => from_column_major(&tensor),
    }
}

fn read_header(reader: &mut impl BufRead) -> Result<Header> {
    let mut bytes = Vec::new();
    reader.by_ref().take(PREAMBLE_BYTES as u64).read_to_end(&mut bytes)?;
    ensure!(!bytes.starts_with(&[PICKLE_OPCODE]), PICKLED);
    ensure!(
        bytes.starts_with(MAGIC),
        "expected an array in NumPy's .npy format\n  \
         help: numpy.save writes one; an .npz or .safetensors file goes after --inputs"
    );
    reader.take(LONGEST_HEADER).read_until(b'\n', &mut bytes)?;
    // The parser allocates for the stated length.
    let length_bytes = if bytes.get(MAGIC.len()) == Some(&1) { 2 } else { 4 };
    let stated = bytes.iter().skip(LENGTH_OFFSET).take(length_bytes).rev();
    let stated = stated.fold(0, |length, &byte| length << 8 | usize::from(byte));
    ensure!(LENGTH_OFFSET + length_bytes + stated == bytes.len(), DAMAGED);
    // A plain array has one dictionary and one tuple. The parser is slow on deep nesting.
    let dictionary = &bytes[LENGTH_OFFSET + length_bytes..];
    let brackets = dictionary.iter().filter(|byte| b"{[(".contains(byte));
    ensure!(
        brackets.count() <= 2,
        "expected an array of numbers or bools, found one of records or dates"
    );

    let header = NpyHeader::from_reader(&bytes[..]).context(DAMAGED)?;
    let (dtype, endianness) = element_type(&header)?;
    let shape: Result<Vec<usize>, _> = header.shape().iter().map(|&n| n.try_into()).collect();
    let ty = TensorType::new(dtype, shape?);
    ty.check()?;
    Ok(Header { ty, endianness, order: header.order(), length: bytes.len() })
}

fn element_type(header: &NpyHeader) -> Result<(DType, Endianness)> {
    ensure!(!header.uses_pickled_array(), PICKLED);
    if let npyz::DType::Plain(ty) = header.dtype() {
        let code = format!("{}{}", ty.type_char().to_str(), ty.size_field());
        if let Some(dtype) = DType::ALL.into_iter().find(|&dtype| type_code(dtype) == code) {
            return Ok((dtype, ty.endianness()));
        }
    }
    let kind = match header.dtype() {
        npyz::DType::Plain(ty) if ty.type_char() == TypeChar::Complex => "complex numbers",
        npyz::DType::Plain(ty)
            if matches!(ty.type_char(), TypeChar::ByteStr | TypeChar::UnicodeStr) =>
        {
            "strings"
        }
        _ => "elements",
    };
    let code = header.dtype().descr();
    bail!("expected bools, integers or real floats of up to 64 bits, found {kind} of type {code}")
}

/// The row-major tensor for one whose elements were stored with the first axis running fastest.
fn from_column_major(stored: &Tensor) -> Result<Tensor> {
    let backwards = Vec::from_iter((0..stored.shape().len()).rev());
    let stored = stored.reshaped(Vec::from_iter(stored.shape().iter().rev().copied()))?;
    let mut b = Builder::new();
    let input = b.input("stored", stored.ty().clone())?;
    let turned = b.transpose(input, &backwards)?;
    // One thread is within whatever `--threads` says.
    let options = Options { threads: Some(NonZeroUsize::MIN), ..Options::default() };
    Ok(rlx::compile(&b.finish([("turned", turned)])?, &options)?.run(&[stored])?.remove(0))
}

pub fn write(writer: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    let ty: TypeStr = format!("{order}{}", type_code(tensor.dtype())).parse()?;
    let shape: Vec<u64> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    let header = WriteOptions::new_header_only().dtype(npyz::DType::Plain(ty)).shape(&shape);
    Ok(header.writer(writer).write_header_only()?.write_all(tensor.bytes())?)
}
