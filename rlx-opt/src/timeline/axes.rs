//! Follows time from a graph's scans to every value that has it.

use rlx_ir::{AxisPair, DType, Graph, Node, Op, Value};

use super::Layout;
use crate::lanes::{Axis, links};

/// Where a value has time. A reshape may have merged it into an axis of `[outer, time, inner]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Time {
    pub axis: usize,
    outer: usize,
    inner: usize,
}

impl Time {
    fn plain(axis: usize) -> Time {
        Time { axis, outer: 1, inner: 1 }
    }

    fn is_plain(self) -> bool {
        self == Time::plain(self.axis)
    }

    /// The number of elements that the axes before time have.
    fn rows(self, shape: &[usize]) -> usize {
        shape[..self.axis].iter().product::<usize>() * self.outer
    }
}

/// What a node does with time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Nothing: no operand or result has it.
    Timeless,
    /// It computes each step from that step alone.
    Stepwise,
    /// It is a scan along time.
    Recurrence,
    /// It reduces or contracts all steps.
    Total,
    /// It reads single steps of its first operand.
    Pick,
}

/// The time of each value of a graph, and the role of each node.
#[derive(Debug)]
pub(super) struct Axes {
    pub graph: Graph,
    pub length: usize,
    times: Vec<Option<Time>>,
    /// By a node's first result: its role, and how many operands and results have time in it.
    roles: Vec<(Role, usize)>,
}

impl Axes {
    /// Fails with a result of the node that gives a value time twice, or that has none of the roles.
    /// `length` is at least 2.
    pub fn follow(graph: &Graph, length: usize) -> Result<Axes, Value> {
        let count = graph.value_count();
        let (times, roles) = (vec![None; count], vec![(Role::Timeless, 0); count]);
        let mut axes = Axes { graph: graph.clone(), length, times, roles };
        let mut pending = axes.start_from_scans(graph)?;
        let mut reads: Vec<(Value, &Node)> = Vec::new();
        for node in graph.nodes() {
            reads.extend(node.operands.iter().map(|&operand| (operand, node)));
        }
        reads.sort_by_key(|read| read.0);

        while let Some(value) = pending.pop() {
            let from_here = &reads[reads.partition_point(|read| read.0 < value)..];
            let readers = from_here.iter().take_while(|read| read.0 == value).map(|read| read.1);
            for node in readers.chain(graph.producer(value)) {
                if axes.role(node) == Role::Timeless {
                    let (role, reached) = axes.pass_through(node, value).ok_or(node.results[0])?;
                    axes.record(node, role, &reached, &mut pending).ok_or(node.results[0])?;
                }
            }
        }
        // Time may also have come to a node by a second way, which its role does not cover.
        let is_covered = |node: &Node| {
            let values = node.operands.iter().chain(&node.results);
            let timed = values.filter(|&&value| axes.time(value).is_some());
            timed.count() == axes.roles[node.results[0].index()].1
        };
        let uncovered = graph.nodes().iter().find(|node| !is_covered(node));
        uncovered.map_or(Ok(axes), |node| Err(node.results[0]))
    }

    pub fn time(&self, value: Value) -> Option<Time> {
        self.times[value.index()]
    }

    pub fn role(&self, node: &Node) -> Role {
        self.roles[node.results[0].index()].0
    }

    /// The extents that a value has for another number of steps.
    pub fn extents(&self, value: Value, steps: usize) -> impl Iterator<Item = usize> {
        let time = self.time(value);
        self.graph.shape(value).iter().enumerate().map(move |(axis, &extent)| match time {
            Some(time) if time.axis == axis => (time.outer * time.inner).saturating_mul(steps),
            _ => extent,
        })
    }

    pub fn layout(&self, value: Value) -> Option<Layout> {
        let ty = self.graph.ty(value);
        let rows = self.time(value)?.rows(&ty.shape);
        Some(Layout { rows, step_bytes: ty.bytes() / rows / self.length })
    }

