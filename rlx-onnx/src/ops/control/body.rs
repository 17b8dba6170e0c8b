//! Imports one step of a Scan or a Loop.

use std::collections::HashMap;

use rlx_ir::{Builder, Name, ScanOutputs, Value};

use crate::Result;
use crate::error::ensure;
use crate::file::Graph;
use crate::import::Call;

/// The body of a loop, and where its carries lie among its inputs and outputs.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub graph: &'a Graph,
    pub first_carry_input: usize,
    pub first_carry_output: usize,
}

impl Body<'_> {
    /// Adds one step on `arguments`, in a loop whose carries start as `initial`. The outputs that
    /// are not carries count as per-step ones, in their order.
    pub fn import(
        self,
        b: &mut Builder,
        call: &mut Call,
        initial: &[Value],
        arguments: &[Value],
    ) -> Result<ScanOutputs<Value>> {
        let Body { graph, first_carry_input, first_carry_output } = self;
        let (expected, found) = (arguments.len(), graph.inputs.len());
        ensure!(expected == found, "expected a body with {expected} inputs, found {found}");
        let (expected, found) = (first_carry_output + initial.len(), graph.outputs.len());
        ensure!(
            expected <= found,
            "expected a body with {expected} outputs or more, found {found}"
        );

        // A carry that is only handed on keeps its first value, which may then decide a shape.
        let names = &graph.inputs[first_carry_input..];
        let sources = &copied_from(graph)[first_carry_output..];
        let is_invariant = |carry: usize| *sources[carry] == names[carry];
        let mut bound = arguments.to_vec();
        for carry in (0..initial.len()).filter(|&carry| is_invariant(carry)) {
            bound[first_carry_input + carry] = initial[carry];
        }

        let mark = call.importer.windows.mark();
        let mut per_step = call.importer.body(b, graph, &bound)?;
        b.set_name(call.node.name.clone());
        let mut carries: Vec<Value> = per_step.drain(first_carry_output..expected).collect();
        for (carry, next) in carries.iter_mut().enumerate() {
            let current = arguments[first_carry_input + carry];
            if is_invariant(carry) {
                *next = current;
            }
            check_carry(b, &names[carry], current, *next)?;
            let importer = &mut *call.importer;
            importer.windows.follow_carry(
                b,
                &mut importer.known,
                mark,
                [initial[carry], current, *next],
            )?;
        }
        Ok(ScanOutputs { carries, per_step })
    }
}

/// For each output of `graph`, the name of the value of which it is a chain of Identity nodes.
fn copied_from(graph: &Graph) -> Vec<&Name> {
    let mut originals: HashMap<&Name, &Name> = HashMap::new();
    for node in graph.nodes.iter().filter(|node| &*node.op == "Identity") {
        if let ([input], [output]) = (&node.inputs[..], &node.outputs[..]) {
            originals.insert(output, originals.get(input).copied().unwrap_or(input));
        }
    }
    graph.outputs.iter().map(|name| originals.get(name).copied().unwrap_or(name)).collect()
}

fn check_carry(b: &Builder, name: &Name, current: Value, next: Value) -> Result<()> {
    let (before, after) = (b.ty(current), b.ty(next));
    let source =
        || b.producer(next).map_or(String::new(), |node| format!(", from node {:?}", node.name));
    ensure!(
        before == after,
        "the body changes the type of carry {name:?}\n  \
         it goes in as {before} and comes out as {after}{}\n  \
         help: a carry keeps its type; return a value that grows as a per-step output",
        source()
    );
    Ok(())
}
