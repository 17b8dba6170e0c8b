//! Prices each node of a graph on both sides, and each transfer between them. All is in seconds.
//!
//! A node that may be sequential is scheduled by itself for each side. Any other is priced from its
//! shapes. Constants and views are free, and a reader reads what lies behind them.

use rlx_ir::{Graph, Node, Op, Value};
use rlx_kernel::{Costs, Target, Tuning};
use rustc_hash::FxHashSet;

use super::choose::may_be_sequential;
use super::place::{Placed, place};
use super::{Options, Placement, lower, regions};
use crate::cost::{self, Demand};
use crate::{Result, Side};

pub(super) struct Prices<'a> {
    pub graph: &'a Graph,
    pub nodes: Vec<Price>,
    values: Vec<Usage>,
    costs: Costs,
}

pub(super) struct Price {
    /// There is none if the device refuses the node.
    pub device: Option<f64>,
    pub host: f64,
    /// Whether it is a constant or a view that its readers repeat.
    pub is_free: bool,
    pub reads: Vec<Read>,
}

/// What an operand comes from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Read {
    /// The value behind its views, which a reader on the device needs.
    pub stored: Value,
    /// What a reader on the host fetches: that value, or a smaller view of it.
    pub fetched: Value,
}

/// A value on its way to the other side. It goes once, however many read it there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Transfer {
    Download(Value),
    Upload(Value),
}

#[derive(Clone, Copy, Default)]
struct Usage {
    /// The position of its node. An input has none, and is on the device.
    producer: Option<usize>,
    is_output: bool,
    /// Whether it must be in memory, and cannot be a formula within its readers.
    is_stored: bool,
    /// The most values that a reader fetches with it, which share the wait.
    fetched_together: usize,
}

impl Read {
    /// What has to move for a reader on one side, if the value is made on the other.
    pub fn transfer(self, reader: Side) -> Transfer {
        match reader {
            Side::Device => Transfer::Upload(self.stored),
            Side::Host => Transfer::Download(self.fetched),
        }
    }
}

