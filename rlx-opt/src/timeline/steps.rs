//! Turns a graph that walks a sequence inside out: the carries become state, and it takes a few steps.
//!
//!     h, ys = scan(h0; x[1000] @ w); sum(ys)
//!         =>   start: h0, 0      step(x; h, s): next, y = body(h, x @ w); s + y

use rlx_ir::{
    Builder, DType, Direction, Error, Graph, Name, Node, Op, ReduceOp, Result, Scan, Tensor,
    TensorType, Value, interpret,
};

use super::axes::{Axes, Role};
use crate::lanes::resize;
use crate::rewrite::{Copier, ValueSet, downstream, finish_body, upstream};

const MIXES: &str = "it mixes the steps in another way than through a scan's carry";

/// A graph in which no step depends on a later one.
#[derive(Debug)]
pub struct Causal {
    axes: Axes,
}

/// What a stream runs in place of a [`Causal`] graph.
#[derive(Debug)]
pub struct Steps {
    /// It takes the inputs and then the state, and gives the outputs and then the next state. An
    /// output that has no time is computed from the steps so far.
    pub step: Graph,
    /// It takes the inputs, reads only the fixed ones, and gives the first state.
    pub start: Graph,
    /// The name of each tensor of the state.
    pub names: Vec<Name>,
}

/// The one step that a node reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Picked {
    First,
    Last,
}

impl Causal {
    /// Takes the steps of every outermost scan of this length, at least 2, to be time. An error names
    /// the first node that a stream cannot run.
    pub fn of(graph: &Graph, length: usize) -> Result<Causal> {
        let blocker = |value| graph.producer(value).expect("time is stopped by a node");
        let axes = Axes::follow(graph, length).map_err(|value| refusal(blocker(value), MIXES))?;
        let mut at_end = ValueSet::new(graph, []);
        for node in graph.nodes() {
            let (role, reads_end) = (axes.role(node), at_end.any(&node.operands));
            let ends = match (role, &node.op) {
                (Role::Timeless, _) => reads_end,
                _ if reads_end => {
                    let why = "each of its steps needs a value that is known only after the last";
                    return Err(refusal(node, why));
                }
                (Role::Recurrence, Op::Scan(Scan { direction: Direction::Reverse, .. })) => {
                    return Err(refusal(node, "it runs backwards, so a step needs the later ones"));
                }
                (_, Op::Constant(_)) => {
                    let why = "it has a value for each step, and a stream has no last step";
                    return Err(refusal(node, why));
                }
                (Role::Pick, _) => picked(&axes, node)? == Picked::Last,
                _ => true,
            };
            at_end.extend(node.results.iter().copied().filter(|&v| ends && axes.time(v).is_none()));
        }
        Ok(Causal { axes })
    }

    /// The axis of a value that holds time.
    pub fn time_axis(&self, value: Value) -> Option<usize> {
        self.axes.time(value).map(|time| time.axis)
    }

    /// The shape of a value for so many steps. With none, that is one step, with no axis for it.
    pub fn shape(&self, value: Value, steps: Option<usize>) -> Vec<usize> {
        let mut shape: Vec<usize> = self.axes.extents(value, steps.unwrap_or(1)).collect();
        if let Some(axis) = self.time_axis(value).filter(|&a| steps.is_none() && shape[a] == 1) {
            shape.remove(axis);
        }
        shape
    }

    /// For each input, whether it does nothing but give carries their first values.
    pub fn only_starts(&self) -> Vec<bool> {
        let graph = &self.axes.graph;
        let mut read = ValueSet::new(graph, graph.output_values());
        for node in graph.nodes().iter().rev() {
            match (self.axes.role(node), &node.op) {
                (Role::Recurrence, Op::Scan(scan)) => {
                    let inputs = scan.inputs(&node.operands);
                    read.extend(inputs.constants.into_iter().chain(inputs.per_step));
                }
                _ if read.has(node) => read.extend(node.operands.iter().copied()),
                _ => {}
            }
        }
        let used = upstream(graph, graph.output_values());
        let only_starts = |input| used[input] && !read[input] && self.time_axis(input).is_none();
        graph.input_values().into_iter().map(only_starts).collect()
    }

