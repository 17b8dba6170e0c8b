//! Marks that change a graph's derivatives and not its values.
//!
//! Build a graph with [`stop_gradient`] and [`with_gradient`], differentiate it, and call
//! [`remove_marks`] on the result before it is compiled.

use std::sync::Arc;

use rlx_ir::custom::CustomOp;
use rlx_ir::{Builder, Graph, Op, Result, Value};

use crate::ensure;

/// The custom op that [`with_gradient`] makes. Its results are its first operands.
const RULE: &str = "rlx.with_gradient";

/// `x`, with no derivative.
pub fn stop_gradient(b: &mut Builder, x: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    if !dtype.is_float() {
        return Ok(x);
    }
    let wide = b.convert(x, dtype.accumulator())?;
    let stopped = b.apply(Op::Bitcast(dtype.accumulator()), &[wide])?;
    b.convert(stopped, dtype)
}

/// A function's values and its derivative, given apart.
#[derive(Clone, Copy, Debug)]
pub struct Rule<'a> {
    /// What it is differentiated for.
    pub arguments: &'a [Value],
    /// Its results. They and the residuals are computed from arguments behind [`stop_gradient`].
    pub results: &'a [Value],
    /// What `backward` needs to know.
    pub residuals: &'a [Value],
    /// Takes the residuals and a cotangent for each result, and gives one for each argument.
    pub backward: &'a Graph,
}

/// The rule's results, through which derivatives pass to its arguments by its `backward` graph.
pub fn with_gradient(b: &mut Builder, rule: Rule<'_>) -> Result<Vec<Value>> {
    let (results, residuals) = (rule.results.len(), rule.residuals.len());
    let backward = rule.backward.clone();
    let (expected, found) = (rule.arguments.len(), backward.outputs().len());
    ensure!(expected == found, "expected a rule that gives {expected} gradients, found {found}");
    let op = CustomOp::new(RULE, move |operands, _| Ok(operands[..results].to_vec()))
        .function(|_| Err("`remove_marks` has to be called before the graph runs".into()))
        .gradient(move |b, given| {
            let known = &given.operands[results..results + residuals];
            let gradients = b.inline(&backward, &[known, given.cotangents].concat())?;
            let none = std::iter::repeat_n(None, results + residuals);
            Ok(none.chain(gradients.into_iter().map(Some)).collect())
        });
    let op = Op::Custom(Arc::new(op).with_attributes(&[])?);
    b.push(op, &[rule.results, rule.residuals, rule.arguments].concat())
}

/// The same values, with no marks in the way of the compiler.
pub fn remove_marks(graph: &Graph) -> Result<Graph> {
    let mut out = Builder::new();
    let inputs = graph.inputs().iter().map(|p| out.input(&p.name, graph.ty(p.value).clone()));
    let mut copies = inputs.collect::<Result<Vec<Value>>>()?;
    for node in graph.nodes() {
        let operands: Vec<Value> = node.operands.iter().map(|x| copies[x.index()]).collect();
        let is_mark = match &node.op {
            Op::Custom(op) => &**op.name() == RULE,
            Op::Bitcast(dtype) => *dtype == out.dtype(operands[0]),
            _ => false,
        };
        out.set_name(node.name.clone());
        match is_mark {
            true => copies.extend(&operands[..node.results.len()]),
            false => copies.extend(out.push(node.op.map_graphs(remove_marks)?, &operands)?),
        }
    }
    out.finish(graph.outputs().iter().map(|port| (port.name.clone(), copies[port.value.index()])))
}
