//! Conversions between element types, by the rules of [`Op::Convert`](rlx_ir::Op::Convert).

use std::ops::RangeInclusive;

use rlx_ir::{CompareOp, DType};

use super::Elements;
use crate::arithmetic::Arithmetic;
use crate::ir::{Binary, Scalar, Val};

impl Elements<'_> {
    pub(super) fn convert_element(&mut self, x: Val, from: DType, to: DType) -> Val {
        let register = Scalar::holding(to);
        if from == to {
            x
        } else if to == DType::Bool {
            self.compare(CompareOp::Ne, x, 0)
        } else if from == DType::Bool {
            let zero = self.builder.int(register, 0);
            self.select(x, 1, zero)
        } else if from.is_float() && to.is_integer() {
            self.saturate(x, to)
        } else {
            let converted = self.convert(x, register);
            let widens = from.is_integer() && to.is_integer() && {
                let (from, to) = (values_of(from), values_of(to));
                to.contains(from.start()) && to.contains(from.end())
            };
            if widens { converted } else { self.fit(to, converted) }
        }
    }

    fn saturate(&mut self, x: Val, to: DType) -> Val {
        let (least, greatest) = values_of(to).into_inner();
        let raised = self.binary(Binary::PickGreater, x, least as f64);
        let truncated = self.convert(raised, Scalar::holding(to));
        // The greatest value may not be a float, but the power of two after it is.
        let overflows = self.compare(CompareOp::Ge, x, (greatest + 1) as f64);
        let saturated = self.select(overflows, greatest as i64, truncated);
        let is_nan = self.is_nan(x);
        self.select(is_nan, 0, saturated)
    }
}

fn values_of(integer: DType) -> RangeInclusive<i128> {
    let count = 1 << (8 * integer.size());
    if integer.is_signed() { -count / 2..=count / 2 - 1 } else { 0..=count - 1 }
}
