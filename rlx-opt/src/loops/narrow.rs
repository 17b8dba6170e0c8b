//! Gives a loop or a branch only the parts of a large operand that it reads.
//!
//! ```text
//! scan(a; h; x) { h * a[0, :16] + x[:16] }   =>   scan(a[0, :16]; h; x[:, :16]) { h * r + s }
//! ```
//!
//! Views are better off inside a body, so this is only for an op whose operands must be copied to it.

use std::ops::Range;

use rlx_ir::{Builder, Graph, Node, Op, Result, SliceRange, Value};

use crate::rewrite::{Copier, everywhere};

/// Copying a smaller operand whole takes no longer than the launch that would cut it.
const LARGE_BYTES: usize = 4096;

/// Takes the shrinking views of large operands out of each chosen node that has nested graphs.
pub fn narrow_operands(graph: &Graph, is_chosen: impl Fn(&Node) -> bool) -> Result<Graph> {
    let mut out = Builder::new();
    let mut copy = Copier::with_new_inputs(graph, &mut out)?;
    for node in graph.nodes() {
        if node.op.graphs().is_empty() || !is_chosen(node) {
            copy.node(node, &mut out)?;
            continue;
        }
        let op = node.op.map_graphs(|nested| {
            everywhere(nested, &mut |site, out| narrow(site.op, site.operands, out).map(Some))
        })?;
        out.set_name(node.name.clone());
        let results = narrow(&op, &copy.all(&node.operands), &mut out)?;
        copy.bind(&node.results, &results);
    }
    copy.finish(out)
}

/// A view that one of an op's graphs takes of an input.
#[derive(Clone, Copy)]
struct Part {
    graph: usize,
    view: Value,
}

/// How an op's operands reach the inputs of its graphs.
struct Signature {
    /// The operands before those that the graphs take.
    skipped: usize,
    /// The number of leading inputs that get a whole operand, the same in every graph.
    shared: usize,
    /// The inputs that get one row of an operand at each step.
    rows: Range<usize>,
}

impl Signature {
    fn of(op: &Op, operands: usize) -> Option<Signature> {
        let (skipped, shared, rows) = match op {
            Op::Scan(scan) => (0, scan.constants, scan.constants + scan.carries..operands),
            Op::ScanBackward(sweep) => (0, sweep.forward.constants, 0..0),
            Op::While(repeat) => (0, repeat.constants, 0..0),
            Op::If(_) => (1, operands - 1, 0..0),
            _ => return None,
        };
        Some(Signature { skipped, shared, rows })
    }
}

/// Adds the node, with its operands narrowed where that makes them smaller.
fn narrow(op: &Op, operands: &[Value], out: &mut Builder) -> Result<Vec<Value>> {
    let Some(signature) = Signature::of(op, operands.len()) else {
        return out.push(op.clone(), operands);
    };
    let (graphs, name) = (op.graphs(), out.name());
    let (skipped, taken) = operands.split_at(signature.skipped);
    let mut read = vec![Vec::new(); taken.len()];
    for (position, graph) in graphs.iter().enumerate() {
        for (input, view) in narrowest_views(graph, &signature) {
            read[input].push(Part { graph: position, view });
        }
    }

    let (mut operands, mut shared) = (skipped.to_vec(), 0);
    let mut replacements = Vec::new();
    for (input, (&operand, parts)) in taken.iter().zip(read).enumerate() {
        let is_literal =
            out.producer(operand).is_some_and(|node| matches!(node.op, Op::Constant(_)));
        let bytes = parts.iter().map(|part| graphs[part.graph].ty(part.view).bytes());
        let shrinks = !parts.is_empty()
            && bytes.fold(0, usize::saturating_add)
                < graphs[0].ty(graphs[0].inputs()[input].value).bytes();
        if shrinks && !is_literal && out.ty(operand).bytes() >= LARGE_BYTES {
            let has_steps = signature.rows.contains(&input);
            for part in &parts {
                operands.push(take_outside(
                    graphs[part.graph],
                    part.view,
                    operand,
                    has_steps,
                    out,
                )?);
            }
            replacements.push(Some(parts));
        } else {
            operands.push(operand);
            replacements.push(None);
        }
        if input < signature.shared {
            shared = operands.len() - skipped.len();
        }
    }

    let mut positions = 0..graphs.len();
    let mut narrowed = op.map_graphs(|_| {
        let position = positions.next().expect("each graph is mapped once, in order");
        with_parts_as_inputs(op, position, &replacements)
    })?;
    match &mut narrowed {
        Op::Scan(scan) => scan.constants = shared,
        Op::ScanBackward(sweep) => sweep.forward.constants = shared,
        Op::While(repeat) => repeat.constants = shared,
        _ => {}
    }
    out.set_name(name);
    out.push(narrowed, &operands)
}

