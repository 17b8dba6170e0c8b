//! Matrix products.

use rlx_ir::{AxisPair, BinaryOp, Builder, Value};

use super::normalization::combine;
use super::numbers::Numbers;
use crate::Result;
use crate::error::ensure;
use crate::import::Call;

pub fn matmul(b: &mut Builder, call: &mut Call) -> Result<Value> {
    Ok(b.matmul(call.input(0)?, call.input(1)?)?)
}

pub fn gemm(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let [left, right] = call.inputs()?;
    let rank = b.ty(left).rank();
    ensure!(
        rank >= 1 && b.ty(right).rank() == 2,
        "expected a tensor with axes and a matrix, found {} and {}",
        b.ty(left),
        b.ty(right)
    );
    let inner = AxisPair {
        left: (rank - 1).saturating_sub(call.flag("transA", false)?.into()),
        right: call.flag("transB", false)?.into(),
    };
    let product = b.dot(left, right, &[], &[inner])?;
    let product = b.scale(product, call.attribute("alpha", 1.0)?)?;
    let beta = call.attribute("beta", 1.0)?;
    let Some(bias) = call.optional_input(2).filter(|_| beta != 0.0) else { return Ok(product) };
    let bias = b.scale(bias, beta)?;
    combine(b, BinaryOp::Add, product, bias)
}
