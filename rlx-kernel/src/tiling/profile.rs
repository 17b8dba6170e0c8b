//! Counts the instructions of a nest's formula, and estimates the time of one tile from them.
//!
//! The figures are cycles of a core with two vector multiply-add units and two vector loads a cycle.

use rlx_ir::{BinaryOp, DType, Op};

use crate::element;
use crate::lowering::Lowering;
use crate::nest::{Affine, Atom, Dependence, Nest, TermKind, Var, points};
use crate::vectorize::{interleaves, is_dense, transposes};

const ARITHMETIC: f64 = 0.5;
const LOAD: f64 = 0.5;
/// A vector from the second-level cache.
const FAR_LOAD: f64 = 1.1;
/// A whole line from there, of which one element is used.
const FAR_LINE: f64 = 2.2;
/// A cache line.
pub(crate) const LINE_BYTES: usize = 64;
/// Elements a multiple of this far apart fall in one or two sets of the first-level cache.
pub(crate) const CONFLICT_BYTES: usize = 2048;
const STORE: f64 = 1.0;
/// Moving one lane between memory and a vector.
pub(crate) const LANE_MOVE: f64 = 1.5;
/// A shuffle, with the load of its pattern.
const SHUFFLE: f64 = 0.75;
const LATENCY: f64 = 4.0;
/// Combining the lanes of a vector.
const FOLD: f64 = 8.0;
/// Entering a tile, and waiting for what the nest before it stored.
const TILE_OVERHEAD: f64 = 6.0;
const FEW_ELEMENTS: usize = 16;
/// The smallest first-level cache among the CPUs that have these vectors.
pub(super) const L1_BYTES: usize = 32 << 10;
/// Bounds the code of one tile, in instructions.
const MAX_TILE_CODE: f64 = 1600.0;

/// How the elements of neighbouring lanes lie in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stride {
    Same,
    Unit,
    Scattered,
}

/// `data_moves` says whether a term in the index depends on the variable.
pub(crate) fn stride(index: &Affine, var: Var, data_moves: impl Fn(usize) -> bool) -> Stride {
    match distance(index, var, data_moves) {
        Some(0) => Stride::Same,
        Some(1) => Stride::Unit,
        _ => Stride::Scattered,
    }
}

/// How far each step of a variable moves an index, if that is a constant.
fn distance(index: &Affine, var: Var, data_moves: impl Fn(usize) -> bool) -> Option<i64> {
    let moving = index.atoms().into_iter().filter(|atom| match atom {
        Atom::Var(other) => *other == var,
        Atom::Data { term, .. } => data_moves(*term),
        _ => false,
    });
    let factor = index.factor(var);
    (moving.count() == usize::from(factor != 0)).then_some(factor)
}

/// What fills the lanes of a vector.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Along {
    Nothing,
    /// The axis at this position.
    Axis(usize),
    /// The innermost variable of each reduction loop.
    Reductions,
}

impl Along {
    /// Whether a term differs between the lanes.
    pub fn varies(self, term: Dependence) -> bool {
        match self {
            Along::Nothing => false,
            Along::Axis(bit) => term.axes & (1 << bit) != 0,
            Along::Reductions => term.inside.is_some(),
        }
    }
}

/// What the tilings of one family have in common.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub along: Along,
    /// The position of the axis along which a tile has copies.
    pub copied: Option<usize>,
    /// Whether a tile has just the copies that one transposition or interleaving takes.
    pub is_joint: bool,
    /// If each lane has a word of elements, the unsigned type of their size.
    pub word_part: Option<DType>,
}

impl Layout {
    pub fn plain(along: Along, copied: Option<usize>) -> Layout {
        Layout { along, copied, is_joint: false, word_part: None }
    }
}

/// The size of a tile: so many vectors, by so many copies along a second axis.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub vectors: usize,
    pub copies: usize,
}

/// A count for each of: what is done once in a tile, once a vector, once a copy, and once each.
#[derive(Clone, Copy, Default)]
struct Counts([f64; 4]);

impl Counts {
    fn total(&self, shape: Shape) -> f64 {
        let (vectors, copies) = (shape.vectors as f64, shape.copies as f64);
        self.0[0] + self.0[1] * vectors + self.0[2] * copies + self.0[3] * vectors * copies
    }
}

#[derive(Clone, Default)]
struct Work {
    instructions: Counts,
    memory_cycles: Counts,
    reads: Counts,
    accumulators: Counts,
}

/// A nest's instructions, for one choice of vector axis and copied axis.
pub(super) struct Profile<'n> {
    nest: &'n Nest,
    along: Along,
    has_words: bool,
    /// The lanes of one vector.
    pub lanes: usize,
    /// If some access is transposed or interleaved, the copies that take part.
    pub joint_copies: Option<usize>,
    outside: Work,
    loops: Vec<Work>,
}

