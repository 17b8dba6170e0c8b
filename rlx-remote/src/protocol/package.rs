//! A graph as the files of a load request, named by their contents.
//!
//! ```text
//! config                {"backend": "rlx", "parameters": {...}}
//! file:1/model.rlx      w: f32[64,64] = custom rlx.constant() file=0 dtype="f32" shape=[64,64]
//! file:1/constants/0    its 16384 bytes
//! ```

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ring::digest::{Context, SHA256, digest};
use rlx_ir::custom::{Attribute, AttributeKind, Catalog, CustomOp};
use rlx_ir::{Builder, DType, Error, Graph, MappedFiles, Op, Result, Tensor, TensorType, Value};
use rlx_runtime::Placement;
use serde_json::json;

use super::messages::{ParameterValue, RepositoryParameter, RepositoryRequest};
use super::tensors;
use crate::Fault;

const CONFIG: &str = "config";
const GRAPH_FILE: &str = "file:1/model.rlx";
const CONSTANT_FILES: &str = "file:1/constants/";
/// The op that stands in the text for a constant in a file.
const CONSTANT_OP: &str = "rlx.constant";
/// A smaller constant stays in the text, where it is no longer than the op that would stand for it.
const SMALLEST_FILE: usize = 64;

const PLACEMENTS: [(&str, Placement); 3] =
    [("auto", Placement::Auto), ("host", Placement::Host), ("device", Placement::Device)];

/// The client's options that a worker compiles with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// Which ops leave the worker's GPU.
    pub placement: Placement,
    /// A bound on working memory. The worker's own holds too.
    pub memory_budget: Option<usize>,
}

/// The request that loads a graph. It shares the memory of the constants, unless they are mapped.
pub fn pack(graph: &Graph, hints: Hints) -> Result<RepositoryRequest> {
    let (placeholder, mut custom_ops) = (Arc::new(constant_op()), BTreeSet::new());
    let (mut numbers, mut constants) = (HashMap::new(), Vec::new());
    let mut lift = |op: &Op| match op {
        Op::Constant(tensor) if tensor.bytes().len() >= SMALLEST_FILE => {
            let place = (tensor.bytes().as_ptr(), tensor.ty().clone());
            let number = *numbers.entry(place).or_insert(constants.len());
            if number == constants.len() {
                constants.push(tensors::raw(&tensor.detached()?));
            }
            let shape = Vec::from_iter(tensor.shape().iter().map(|&extent| extent as i64));
            let attributes: [(_, Attribute); 3] = [
                ("file", (number as i64).into()),
                ("dtype", tensor.dtype().name().into()),
                ("shape", shape.into()),
            ];
            Ok(Some(Op::Custom(placeholder.with_attributes(&attributes)?)))
        }
        Op::Custom(custom) => {
            custom_ops.insert(custom.name().to_string());
            Ok(None)
        }
        _ => Ok(None),
    };
    let text = MappedFiles::of_graph(graph)
        .reading(|| replace_ops(graph, &mut lift).map(|lifted| lifted.to_string()))?;

    let numbered = constants.into_iter().enumerate();
    let files = numbered.map(|(number, bytes)| (format!("{CONSTANT_FILES}{number}"), bytes));
    let files = files.chain([(GRAPH_FILE.into(), text.into())]);
    let values = files.map(|(name, bytes)| (name, ParameterValue::File(bytes)));
    let values = values.chain([(CONFIG.into(), ParameterValue::Text(config(hints, &custom_ops)))]);
    let parameters =
        values.map(|(name, value)| (name, RepositoryParameter { value: Some(value) })).collect();
    Ok(RepositoryRequest { model_name: content_name(&parameters), parameters })
}

/// Refuses a request unless its name is that of its contents, so that no client can choose what
/// another's name stands for.
pub fn check_name(request: &RepositoryRequest) -> Result<(), Fault> {
    let is_known = |name: &str| {
        let number = name.strip_prefix(CONSTANT_FILES).map(str::parse::<usize>);
        [CONFIG, GRAPH_FILE].contains(&name) || number.is_some_and(|number| number.is_ok())
    };
    if let Some(name) = request.parameters.keys().find(|name| !is_known(name)) {
        return Err(Fault::Invalid(format!(
            "expected the parameters {CONFIG}, {GRAPH_FILE} and {CONSTANT_FILES}N, found {name:?}"
        )));
    }
    match content_name(&request.parameters) {
        name if name == request.model_name => Ok(()),
        name => Err(Fault::Invalid(format!(
            "an upload is named by its contents: expected {name}, found {:?}",
            request.model_name
        ))),
    }
}