    /// The graphs for so many steps at a time, as in [`shape`](Causal::shape). An input is fixed if it
    /// is known before the first step, and never changes.
    pub fn steps(&self, steps: Option<usize>, is_fixed: impl Fn(&Name) -> bool) -> Result<Steps> {
        let (axes, graph) = (&self.axes, &self.axes.graph);
        let fed = graph.inputs().iter().filter(|port| !is_fixed(&port.name)).map(|port| port.value);
        let timed = graph.values().filter(|&value| axes.time(value).is_some());
        let mut start = Builder::new();
        let mut turner = Turner {
            changing: downstream(graph, fed.chain(timed)),
            count: steps.unwrap_or(1),
            out: Builder::new(),
            copy: Copier::new(graph, &[]),
            at_start: Copier::with_new_inputs(graph, &mut start)?,
            state: Vec::new(),
            started: None,
            position: None,
            axes,
            start,
        };
        turner.at_start.nodes(&mut turner.start, |_| true)?;
        for port in graph.inputs() {
            let ty = TensorType::new(graph.ty(port.value).dtype, self.shape(port.value, steps));
            let input = turner.out.input(&port.name, ty)?;
            let input = turner.out.reshape(input, &turner.shape(port.value))?;
            turner.copy.bind(&[port.value], &[input]);
        }
        graph.nodes().iter().try_for_each(|node| turner.node(node))?;

        let Turner { mut out, copy, start, state, .. } = turner;
        out.set_name("");
        let mut outputs = Vec::new();
        for port in graph.outputs() {
            let value = out.reshape(copy.get(port.value), &self.shape(port.value, steps))?;
            outputs.push((port.name.clone(), value));
        }
        outputs.extend(state.iter().map(|kept| (kept.name.clone(), kept.next)));
        Ok(Steps {
            step: out.finish(outputs)?,
            start: finish_body(start, state.iter().map(|kept| kept.first).collect())?,
            names: state.into_iter().map(|kept| kept.name).collect(),
        })
    }
}

fn refusal(node: &Node, why: &str) -> Error {
    let problem = format!("it cannot run in a stream: {why}");
    Error::Node { op: node.op.name(), name: node.name.clone(), problem }
}

/// The position among a pick's operands of its index along time, unless it is a slice.
fn index_position(node: &Node, axis: usize) -> Option<usize> {
    match node.op {
        Op::Slice { .. } => None,
        Op::Gather { batch } => Some(1 + axis - batch),
        _ => Some(1 + axis),
    }
}

fn picked(axes: &Axes, node: &Node) -> Result<Picked> {
    let axis = axes.time(node.operands[0]).expect("a pick reads time").axis;
    let indices = match (&node.op, index_position(node, axis)) {
        (Op::Slice { ranges }, _) => Some(vec![ranges[axis].start as i64]),
        (_, position) => constant(&axes.graph, node.operands[position.expect("it has an index")])?
            .map(|indices| indices.to_i64()),
    };
    match indices {
        Some(indices) if indices.iter().all(|&i| i >= axes.length as i64 - 1) => Ok(Picked::Last),
        Some(indices) if indices.iter().all(|&i| i <= 0) => Ok(Picked::First),
        _ => Err(refusal(node, "it picks a step that is neither the first nor the last")),
    }
}

/// A value that depends on no input and on no loop.
fn constant(graph: &Graph, value: Value) -> Result<Option<Tensor>> {
    let sources = upstream(graph, [value]);
    let is_loop = |node: &Node| sources.has(node) && !node.op.graphs().is_empty();
    if sources.any(&graph.input_values()) || graph.nodes().iter().any(is_loop) {
        return Ok(None);
    }
    let (mut out, mut copy) = (Builder::new(), Copier::new(graph, &[]));
    copy.nodes(&mut out, |node| sources.has(node))?;
    Ok(interpret(&finish_body(out, vec![copy.get(value)])?, &[])?.pop())
}

/// One tensor of the state.
struct Kept {
    name: Name,
    /// In the graph of the start.
    first: Value,
    /// In that of the step. It is the present value until the next is known.
    next: Value,
}

/// Both graphs, while they are built.
struct Turner<'g> {
    axes: &'g Axes,
    /// What is not known before the first step.
    changing: ValueSet,
    /// The steps that are taken at a time.
    count: usize,
    out: Builder,
    copy: Copier<'g>,
    start: Builder,
    at_start: Copier<'g>,
    state: Vec<Kept>,
    /// Whether a step has been taken, and how many have, once a node has needed to know.
    started: Option<Value>,
    position: Option<Value>,
}

