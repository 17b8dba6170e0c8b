//! Where a kernel keeps each buffer: in an argument, in scratch memory, or in registers.

use rlx_ir::DType;
use rustc_hash::FxHashSet;

use super::Emitter;
use crate::ir::{Access, Array, Binary, Scalar, Unary, Val};
use crate::nest::{Affine, Atom};
use crate::schedule::BufferId;
use crate::step::{Region, Step};
use crate::tiling::Style;

/// What does not fit the real registers is spilled, which costs no more than scratch memory does.
const MAX_REGISTER_ELEMENTS: usize = 256;

/// One cache line, which keeps the elements aligned.
const MARGIN_BYTES: usize = 64;

/// A buffer in memory. Element `i` is at `(margin + i) * stride + lane`.
#[derive(Clone)]
pub(super) struct Home {
    array: Array,
    /// The elements at either end that a read may stray into, and so need no mask.
    margin: usize,
    stride: usize,
    lane: Affine,
}

impl Home {
    pub fn whole(array: Array) -> Home {
        Home { array, margin: 0, stride: 1, lane: Affine::default() }
    }
}

impl Emitter<'_> {
    /// Makes room for a region's private buffers, for the point at position `lane` of a tile.
    pub(super) fn enter(&mut self, region: &Region, steps: &[Step], lane: &Affine) {
        let stride = region.sweep.tiles.iter().map(|tile| tile.size).product();
        let (mut used, mut in_memory) = (Vec::new(), FxHashSet::default());
        steps.iter().for_each(|step| survey(step, false, &mut used, &mut in_memory));
        used.retain(|buffer| {
            region.private.contains(&buffer.0) && self.memory.is_working_space(*buffer)
        });
        used.sort_unstable();
        used.dedup();
        for buffer in used {
            let (dtype, len) = (self.memory.dtype(buffer), self.memory.elements(buffer));
            if len <= MAX_REGISTER_ELEMENTS && !in_memory.contains(&buffer) {
                let unset = self.unspecified(dtype);
                self.registers.insert(buffer, vec![unset; len]);
            } else {
                let known = self.homes.get(&buffer).map(|home| home.array);
                let margin = if stride == 1 { MARGIN_BYTES / dtype.size() } else { 0 };
                let array = known
                    .unwrap_or_else(|| self.builder.scratch(dtype, (len + 2 * margin) * stride));
                self.homes.insert(buffer, Home { array, margin, stride, lane: lane.clone() });
            }
        }
    }

    pub(super) fn leave(&mut self, region: &Region) {
        self.registers.retain(|buffer, _| !region.private.contains(&buffer.0));
    }

    pub(super) fn read(&mut self, buffer: BufferId, index: &Affine) -> Val {
        self.read_where(buffer, index, None)
    }

    /// Gives an unspecified value where `wanted` is false.
    pub(super) fn read_where(
        &mut self,
        buffer: BufferId,
        index: &Affine,
        wanted: Option<Val>,
    ) -> Val {
        if let Some(register) = self.owned_register(buffer, index) {
            return self.registers[&buffer][register];
        } else if !self.fetched.is_empty()
            && let Some(&value) = self.fetched.get(&(buffer, index.clone()))
        {
            return value;
        }
        let (dtype, len) = (self.memory.dtype(buffer), self.memory.elements(buffer));
        if let Some(position) = index.as_constant() {
            if !index.is_within(len) {
                return self.unspecified(dtype);
            } else if let Some(elements) = self.registers.get(&buffer) {
                return elements[position as usize];
            } else if let Some(tensor) = self.memory.literal(buffer) {
                return self.elements().constant(tensor, position as usize);
            }
        }
        let margin = self.homes.get(&buffer).map_or(0, |home| home.margin as i64);
        let (is_before, to_end) =
            (self.is_below(index, -margin), self.is_below(index, len as i64 + margin));
        let from_start = self.builder.unary(Unary::Not, is_before);
        let is_inside = self.builder.binary(Binary::And, from_start, to_end);
        let mask = wanted.map_or(is_inside, |own| self.builder.binary(Binary::And, is_inside, own));
        if self.builder.as_int(mask) == Some(0) {
            return self.unspecified(dtype);
        }
        let access = self.access(buffer, index, Some(mask));
        self.builder.load(access)
    }

    pub(super) fn write(
        &mut self,
        buffer: BufferId,
        index: &Affine,
        value: Val,
        guard: Option<Val>,
    ) {
        let owned = self.owned_register(buffer, index);
        if let Some(elements) = self.registers.get_mut(&buffer) {
            let fixed = || index.as_constant().expect("registers have constant indices") as usize;
            elements[owned.unwrap_or_else(fixed)] = value;
        } else {
            let access = self.access(buffer, index, guard);
            self.builder.store(access, value);
        }
    }

    /// Whether neighbouring elements of a buffer are neighbours in its home.
    pub(super) fn is_contiguous(&self, buffer: BufferId) -> bool {
        self.homes.get(&buffer).is_none_or(|home| home.stride == 1)
    }

    pub(super) fn unspecified(&mut self, dtype: DType) -> Val {
        self.builder.int(Scalar::holding(dtype), 0)
    }

    pub(super) fn access(&mut self, buffer: BufferId, index: &Affine, mask: Option<Val>) -> Access {
        let home = self.homes.entry(buffer).or_insert_with(|| {
            self.buffers.push(buffer);
            let array =
                self.builder.argument(self.memory.dtype(buffer), self.written.contains(&buffer));
            Home::whole(array)
        });
        let (array, position) = (
            home.array,
            (index.clone() + home.margin as i64) * home.stride as i64 + home.lane.clone(),
        );
        let mask = mask.filter(|&mask| self.builder.as_int(mask) != Some(1));
        Access { array, index: self.index(&position), mask }
    }
}

/// Lists the buffers that a step uses, but for those private to regions within it, and notes those
/// that it reaches in a way that registers cannot serve.
fn survey(
    step: &Step,
    in_region: bool,
    used: &mut Vec<BufferId>,
    in_memory: &mut FxHashSet<BufferId>,
) {
    if let Step::Custom(_) = step {
        let buffers = [step.reads(), step.written()].concat();
        in_memory.extend(&buffers);
        return used.extend(buffers);
    }
    let Step::Nest(nest, tiling) = step else {
        let first = used.len();
        let inner = if let Step::Region(region) = step { Some(region) } else { None };
        step.children()
            .for_each(|child| survey(child, in_region || inner.is_some(), used, in_memory));
        if let Some(region) = inner {
            let within = used.split_off(first);
            used.extend(within.into_iter().filter(|buffer| !region.private.contains(&buffer.0)));
        }
        return;
    };
    let is_unrolled = tiling.style == Style::Unrolled;
    let is_own = |atom: &&Atom| match atom {
        Atom::Var(var) => {
            is_unrolled && nest.axes.iter().chain(nest.loops.iter().flatten()).any(|own| own == var)
        }
        Atom::Data { .. } => false,
        Atom::Quotient(..) | Atom::Remainder(..) => true,
    };
    let is_static = |index: &Affine| index.atoms().iter().all(is_own);
    used.extend(nest.reads().chain(nest.written()).map(|access| access.0));
    in_memory.extend(nest.reads().filter(|read| !is_static(read.1)).map(|read| read.0));
    for write in &nest.writes {
        if in_region || !is_unrolled || write.guard.is_some() || !is_static(&write.index) {
            in_memory.insert(write.buffer);
        }
    }
}
