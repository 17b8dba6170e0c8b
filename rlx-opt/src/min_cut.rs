//! Finds a minimum cut of a network. That takes quadratic time, so callers keep their networks small.

use std::hash::Hash;

use petgraph::algo::maximum_flow::dinics;
use petgraph::graph::DiGraph;
use petgraph::visit::{Bfs, EdgeRef, Walker};
use rustc_hash::{FxHashMap, FxHashSet};

/// The fewest vertices that a minimum cut leaves on the source's side. An edge is from, to, and the
/// price of having only the first on that side.
pub fn minimum_cut<V: Copy + Eq + Hash>(edges: &[(V, V, u64)], source: V, sink: V) -> FxHashSet<V> {
    let (mut network, mut numbers) = (DiGraph::new(), FxHashMap::default());
    let mut number = |network: &mut DiGraph<V, u64>, vertex| {
        *numbers.entry(vertex).or_insert_with(|| network.add_node(vertex))
    };
    let [source, sink] = [source, sink].map(|end| number(&mut network, end));
    for &(from, to, capacity) in edges {
        let (from, to) = (number(&mut network, from), number(&mut network, to));
        network.add_edge(from, to, capacity);
    }

    let (_, flows) = dinics(&network, source, sink);
    let mut slack = network.filter_map(|_, _| Some(()), |_, _| None::<()>);
    for edge in network.edge_references() {
        let flow = flows[edge.id().index()];
        if flow < *edge.weight() {
            slack.add_edge(edge.source(), edge.target(), ());
        }
        if flow > 0 {
            slack.add_edge(edge.target(), edge.source(), ());
        }
    }
    Bfs::new(&slack, source).iter(&slack).map(|number| network[number]).collect()
}
