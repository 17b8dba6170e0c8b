//! Keeps each launch within a GPU's limits: its bindings, and the iterations of one thread.
//!
//! Of those iterations, an eighth are for the loops within math functions, once through the
//! formula, and a half for the reduction loops with all that is in them.

use std::collections::BTreeSet;

use rlx_ir::{BinaryOp, DType, Op, UnaryOp};

use super::{Grid, power_within};
use crate::element;
use crate::lowering::{DOT_BLOCK, Lowering, REDUCE_BLOCK};
use crate::nest::{Nest, Term, TermId, TermKind, points};
use crate::schedule::BufferId;
use crate::target::GpuTarget;

/// Bounds the instructions in the copies of one formula, and so the time to compile them.
const MOST_INSTRUCTIONS: usize = 4096;
/// With the tests that end them, nested loops of two steps count each element this often.
const TESTS_PER_ELEMENT: usize = 2;

/// The iterations that computing a term once may take, with a few to spare for entering its loop.
pub(crate) fn math_steps(term: &Term) -> usize {
    let TermKind::Apply(op, _) = &term.kind else { return 0 };
    match op {
        Op::Unary(UnaryOp::Sin | UnaryOp::Cos) => 8,
        Op::Binary(BinaryOp::Rem) if term.dtype == DType::F64 => 192,
        Op::Binary(BinaryOp::Rem) if term.dtype.is_float() => 36,
        Op::Binary(BinaryOp::Pow) if !term.dtype.is_float() => 8 * term.dtype.size() + 4,
        _ => 0,
    }
}

fn math_budget(gpu: GpuTarget) -> usize {
    gpu.thread_iterations / 8
}

/// The most copies of a nest's formula that one thread may have: a power of two.
pub(super) fn most_copies(nest: &Nest, gpu: GpuTarget) -> usize {
    let instructions = nest.terms.iter().map(|term| match &term.kind {
        TermKind::Apply(op, _) => element::cost(op, term.dtype),
        _ => 1,
    });
    let steps: usize = nest.terms.iter().map(math_steps).sum();
    let by_size = MOST_INSTRUCTIONS / instructions.sum::<usize>().max(1);
    power_within(by_size.min(math_budget(gpu) / steps.max(1)))
}

/// The parts that a nest's reductions must be taken in, so that each thread finishes, and no
/// running result takes so many elements that its error grows.
pub(super) fn fewest_parts(nest: &Nest, grid: Grid, gpu: GpuTarget) -> usize {
    let dependences = nest.dependences();
    let mut per_element = vec![TESTS_PER_ELEMENT; nest.loops.len()];
    let mut for_accuracy = 1;
    for (term, dependence) in nest.terms.iter().zip(dependences) {
        if let Some(over) = dependence.inside {
            per_element[over] += math_steps(term) * grid.copies();
        }
        if let TermKind::Reduce { over, body, .. } = term.kind {
            let is_dot =
                matches!(nest.terms[body].kind, TermKind::Apply(Op::Binary(BinaryOp::Mul), _));
            let block = grid.sums.step() * if is_dot { DOT_BLOCK } else { REDUCE_BLOCK };
            for_accuracy = points(&nest.loops[over]).div_ceil(block).max(for_accuracy);
        }
    }
    let elements = nest.loops.iter().map(|vars| points(vars).div_ceil(grid.sums.width()));
    let iterations: usize = elements.zip(per_element).map(|(count, each)| count * each).sum();
    iterations.div_ceil((gpu.thread_iterations / 2).max(1)).max(for_accuracy)
}

/// What some terms take, each counted once.
#[derive(Clone, Default)]
struct Needs {
    buffers: BTreeSet<BufferId>,
    /// Each term that has a loop within it, with that loop's steps.
    loops: BTreeSet<(TermId, usize)>,
}

impl Needs {
    fn add(&mut self, other: &Needs) {
        self.buffers.extend(&other.buffers);
        self.loops.extend(&other.loops);
    }

    fn steps(&self) -> usize {
        self.loops.iter().map(|own| own.1).sum()
    }

    /// Whether a launch can take this much, and `more` other buffers.
    fn fit(&self, gpu: GpuTarget, more: usize) -> bool {
        self.buffers.len() + more <= gpu.bindings && self.steps() <= math_budget(gpu)
    }
}

impl Lowering<'_> {
    /// Simpler nests with the same effect, if this one is too much for a launch.
    pub(super) fn split_to_fit(&mut self, nest: &Nest, gpu: GpuTarget) -> Option<Vec<Nest>> {
        let mut needs: Vec<Needs> = (0..nest.terms.len()).map(|id| self.needs(nest, id)).collect();
        let mut all = Needs::default();
        needs.iter().for_each(|own| all.add(own));
        all.buffers.extend(nest.written().map(|write| write.0));
        if all.fit(gpu, 0) {
            return None;
        } else if nest.writes.len() > 1 {
            return Some(super::split::by_writes(nest));
        }
        // The first term that is too much has operands that are not. The largest of those goes.
        for (id, term) in nest.terms.iter().enumerate() {
            let (earlier, own) = needs.split_at_mut(id);
            let operands = term.kind.operands();
            operands.iter().for_each(|&operand| own[0].add(&earlier[operand]));
            if !own[0].fit(gpu, 1) {
                let has_too_many_buffers = own[0].buffers.len() >= gpu.bindings;
                let saving = |&operand: &TermId| match has_too_many_buffers {
                    true => earlier[operand].buffers.len().saturating_sub(1),
                    false => earlier[operand].steps(),
                };
                let largest =
                    operands.into_iter().max_by_key(saving).filter(|id| saving(id) > 0)?;
                return Some(self.split_at_term(nest, largest));
            }
        }
        None
    }

    /// What a term takes, apart from its operands.
    fn needs(&self, nest: &Nest, id: TermId) -> Needs {
        let term = &nest.terms[id];
        let mut needs = Needs::default();
        needs.loops.extend(Some((id, math_steps(term))).filter(|own| own.1 > 0));
        if let TermKind::Read(buffer, index) = &term.kind
            && (index.as_constant().is_none() || self.memory.literal(*buffer).is_none())
        {
            needs.buffers.insert(*buffer);
        }
        needs
    }
}
