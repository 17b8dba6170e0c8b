//! Runs an op's gradient rule in a builder of its own, and checks what it built.

use super::{Attributes, Custom, Failure, Signature};
use crate::{Builder, Graph, Result, TensorType, Value};

/// What a gradient rule may use.
#[derive(Clone, Copy, Debug)]
pub struct Backward<'a> {
    /// The op's operands.
    pub operands: &'a [Value],
    /// Its results.
    pub results: &'a [Value],
    /// The gradient for each result. It is zeros for one that does not matter.
    pub cotangents: &'a [Value],
    /// Its attributes.
    pub attributes: &'a Attributes,
}

impl Custom {
    /// The graph that takes the operands, the results and their cotangents, and gives the gradient
    /// for each operand.
    pub fn gradient(&self, signature: &Signature) -> Result<Graph> {
        let missing = "it has no gradient rule, and a derivative has to pass through it";
        let rule = self.op.gradient.as_ref().ok_or_else(|| self.error(missing))?;
        self.guard("gradient rule", || {
            let mut builder = Builder::new();
            let mut inputs = |types: &[TensorType]| -> Result<Vec<Value>> {
                types.iter().map(|ty| builder.input("", ty.clone())).collect()
            };
            let operands = &inputs(&signature.operands)?;
            let (results, cotangents) =
                (&inputs(&signature.results)?, &inputs(&signature.results)?);
            let backward = Backward { operands, results, cotangents, attributes: &self.attributes };
            let gradients = rule(&mut builder, &backward)?;
            finish(builder, &gradients, signature)
        })
    }
}

fn finish(
    mut builder: Builder,
    gradients: &[Option<Value>],
    signature: &Signature,
) -> Result<Graph, Failure> {
    let (expected, found) = (signature.operands.len(), gradients.len());
    if expected != found {
        return Err(format!(
            "expected a gradient for each operand, {expected} in all, found {found}"
        )
        .into());
    }
    let mut outputs = Vec::new();
    for (gradient, ty) in gradients.iter().zip(&signature.operands) {
        outputs.push(("", gradient.map_or_else(|| builder.full(ty.clone(), 0.0), Ok)?));
    }
    let graph = builder.finish(outputs)?;
    if graph.inputs().len() != expected + 2 * signature.results.len() {
        return Err("it adds an input to the graph".into());
    }
    for (position, (port, expected)) in graph.outputs().iter().zip(&signature.operands).enumerate()
    {
        let found = graph.ty(port.value);
        if found != expected {
            return Err(format!("expected {expected} for operand {position}, found {found}").into());
        }
    }
    Ok(graph)
}
