//! Chooses which of an innermost loop's invariants stay in registers.
//!
//! Left to itself, the allocator splits an invariant that does not fit in the middle of the loop,
//! and stores it again at every step. So those that do not fit are put in the frame beforehand,
//! where selection sees them as memory operands.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use regalloc2::RegClass;
use rlx_kernel::ir::{Array, Kernel, Val};

use super::Isa;
use super::registers::{self, GENERAL, MASK, VECTOR, View};

/// Registers of each class that are left for the temporaries of selection, such as a constant or
/// an invariant that cannot be a memory operand.
const SPARE_REGISTERS: usize = 2;

/// Something that code can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Name {
    Value(Val),
    /// The address of an argument.
    Argument(usize),
    /// The address of the block that holds the scratch arrays.
    Scratch,
}

impl Name {
    pub fn base_of(array: Array) -> Name {
        match array {
            Array::Argument(position) => Name::Argument(position),
            Array::Scratch(_) => Name::Scratch,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Home {
    Register,
    Frame,
}

/// Gives the registers that the loop's own values leave free to the invariants with most `reads`.
pub fn place(
    kernel: &Kernel,
    isa: Isa,
    reads: &BTreeMap<Name, usize>,
    lives: Vec<(RegClass, Range<usize>)>,
) -> Vec<(Name, Home)> {
    let mut free = [GENERAL, VECTOR, MASK].map(|class| {
        let taken = peak(lives.iter().filter(|life| life.0 == class).map(|life| &life.1));
        (registers::allocatable(isa, class).len() as usize).saturating_sub(taken + SPARE_REGISTERS)
    });
    let mut names: Vec<Name> = reads.keys().copied().filter(|name| reads[name] > 0).collect();
    names.sort_by_key(|name| Reverse(reads[name]));
    let place = |name| {
        let class = match name {
            Name::Value(value) => View::of(kernel.ty(value), isa).class(),
            Name::Argument(_) | Name::Scratch => GENERAL,
        };
        let free = &mut free[class as usize];
        let home = if *free > 0 { Home::Register } else { Home::Frame };
        *free = free.saturating_sub(1);
        (name, home)
    };
    names.into_iter().map(place).collect()
}

/// The most ranges that hold any one time.
fn peak<'a>(lives: impl Iterator<Item = &'a Range<usize>>) -> usize {
    let lives = lives.filter(|life| !life.is_empty());
    let mut changes: Vec<_> = lives.flat_map(|life| [(life.start, 1), (life.end, -1)]).collect();
    changes.sort_unstable();
    let counts = changes.into_iter().scan(0usize, |count, (_, change)| {
        *count = count.saturating_add_signed(change);
        Some(*count)
    });
    counts.max().unwrap_or(0)
}
