//! Finds the axes along which a scan is many independent scans, and cuts a tile from them.
//!
//!     scan(h: f32[32,128]) { tanh(h @ w) }   has a lane of 32, whose tile of 16 is
//!     scan(h: f32[16,128]) { tanh(h @ w) }

mod classes;
mod links;

use std::sync::Arc;

use classes::{Classes, Numbering, unlinked};
pub(crate) use links::{Axis, links};
use rlx_ir::{Builder, Graph, MAX_TENSOR_BYTES, Node, Op, Result, Scan, TensorType, Value};

use crate::Room;
use crate::rewrite::{Copier, ValueSet};

/// An axis of a scan's carries whose indices never meet. Every per-step output has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    class: usize,
    /// The number of indices, at least 2.
    pub extent: usize,
}

/// The lanes of one scan.
pub struct Lanes<'a> {
    scan: &'a Scan,
    numbering: Numbering,
    classes: Vec<Option<usize>>,
    lanes: Vec<Lane>,
}

impl<'a> Lanes<'a> {
    /// Analyses a scan.
    pub fn of(scan: &'a Scan) -> Self {
        let (classes, numbering) = Classes::of_scan(scan, &|_| true);
        let mut found = Lanes { scan, numbering, classes: classes.finish(), lanes: Vec::new() };
        let outputs = scan.body.output_values();
        let per_step = scan.outputs(&outputs).per_step;
        for value in outputs {
            for (axis, &extent) in scan.body.shape(value).iter().enumerate() {
                let Some(class) = found.classes[found.numbering.of((value, axis))] else {
                    continue;
                };
                let lane = Lane { class, extent };
                let everywhere = per_step.iter().all(|&y| found.axis(y, lane).is_some());
                // Carries that never meet have lanes of their own, so no tensor bounds the product.
                let mut extents = found.lanes.iter().map(|lane| lane.extent);
                let points = extents.try_fold(extent, usize::checked_mul);
                let fits = points.is_some_and(|points| points <= MAX_TENSOR_BYTES);
                if extent > 1 && everywhere && fits && !found.lanes.contains(&lane) {
                    found.lanes.push(lane);
                }
            }
        }
        found
    }

    /// The lanes, outer axes first.
    pub fn all(&self) -> &[Lane] {
        &self.lanes
    }

    /// Where one of the body's values has a lane. Without it, the value is the same in every tile.
    pub fn axis(&self, value: Value, lane: Lane) -> Option<usize> {
        let class = |axis| self.classes[self.numbering.of((value, axis))];
        (0..self.scan.body.ty(value).rank()).find(|&axis| class(axis) == Some(lane.class))
    }

    /// The scan that computes one tile, in which each of these lanes has the given extent.
    pub fn tile(&self, extents: &[(Lane, usize)]) -> Result<Scan> {
        let body = Arc::new(self.cut(&self.scan.body, &self.numbering, extents)?);
        Ok(Scan { body, ..self.scan.clone() })
    }

    fn cut(
        &self,
        graph: &Graph,
        numbering: &Numbering,
        extents: &[(Lane, usize)],
    ) -> Result<Graph> {
        let cut_shape = |value: Value| -> Vec<usize> {
            let cut_extent = |(axis, &whole): (usize, &usize)| {
                let class = self.classes[numbering.of((value, axis))];
                extents.iter().find(|cut| Some(cut.0.class) == class).map_or(whole, |cut| cut.1)
            };
            graph.shape(value).iter().enumerate().map(cut_extent).collect()
        };
        let mut out = Builder::new();
        let mut copy = Copier::new(graph, &[]);
        for port in graph.inputs() {
            let ty = TensorType::new(graph.ty(port.value).dtype, cut_shape(port.value));
            copy.bind(&[port.value], &[out.input(&port.name, ty)?]);
        }
        for (node, nested) in graph.nodes().iter().zip(&numbering.nested) {
            let mut nested = nested.iter();
            let mut op = node.op.map_graphs(|graph| {
                self.cut(graph, nested.next().expect("each nested graph is numbered"), extents)
            })?;
            resize(&mut op, || cut_shape(node.results[0]));
            copy.node(&Node { op, ..node.clone() }, &mut out)?;
        }
        copy.finish(out)
    }
}

/// Gives an op that states its result's shape another, in which linked axes are cut.
pub(crate) fn resize(op: &mut Op, cut_shape: impl FnOnce() -> Vec<usize>) {
    match op {
        Op::Broadcast { shape, .. } | Op::Reshape { shape } | Op::DynamicSlice { shape } => {
            *shape = cut_shape();
        }
        Op::Slice { ranges } => {
            ranges.iter_mut().zip(cut_shape()).for_each(|(range, len)| range.len = len);
        }
        _ => {}
    }
}

/// The results of the nodes outside a scan's recurrence that mix what would be its lanes.
pub(crate) fn mixing_nodes(scan: &Scan, room: Room, is_core: impl Fn(&Node) -> bool) -> ValueSet {
    let body = &*scan.body;
    let (core, numbering) = Classes::of_scan(scan, &is_core);
    let core = core.finish();
    // Which axes an index of the carries reaches, whether or not it is mixed on the way.
    let (mut reach, _) = Classes::of_scan(scan, &|_| true);
    let mut lanes = Vec::new();
    for carry in scan.inputs(&body.input_values()).carries {
        let wide = (0..body.ty(carry).rank()).filter(|&axis| body.shape(carry)[axis] > 1);
        let axes = wide.map(|axis| (numbering.of((carry, axis)), body.shape(carry)[axis]));
        lanes.extend(
            axes.filter(|a| core[a.0].is_some()).map(|(a, extent)| (reach.find(a), extent)),
        );
    }
    lanes.sort_unstable();
    lanes.dedup();
    let mut mixers = Vec::new();
    for node in body.nodes().iter().filter(|node| !is_core(node) && node.op.graphs().is_empty()) {
        let classes = unlinked(body, node).map(|axis| reach.find(numbering.of(axis)));
        mixers.extend(classes.map(|class| (class, node)));
    }
    // Moving a node out costs memory traffic, so it is done only while too few lanes are left.
    let is_mixed = |class: usize| mixers.iter().any(|mixer| mixer.0 == class);
    let free = lanes.iter().filter(|lane| !is_mixed(lane.0)).map(|lane| lane.1);
    let enough = if room == Room::Caches { ENOUGH_LANES } else { ENOUGH_GPU_LANES };
    let widest = lanes.iter().max_by_key(|lane| lane.1).filter(|_| free.max() < Some(enough));
    let moved = mixers.iter().filter(|mixer| Some(mixer.0) == widest.map(|lane| lane.0));
    ValueSet::new(body, moved.flat_map(|mixer| mixer.1.results.clone()))
}

/// The lanes of one 512-bit vector of f32.
const ENOUGH_LANES: usize = 16;
/// A warp for each core of a large GPU.
const ENOUGH_GPU_LANES: usize = 4096;