/// The views through which a graph reads its shared inputs and rows, each with its input's position.
/// Of a chain of views it has the smallest, which may be the input itself.
fn narrowest_views(graph: &Graph, signature: &Signature) -> Vec<(usize, Value)> {
    let mut narrowest = vec![None; graph.value_count()];
    for input in (0..signature.shared).chain(signature.rows.clone()) {
        let value = graph.inputs()[input].value;
        narrowest[value.index()] = Some((input, value));
    }
    let mut read = graph.output_values();
    for node in graph.nodes() {
        let is_followed = |&(input, _): &(usize, Value)| match node.op {
            Op::Slice { .. } => true,
            _ => node.op.is_view() && input < signature.shared,
        };
        let source = node.operands.first().and_then(|operand| narrowest[operand.index()]);
        let Some((input, smallest)) = source.filter(is_followed) else {
            read.extend(&node.operands);
            continue;
        };
        let view = node.results[0];
        let is_smaller = graph.ty(view).bytes() < graph.ty(smallest).bytes();
        narrowest[view.index()] = Some((input, if is_smaller { view } else { smallest }));
    }
    let mut views: Vec<_> = read.iter().filter_map(|value| narrowest[value.index()]).collect();
    views.sort_unstable();
    views.dedup();
    views
}

/// Repeats on `operand` the chain that leads to `view`, for all steps at once if it `has_steps`.
fn take_outside(
    graph: &Graph,
    view: Value,
    mut operand: Value,
    has_steps: bool,
    out: &mut Builder,
) -> Result<Value> {
    let chain =
        std::iter::successors(graph.producer(view), |node| graph.producer(node.operands[0]));
    for node in chain.collect::<Vec<_>>().into_iter().rev() {
        let mut op = node.op.clone();
        if let (Op::Slice { ranges }, true) = (&mut op, has_steps) {
            ranges.insert(0, SliceRange::from(0..out.shape(operand)[0]));
        }
        out.set_name(node.name.clone());
        operand = out.apply(op, &[operand])?;
    }
    Ok(operand)
}

/// One of an op's graphs, which takes the parts of each input that has them in place of that input.
fn with_parts_as_inputs(
    op: &Op,
    position: usize,
    replacements: &[Option<Vec<Part>>],
) -> Result<Graph> {
    let graphs = op.graphs();
    let (graph, mut out) = (graphs[position], Builder::new());
    let mut copy = Copier::new(graph, &[]);
    // The inputs that are replaced, and the views on the way to their parts, have no copy.
    let mut has_copy = vec![false; graph.value_count()];
    let mut bind = |original: Value, value: Value| {
        copy.bind(&[original], &[value]);
        has_copy[original.index()] = true;
    };
    for (input, port) in graph.inputs().iter().enumerate() {
        let Some(Some(parts)) = replacements.get(input) else {
            bind(port.value, out.input(&port.name, graph.ty(port.value).clone())?);
            continue;
        };
        for part in parts {
            let value = out.input("", graphs[part.graph].ty(part.view).clone())?;
            if part.graph == position {
                bind(part.view, value);
            }
        }
    }
    for node in graph.nodes() {
        let is_part = node.results.iter().any(|result| has_copy[result.index()]);
        if !is_part && node.operands.iter().all(|operand| has_copy[operand.index()]) {
            copy.node(node, &mut out)?;
            node.results.iter().for_each(|result| has_copy[result.index()] = true);
        }
    }
    copy.finish(out)
}
