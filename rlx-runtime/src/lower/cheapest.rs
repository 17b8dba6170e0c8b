//! Finds the sides on which a graph's nodes and transfers cost the least in all: a minimum cut.
//!
//! The source is the host and the sink is the device, so a tie stays on the device. A node has an
//! edge from the source at its price on the device, and one to the sink at its price on the host. A
//! transfer is a vertex between a value's producer and its readers, so that it is paid only once.
//!
//! To keep the time linear, a large graph is cut a window at a time. Each settles its first half.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::prices::{Prices, Transfer};
use crate::Side;

const WINDOW_NODES: usize = 512;

/// Capacities are in nanoseconds. No sum of prices reaches `FORBIDDEN`.
const DEAREST: u64 = 1 << 44;
const FORBIDDEN: u64 = 1 << 60;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Vertex {
    /// The source or the sink, which also stand for the nodes that are settled there.
    Settled(Side),
    Node(usize),
    Transfer(Transfer),
}

pub(super) fn cheapest_sides(prices: &Prices) -> Vec<Side> {
    let (count, mut sides, mut moved) = (prices.nodes.len(), Vec::new(), FxHashSet::default());
    while sides.len() < count {
        let window = sides.len()..count.min(sides.len() + WINDOW_NODES);
        let (edges, paid) = Default::default();
        let mut network = Network { prices, sides: &sides, moved: &moved, edges, paid };
        window.clone().for_each(|node| network.add_node(node));
        let (source, sink) = (Vertex::Settled(Side::Host), Vertex::Settled(Side::Device));
        let on_host = rlx_opt::minimum_cut(&network.edges, source, sink);
        let side = |node| match on_host.contains(&network.vertex(node)) {
            true => Side::Host,
            false => Side::Device,
        };
        let settled = settled_part(window, count);
        let chosen: Vec<Side> = settled.clone().map(side).collect();
        sides.extend(chosen);
        moved.extend(settled.flat_map(|node| prices.transfers(node, &sides)));
    }
    sides
}

fn settled_part(window: Range<usize>, count: usize) -> Range<usize> {
    if window.end == count { window } else { window.start..window.start + WINDOW_NODES / 2 }
}

struct Network<'a> {
    prices: &'a Prices<'a>,
    /// Those of the nodes before the window.
    sides: &'a [Side],
    /// The transfers that those nodes have paid for.
    moved: &'a FxHashSet<Transfer>,
    edges: Vec<(Vertex, Vertex, u64)>,
    /// The transfers whose price is on an edge.
    paid: FxHashSet<Transfer>,
}

impl Network<'_> {
    fn vertex(&self, node: usize) -> Vertex {
        let price = &self.prices.nodes[node];
        match self.sides.get(node) {
            Some(&side) => Vertex::Settled(side),
            None if price.device.is_none() => Vertex::Settled(Side::Host),
            None if price.is_free => Vertex::Settled(Side::Device),
            None => Vertex::Node(node),
        }
    }

    fn add_node(&mut self, node: usize) {
        let (prices, vertex) = (self.prices, self.vertex(node));
        let (host, device) = (Vertex::Settled(Side::Host), Vertex::Settled(Side::Device));
        let price = &prices.nodes[node];
        if let (Vertex::Node(_), Some(on_device)) = (vertex, price.device) {
            // Only the difference matters, and it stays exact where both prices are vast.
            let least = on_device.min(price.host);
            self.edges.push((host, vertex, capacity(on_device - least)));
            self.edges.push((vertex, device, capacity(price.host - least)));
        }
        for read in &price.reads {
            let producer = prices.producer(read.stored).map_or(device, |at| self.vertex(at));
            for side in [Side::Device, Side::Host] {
                self.add_transfer(read.transfer(side), producer, vertex);
            }
        }
        for output in prices.outputs(node) {
            self.add_transfer(Transfer::Upload(output), vertex, device);
        }
    }

    fn add_transfer(&mut self, transfer: Transfer, producer: Vertex, reader: Vertex) {
        if self.moved.contains(&transfer) {
            return;
        }
        let (between, price) =
            (Vertex::Transfer(transfer), capacity(self.prices.transfer(transfer)));
        let (priced, binding) = match transfer {
            Transfer::Upload(_) => ((producer, between, price), (between, reader, FORBIDDEN)),
            Transfer::Download(_) => ((between, producer, price), (reader, between, FORBIDDEN)),
        };
        self.edges.push(binding);
        self.edges.extend(self.paid.insert(transfer).then_some(priced));
    }
}

fn capacity(seconds: f64) -> u64 {
    ((seconds * 1e9).ceil() as u64).min(DEAREST)
}