impl Turner<'_> {
    fn node(&mut self, node: &Node) -> Result<()> {
        self.out.set_name(node.name.clone());
        let (operands, result) = (self.copy.all(&node.operands), node.results[0]);
        let results = match (self.axes.role(node), &node.op) {
            (Role::Timeless, op) => self.out.push(op.clone(), &operands)?,
            (Role::Recurrence, Op::Scan(scan)) => self.recurrence(node, scan)?,
            (Role::Total, _) => vec![self.total(node, &operands)?],
            (Role::Pick, _) => vec![self.pick(node, operands)?],
            (_, &Op::Iota { axis, .. }) => vec![self.iota(result, axis)?],
            (_, op) => {
                let mut op = op.clone();
                resize(&mut op, || self.shape(result));
                self.out.push(op, &operands)?
            }
        };
        self.copy.bind(&node.results, &results);
        Ok(())
    }

    fn recurrence(&mut self, node: &Node, scan: &Scan) -> Result<Vec<Value>> {
        let (graph, mut places) = (&self.axes.graph, Vec::new());
        let mut inputs = scan.inputs(&self.copy.all(&node.operands));
        let ends = scan.inputs(&node.operands).carries.into_iter().zip(&node.results);
        for ((initial, &last), carry) in ends.zip(&mut inputs.carries) {
            let input = graph.inputs().iter().find(|port| port.value == initial);
            let port = input.or(graph.outputs().iter().find(|port| port.value == last));
            let name = port.map_or("carry", |port| &port.name);
            let place;
            if self.changing[initial] {
                let (started, kept) =
                    (self.started()?, self.keep_full(name, graph.ty(initial), 0.0)?);
                (place, *carry) = (kept.0, self.out.select(started, kept.1, *carry)?);
            } else {
                (place, *carry) = self.keep(name, self.at_start.get(initial))?;
            }
            places.push(place);
        }
        let scan = Scan { length: self.count, ..scan.clone() };
        let results = self.out.push(Op::Scan(scan), &inputs.flatten())?;
        places.into_iter().zip(&results).for_each(|(place, &next)| self.state[place].next = next);
        Ok(results)
    }

    /// Floats are kept as f64, so that rounding does not add up over the steps.
    fn total(&mut self, node: &Node, operands: &[Value]) -> Result<Value> {
        let reduction = if let Op::Reduce { op, .. } = node.op { op } else { ReduceOp::Sum };
        let ty = self.axes.graph.ty(node.results[0]);
        let rounds = ty.dtype.is_float() && matches!(reduction, ReduceOp::Sum | ReduceOp::Product);
        let wide = TensorType::new(if rounds { DType::F64 } else { ty.dtype }, &*ty.shape);
        let widen = |&operand: &Value| self.out.convert(operand, ty.dtype.accumulator());
        let operands = operands.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let part = self.out.apply(node.op.clone(), &operands)?;
        let part = self.out.convert(part, wide.dtype)?;
        let (place, so_far) = self.keep_full("total", &wide, reduction.identity(wide.dtype))?;
        self.state[place].next = self.out.binary(reduction.binary(), so_far, part)?;
        self.out.convert(self.state[place].next, ty.dtype)
    }

    fn pick(&mut self, node: &Node, mut operands: Vec<Value>) -> Result<Value> {
        let (which, mut op) = (picked(self.axes, node)?, node.op.clone());
        let axis = self.axes.time(node.operands[0]).expect("a pick reads time").axis;
        let step = if which == Picked::Last { self.count - 1 } else { 0 };
        if let Op::Slice { ranges } = &mut op {
            ranges[axis] = (step..step + 1).into();
        }
        if let Some(position) = index_position(node, axis) {
            let ty = TensorType::new(DType::I32, self.out.shape(operands[position]));
            operands[position] = self.out.full(ty, step as f64)?;
        }
        let here = self.out.apply(op, &operands)?;
        if which == Picked::Last {
            return Ok(here);
        }
        let started = self.started()?;
        let (place, held) = self.keep_full("first", self.axes.graph.ty(node.results[0]), 0.0)?;
        self.state[place].next = self.out.select(started, held, here)?;
        Ok(self.state[place].next)
    }

    fn iota(&mut self, result: Value, axis: usize) -> Result<Value> {
        let (dtype, shape) = (self.axes.graph.ty(result).dtype, self.shape(result));
        if self.axes.time(result).is_none_or(|time| time.axis != axis) {
            return self.out.iota(TensorType::new(dtype, shape), axis);
        }
        let position = match self.position {
            Some(position) => position,
            None => {
                let (place, taken) =
                    self.keep_full("steps", &TensorType::new(DType::I64, []), 0.0)?;
                let count = self.out.scalar(DType::I64, self.count as f64);
                self.state[place].next = self.out.add(taken, count)?;
                *self.position.insert(taken)
            }
        };
        let indices = self.out.iota(TensorType::new(DType::I64, shape), axis)?;
        let indices = self.out.add(indices, position)?;
        self.out.convert(indices, dtype)
    }

    fn started(&mut self) -> Result<Value> {
        if let Some(started) = self.started {
            return Ok(started);
        }
        let (place, started) = self.keep_full("started", &TensorType::new(DType::Bool, []), 0.0)?;
        self.state[place].next = self.out.scalar(DType::Bool, 1.0);
        Ok(*self.started.insert(started))
    }

    fn keep_full(&mut self, name: &str, ty: &TensorType, first: f64) -> Result<(usize, Value)> {
        let first = self.start.full(ty.clone(), first)?;
        self.keep(name, first)
    }

    /// Adds a tensor to the state, and gives its position and its present value. A name that is taken
    /// gets that position after it.
    fn keep(&mut self, name: &str, first: Value) -> Result<(usize, Value)> {
        let (place, mut name) = (self.state.len(), name.to_owned());
        while self.state.iter().any(|kept| *kept.name == name) {
            name = format!("{name}.{place}");
        }
        let present = self.out.input(&name, self.start.ty(first).clone())?;
        self.state.push(Kept { name: name.into(), first, next: present });
        Ok((place, present))
    }

    fn shape(&self, value: Value) -> Vec<usize> {
        self.axes.extents(value, self.count).collect()
    }
}
