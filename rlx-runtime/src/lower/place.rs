//! Gives each node of a graph for a GPU its phase, once its side is known.
//!
//! Phases alternate between the device and the host, and each node takes the first that it can, so
//! host ops that do not wait for each other's results to pass through the device share a round trip.
//! Constants and views cost nothing, so they get no phase: whoever reads one repeats it.

use rlx_ir::{Graph, Node, Op, Value};

use crate::Side;

/// The longest chain of views that a reader repeats. The bound keeps regions linear in size.
const LONGEST_CHAIN: usize = 8;

/// A turn of one side. The device has the even ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Phase(pub usize);

impl Phase {
    pub fn side(self) -> Side {
        if self.0.is_multiple_of(2) { Side::Device } else { Side::Host }
    }

    fn or_next(self, side: Side) -> Phase {
        if self.side() == side { self } else { Phase(self.0 + 1) }
    }
}

/// Where each node runs, and which values their readers repeat.
pub(super) struct Placed<'a> {
    pub graph: &'a Graph,
    values: Vec<Availability>,
    /// For each node. One that all its readers repeat has none.
    pub phases: Vec<Option<Phase>>,
}

/// How a value gets to each side.
#[derive(Clone, Copy, Default)]
struct Availability {
    repeated_on_device: bool,
    repeated_on_host: bool,
    /// The number of repeated nodes that lead up to it.
    chain: usize,
    /// What the host has to read back in order to have it.
    download_bytes: usize,
}

pub(super) fn place<'a>(graph: &'a Graph, sides: &[Side]) -> Placed<'a> {
    let mut placed = Placed { graph, values: availabilities(graph, sides), phases: Vec::new() };
    placed.phases = placed.earliest_phases(sides);
    placed
}

fn availabilities(graph: &Graph, sides: &[Side]) -> Vec<Availability> {
    let computed = |value: Value, side: Side| Availability {
        download_bytes: if side == Side::Host { 0 } else { graph.ty(value).bytes() },
        ..Availability::default()
    };
    let mut values = vec![Availability::default(); graph.value_count()];
    for input in graph.input_values() {
        values[input.index()] = computed(input, Side::Device);
    }
    for (node, &side) in graph.nodes().iter().zip(sides) {
        let source = node.operands.first().map(|operand| values[operand.index()]);
        let source = source.unwrap_or_default();
        let is_free = node.op.is_view() || matches!(node.op, Op::Constant(_) | Op::Iota { .. });
        for &result in &node.results {
            let mut value = computed(result, side);
            if is_free && source.chain < LONGEST_CHAIN {
                value.chain = source.chain + 1;
                value.repeated_on_device = side == Side::Device;
                // A view that shrinks what is on the device is taken there.
                value.repeated_on_host = source.download_bytes <= value.download_bytes;
                value.download_bytes = value.download_bytes.min(source.download_bytes);
            }
            values[result.index()] = value;
        }
    }
    values
}

impl<'a> Placed<'a> {
    /// The node that a reader on `side` repeats in order to have `value`, if it does.
    pub fn repeated(&self, value: Value, side: Side) -> Option<&'a Node> {
        let availability = self.values[value.index()];
        let is_repeated = match side {
            Side::Device => availability.repeated_on_device,
            Side::Host => availability.repeated_on_host,
        };
        self.graph.producer(value).filter(|_| is_repeated)
    }

    /// The value in memory from which a reader on `side` gets `value`. A literal needs none.
    pub fn source(&self, mut value: Value, side: Side) -> Option<Value> {
        while let Some(node) = self.repeated(value, side) {
            value = *node.operands.first()?;
        }
        Some(value)
    }

    fn earliest_phases(&self, sides: &[Side]) -> Vec<Option<Phase>> {
        let is_stored = self.stored_values(sides);
        let mut ready = vec![Phase::default(); self.graph.value_count()];
        let phase_of = |(node, &side): (&Node, &Side)| {
            node.results.iter().find(|result| is_stored[result.index()])?;
            let sources = node.operands.iter().filter_map(|&operand| self.source(operand, side));
            let latest = sources.map(|source| ready[source.index()]).max();
            let phase = latest.unwrap_or_default().or_next(side);
            node.results.iter().for_each(|result| ready[result.index()] = phase);
            Some(phase)
        };
        self.graph.nodes().iter().zip(sides).map(phase_of).collect()
    }

    /// For each value, whether something needs it that does not repeat it.
    fn stored_values(&self, sides: &[Side]) -> Vec<bool> {
        let mut is_stored = vec![false; self.graph.value_count()];
        for output in self.graph.output_values() {
            is_stored[output.index()] = literal(self.graph, output).is_none();
        }
        for (node, &side) in self.graph.nodes().iter().zip(sides).rev() {
            if node.results.iter().any(|result| is_stored[result.index()]) {
                let sources = node.operands.iter().filter_map(|&value| self.source(value, side));
                sources.for_each(|source| is_stored[source.index()] = true);
            }
        }
        is_stored
    }
}

/// The contents of a value that is a constant.
pub(super) fn literal(graph: &Graph, value: Value) -> Option<&rlx_ir::Tensor> {
    match &graph.producer(value)?.op {
        Op::Constant(tensor) => Some(tensor),
        _ => None,
    }
}
