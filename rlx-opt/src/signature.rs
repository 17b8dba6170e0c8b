//! Finds the inputs that a transformation is asked about, and starts the graph that it makes.

use rlx_ir::{Builder, Error, Graph, Name, Result, Value};
use rustc_hash::FxHashMap;

/// The position of each of these inputs.
pub(crate) fn find_inputs(graph: &Graph, names: &[&str]) -> Result<Vec<usize>> {
    let mut places: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
    for (position, port) in graph.inputs().iter().enumerate() {
        places.entry(&port.name).or_default().push(position);
    }
    let find = |&name: &&str| {
        let problem = match places.get_mut(name).map(std::mem::take).as_deref() {
            Some(&[position]) => return Ok(position),
            Some([]) => "it is named twice".into(),
            Some(several) => format!("expected one input of this name, found {}", several.len()),
            None => {
                let known: Vec<&Name> = graph.inputs().iter().map(|port| &port.name).collect();
                format!("the graph has no such input; it has {known:?}")
            }
        };
        Err(Error::Invalid(format!("input {name:?}: {problem}")))
    };
    names.iter().map(find).collect()
}

/// Gives `out` the inputs of `graph`.
pub(crate) fn copy_inputs(graph: &Graph, out: &mut Builder) -> Result<Vec<Value>> {
    graph.inputs().iter().map(|port| out.input(&port.name, graph.ty(port.value).clone())).collect()
}

/// The names of the outputs of `graph`, each with the value that stands for it.
pub(crate) fn named_outputs(graph: &Graph, values: &[Value]) -> Vec<(Name, Value)> {
    graph.outputs().iter().map(|port| port.name.clone()).zip(values.iter().copied()).collect()
}
