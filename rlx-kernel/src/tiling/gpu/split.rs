//! Takes a nest apart into several that run one after another, through temporary buffers.
//!
//!     y = f(g(x))               =>   t = g(x);  y = f(t)
//!     y = f(sum(x[0..1030]))    =>   t[p] = sum(x[256p..256p + 256]);  t[4] = sum(x[1024..]);  y = f(sum(t))

use rlx_ir::{DType, TensorType};

use crate::lowering::Lowering;
use crate::nest::{self, Affine, Nest, Term, TermId, TermKind, Var, Write, points};
use crate::schedule::BufferId;

/// Parts that start at multiples of this are aligned for any type's widest load.
const ALIGNED_PART: usize = 16;

/// Two nests, each with half of the writes.
pub(super) fn by_writes(nest: &Nest) -> Vec<Nest> {
    let halves = nest.writes.chunks(nest.writes.len().div_ceil(2));
    halves.map(|writes| pruned(Nest { writes: writes.to_vec(), ..nest.clone() })).collect()
}

impl Lowering<'_> {
    /// A nest that stores one term, and then the rest, which reads it.
    pub(super) fn split_at_term(&mut self, nest: &Nest, id: TermId) -> Vec<Nest> {
        let axes = free_vars(nest, id);
        let Some(buffer) = self.temporary_for(nest, nest.terms[id].dtype, &axes) else {
            return self.halves(nest);
        };
        let mut rest = nest.clone();
        rest.terms[id].kind = TermKind::Read(buffer, row_major(&axes));
        vec![storing(nest, id, buffer, axes), pruned(rest)]
    }

    /// Takes a nest's reduction in about so many parts. If it has several, the first is set apart.
    /// The loop has at least four points.
    pub(super) fn split_reduction(&mut self, nest: &Nest, parts: usize) -> Vec<Nest> {
        let mut sums = (0..nest.terms.len()).filter(|&id| nest.terms[id].kind.is_reduction());
        let id = sums.next().expect("only a nest with a reduction has parts");
        if sums.next().is_some() {
            return self.split_at_term(nest, id);
        }
        let Term { dtype, kind: TermKind::Reduce { op, over, initial, .. } } = nest.terms[id]
        else {
            unreachable!("the term is a reduction")
        };
        let cut = Cut::new(&nest.loops[over], parts);
        let part = self.vars.fresh(cut.whole + usize::from(cut.rest > 0));
        let second_loop = [&nest.loops[over][..cut.position], &[part]].concat();
        let axes = [second_loop.clone(), free_vars(nest, id)].concat();
        let Some(buffer) = self.temporary_for(nest, dtype, &axes) else { return self.halves(nest) };

        let mut first_stage = storing(nest, id, buffer, axes.clone());
        first_stage.ops.push("partial");
        let var = nest.loops[over][cut.position];
        let mut nests = Vec::new();
        for (first, count, len) in [(0, cut.whole, cut.group), (cut.whole, 1, cut.rest)] {
            if count * len > 0 {
                let mut own = first_stage.clone();
                let (number, step) = (self.vars.fresh(count), self.vars.fresh(len));
                let position = Affine::from(number) + first as i64;
                own.replace(part, &proper(&[number]), &position);
                own.replace(
                    var,
                    &proper(&[step]),
                    &(position * cut.group as i64 + Affine::from(step)),
                );
                nests.push(own);
            }
        }

        let mut last = nest.clone();
        last.terms.push(Term { dtype, kind: TermKind::Read(buffer, row_major(&axes)) });
        last.terms[id].kind = TermKind::Reduce { op, over, body: nest.terms.len(), initial };
        last.loops[over] = proper(&second_loop);
        nests.push(pruned(last));
        nests
    }

    /// A buffer with an element for each point, unless that is too large and the nest can be halved.
    fn temporary_for(&mut self, nest: &Nest, dtype: DType, axes: &[Var]) -> Option<BufferId> {
        let bytes = points(axes).saturating_mul(dtype.size());
        let fits = bytes <= self.largest_buffer && points(axes) <= i32::MAX as usize / 2;
        let ty = TensorType::new(dtype, [points(axes)]);
        (fits || nest.axes.is_empty()).then(|| self.memory.temporary(&ty).buffer)
    }

    /// The nest on each half of its longest axis.
    fn halves(&mut self, nest: &Nest) -> Vec<Nest> {
        let axis = *nest.axes.iter().max_by_key(|axis| axis.extent).expect("it has an axis");
        let half = |range: std::ops::Range<usize>| {
            let (mut own, var) = (nest.clone(), self.vars.fresh(range.len()));
            own.replace(axis, &proper(&[var]), &(Affine::from(var) + range.start as i64));
            own
        };
        [0..axis.extent / 2, axis.extent / 2..axis.extent].map(half).into()
    }
}

