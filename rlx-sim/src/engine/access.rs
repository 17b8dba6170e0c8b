//! A launch's arrays, and the loads and stores of a batch, each checked against its array.

use rlx_kernel::ir::{Array, Fault, Kernel, Scalar, Word};

use super::code::{Access, Code};
use super::formulas::Elements;
use super::registers::{Register, Registers};
use crate::memory::{Extent, POISON, Region};

/// The [`Layout::sharing`] of an array that all threads of a batch share.
const SHARED_BY_ALL: u32 = Kernel::MAX_TEAM.ilog2();

/// An argument, or all copies of a scratch array.
#[derive(Clone, Copy)]
struct Layout {
    /// The size of one copy.
    len: usize,
    /// The base-2 logarithm of the number of neighbouring threads that share a copy.
    sharing: u32,
    /// The bytes that have been loaded and stored.
    traffic: usize,
}

pub(super) struct Arrays<'a, 'memory> {
    regions: &'a mut [Region<'memory>],
    arguments: &'a [Extent],
    scratch: &'a mut [Vec<u8>],
    /// For the arguments, and then the scratch arrays.
    layouts: Vec<Layout>,
    /// For the current access, those of the active threads that its mask leaves.
    threads: Vec<usize>,
    /// For the current access, each thread's offset in bytes.
    offsets: Vec<i64>,
}

/// Who takes part in an access.
enum Takers {
    Nobody,
    /// Every active thread, at the first of the offsets.
    AllAlike,
    /// Every active thread, at its own offset.
    Active,
    /// Those in [`Arrays::threads`].
    Listed,
    /// Every lane of a vector, at the offsets from the first on.
    Lanes,
}

