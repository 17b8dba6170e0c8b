//! Derivatives of a custom op, from its one gradient rule.
//!
//! The rule is linear in the cotangents, so going back over it gives the tangents.

use rlx_ir::custom::Custom;
use rlx_ir::{Builder, Graph, Result, Value};

use super::or_zeros;
use super::reverse::Tape;
use super::tangent::Primal;

/// The cotangent of each operand.
pub fn pull(
    op: &Custom,
    primal: Primal<'_>,
    cotangents: &[Option<Value>],
    out: &mut Builder,
) -> Result<Vec<Option<Value>>> {
    let (rule, arguments) = rule(op, primal, cotangents, out)?;
    Ok(out.inline(&rule, &arguments)?.into_iter().map(Some).collect())
}

/// The tangent of each result.
pub fn push(
    op: &Custom,
    primal: Primal<'_>,
    tangents: &[Option<Value>],
    out: &mut Builder,
) -> Result<Vec<Option<Value>>> {
    let (rule, arguments) = rule(op, primal, &vec![None; primal.results.len()], out)?;
    let first_cotangent = arguments.len() - primal.results.len();
    let wanted: Vec<bool> = (0..arguments.len()).map(|input| input >= first_cotangent).collect();
    let pulled = Tape::record(&rule, &arguments, &wanted, out)?.pull_back(tangents, out);
    let refusal =
        |cause| op.error(format!("forward mode has to differentiate its gradient rule: {cause}"));
    let tangents = pulled.map_err(refusal)?.split_off(first_cotangent);
    // A rule may ignore a cotangent, but later ops count on a tangent for each float result.
    let complete = |(tangent, &result): (Option<Value>, &Value)| {
        out.dtype(result).is_float().then(|| or_zeros(tangent, result, out)).transpose()
    };
    tangents.into_iter().zip(primal.results).map(complete).collect()
}

fn rule(
    op: &Custom,
    primal: Primal<'_>,
    cotangents: &[Option<Value>],
    out: &mut Builder,
) -> Result<(Graph, Vec<Value>)> {
    let signature = op.signature(primal.operands.iter().map(|&x| out.ty(x).clone()).collect())?;
    let mut arguments = [primal.operands, primal.results].concat();
    for (&cotangent, &result) in cotangents.iter().zip(primal.results) {
        arguments.push(or_zeros(cotangent, result, out)?);
    }
    Ok((op.gradient(&signature)?, arguments))
}