/// Where a loop is cut. The first stage takes the variables after `position`, and some of the one
/// there: `whole` groups of `group`, and then the `rest`. Each part has at least two elements.
struct Cut {
    position: usize,
    group: usize,
    whole: usize,
    rest: usize,
}

impl Cut {
    fn new(vars: &[Var], parts: usize) -> Cut {
        let longest = points(vars).div_ceil(parts).clamp(2, points(vars) / 2);
        let position = (0..vars.len()).rfind(|&position| points(&vars[position..]) > longest);
        let position = position.expect("the whole loop is longer than a part");
        let (extent, inner) = (vars[position].extent, points(&vars[position + 1..]));
        let most = longest / inner;
        let unit = if inner == 1 && most >= 4 * ALIGNED_PART { ALIGNED_PART } else { 1 };
        // A group that divides the extent saves the launch for the rest.
        let mut groups = (most / 2 + 1..=most).rev().filter(|group| group % unit == 0);
        let group = groups.find(|group| extent % group == 0).unwrap_or(most - most % unit);
        let whole = extent / group - usize::from(extent % group * inner == 1);
        Cut { position, group, whole, rest: extent - whole * group }
    }
}

/// The variables that a term depends on, less those that it reduces over.
fn free_vars(nest: &Nest, id: TermId) -> Vec<Var> {
    let needed = nest.terms.iter().zip(nest.needed_for(id)).filter(|term| term.1);
    let used: Vec<Var> =
        needed.filter_map(|term| term.0.kind.index()).flat_map(Affine::vars).collect();
    let around = nest.dependences()[id].inside.map_or(&[][..], |over| &nest.loops[over]);
    nest.axes.iter().chain(around).copied().filter(|var| used.contains(var)).collect()
}

/// A nest over these axes, which may come from the loops, that stores one term in a whole buffer.
fn storing(nest: &Nest, value: TermId, buffer: BufferId, axes: Vec<Var>) -> Nest {
    let writes = vec![Write { buffer, index: row_major(&axes), value, guard: None }];
    let mut own = Nest { axes, writes, ordered: Vec::new(), ..nest.clone() };
    own.loops.iter_mut().for_each(|vars| vars.retain(|var| !own.axes.contains(var)));
    pruned(own)
}

/// The nest without the terms that no write needs, and with no variables in their loops.
pub(crate) fn pruned(mut nest: Nest) -> Nest {
    let terms = std::mem::take(&mut nest.terms);
    nest.collect_terms(&|id| &terms[id]);
    for (position, vars) in nest.loops.iter_mut().enumerate() {
        let runs =
            |term: &Term| matches!(term.kind, TermKind::Reduce { over, .. } if over == position);
        if !nest.terms.iter().any(runs) {
            vars.clear();
        }
    }
    nest
}

fn row_major(axes: &[Var]) -> Affine {
    let shape: Vec<usize> = axes.iter().map(|axis| axis.extent).collect();
    let index: Vec<Affine> = axes.iter().map(|&axis| axis.into()).collect();
    nest::row_major(&index, &shape)
}

/// The variables that take more than one value.
fn proper(vars: &[Var]) -> Vec<Var> {
    vars.iter().copied().filter(|var| var.extent > 1).collect()
}