/// The graph in a request, verified, unless its text has more lines than `most_lines`.
pub fn unpack(
    request: &RepositoryRequest,
    catalog: &Catalog,
    most_lines: usize,
) -> Result<(Graph, Hints), Fault> {
    let file = |name: &str| {
        let missing = || Error::Invalid(format!("the request lacks the parameter {name}"));
        request.parameters.get(name).map(contents).ok_or_else(missing)
    };
    let hints = read_config(file(CONFIG)?, catalog)?;
    let text = std::str::from_utf8(file(GRAPH_FILE)?)
        .map_err(|error| Fault::Invalid(format!("{GRAPH_FILE}: {error}")))?;
    if text.lines().nth(most_lines).is_some() {
        return Err(Fault::Unfit(format!(
            "the graph has more than {most_lines} lines\n  help: raise the worker's --max-lines"
        )));
    }
    let mut catalog = catalog.clone();
    catalog.add(constant_op())?;

    let mut constants = HashMap::new();
    let mut restore = |op: &Op| match op {
        Op::Custom(custom) if &**custom.name() == CONSTANT_OP => {
            let ty = custom.signature(Vec::new())?.results.remove(0);
            let name = format!("{CONSTANT_FILES}{}", custom.attributes().count("file")?);
            // A file is copied only once, so a short text cannot ask for much memory.
            if !constants.contains_key(&name) {
                constants.insert(name.clone(), Tensor::from_bytes(ty.clone(), file(&name)?)?);
            }
            match &constants[&name] {
                tensor if *tensor.ty() == ty => Ok(Some(Op::Constant(tensor.clone()))),
                other => Err(Error::Invalid(format!("{name} is both {} and {ty}", other.ty()))),
            }
        }
        _ => Ok(None),
    };
    Ok((replace_ops(&Graph::parse(text, &catalog)?, &mut restore)?, hints))
}

/// The SHA-256 of what `sha256sum` would print for the parameters, in the order of their names.
fn content_name(parameters: &BTreeMap<String, RepositoryParameter>) -> String {
    let mut listing = Context::new(&SHA256);
    for (name, parameter) in parameters {
        let sum = const_hex::encode(digest(&SHA256, contents(parameter)));
        listing.update(format!("{sum}  {name}\n").as_bytes());
    }
    const_hex::encode(listing.finish())
}

fn contents(parameter: &RepositoryParameter) -> &[u8] {
    match &parameter.value {
        Some(ParameterValue::Text(text)) => text.as_bytes(),
        Some(ParameterValue::File(bytes)) => bytes,
        None => &[],
    }
}

/// Triton's model configuration, as JSON.
fn config(hints: Hints, custom_ops: &BTreeSet<String>) -> String {
    let placement = PLACEMENTS.iter().find(|known| known.1 == hints.placement).map(|known| known.0);
    let parameters = json!({
        "placement": { "string_value": placement },
        "memory_budget": { "string_value": hints.memory_budget.unwrap_or(usize::MAX).to_string() },
        "custom_ops": { "string_value": json!(custom_ops).to_string() },
    });
    json!({ "backend": "rlx", "parameters": parameters }).to_string()
}

fn read_config(text: &[u8], catalog: &Catalog) -> Result<Hints, Fault> {
    let invalid = |problem: &dyn std::fmt::Display| Fault::Invalid(format!("{CONFIG}: {problem}"));
    if text.len() > super::SMALL_MESSAGE_BYTES {
        return Err(invalid(&"it is too long"));
    }
    let config: serde_json::Value = serde_json::from_slice(text).map_err(|e| invalid(&e))?;
    let parameter = |name: &str| config["parameters"][name]["string_value"].as_str();
    let custom_ops: Vec<String> =
        serde_json::from_str(parameter("custom_ops").unwrap_or("[]")).map_err(|e| invalid(&e))?;
    if let Some(name) = custom_ops.iter().find(|name| catalog.find(name).is_err()) {
        return Err(Fault::Unfit(format!("the worker has no custom op {name:?}")));
    }
    let placement = parameter("placement").unwrap_or("auto");
    let placement = PLACEMENTS.iter().find(|known| known.0 == placement);
    let placement = placement.ok_or_else(|| invalid(&"placement is auto, host or device"))?.1;
    let memory_budget = parameter("memory_budget").map(str::parse).transpose();
    let memory_budget = memory_budget.map_err(|_| invalid(&"memory_budget is a count of bytes"))?;
    Ok(Hints { placement, memory_budget: memory_budget.filter(|&bytes| bytes < usize::MAX) })
}

