//! The formula for one element of each op, in terms of elements of its operands.

use rlx_ir::{
    BinaryOp, DType, Graph, Node, Op, Padding, ReduceOp, Result, Tensor, Value, WindowStep,
};

use super::Fuser;
use super::draft::Request;
use super::views::operand_index;
use crate::nest::{Affine, Atom, Term, TermId, TermKind};

impl Fuser<'_, '_> {
    /// Fills a hole with a node's formula, which leaves holes for its operands.
    pub(super) fn expand(&mut self, node: &Node, request: &Request) -> Result<()> {
        let depth = self.draft_of(request).depth(request.term) + usize::from(!node.op.is_view());
        let term = Formula { fuser: self, entry: request.entry, depth }.of(node, &request.index)?;
        let draft = self.draft_mut(request.entry);
        draft.define_as(request.term, term);
        if !node.op.is_view() {
            draft.nest.ops.push(node.op.name());
        }
        Ok(())
    }
}

/// Adds terms to one nest.
pub(super) struct Formula<'f, 'a, 'l> {
    pub fuser: &'f mut Fuser<'a, 'l>,
    pub entry: usize,
    pub depth: usize,
}

impl Formula<'_, '_, '_> {
    fn of(&mut self, node: &Node, index: &[Affine]) -> Result<TermId> {
        let (graph, operands) = (self.fuser.graph, &node.operands[..]);
        let ty = graph.ty(node.results[0]);
        if let Some(extents) = graph.reduced_extents(node) {
            return self.reduction(node, &extents, index);
        }
        Ok(match &node.op {
            op if op.is_view() => self.element(operands[0], operand_index(graph, node, index)),
            op if op.is_elementwise() => {
                let terms = operands.iter().map(|&x| self.element(x, index.to_vec())).collect();
                self.term(ty.dtype, TermKind::Apply(op.clone(), terms))
            }
            Op::Iota { axis, .. } => self.term(ty.dtype, TermKind::Position(index[*axis].clone())),
            Op::Concat { axis } => self.concat(operands, *axis, index.to_vec()),
            Op::Pad { padding } => self.pad(operands[0], operands[1], padding, index),
            Op::DynamicSlice { shape } => {
                let corner = self.corner(operands[0], shape, &operands[1..]);
                let index = corner.into_iter().zip(index).map(|(start, i)| start + i.clone());
                self.element(operands[0], index.collect())
            }
            Op::Gather { batch } => {
                let (index, _) = self.indexed(&node.op, operands[0], *batch, &operands[1..], index);
                self.element(operands[0], index)
            }
            other => unreachable!("{} has no formula", other.name()),
        })
    }

    pub fn element(&mut self, value: Value, index: Vec<Affine>) -> TermId {
        self.fuser.request(self.entry, value, index, self.depth)
    }

    pub fn term(&mut self, dtype: DType, kind: TermKind) -> TermId {
        self.fuser.draft_mut(self.entry).add(Term { dtype, kind })
    }

    /// Where a block of `shape` begins in `whole`, clamped so that it fits.
    pub fn corner(&mut self, whole: Value, shape: &[usize], starts: &[Value]) -> Vec<Affine> {
        let room =
            self.fuser.graph.shape(whole).iter().zip(shape).map(|(all, part)| all - part + 1);
        let clamped =
            |(&start, extent)| Atom::Data { term: self.element(start, Vec::new()), extent }.into();
        starts.iter().zip(room).map(clamped).collect()
    }

    /// The index in `x` that a gather reads for its element at `index`, and the terms that it took
    /// from the data, each with the extent that it is clamped to.
    pub fn indexed(
        &mut self,
        op: &Op,
        x: Value,
        batch: usize,
        indices: &[Value],
        index: &[Affine],
    ) -> (Vec<Affine>, Vec<(TermId, usize)>) {
        let graph = self.fuser.graph;
        let (listed, trailing) = index.split_at(graph.ty(indices[0]).rank());
        let mut terms = Vec::new();
        for (&list, &extent) in indices.iter().zip(&graph.shape(x)[batch..]) {
            let (term, dtype) = (self.element(list, listed.to_vec()), graph.ty(list).dtype);
            // A scatter drops a negative index wherever it is clamped to, and one bound is cheaper than two.
            let read_as = match op {
                Op::Scatter { .. } if dtype == DType::I64 => DType::U64,
                Op::Scatter { .. } if dtype == DType::I32 && i32::try_from(extent).is_ok() => {
                    DType::U32
                }
                _ => dtype,
            };
            terms.push((self.convert(term, dtype, read_as), extent));
        }
        let picked: Vec<Affine> =
            terms.iter().map(|&(term, extent)| Atom::Data { term, extent }.into()).collect();
        ([&index[..batch], &picked, trailing].concat(), terms)
    }

    /// Builds only the sides that `index` can reach.
    fn choose(
        &mut self,
        dtype: DType,
        (index, bound): (Affine, usize),
        below: impl FnOnce(&mut Self) -> TermId,
        above: impl FnOnce(&mut Self) -> TermId,
    ) -> TermId {
        let bound = bound as i64;
        if *index.range().end() < bound {
            below(self)
        } else if *index.range().start() >= bound {
            above(self)
        } else {
            let (below, above) = (below(self), above(self));
            self.term(dtype, TermKind::Choose { index, bound, below, above })
        }
    }

    fn concat(&mut self, parts: &[Value], axis: usize, index: Vec<Affine>) -> TermId {
        let graph = self.fuser.graph;
        let parts: Vec<Value> =
            parts.iter().copied().filter(|&part| graph.shape(part)[axis] > 0).collect();
        let (first, ty) = (parts[0], graph.ty(parts[0]));
        if parts.len() == 1 {
            return self.element(first, index);
        }
        let mut later = index.clone();
        later[axis] = later[axis].clone() - ty.shape[axis] as i64;
        let test = (index[axis].clone(), ty.shape[axis]);
        self.choose(
            ty.dtype,
            test,
            |f| f.element(first, index),
            |f| f.concat(&parts[1..], axis, later),
        )
    }

    fn pad(&mut self, x: Value, fill: Value, padding: &[Padding], index: &[Affine]) -> TermId {
        let ty = self.fuser.graph.ty(x);
        let fill = self.element(fill, Vec::new());
        if ty.elements() == 0 {
            return fill;
        }
        let mut inner = Vec::new();
        // Each is an index, a bound, and whether the element is below the bound.
        let mut tests = Vec::new();
        for ((index, padding), &extent) in index.iter().zip(padding).zip(&ty.shape) {
            let step = if extent > 1 { padding.between + 1 } else { 1 };
            let shifted = index.clone() - padding.before as i64;
            tests.push((index.clone(), padding.before, false));
            tests.push((index.clone(), padding.before + (extent - 1) * step + 1, true));
            tests.push((shifted.remainder(step as i64), 1, true));
            inner.push(shifted.quotient(step as i64));
        }
        let element = self.element(x, inner);
        tests.into_iter().fold(element, |term, (index, bound, is_below)| {
            let (below, above) = if is_below { (term, fill) } else { (fill, term) };
            self.choose(ty.dtype, (index, bound), |_| below, |_| above)
        })
    }

    fn reduction(&mut self, node: &Node, extents: &[usize], index: &[Affine]) -> Result<TermId> {
        let (value, graph) = (node.results[0], self.fuser.graph);
        let dtype = graph.ty(value).dtype;
        let op = match node.op {
            Op::Reduce { op, .. } | Op::WindowReduce { op, .. } => op,
            _ => ReduceOp::Sum,
        };
        if extents.contains(&0) {
            let identity = Tensor::from_f64(dtype, [], &[op.identity(dtype)])?;
            let place = self.fuser.lowering.memory.constant(&identity);
            return Ok(self.term(dtype, TermKind::Read(place.buffer, place.start)));
        }
        let mut vars = std::mem::take(&mut self.fuser.lowering.vars);
        let (over, inner) = self.fuser.draft_mut(self.entry).reduction(value, extents, &mut vars);
        self.fuser.lowering.vars = vars;

        // Registers hold the narrow types widened already, so a sum needs no rounding until its end.
        let wide = crate::ir::Scalar::holding(dtype).dtype();
        let indices = reduction_indices(graph, node, index, &inner);
        let factors: Vec<TermId> =
            node.operands.iter().zip(indices).map(|(&x, i)| self.element(x, i)).collect();
        let factors: Vec<TermId> =
            factors.into_iter().map(|x| self.convert(x, dtype, wide)).collect();
        let mut total = match factors[..] {
            [only] => only,
            _ => self.term(wide, TermKind::Apply(Op::Binary(BinaryOp::Mul), factors)),
        };
        if extents.iter().any(|&extent| extent > 1) {
            total = self.term(wide, TermKind::Reduce { op, over, body: total, initial: None });
        }
        Ok(self.convert(total, wide, dtype))
    }

    fn convert(&mut self, term: TermId, from: DType, to: DType) -> TermId {
        if from == to { term } else { self.term(to, TermKind::Apply(Op::Convert(to), vec![term])) }
    }
}

