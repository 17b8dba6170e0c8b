//! Where a tensor is while a plan runs.

use std::ops::Range;

use rlx_ir::{Name, TensorType};

/// Every slot in the arena starts at a multiple of this many bytes, and owns the padding up to the
/// next one. It is a cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

/// One allocation of the arena: a position in [`Plan::segments`](crate::Plan::segments).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Segment(pub usize);

/// A distance in bytes from the start of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Offset(pub usize);

/// A byte of the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    /// The allocation that holds it.
    pub segment: Segment,
    /// Its place in that.
    pub offset: Offset,
}

impl Address {
    /// The address that is `bytes` further into the same segment.
    pub(crate) fn advanced(self, bytes: usize) -> Address {
        Address { offset: Offset(self.offset.0 + bytes), ..self }
    }
}

/// The memory that holds a tensor. A GPU's launches name nothing but the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// The caller's input at this position, in place.
    Input(usize),
    /// The caller's output at this position, in place.
    Output(usize),
    /// The tensor at this position in [`Plan::constants`](crate::Plan::constants), in place.
    Constant(usize),
    /// A result of a host op, where the host left it.
    Host {
        /// The number of host ops before the one that gives it.
        op: usize,
        /// Its position among that op's results.
        result: usize,
    },
    /// The device's arena.
    Arena(Address),
}

/// A tensor and its place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// Tells apart the tensors of one plan, which may take turns at one address.
    pub id: usize,
    /// The name of the port that it stands for, or nothing.
    pub name: Name,
    /// Its type, which gives its size.
    pub ty: TensorType,
    /// Its place.
    pub location: Location,
}

impl Slot {
    /// Its first byte, if it is in the arena.
    pub fn address(&self) -> Option<Address> {
        match self.location {
            Location::Arena(address) => Some(address),
            _ => None,
        }
    }

    /// The bytes of the arena that it fills, unless it is elsewhere or empty.
    pub(crate) fn range(&self) -> Option<Range<Address>> {
        let start = self.address().filter(|_| self.ty.bytes() > 0)?;
        Some(start..start.advanced(self.ty.bytes()))
    }

    /// Checks that a slot in the arena is aligned, and lies within its segment.
    pub(crate) fn check_bounds(&self, segments: &[usize]) -> crate::Result<()> {
        let Some(Address { segment, offset }) = self.address() else { return Ok(()) };
        let room = segments.get(segment.0).and_then(|bytes| bytes.checked_sub(offset.0));
        if offset.0.is_multiple_of(ALIGNMENT) && room.is_some_and(|room| room >= self.ty.bytes()) {
            return Ok(());
        }
        Err(crate::Error::InvalidPlan(format!("{self} is misaligned, or outside its segment")))
    }
}