impl<'n> Profile<'n> {
    pub fn new(
        lowering: &Lowering<'_>,
        nest: &'n Nest,
        dependences: &[Dependence],
        Layout { along, copied, is_joint, word_part }: Layout,
    ) -> Self {
        let is_vector = |id: usize| along.varies(dependences[id]);
        let vectors = (0..nest.terms.len()).filter(|&id| is_vector(id));
        let widest = vectors.map(|id| nest.terms[id].dtype.size()).fold(4, usize::max);
        let widest = word_part.map_or(widest, DType::size);
        let lanes = if along == Along::Nothing { 1 } else { lowering.cpu().vector_bytes / widest };
        let loops = vec![Work::default(); nest.loops.len()];
        let mut profile = Profile {
            nest,
            along,
            has_words: word_part.is_some(),
            lanes,
            joint_copies: None,
            outside: Work::default(),
            loops,
        };
        let scattered = LANE_MOVE * lanes as f64;
        // The copies of an access, if they are neighbours.
        let neighbours = |index: &Affine| {
            let bit = copied.filter(|_| is_joint)?;
            let data_moves = |id: usize| dependences[id].axes & (1 << bit) != 0;
            (distance(index, nest.axes[bit], data_moves) == Some(1))
                .then(|| nest.axes[bit].extent.min(lanes))
        };
        let own = [nest.axes.clone(), nest.loops.concat()].concat();

        for (id, term) in nest.terms.iter().enumerate() {
            let Dependence { axes, mut inside } = dependences[id];
            let is_copied = copied.is_some_and(|bit| axes & (1 << bit) != 0);
            let mut class = usize::from(is_vector(id)) + 2 * usize::from(is_copied);
            if let TermKind::Reduce { over, .. } = term.kind {
                inside = Some(over);
                class |= usize::from(along == Along::Reductions);
            }
            let var = profile.vector_var(inside);
            let work = inside.map_or(&mut profile.outside, |over| &mut profile.loops[over]);
            match &term.kind {
                TermKind::Read(buffer, index) => {
                    let visits = points(&nest.axes)
                        .saturating_mul(inside.map_or(1, |over| points(&nest.loops[over])));
                    let packs = || {
                        along != Along::Reductions
                            && term.dtype == lowering.memory.dtype(*buffer)
                            && lowering.can_pack(*buffer, index, &own, visits).is_some()
                    };
                    let is_far = lowering.memory[*buffer].ty.bytes() > L1_BYTES;
                    let step = inside
                        .and_then(|over| nest.loops[over].last())
                        .map_or(0, |&var| index.factor(var));
                    let leap = step.unsigned_abs() as usize * term.dtype.size();
                    let leaps = var.is_some() && is_far && leap >= LINE_BYTES;
                    work.reads.0[class] += 1.0;
                    let load = if is_far { FAR_LOAD } else { LOAD };
                    let distance = var.map_or(Some(0), |var| distance(index, var, is_vector));
                    // A read that strays has a mask, and then goes lane by lane.
                    let is_inside = index.is_within(lowering.memory.elements(*buffer));
                    work.memory_cycles.0[class] += match (distance, neighbours(index)) {
                        (Some(0), _) if leaps && !is_copied => FAR_LINE,
                        // Copies share those lines, but fetch them again for each tile if they crowd one set.
                        (Some(0), _) if leaps && leap.is_multiple_of(CONFLICT_BYTES) => FAR_LOAD,
                        (Some(0), _) => LOAD,
                        (Some(1), _) => load,
                        _ if packs() => load,
                        _ if !is_inside => scattered,
                        (Some(stride), Some(copies)) if transposes(stride, lanes, copies) => {
                            profile.joint_copies = Some(copies);
                            load * lanes as f64 / copies as f64 + SHUFFLE * f64::from(lanes.ilog2())
                        }
                        (Some(stride), _)
                            if var.is_some_and(|var| is_dense(stride, lanes.min(var.extent))) =>
                        {
                            (load + SHUFFLE) * stride.abs() as f64
                        }
                        _ => scattered,
                    };
                }
                TermKind::Reduce { body, .. } => {
                    work.accumulators.0[class] += 1.0;
                    let is_fused = matches!(
                        nest.terms[*body].kind,
                        TermKind::Apply(Op::Binary(BinaryOp::Mul), _) | TermKind::DotBytes(_)
                    );
                    work.instructions.0[class] += f64::from(!is_fused);
                }
                TermKind::Apply(op, operands) => {
                    let dtype = nest.terms[operands[operands.len() - 1]].dtype;
                    work.instructions.0[class] += element::cost(op, dtype) as f64;
                }
                _ => work.instructions.0[class] += 1.0,
            }
        }
        for write in &nest.writes {
            let var = profile.vector_var(None);
            let class = usize::from(var.is_some()) + 2 * usize::from(copied.is_some());
            let distance = var.map_or(Some(0), |var| distance(&write.index, var, is_vector));
            profile.outside.memory_cycles.0[class] += match (distance, neighbours(&write.index)) {
                (Some(0 | 1), _) => STORE,
                _ if write.guard.is_some() => scattered,
                (Some(-1), _) => STORE + SHUFFLE,
                (Some(stride), Some(copies)) if interleaves(stride, lanes, copies) => {
                    profile.joint_copies = Some(copies);
                    STORE + SHUFFLE * (copies - 1) as f64
                }
                _ => scattered,
            };
        }
        profile
    }

