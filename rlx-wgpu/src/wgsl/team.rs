//! Prints the functions that combine a value across a team, through workgroup memory.

use std::fmt;

use rlx_kernel::ir::{Binary, Scalar};

use super::expr::binary;
use super::type_name;
use crate::Error;

/// The most values that a member combines between two barriers.
const FAN_IN: usize = 16;

/// One kind of [`Expr::TeamFold`](rlx_kernel::ir::Expr::TeamFold). It displays as its function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TeamFold {
    pub op: Binary,
    pub scalar: Scalar,
    pub width: usize,
}

impl fmt::Display for TeamFold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let op = format!("{:?}", self.op).to_lowercase();
        write!(f, "fold_{op}_{}_by{}", self.scalar.dtype(), self.width)
    }
}

/// The functions, and one array for each type to exchange its values in.
pub(super) fn declarations(folds: &[TeamFold], team: usize) -> Result<String, Error> {
    let mut source = String::new();
    for (position, fold) in folds.iter().enumerate() {
        let ty = type_name(fold.scalar)?;
        if folds[..position].iter().all(|earlier| earlier.scalar != fold.scalar) {
            source += &format!("var<workgroup> exchange_{ty}: array<{ty}, {team}>;\n");
        }
        source += &format!("fn {fold}(value: {ty}) -> {ty} {{\n    var total = value;\n");
        let mut stride = 1;
        while stride < fold.width {
            let count = FAN_IN.min(fold.width / stride);
            source += &round(fold, ty, stride, count);
            stride *= count;
        }
        // Barriers may follow a vote, so a compiler has to see that it is the same in every member.
        if fold.op == Binary::Or && fold.width == team {
            source += &format!("    if member == 0 {{ exchange_{ty}[0] = total; }}\n");
            source += &format!("    return workgroupUniformLoad(&exchange_{ty}[0]);\n}}\n");
        } else {
            source += "    return total;\n}\n";
        }
    }
    Ok(source)
}

/// Each member combines the totals of `count` members that lie `stride` apart, its own among them.
fn round(fold: &TeamFold, ty: &str, stride: usize, count: usize) -> String {
    let (first, bits) = (format!("first{stride}"), (count - 1) * stride);
    let element = |number: usize| format!("exchange_{ty}[{first} + {}]", number * stride);
    let step = |number| {
        format!("    total = {};\n", binary(fold.op, fold.scalar, "total", element(number)))
    };
    let (start, steps) = (element(0), (1..count).map(step).collect::<String>());
    format!(
        "    exchange_{ty}[member] = total;
    workgroupBarrier();
    let {first} = member & ~{bits};
    total = {start};
{steps}    workgroupBarrier();
"
    )
}