fn constant_op() -> CustomOp {
    let op = CustomOp::new(CONSTANT_OP, |operands, attributes| {
        let name = attributes.text("dtype")?;
        let dtype = DType::ALL.into_iter().find(|dtype| dtype.name() == name);
        let shape = attributes.ints("shape")?.iter().map(|&extent| usize::try_from(extent));
        let shape = shape.collect::<Result<Vec<_>, _>>()?;
        match (dtype, operands) {
            (Some(dtype), []) => Ok(vec![TensorType::new(dtype, shape)]),
            _ => Err("expected an element type, and no operand".into()),
        }
    });
    op.attribute("file", AttributeKind::Int)
        .attribute("dtype", AttributeKind::Text)
        .attribute("shape", AttributeKind::Ints)
        .function(|_| Err("it is replaced before it can run".into()))
}

/// The same graph, with the ops for which `replace` gives another, at any depth.
fn replace_ops(graph: &Graph, replace: &mut dyn FnMut(&Op) -> Result<Option<Op>>) -> Result<Graph> {
    let mut out = Builder::new();
    let inputs = graph.inputs().iter().map(|p| out.input(&p.name, graph.ty(p.value).clone()));
    let mut copies = inputs.collect::<Result<Vec<Value>>>()?;
    for node in graph.nodes() {
        let op = match replace(&node.op)? {
            Some(op) => op,
            None => node.op.map_graphs(|nested| replace_ops(nested, replace))?,
        };
        let operands: Vec<Value> = node.operands.iter().map(|x| copies[x.index()]).collect();
        out.set_name(node.name.clone());
        copies.extend(out.push(op, &operands)?);
    }
    out.finish(graph.outputs().iter().map(|port| (port.name.clone(), copies[port.value.index()])))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    const LINES: usize = 1000;

    /// Has one large constant, both in a body and outside it.
    fn graph() -> Graph {
        let elements = Vec::from_iter((0..100).map(|n| n.to_string())).join(",");
        let text = format!(
            "rlx 1\ninput x: f32[100]\nw: f32[100] = constant({elements})\ny = add(x, w)\n\
             z = scan(; y;) length=3 {{\ninput h: f32[100]\nv: f32[100] = constant({elements})\n\
             next = mul(h, v)\nyield next\n}}\noutput z"
        );
        text.parse().unwrap()
    }

    fn with_file(name: &str, bytes: impl Into<Bytes>) -> RepositoryRequest {
        let mut request = pack(&graph(), Hints::default()).unwrap();
        let value = Some(ParameterValue::File(bytes.into()));
        request.parameters.insert(name.into(), RepositoryParameter { value });
        request
    }

    #[test]
    fn a_graph_comes_back_equal_with_its_constants_sent_as_bytes() {
        let hints = Hints { placement: Placement::Host, memory_budget: Some(7) };
        let request = pack(&graph(), hints).unwrap();
        assert_eq!(check_name(&request), Ok(()));
        assert_eq!(unpack(&request, &Catalog::default(), LINES), Ok((graph(), hints)));
        let sizes = request.parameters.iter().filter(|(name, _)| name.starts_with(CONSTANT_FILES));
        assert_eq!(Vec::from_iter(sizes.map(|(_, file)| contents(file).len())), [400, 400]);
    }

    #[test]
    fn other_contents_cannot_take_a_name() {
        for name in [CONFIG, GRAPH_FILE, "file:1/constants/0", "file:1/constants/9"] {
            let error = check_name(&with_file(name, vec![0; 400])).unwrap_err().to_string();
            assert!(error.contains("named by its contents"), "{error}");
        }
    }

    #[test]
    fn only_the_known_files_are_taken() {
        for name in ["file:1/model.onnx", "file:1/constants/../x", "file:1/constants/0\nconfig"] {
            let error = check_name(&with_file(name, "")).unwrap_err().to_string();
            assert!(error.contains("expected the parameters"), "{error}");
        }
    }

    #[test]
    fn a_constant_has_to_match_its_file() {
        let uses = |second: &str| {
            format!(
                "rlx 1\na = custom rlx.constant() file=0 dtype=\"f32\" shape=[100]\n\
                 b = custom rlx.constant() {second}\noutput a, b"
            )
        };
        for (second, problem) in [
            ("file=0 dtype=\"i32\" shape=[100]", "is both"),
            ("file=1 dtype=\"f32\" shape=[10000000000]", "found 400"),
            ("file=2 dtype=\"f32\" shape=[100]", "lacks the parameter"),
        ] {
            let request = with_file(GRAPH_FILE, uses(second));
            let error = unpack(&request, &Catalog::default(), LINES).unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}
