//! Window functions and mel filters, which are computed during the import.

use std::f64::consts::TAU;

use rlx_ir::{Builder, DType, Value};

use crate::Result;
use crate::error::ensure;
use crate::import::Call;
use crate::ops::attributes::known_count;
use crate::ops::numbers::{as_scalar, check_table, table};

/// The frequency in hertz at which the mel scale turns from linear to logarithmic.
const MEL_BREAK: f64 = 700.0;

pub fn hann(b: &mut Builder, call: &mut Call) -> Result<Value> {
    cosine_window(b, call, [0.5, 0.5, 0.0])
}

pub fn blackman(b: &mut Builder, call: &mut Call) -> Result<Value> {
    cosine_window(b, call, [0.42, 0.5, 0.08])
}

pub fn hamming(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let terms = match call.opset() < 29 {
        true => [25.0 / 46.0, 21.0 / 46.0, 0.0],
        false => [call.attribute("alpha", 0.54)?, call.attribute("beta", 0.46)?, 0.0],
    };
    cosine_window(b, call, terms)
}

/// `terms[0] - terms[1] * cos(angle) + terms[2] * cos(2 * angle)`, over one turn.
fn cosine_window(b: &mut Builder, call: &mut Call, terms: [f64; 3]) -> Result<Value> {
    let size = known_count(b, call, 0, "the size")?;
    let period = if call.flag("periodic", true)? { size } else { size - 1 };
    ensure!(period > 0, "expected a symmetric window of at least 2 samples, found 1");
    table(b, call.dtype("output_datatype", Some(DType::F32))?, &[size], |at| {
        let angle = TAU * at as f64 / period as f64;
        terms[0] - terms[1] * angle.cos() + terms[2] * (2.0 * angle).cos()
    })
}

/// The specification leaves the triangles' corners open. They are at whole bins, where ONNX's
/// reference and ONNX Runtime put them.
pub fn mel_weights(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let bands = known_count(b, call, 0, "the number of mel bins")?;
    let length = known_count(b, call, 1, "the length of the DFT")?;
    let rate = known_count(b, call, 2, "the sample rate")? as f64;
    let mut edge = |position, what| -> Result<f64> {
        as_scalar(b, call.input(position)?, what)?;
        Ok(call.known_input(b, position, what)?.to_f64()[0])
    };
    let (low, high) = (edge(3, "the lower edge")?, edge(4, "the upper edge")?);
    ensure!(
        0.0 <= low && low <= high && high <= rate / 2.0,
        "expected edges in order from 0 to {} Hz, found {low} and {high}",
        rate / 2.0
    );
    let shape = [length / 2 + 1, bands];
    check_table(&shape)?;
    let [low, high] = [low, high].map(|hertz| (hertz / MEL_BREAK).ln_1p());
    let corner = |number: usize| {
        let pitch = low + (high - low) * number as f64 / (bands + 2) as f64;
        ((length + 1) as f64 * MEL_BREAK * pitch.exp_m1() / rate).floor()
    };
    let corners: Vec<f64> = (0..bands + 2).map(corner).collect();
    table(b, call.dtype("output_datatype", Some(DType::F32))?, &shape, |entry| {
        let (bin, band) = ((entry / bands) as f64, entry % bands);
        let peak = corners[band + 1];
        let foot = corners[if bin < peak { band } else { band + 2 }];
        if bin == peak { 1.0 } else { (1.0 - (bin - peak).abs() / (foot - peak).abs()).max(0.0) }
    })
}
