//! Draws placed graphs in Graphviz's DOT language, with each node coloured by where it runs.

use rlx::runtime::Side;
use rlx::{Graph, Op, Plan, Value};
use rlx_ir::wording::printable;

const DEVICE_COLOUR: &str = "#a6d8f5";
const HOST_COLOUR: &str = "#fdc98a";
/// For what costs nothing: inputs, outputs, constants and the views that their readers repeat.
const FREE_COLOUR: &str = "#f2f2f2";

/// One box for each stage: its optimised graph, and its plan.
pub fn dot(stages: &[(Graph, &Plan)]) -> String {
    let mut lines = vec!["digraph {".to_string(), "node [shape=box, style=filled]".into()];
    for (stage, (graph, plan)) in stages.iter().enumerate() {
        let title = format!("blue: {}; orange: host ops", plan.target.name);
        lines.push(format!("subgraph cluster_{stage} {{\nlabel={}", quoted(&[title])));
        lines.extend(statements(stage, plan.decisions.graph.as_deref().unwrap_or(graph), plan));
        lines.push("}".into());
    }
    format!("{}\n}}\n", lines.join("\n"))
}

fn statements(stage: usize, graph: &Graph, plan: &Plan) -> Vec<String> {
    // A node is known by its first result.
    let id = |value: Value| {
        let first = graph.producer(value).map_or(value, |node| node.results[0]);
        format!("s{stage}v{}", first.index())
    };
    let port = |id: &str, name: &str, value: Value| {
        let label = quoted(&[name.into(), graph.ty(value).to_string()]);
        format!("{id} [shape=ellipse, fillcolor=\"{FREE_COLOUR}\", label={label}]")
    };
    let mut lines: Vec<String> = graph
        .inputs()
        .iter()
        .map(|input| port(&id(input.value), &input.name, input.value))
        .collect();
    let mut choices = plan.decisions.choices.iter().peekable();
    for (position, node) in graph.nodes().iter().enumerate() {
        let Some(&first) = node.results.first() else { continue };
        let on_cpu =
            (!node.op.is_view() && !matches!(node.op, Op::Constant(_))).then_some(Side::Device);
        let colour = match plan.decisions.sides.get(position).copied().unwrap_or(on_cpu) {
            Some(Side::Device) => DEVICE_COLOUR,
            Some(Side::Host) => HOST_COLOUR,
            None => FREE_COLOUR,
        };
        let mut label = vec![format!("{} {}", node.op.name(), node.name)];
        label.extend(node.results.iter().map(|&result| graph.ty(result).to_string()));
        label.extend(choices.next_if(|c| c.node == position).map(|c| c.reason.to_string()));
        lines.push(format!("{} [fillcolor=\"{colour}\", label={}]", id(first), quoted(&label)));
        lines.extend(node.operands.iter().map(|&from| format!("{} -> {}", id(from), id(first))));
    }
    for (position, output) in graph.outputs().iter().enumerate() {
        let own = format!("s{stage}out{position}");
        lines.push(port(&own, &output.name, output.value));
        lines.push(format!("{} -> {own}", id(output.value)));
    }
    lines
}

/// Graphviz reads backslashes and HTML entities in a quoted string.
fn quoted(lines: &[String]) -> String {
    let escaped = |line: &String| {
        printable(line.trim()).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().map(escaped).collect::<Vec<_>>().join("\\n"))
}
