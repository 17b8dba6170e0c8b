//! Writes a graph as text.

use std::fmt;

use rustc_hash::FxHashSet;

use super::{VERSION, is_identifier, literal, ops};
use crate::{Graph, Node, Op, Port, Value};

/// How many elements of a constant the alternate form shows.
const BRIEF_ELEMENTS: usize = 8;

/// The text form, which [`FromStr`](std::str::FromStr) reads back as an equal graph.
///
/// The alternate form, `{:#}`, is for people: it cuts long constants short with `...`.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "rlx {VERSION}")?;
        Printer::new(self, String::new()).statements(f)
    }
}

struct Printer<'a> {
    graph: &'a Graph,
    indent: String,
    /// What the text calls each value.
    labels: Vec<String>,
}

impl<'a> Printer<'a> {
    /// A name labels the first value that has it, if it needs no quotes. Other values are numbered.
    fn new(graph: &'a Graph, indent: String) -> Printer<'a> {
        let mut labels: Vec<String> =
            (0..graph.value_count()).map(|index| format!("%{index}")).collect();
        let inputs = graph.inputs().iter().map(|port| (&port.name, port.value));
        let nodes = graph.nodes().iter().map(|node| (&node.name, node.results[0]));
        let mut taken = FxHashSet::default();
        for (name, value) in inputs.chain(nodes) {
            if is_identifier(name) && taken.insert(name) {
                labels[value.index()] = name.to_string();
            }
        }
        Printer { graph, indent, labels }
    }

    fn statements(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indent = &self.indent;
        for Port { name, value } in self.graph.inputs() {
            writeln!(
                f,
                "{indent}input {}{}",
                self.definition(*value),
                self.name_suffix(name, *value)
            )?;
        }
        for node in self.graph.nodes() {
            self.node(f, node)?;
        }
        if self.graph.outputs().is_empty() {
            writeln!(f, "{indent}yield")?;
        }
        for ports in self.graph.outputs().chunk_by(|a, b| a.name.is_empty() && b.name.is_empty()) {
            let name = &*ports[0].name;
            let labels = self.joined(&ports.iter().map(|port| port.value).collect::<Vec<_>>());
            if name.is_empty() {
                writeln!(f, "{indent}yield {labels}")?;
            } else if self.is_named_by_label(name, ports[0].value) {
                writeln!(f, "{indent}output {labels}")?;
            } else {
                writeln!(f, "{indent}output {} = {labels}", spell_name(name))?;
            }
        }
        Ok(())
    }

    fn node(&self, f: &mut fmt::Formatter<'_>, node: &Node) -> fmt::Result {
        let indent = &self.indent;
        let results: Vec<String> =
            node.results.iter().map(|&value| self.definition(value)).collect();
        write!(f, "{indent}{} = {}", results.join(", "), node.op.name())?;
        if let Op::Custom(op) = &node.op {
            write!(f, " {}", spell_name(op.name()))?;
        }
        f.write_str("(")?;
        self.operands(f, node)?;
        f.write_str(")")?;
        for attribute in ops::attributes(&node.op) {
            write!(f, " {attribute}")?;
        }
        f.write_str(&self.name_suffix(&node.name, node.results[0]))?;

        let joiner = match node.op {
            Op::If(_) => " else",
            Op::ScanBackward(_) => " back",
            _ => " do",
        };
        for (position, nested) in node.op.graphs().into_iter().enumerate() {
            writeln!(f, "{} {{", if position == 0 { "" } else { joiner })?;
            Printer::new(nested, format!("{indent}  ")).statements(f)?;
            write!(f, "{indent}}}")?;
        }
        writeln!(f)
    }

    fn operands(&self, f: &mut fmt::Formatter<'_>, node: &Node) -> fmt::Result {
        let groups = match &node.op {
            Op::Constant(tensor) => {
                for position in 0..tensor.ty().elements() {
                    f.write_str(if position == 0 { "" } else { ", " })?;
                    if f.alternate() && position == BRIEF_ELEMENTS {
                        return f.write_str("...");
                    }
                    f.write_str(&literal::spell(tensor.dtype(), tensor.element(position)))?;
                }
                return Ok(());
            }
            Op::Scan(scan) => {
                let inputs = scan.inputs(&node.operands);
                vec![inputs.constants, inputs.carries, inputs.per_step]
            }
            Op::ScanBackward(sweep) => {
                let inputs = sweep.inputs(&node.operands);
                vec![inputs.constants, inputs.carries, inputs.per_step, inputs.cotangents]
            }
            Op::While(repeat) => {
                let inputs = repeat.inputs(&node.operands);
                vec![inputs.constants, inputs.carries]
            }
            _ => vec![node.operands.clone()],
        };
        let groups: Vec<String> = groups.iter().map(|group| self.joined(group)).collect();
        f.write_str(groups.join("; ").trim_end())
    }

    fn definition(&self, value: Value) -> String {
        format!("{}: {}", self.labels[value.index()], self.graph.ty(value))
    }

    fn joined(&self, values: &[Value]) -> String {
        values.iter().map(|value| &self.labels[value.index()][..]).collect::<Vec<_>>().join(", ")
    }

    fn is_named_by_label(&self, name: &str, value: Value) -> bool {
        is_identifier(name) && self.labels[value.index()] == name
    }

    fn name_suffix(&self, name: &str, value: Value) -> String {
        if name.is_empty() || self.is_named_by_label(name, value) {
            return String::new();
        }
        format!(" @{}", spell_name(name))
    }
}

fn spell_name(name: &str) -> String {
    if is_identifier(name) { name.into() } else { format!("{name:?}") }
}
