//! Imports one step of a Scan or a Loop.

use std::collections::HashMap;

use rlx_ir::wording::counted;
use rlx_ir::{Builder, Name, ScanOutputs, TensorType, Value};

use crate::Result;
use crate::error::{ensure, invalid};
use crate::file::Graph;
use crate::import::{Call, Carry, Importer, Item, Sequence, tensor_outputs};

/// The body of a loop, and where its carries lie among its inputs and outputs.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub graph: &'a Graph,
    pub first_carry_input: usize,
    pub first_carry_output: usize,
}

impl Body<'_> {
    /// Adds one step, in a loop whose carries start as `initial`. `arguments` are the body's inputs
    /// that are tensors, and only such carries come back. The per-step outputs are those that are
    /// not carries, and then, for each sequence among the carries, the block that the step appends.
    pub fn import(
        self,
        b: &mut Builder,
        call: &mut Call,
        initial: &[Item],
        arguments: &[Value],
    ) -> Result<ScanOutputs<Value>> {
        let Body { graph, first_carry_input, first_carry_output } = self;
        let arguments = self.with_sequences(call.importer.nesting, initial, arguments);
        let (expected, found) = (arguments.len(), graph.inputs.len());
        ensure!(
            expected == found,
            "expected a body with {}, found {found}",
            counted(expected, "input")
        );
        let carried = first_carry_output..first_carry_output + initial.len();
        let found = graph.outputs.len();
        ensure!(
            carried.end <= found,
            "expected a body with {} or more, found {found}",
            counted(carried.end, "output")
        );

        // A carry that is only handed on keeps its first value, which may then decide a shape.
        let names = &graph.inputs[first_carry_input..];
        let sources = &copied_from(graph)[first_carry_output..];
        let is_invariant = |carry: usize| *sources[carry] == names[carry];
        let mut bound = arguments.clone();
        for carry in (0..initial.len()).filter(|&carry| is_invariant(carry)) {
            bound[first_carry_input + carry] = initial[carry].clone();
        }

        let mark = call.importer.windows.mark();
        let mut outputs = call.importer.body(b, graph, &bound)?;
        b.set_name(call.node.name.clone());
        let nexts: Vec<Item> = outputs.drain(carried.clone()).collect();
        let others = [&graph.outputs[..carried.start], &graph.outputs[carried.end..]].concat();
        let (mut carries, mut per_step) = (Vec::new(), tensor_outputs(&others, &outputs)?);
        for (carry, next) in nexts.iter().enumerate() {
            let (name, current) = (&names[carry], &arguments[first_carry_input + carry]);
            match (&initial[carry], current, if is_invariant(carry) { current } else { next }) {
                (&Item::Tensor(initial), &Item::Tensor(current), &Item::Tensor(next)) => {
                    check_carry(b, name, current, next)?;
                    let Importer { windows, known, .. } = &mut *call.importer;
                    windows.follow_carry(b, known, mark, [initial, current, next])?;
                    carries.push(next);
                }
                (_, Item::Sequence(current), Item::Sequence(next)) => {
                    per_step.push(appended(b, name, current, next)?);
                }
                _ => {
                    return Err(invalid!("carry {name:?} changes between a tensor and a sequence"));
                }
            }
        }
        Ok(ScanOutputs { carries, per_step })
    }

    /// `tensors`, with a stand-in at the place of each carry that is a sequence.
    fn with_sequences(self, nesting: usize, initial: &[Item], tensors: &[Value]) -> Vec<Item> {
        let mut tensors = tensors.iter().copied().map(Item::Tensor);
        let mut arguments: Vec<Item> = tensors.by_ref().take(self.first_carry_input).collect();
        for (position, item) in initial.iter().enumerate() {
            arguments.extend(match item {
                Item::Sequence(first) => {
                    let carry = Carry { nesting, position };
                    Some(Item::Sequence(Sequence::new(first.dtype, Some(carry))))
                }
                _ => tensors.next(),
            });
        }
        arguments.extend(tensors);
        arguments
    }
}

/// The elements that a step appends to a sequence, as one block.
fn appended(b: &mut Builder, name: &Name, current: &Sequence, next: &Sequence) -> Result<Value> {
    ensure!(
        next.continues == current.continues,
        "expected the body to append to sequence {name:?}, found another sequence in its place"
    );
    if next.blocks().is_empty() {
        return Ok(b.full(TensorType::new(next.dtype, [0]), 0.0)?);
    }
    let unlike = || invalid!("expected a step to append one shape to {name:?}, found several");
    next.stacked(b)?.ok_or_else(unlike)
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