    fn vector_var(&self, inside: Option<usize>) -> Option<Var> {
        match self.along {
            Along::Nothing => None,
            Along::Axis(bit) => Some(self.nest.axes[bit]),
            Along::Reductions => self.nest.loops[inside?].last().copied(),
        }
    }

    fn loops(&self) -> impl Iterator<Item = (&Work, &Vec<Var>)> {
        self.loops.iter().zip(&self.nest.loops).filter(|(work, _)| work.accumulators.0 != [0.0; 4])
    }

    /// The time of the whole nest as straight-line scalar code.
    pub fn unrolled_cycles(&self, is_lane: bool) -> f64 {
        let one = Shape { vectors: 1, copies: 1 };
        // A few elements are mostly in registers. More are in memory, where their neighbours want them.
        let elements = |(_, index): (_, &Affine)| {
            let own = self.nest.axes.iter().chain(self.nest.loops.iter().flatten());
            own.filter(|&&var| index.vars().any(|v| v == var))
                .fold(1usize, |n, var| n.saturating_mul(var.extent))
        };
        let is_small =
            self.nest.reads().chain(self.nest.written()).map(elements).all(|n| n <= FEW_ELEMENTS);
        let per_access = if is_lane || is_small { 0.3 } else { 1.5 };
        let count = |work: &Work| work.instructions.total(one) + per_access * work.reads.total(one);
        let inside: f64 = self.loops().map(|(work, vars)| count(work) * points(vars) as f64).sum();
        let point = count(&self.outside) + inside + per_access * self.nest.writes.len() as f64;
        point * points(&self.nest.axes) as f64 * ARITHMETIC
    }

    /// How many running results each reduction keeps, so that its additions need not wait.
    pub fn partials(&self, shape: Shape) -> usize {
        let most = self.loops().map(|(work, _)| work.accumulators.total(shape)).fold(1.0, f64::max);
        if self.along == Along::Reductions {
            1
        } else {
            ((LATENCY / ARITHMETIC / most) as usize).clamp(1, 4)
        }
    }

    /// Whether a tile's values fit the registers, and its code is of a sensible size.
    pub fn fits(&self, shape: Shape, registers: usize) -> bool {
        let size = shape.vectors * shape.copies;
        let in_loop = |work: &Work| {
            let accumulators = work.accumulators.total(shape);
            let held = work.reads.0[1] * shape.vectors as f64;
            let is_one_instruction = work.instructions.total(shape) <= accumulators;
            let temporaries = if is_one_instruction { 2.0 } else { 2.0 * accumulators + 4.0 };
            accumulators + temporaries + if shape.copies > 1 { held } else { 0.0 }
                <= registers as f64
        };
        let code: f64 =
            self.loops.iter().chain([&self.outside]).map(|w| w.instructions.total(shape)).sum();
        let has_room = match self.loops().next() {
            None => size <= registers / 8 || (shape.vectors == 1 && self.joint_copies.is_some()),
            Some(_) => self.loops().all(|(work, _)| in_loop(work)),
        };
        size == 1 || (has_room && code <= MAX_TILE_CODE)
    }

    /// The time of one tile. `partials` is that of a whole tile, though this may be a smaller one.
    pub fn cycles(&self, shape: Shape, partials: usize) -> f64 {
        let issue = |work: &Work, shape: Shape| {
            let (arithmetic, memory) =
                (work.instructions.total(shape) * ARITHMETIC, work.memory_cycles.total(shape));
            arithmetic.max(memory) + 0.15 * arithmetic.min(memory)
        };
        // About a third of the latency of a formula is hidden by no neighbouring tile.
        let chain = self.outside.instructions.0.iter().sum::<f64>().min(40.0) * LATENCY / 3.0;
        let mut cycles = TILE_OVERHEAD + issue(&self.outside, shape).max(chain);
        for (work, vars) in self.loops() {
            let steps = points(vars) as f64;
            if self.along == Along::Reductions {
                let (inner, one) = (vars[vars.len() - 1].extent, Shape { vectors: 1, ..shape });
                let vectors = steps / inner as f64 * inner.div_ceil(self.lanes) as f64;
                let width = self.lanes * shape.vectors;
                let folds = 1 + usize::from(inner > width && !inner.is_multiple_of(width));
                // Integers take one cycle, and the parts of each word have to be folded too.
                let (latency, folds) = if self.has_words {
                    (1.0, folds * (1 + shape.vectors))
                } else {
                    (LATENCY, folds)
                };
                cycles += vectors * issue(work, one).max(latency / shape.vectors as f64);
                cycles += (FOLD * folds as f64 + shape.vectors as f64)
                    * work.accumulators.total(one)
                    + FOLD;
            } else {
                cycles += steps * (issue(work, shape) + 0.25).max(LATENCY / partials as f64);
            }
        }
        cycles
    }
}
