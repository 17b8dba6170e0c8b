//! Chooses what each `ScanBackward` gets from its forward scan, and connects the two.
//!
//!     y = scan(h; x); scan_backward(h; x, dy)   =>   y, saved = scan(h; x); scan_backward(; x, dy, saved)
//!                                               or   y, hs = scan in blocks(h; x); scan_backward(hs; x, dy)
//!
//! Storing costs memory traffic, and recomputing costs arithmetic. The cheaper wins, if it fits.

mod cut;
mod link;
mod record;
mod strategy;
mod twin;

use std::sync::Arc;

use link::Link;
use rlx_ir::{Builder, Graph, Node, Op, Result, ScanBackward};
use rustc_hash::FxHashMap;
use strategy::Strategy;
use twin::Twin;

use crate::Room;
use crate::expand::expand_backward_sweeps;
use crate::loops::prune_sweep;
use crate::rewrite::{Copier, everywhere};

/// Connects every backward sweep that is as `grad` left it. Together they keep about `allowance`
/// bytes at most, or as few as they can.
pub fn choose_checkpoints(graph: &Graph, allowance: usize, room: Room) -> Result<Graph> {
    connect_all(graph, allowance / count_sweeps(graph).max(1), room, &mut Vec::new())
}

/// The ways to connect a graph's sweeps, from the fastest to the one that keeps least.
pub fn checkpoint_choices(graph: &Graph, room: Room) -> impl Iterator<Item = Result<Graph>> {
    let mut next = Some(usize::MAX);
    std::iter::from_fn(move || {
        let (allowance, mut kept) = (next?, Vec::new());
        let connected = connect_all(graph, allowance, room, &mut kept);
        // A sweep that exceeds its allowance is as small as it gets. The largest of the rest shrinks.
        let largest = kept.into_iter().filter(|bytes| (1..=allowance).contains(bytes)).max();
        next = largest.map(|bytes| bytes / 3 * 2);
        Some(connected)
    })
}

/// Turns a graph's sweeps into scans, for a transformation that cannot see through them. No budget
/// can change their checkpoints afterwards, so each gets a modest allowance now.
pub(crate) fn commit_to_checkpoints(graph: &Graph) -> Result<Graph> {
    const ALLOWANCE: usize = 16 << 20;
    expand_backward_sweeps(
        &connect_all(graph, ALLOWANCE, Room::Caches, &mut Vec::new())?,
        Room::Caches,
    )
}

/// Adds to `kept` the bytes that each sweep keeps. Each has `allowance` to itself.
fn connect_all(
    graph: &Graph,
    allowance: usize,
    room: Room,
    kept: &mut Vec<usize>,
) -> Result<Graph> {
    everywhere(&connect(graph, allowance, room, kept)?, &mut prune_sweep)
}

/// The number of backward sweeps that [`choose_checkpoints`] would connect.
pub fn count_sweeps(graph: &Graph) -> usize {
    let within = |node: &Node| {
        node.op.graphs().into_iter().map(|nested| count_sweeps(nested)).sum::<usize>()
    };
    graph
        .nodes()
        .iter()
        .map(|node| usize::from(unconnected(&node.op).is_some()) + within(node))
        .sum()
}

fn unconnected(op: &Op) -> Option<&ScanBackward> {
    let Op::ScanBackward(sweep) = op else { return None };
    (sweep.intervals.is_empty() && sweep.forward.carries > 0 && sweep.forward.length > 0)
        .then_some(sweep)
}

fn connect(graph: &Graph, allowance: usize, room: Room, kept: &mut Vec<usize>) -> Result<Graph> {
    let mut links = Vec::new();
    // For each scan that records for a sweep, and for each sweep, the position in `links`.
    let mut linked: FxHashMap<usize, usize> = FxHashMap::default();
    let mut scans = Vec::new();
    for (position, node) in graph.nodes().iter().enumerate() {
        if let Op::Scan(scan) = &node.op {
            scans.push((position, scan, &node.operands));
        }
        let Some(sweep) = unconnected(&node.op) else { continue };
        let sweep = ScanBackward {
            backward: Arc::new(connect(&sweep.backward, allowance, room, kept)?),
            ..sweep.clone()
        };
        let found = scans.iter().enumerate().rev().find_map(|(place, (_, scan, operands))| {
            Some((place, Twin::of(&sweep, &node.operands, scan, operands)?))
        });
        let twin = match found {
            Some((place, twin)) => {
                linked.insert(scans.remove(place).0, links.len());
                twin
            }
            None => Twin::own(&sweep, &node.operands),
        };
        let strategy = Strategy::choose(&sweep, &twin, allowance, room);
        kept.push(strategy.bytes);
        linked.insert(position, links.len());
        links.push(Link { sweep, twin, strategy, recorded: None });
    }

    let mut out = Builder::new();
    let mut copy = Copier::with_new_inputs(graph, &mut out)?;
    for (position, node) in graph.nodes().iter().enumerate() {
        out.set_name(node.name.clone());
        let operands = copy.all(&node.operands);
        let results = match (linked.get(&position).map(|&link| &mut links[link]), &node.op) {
            (Some(link), Op::Scan(_)) => link.record(&operands, &mut out)?.flatten(),
            (Some(link), _) => {
                if link.recorded.is_none() {
                    link.record(&copy.all(&link.twin.operands), &mut out)?;
                }
                link.sweep(&operands, &mut out)?
            }
            (None, op) => out
                .push(op.map_graphs(|nested| connect(nested, allowance, room, kept))?, &operands)?,
        };
        copy.bind(&node.results, &results);
    }
    copy.finish(out)
}