/// The numbers of the lanes of the widest vector.
static LANES: [usize; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

impl<'a, 'memory> Arrays<'a, 'memory> {
    /// `scratch` is memory for the copies of the scratch arrays that so many `threads` need.
    pub fn new(
        code: &Code,
        regions: &'a mut [Region<'memory>],
        arguments: &'a [Extent],
        scratch: &'a mut Vec<Vec<u8>>,
        threads: usize,
    ) -> Self {
        let layout = |len, sharing| Layout { len, sharing, traffic: 0 };
        let mut layouts: Vec<_> =
            arguments.iter().map(|extent| layout(extent.bytes.len(), SHARED_BY_ALL)).collect();
        scratch.resize_with(scratch.len().max(code.scratch.len()), Vec::new);
        let scratch = &mut scratch[..code.scratch.len()];
        for (array, bytes) in code.scratch.iter().zip(&mut *scratch) {
            let len = array.len * array.dtype.size();
            let sharers = if array.shared { code.team } else { 1 };
            bytes.resize(len * threads / sharers, POISON);
            layouts.push(layout(
                len,
                if sharers == threads { SHARED_BY_ALL } else { sharers.ilog2() },
            ));
        }
        let offsets = vec![0; threads * code.lanes];
        Arrays { regions, arguments, scratch, layouts, threads: Vec::new(), offsets }
    }

    pub fn poison_scratch(&mut self) {
        self.scratch.iter_mut().for_each(|bytes| bytes.fill(POISON));
    }

    /// The bytes of the arguments that were touched, if none was touched twice before all were.
    pub fn footprint(&self) -> usize {
        let arguments = &self.layouts[..self.arguments.len()];
        arguments.iter().map(|layout| layout.traffic.min(layout.len)).sum()
    }

    pub fn load(
        &mut self,
        access: &Access,
        result: Register,
        registers: &mut Registers,
        active: &[usize],
    ) -> Result<(), Fault> {
        let takers = self.locate(access, registers, active)?;
        let scalar = if access.moved == 8 { Scalar::U64 } else { Scalar::U32 };
        let unspecified = Word::unspecified(scalar).bits;
        let column = registers.overwrite(result);
        let threads = match takers {
            Takers::Nobody => &[][..],
            Takers::AllAlike => &LANES[..1],
            Takers::Active => active,
            Takers::Lanes => &LANES[..access.lanes],
            Takers::Listed => {
                column.fill(unspecified);
                &self.threads
            }
        };
        let position = self.position(access.array);
        self.layouts[position].traffic += threads.len() * access.moved;
        let bytes = match access.array {
            Array::Argument(position) => self.arguments[position].of(self.regions),
            Array::Scratch(position) => &self.scratch[position],
        };
        (access.gather)(column, bytes, Elements { threads, offsets: &self.offsets });
        match (takers, column[0]) {
            (Takers::Nobody, _) => registers.set_uniform(result, unspecified),
            (Takers::AllAlike, word) => registers.set_uniform(result, word),
            _ => {}
        }
        Ok(())
    }

    pub fn store(
        &mut self,
        access: &Access,
        value: Register,
        registers: &mut Registers,
        active: &[usize],
    ) -> Result<(), Fault> {
        let takers = self.locate(access, registers, active)?;
        let column = registers.column(value);
        let (column, threads) = match takers {
            Takers::Nobody => return Ok(()),
            Takers::AllAlike => (&column[active[0]..], &LANES[..1]),
            Takers::Active => (column, active),
            Takers::Lanes => (column, &LANES[..access.lanes]),
            Takers::Listed => (column, &self.threads[..]),
        };
        let position = self.position(access.array);
        self.layouts[position].traffic += threads.len() * access.moved;
        let bytes = match access.array {
            Array::Argument(position) => self.arguments[position].of_mut(self.regions),
            Array::Scratch(position) => &mut self.scratch[position],
        };
        (access.scatter)(column, bytes, Elements { threads, offsets: &self.offsets });
        Ok(())
    }

    fn position(&self, array: Array) -> usize {
        match array {
            Array::Argument(position) => position,
            Array::Scratch(position) => self.arguments.len() + position,
        }
    }

    /// Sets the offsets of those who take part, and checks them.
    fn locate(
        &mut self,
        access: &Access,
        registers: &mut Registers,
        active: &[usize],
    ) -> Result<Takers, Fault> {
        let is_vector = access.lanes > 1;
        let candidates = if is_vector { &LANES[..access.lanes] } else { active };
        let is_masked = match access.mask.map(|mask| (mask, registers.uniform(mask))) {
            Some((_, Some(0))) => return Ok(Takers::Nobody),
            Some((mask, None)) => {
                let column = registers.column(mask);
                self.threads.clear();
                self.threads.extend(candidates.iter().filter(|&&thread| column[thread] != 0));
                true
            }
            _ => false,
        };
        let threads = if is_masked { &self.threads[..] } else { candidates };
        let (Some(&first), Some(&last)) = (threads.first(), threads.last()) else {
            return Ok(Takers::Nobody);
        };
        let Layout { len, sharing, .. } = self.layouts[self.position(access.array)];
        let has_copies = !is_vector && sharing < SHARED_BY_ALL;

        let (base, varies) = uniform_part(access, registers);
        if !(is_vector || varies || is_masked || has_copies) {
            self.offsets[0] = base;
            check(access, len, [base].into_iter())?;
            return Ok(Takers::AllAlike);
        }
        let offsets = &mut self.offsets[first..=last];
        let lane_bytes = if is_vector { access.moved as i64 } else { 0 };
        for (offset, lane) in offsets.iter_mut().zip(first as i64..) {
            *offset = base.wrapping_add(lane.wrapping_mul(lane_bytes));
        }
        if varies {
            add_varying_terms(access, registers, first, offsets);
        }
        check(access, len, threads.iter().map(|&thread| self.offsets[thread]))?;
        if has_copies {
            for &thread in threads {
                self.offsets[thread] += ((thread >> sharing) * len) as i64;
            }
        }
        Ok(match (is_masked, is_vector) {
            (true, _) => Takers::Listed,
            (false, true) => Takers::Lanes,
            (false, false) => Takers::Active,
        })
    }
}

#[inline(always)]
fn term(word: u64, is_narrow: bool, stride: i64) -> i64 {
    let value = if is_narrow { i64::from(word as i32) } else { word as i64 };
    value.wrapping_mul(stride)
}

/// The sum of what all threads share of an offset, and whether there is more.
#[inline]
fn uniform_part(access: &Access, registers: &Registers) -> (i64, bool) {
    let (mut sum, mut varies) = (access.offset, false);
    for &(value, stride) in &access.terms {
        match registers.uniform(value) {
            Some(word) => sum = sum.wrapping_add(term(word, access.is_narrow, stride)),
            None => varies = true,
        }
    }
    (sum, varies)
}

/// `offsets` are those of the threads from `first` on.
fn add_varying_terms(
    access: &Access,
    registers: &mut Registers,
    first: usize,
    offsets: &mut [i64],
) {
    for &(value, stride) in &access.terms {
        if registers.uniform(value).is_none() {
            for (offset, &word) in offsets.iter_mut().zip(&registers.column(value)[first..]) {
                *offset = offset.wrapping_add(term(word, access.is_narrow, stride));
            }
        }
    }
}

#[inline]
fn check(access: &Access, len: usize, mut offsets: impl Iterator<Item = i64>) -> Result<(), Fault> {
    let starts = (len + 1).saturating_sub(access.moved) as u64;
    let Some(offset) = offsets.find(|&offset| offset as u64 >= starts) else { return Ok(()) };
    let position = (offset / access.element as i64).into();
    Err(Fault::OutOfRange { array: access.array, position, len: len / access.element })
}