/// The index in each operand of a reduction, for its element at `index` and the step at `inner`.
fn reduction_indices(
    graph: &Graph,
    node: &Node,
    index: &[Affine],
    inner: &[Affine],
) -> Vec<Vec<Affine>> {
    let rank = |operand: usize| graph.ty(node.operands[operand]).rank();
    // Puts the given indices on their axes, and the next of `rest` on each other axis.
    let arrange = |rank: usize,
                   given: Vec<(usize, &Affine)>,
                   rest: &mut dyn Iterator<Item = &Affine>| {
        let along = |axis| {
            given.iter().find(|g| g.0 == axis).map(|g| g.1.clone()).or_else(|| rest.next().cloned())
        };
        (0..rank).filter_map(along).collect::<Vec<Affine>>()
    };
    let slide = |index: &[Affine], taps: &[Affine], steps: &[WindowStep]| -> Vec<Affine> {
        let along = |((i, k), step): ((&Affine, &Affine), &WindowStep)| {
            i.clone() * step.stride as i64 + k.clone() * step.dilation as i64
        };
        index.iter().zip(taps).zip(steps).map(along).collect()
    };
    match &node.op {
        Op::Reduce { axes, .. } => {
            vec![arrange(rank(0), axes.iter().copied().zip(inner).collect(), &mut index.iter())]
        }
        Op::Dot { batch, contract } => {
            let paired = || batch.iter().zip(index).chain(contract.iter().zip(inner));
            let mut free = index[batch.len()..].iter();
            let left =
                arrange(rank(0), paired().map(|(pair, i)| (pair.left, i)).collect(), &mut free);
            let right =
                arrange(rank(1), paired().map(|(pair, i)| (pair.right, i)).collect(), &mut free);
            vec![left, right]
        }
        Op::Convolution { groups, steps } => {
            let weights = graph.shape(node.operands[1]);
            let group = if *groups == 1 {
                Affine::default()
            } else {
                index[1].quotient((weights[0] / groups) as i64)
            };
            let channel = group * weights[1] as i64 + inner[0].clone();
            let x = [vec![index[0].clone(), channel], slide(&index[2..], &inner[1..], steps)];
            vec![x.concat(), [&index[1..2], inner].concat()]
        }
        Op::WindowReduce { steps, .. } => vec![slide(index, inner, steps)],
        other => unreachable!("{} is not a reduction", other.name()),
    }
}