    /// The values to which the scans give time.
    fn start_from_scans(&mut self, graph: &Graph) -> Result<Vec<Value>, Value> {
        let mut pending = Vec::new();
        for node in graph.nodes() {
            let Op::Scan(scan) = &node.op else { continue };
            if scan.length != self.length {
                continue;
            }
            let mut stacked = scan.inputs(&node.operands).per_step;
            stacked.extend(scan.outputs(&node.results).per_step);
            let reached: Vec<_> = stacked.iter().map(|&value| (value, Time::plain(0))).collect();
            self.record(node, Role::Recurrence, &reached, &mut pending).ok_or(node.results[0])?;
        }
        Ok(pending)
    }

    fn record(
        &mut self,
        node: &Node,
        role: Role,
        reached: &[(Value, Time)],
        pending: &mut Vec<Value>,
    ) -> Option<()> {
        self.roles[node.results[0].index()] = (role, reached.len());
        for &(value, time) in reached {
            match self.times[value.index()].replace(time) {
                None if self.graph.ty(value).elements() > 0 => pending.push(value),
                Some(earlier) if earlier == time => {}
                _ => return None,
            }
        }
        Some(())
    }

    /// A node's role, and its operands and results that have time, given that `value` has.
    fn pass_through(&self, node: &Node, value: Value) -> Option<(Role, Vec<(Value, Time)>)> {
        let time = self.time(value)?;
        let here = (value, time.axis);
        let (role, group) = match &node.op {
            Op::Reshape { .. } => {
                let other =
                    if value == node.results[0] { node.operands[0] } else { node.results[0] };
                let moved = self.locate(time.rows(self.graph.shape(value)), other)?;
                return Some((Role::Stepwise, vec![(value, time), (other, moved)]));
            }
            Op::Iota { axis, .. } if *axis == time.axis && !time.is_plain() => return None,
            Op::Iota { .. } | Op::Constant(_) => (Role::Stepwise, vec![here]),
            _ => match links(&self.graph, node).into_iter().find(|group| group.contains(&here)) {
                Some(group) => (Role::Stepwise, group),
                None if time.is_plain() => self.ending(node, here)?,
                None => return None,
            },
        };
        Some((role, group.iter().map(|&(value, axis)| (value, Time { axis, ..time })).collect()))
    }

    /// The role of a node that reads time at `here` and does not pass it on, and all that it reads.
    fn ending(&self, node: &Node, here: Axis) -> Option<(Role, Vec<Axis>)> {
        let (value, axis) = here;
        let is_source = node.operands.first() == Some(&value);
        // Indices are compared as i64.
        let fits = |&index: &Value| self.graph.ty(index).dtype != DType::U64;
        let is_pick = match &node.op {
            Op::Reduce { .. } => return Some((Role::Total, vec![here])),
            Op::Dot { contract, .. } => {
                let (left, right) = (node.operands[0], node.operands[1]);
                let sides = |pair: &AxisPair| vec![(left, pair.left), (right, pair.right)];
                let pair = contract.iter().map(sides).find(|sides| sides.contains(&here))?;
                return Some((Role::Total, pair));
            }
            Op::Slice { ranges } => ranges[axis].len == 1,
            Op::DynamicSlice { shape } => shape[axis] == 1,
            Op::Gather { .. } => true,
            _ => false,
        };
        (is_pick && is_source && node.operands[1..].iter().all(fits))
            .then(|| (Role::Pick, vec![here]))
    }

    /// Where time is in a value that has `rows` elements before it, if one axis holds all of it.
    fn locate(&self, rows: usize, value: Value) -> Option<Time> {
        let mut before = 1;
        for (axis, &extent) in self.graph.shape(value).iter().enumerate() {
            let through = before * extent;
            if rows.is_multiple_of(before) && through.is_multiple_of(rows * self.length) {
                let (outer, inner) = (rows / before, through / (rows * self.length));
                return Some(Time { axis, outer, inner });
            }
            before = through;
        }
        None
    }
}
