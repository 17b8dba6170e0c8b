//! Declares a shader's memory, and a function to load from and to store to each array.
//!
//! A segment is an array of 32-bit words. A 64-bit element takes two, and narrow ones share one.

use rlx_ir::DType;
use rlx_kernel::ir::{Argument, Array, Kernel, Scalar, Scratch};

use super::{binding_count, type_name};
use crate::Error;

/// What follows `load_` and `store_` in the names of an array's functions.
pub(super) fn array_name(array: Array) -> String {
    match array {
        Array::Argument(position) => format!("argument{position}"),
        Array::Scratch(position) => format!("scratch{position}"),
    }
}

/// The bindings, the scratch arrays, and the functions that reach them.
pub(super) fn declarations(kernel: &Kernel, bindings: &[usize]) -> Result<String, Error> {
    let mut segments: Vec<Segment> =
        (0..binding_count(bindings)).map(|position| Segment { position, atomic: false }).collect();
    for (argument, &binding) in kernel.arguments.iter().zip(bindings) {
        segments[binding].atomic |= argument.written && argument.dtype.size() < 4;
    }
    let mut source: String = segments.iter().map(Segment::declaration).collect();
    for (position, (argument, &binding)) in kernel.arguments.iter().zip(bindings).enumerate() {
        source += &argument_functions(position, argument, &segments[binding])?;
    }
    for (position, scratch) in kernel.scratch.iter().enumerate() {
        source += &scratch_functions(position, scratch)?;
    }
    Ok(source)
}

/// One storage binding.
struct Segment {
    position: usize,
    /// Whether the kernel stores to part of a word here, whose rest another piece may be writing.
    atomic: bool,
}

impl Segment {
    fn declaration(&self) -> String {
        let (binding, position) = (self.position + 1, self.position);
        let word = if self.atomic { "atomic<u32>" } else { "u32" };
        format!(
            "@group(0) @binding({binding}) \
             var<storage, read_write> segment{position}: array<{word}>;\n"
        )
    }

    fn word(&self, index: &str) -> String {
        format!("segment{}[{index}]", self.position)
    }

    fn load_word(&self, index: &str) -> String {
        let word = self.word(index);
        if self.atomic { format!("atomicLoad(&{word})") } else { word }
    }

    fn store_word(&self, index: &str, value: &str) -> String {
        let word = self.word(index);
        if self.atomic {
            format!("atomicStore(&{word}, {value});")
        } else {
            format!("{word} = {value};")
        }
    }

    /// The bits of element `at`, with those of its neighbours above them.
    fn load(&self, size: usize) -> String {
        match size {
            8 => {
                let (low, high) = (self.load_word("at * 2u"), self.load_word("at * 2u + 1u"));
                format!("u64({low}) | (u64({high}) << 32u)")
            }
            4 => self.load_word("at"),
            _ => {
                let (index, shift) = part_of_word(size);
                format!("{} >> {shift}", self.load_word(&index))
            }
        }
    }

    /// Statements that write the low bytes of `bits` to element `at`.
    fn store(&self, size: usize) -> Vec<String> {
        match size {
            8 => vec![
                self.store_word("at * 2u", "u32(bits)"),
                self.store_word("at * 2u + 1u", "u32(bits >> 32u)"),
            ],
            4 => vec![self.store_word("at", "bits")],
            _ => {
                let (index, shift) = part_of_word(size);
                let (word, mask) = (self.word(&index), (1u32 << (8 * size)) - 1);
                // Each bit moves only toward its new value, so pieces may store one value at once.
                vec![
                    format!("atomicAnd(&{word}, ~((~bits & {mask:#x}u) << {shift}));"),
                    format!("atomicOr(&{word}, (bits & {mask:#x}u) << {shift});"),
                ]
            }
        }
    }
}

/// The word that holds the narrow element `at`, and the bit at which it starts there.
fn part_of_word(size: usize) -> (String, String) {
    let per_word = 4 / size;
    (format!("at / {per_word}u"), format!("(at % {per_word}u * {}u)", 8 * size))
}

fn argument_functions(
    position: usize,
    argument: &Argument,
    segment: &Segment,
) -> Result<String, Error> {
    let functions = Functions {
        array: Array::Argument(position),
        dtype: argument.dtype,
        at: format!("launch.start{position} + u32(index)"),
    };
    let size = argument.dtype.size();
    let mut source = String::new();
    if argument.read {
        source += &functions.load(&segment.load(size))?;
    }
    if argument.written {
        source += &functions.store(&segment.store(size))?;
    }
    Ok(source)
}

/// Scratch is not packed: each element has a word, or two, to itself.
fn scratch_functions(position: usize, scratch: &Scratch) -> Result<String, Error> {
    let array = Array::Scratch(position);
    let functions = Functions { array, dtype: scratch.dtype, at: "u32(index)".to_owned() };
    let (name, word, len) = (array_name(array), bits_type(scratch.dtype), scratch.len.max(1));
    let load = functions.load(&format!("{name}[at]"))?;
    let store = functions.store(&[format!("{name}[at] = bits;")])?;
    let space = if scratch.shared { "workgroup" } else { "private" };
    Ok(format!("\nvar<{space}> {name}: array<{word}, {len}>;\n{load}{store}"))
}

/// What the two functions of an array have in common.
struct Functions {
    array: Array,
    dtype: DType,
    /// Which element `index` stands for.
    at: String,
}

impl Functions {
    fn load(&self, bits: &str) -> Result<String, Error> {
        let (name, at) = (array_name(self.array), &self.at);
        let register = type_name(Scalar::holding(self.dtype))?;
        let value = decode(self.dtype, "bits");
        Ok(format!(
            "
fn load_{name}(index: i32) -> {register} {{
    let at = {at};
    let bits = {bits};
    return {value};
}}
"
        ))
    }

    fn store(&self, statements: &[String]) -> Result<String, Error> {
        let (name, at) = (array_name(self.array), &self.at);
        let register = type_name(Scalar::holding(self.dtype))?;
        let (bits, statements) = (encode(self.dtype, "value"), statements.join("\n    "));
        Ok(format!(
            "
fn store_{name}(index: i32, value: {register}) {{
    let at = {at};
    let bits = {bits};
    {statements}
}}
"
        ))
    }
}

fn bits_type(dtype: DType) -> &'static str {
    if dtype.size() == 8 { "u64" } else { "u32" }
}

/// An unsigned integer whose low bytes are the element that a register's value is stored as.
pub(super) fn encode(dtype: DType, value: &str) -> String {
    match dtype {
        DType::Bool => format!("u32({value})"),
        DType::F16 | DType::BF16 => format!("encode_{dtype}({value})"),
        _ => format!("bitcast<{}>({value})", bits_type(dtype)),
    }
}

/// The register's value for the element in the low bytes of `bits`.
pub(super) fn decode(dtype: DType, bits: &str) -> String {
    match dtype {
        DType::Bool => format!("({bits} & 0xffu) != 0u"),
        DType::U8 => format!("{bits} & 0xffu"),
        DType::U16 => format!("{bits} & 0xffffu"),
        DType::I8 => format!("i32({bits} << 24u) >> 24u"),
        DType::I16 => format!("i32({bits} << 16u) >> 16u"),
        DType::F16 | DType::BF16 => format!("decode_{dtype}({bits})"),
        _ => format!("bitcast<{dtype}>({bits})"),
    }
}
