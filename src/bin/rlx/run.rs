//! `rlx run`: one run, whose outputs are stored or summarised.

use anyhow::Result;
use rlx::{DType, Tensor, TensorType};

use crate::arguments::Run;
use crate::arrays;

/// An output with at most this many elements is printed in full.
const FULL_ELEMENTS: usize = 64;

/// How many elements are widened to f64 at a time, so that a summary needs little memory.
const CHUNK_ELEMENTS: usize = 1 << 16;

pub fn run(arguments: &Run) -> Result<String> {
    let model = arguments.job.open_model()?;
    let inputs = arguments.job.read_inputs(model.file())?;
    let outputs = model.run_until(&inputs.named(), &arguments.timeout.start()?)?;
    drop(inputs);
    if let Some(path) = &arguments.output {
        arrays::write_all(path, &outputs)?;
        return Ok(String::new());
    }
    let mut report = String::new();
    for (name, tensor) in &outputs {
        let contents = match tensor.ty().elements() {
            0 => format!("{} []", tensor.ty()),
            1..=FULL_ELEMENTS => {
                format!("{} {}", tensor.ty(), nested(tensor.shape(), &spelled(tensor)?))
            }
            _ => format!("{tensor}\n  {}", statistics(tensor)?),
        };
        report += &format!("{}: {contents}\n", name.escape_debug());
    }
    Ok(report)
}

/// Each element, in the fewest digits that tell it from its neighbours.
fn spelled(tensor: &Tensor) -> Result<Vec<String>> {
    let (floats, integers) = (tensor.to_f64().into_iter(), tensor.to_i64().into_iter());
    Ok(match tensor.dtype() {
        DType::Bool => integers.map(|bit| (bit != 0).to_string()).collect(),
        DType::U64 => tensor.as_slice::<u64>()?.iter().map(u64::to_string).collect(),
        DType::F64 => floats.map(|float| format!("{float:?}")).collect(),
        dtype if dtype.is_float() => floats.map(|float| format!("{:?}", float as f32)).collect(),
        _ => integers.map(|integer| integer.to_string()).collect(),
    })
}

/// The elements in one pair of brackets for each axis. There is at least one element.
fn nested(shape: &[usize], elements: &[String]) -> String {
    let Some((extent, inner)) = shape.split_first() else { return elements[0].clone() };
    let rows = elements.chunks(elements.len() / extent).map(|row| nested(inner, row));
    format!("[{}]", rows.collect::<Vec<_>>().join(", "))
}

/// The range and the mean of the elements that are not NaN, and the number that are.
fn statistics(tensor: &Tensor) -> Result<String> {
    let (dtype, elements) = (tensor.dtype(), tensor.ty().elements());
    let (mut least, mut greatest, mut sum, mut numbers) = (f64::NAN, f64::NAN, 0.0, 0);
    for bytes in tensor.bytes().chunks(CHUNK_ELEMENTS * dtype.size()) {
        let chunk =
            Tensor::from_bytes(TensorType::new(dtype, [bytes.len() / dtype.size()]), bytes)?;
        for element in chunk.to_f64().into_iter().filter(|element| !element.is_nan()) {
            (least, greatest) = (least.min(element), greatest.max(element));
            (sum, numbers) = (sum + element, numbers + 1);
        }
    }
    let brief = |number: f64| match dtype {
        DType::F16 | DType::BF16 | DType::F32 => format!("{:?}", number as f32),
        _ => format!("{number:?}"),
    };
    let [least, mean, greatest] = [least, sum / numbers as f64, greatest].map(brief);
    let nans =
        if numbers < elements { format!(", {} NaN", elements - numbers) } else { String::new() };
    Ok(format!("min {least}, mean {mean}, max {greatest}{nans}"))
}