impl<'a> Prices<'a> {
    /// `sides` has on the host just what the device refuses.
    pub fn new(
        graph: &'a Graph,
        sides: &[Side],
        target: &Target,
        costs: Costs,
        tuning: &Tuning,
    ) -> Result<Prices<'a>> {
        let placed = place(graph, sides);
        let nodes: Vec<Price> = graph.nodes().iter().map(|node| unpriced(&placed, node)).collect();
        let mut prices = Prices { graph, values: usages(&placed, &nodes, sides), nodes, costs };
        let options = Options { placement: Placement::Device, tuning: tuning.clone() };
        for (position, node) in graph.nodes().iter().enumerate() {
            let can_run = sides[position] == Side::Device;
            let (device, host) = if placed.phases[position].is_none() {
                (can_run.then_some(0.0), 0.0)
            } else if may_be_sequential(node) {
                let alone = regions::alone(&placed, node)?;
                let on_device = || cost::queued_seconds(&lower(&alone, target, &options)?, &costs);
                (can_run.then(on_device).transpose()?, cost::host_seconds(&alone, &costs)?)
            } else {
                let demand = prices.demand(position, node);
                (can_run.then(|| demand.on_device(&costs)), demand.on_host(&costs.host))
            };
            (prices.nodes[position].device, prices.nodes[position].host) = (device, host);
        }
        Ok(prices)
    }

    fn demand(&self, position: usize, node: &Node) -> Demand {
        let is_stored = |value: &Value| self.values[value.index()].is_stored;
        let read = self.nodes[position].reads.iter().filter(|read| is_stored(&read.stored));
        let written = node.results.iter().copied().filter(is_stored);
        let moved = read.map(|read| read.fetched).chain(written);
        Demand::of(self.graph, node, moved, node.results.iter().any(is_stored))
    }

    pub fn producer(&self, value: Value) -> Option<usize> {
        self.values[value.index()].producer
    }

    /// The results of a node that have to end on the device.
    pub fn outputs(&self, node: usize) -> impl Iterator<Item = Value> {
        let results = self.graph.nodes()[node].results.iter().copied();
        results.filter(|result| self.values[result.index()].is_output)
    }

    pub fn transfer(&self, transfer: Transfer) -> f64 {
        let bytes = |value| self.graph.ty(value).bytes();
        match transfer {
            Transfer::Upload(value) => cost::upload_seconds(bytes(value), &self.costs),
            Transfer::Download(value) => {
                let together = self.values[value.index()].fetched_together.max(1);
                cost::download_seconds(bytes(value), together, &self.costs)
            }
        }
    }

    /// The transfers of a node that is a host op by itself.
    pub fn round_trip(&self, node: usize) -> f64 {
        let downloads = self.nodes[node].reads.iter().map(|read| read.transfer(Side::Host));
        let uploads = self.graph.nodes()[node].results.iter().copied().map(Transfer::Upload);
        downloads.chain(uploads).map(|transfer| self.transfer(transfer)).sum()
    }

    /// The transfers that a node needs, given the sides of the nodes up to it.
    pub fn transfers(&self, node: usize, sides: &[Side]) -> impl Iterator<Item = Transfer> {
        let side = sides[node];
        let source = |read: &Read| self.producer(read.stored).map_or(Side::Device, |at| sides[at]);
        let crossing = self.nodes[node].reads.iter().filter(move |read| source(read) != side);
        let outputs = self.outputs(node).filter(move |_| side == Side::Host).map(Transfer::Upload);
        crossing.map(move |read| read.transfer(side)).chain(outputs)
    }

    /// One run with the nodes on these sides.
    pub fn total(&self, sides: &[Side]) -> f64 {
        let (mut total, mut moved) = (self.costs.wait.as_secs_f64(), FxHashSet::default());
        for (node, price) in self.nodes.iter().enumerate() {
            total += price.device.filter(|_| sides[node] == Side::Device).unwrap_or(price.host);
            let new = self.transfers(node, sides).filter(|&transfer| moved.insert(transfer));
            total += new.map(|transfer| self.transfer(transfer)).sum::<f64>();
        }
        total
    }
}

fn unpriced(placed: &Placed, node: &Node) -> Price {
    let is_free = node.results.iter().all(|&value| placed.repeated(value, Side::Device).is_some());
    let read = |&operand: &Value| {
        let (stored, fetched) = (Side::Device, Side::Host);
        Some(Read {
            stored: placed.source(operand, stored)?,
            fetched: placed.source(operand, fetched)?,
        })
    };
    let mut reads: Vec<Read> = node.operands.iter().filter(|_| !is_free).filter_map(read).collect();
    reads.sort_unstable();
    reads.dedup();
    Price { device: None, host: 0.0, is_free, reads }
}

fn usages(placed: &Placed, prices: &[Price], sides: &[Side]) -> Vec<Usage> {
    let graph = placed.graph;
    let mut values = vec![Usage { is_stored: true, ..Usage::default() }; graph.value_count()];
    for (position, (node, price)) in graph.nodes().iter().zip(prices).enumerate() {
        let can_run = sides[position] == Side::Device;
        let takes_formulas =
            can_run && (node.op.is_elementwise() || matches!(node.op, Op::Reduce { .. }));
        for read in &price.reads {
            values[read.stored.index()].is_stored |= !takes_formulas;
            let together = &mut values[read.fetched.index()].fetched_together;
            *together = price.reads.len().max(*together);
        }
        for result in &node.results {
            let is_stored = !node.op.is_elementwise();
            values[result.index()] =
                Usage { producer: Some(position), is_stored, ..Usage::default() };
        }
    }
    let outputs = graph.output_values().into_iter();
    for output in outputs.filter_map(|output| placed.source(output, Side::Device)) {
        let usage = &mut values[output.index()];
        (usage.is_output, usage.is_stored) = (true, true);
    }
    values
}
