//! Describes work that leaves the device, and the ranges of the arena that are read back for it.

use std::ops::Range;
use std::sync::Arc;

use rlx_ir::{Graph, Port, Tensor};

use crate::{Address, Error, Offset, Result, Segment, Slot};

/// A span is split at a gap of more than this many bytes. Padding stays within it, and so few
/// bytes cost less to carry along than another copy command does.
const LARGEST_GAP: usize = 256;

/// Ops that run on the host in one round trip, and the place, shape and type of what they exchange.
///
/// Running it means: wait for the device, copy the operands that are in the arena to the host, run
/// the body, and copy back the results that belong in the arena. Constants are part of the body.
#[derive(Clone, Debug)]
pub struct HostOpDesc {
    label: String,
    body: Arc<Graph>,
    operands: Vec<Slot>,
    results: Vec<Slot>,
    spans: Vec<HostOpSpan>,
}

impl HostOpDesc {
    /// Checks the slots against the ports of `body`, and against the sizes of the arena's segments.
    pub fn new(
        label: String,
        body: Arc<Graph>,
        operands: Vec<Slot>,
        results: Vec<Slot>,
        segments: &[usize],
    ) -> Result<HostOpDesc> {
        let agree = |slots: &[Slot], ports: &[Port]| {
            slots.iter().map(|slot| &slot.ty).eq(ports.iter().map(|port| body.ty(port.value)))
        };
        if !agree(&operands, body.inputs()) || !agree(&results, body.outputs()) {
            return Err(Error::InvalidPlan(format!("the slots of {label} do not match its body")));
        }
        operands.iter().chain(&results).try_for_each(|slot| slot.check_bounds(segments))?;
        let spans = HostOpSpan::covering(&operands);
        Ok(HostOpDesc { label, body, operands, results, spans })
    }

    /// The ops, for people: `scan "rnn"`.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// What the host computes.
    pub fn body(&self) -> &Arc<Graph> {
        &self.body
    }

    /// The slot for each input of the body.
    pub fn operands(&self) -> &[Slot] {
        &self.operands
    }

    /// The slot for each output of the body.
    pub fn results(&self) -> &[Slot] {
        &self.results
    }

    /// The ranges that hold its operands. They are all that is read back.
    pub fn spans(&self) -> &[HostOpSpan] {
        &self.spans
    }

    /// The traffic from the device.
    pub fn bytes_to_host(&self) -> usize {
        self.spans.iter().map(HostOpSpan::bytes).sum()
    }

    /// The traffic to the device.
    pub fn bytes_to_device(&self) -> usize {
        let uploaded = self.results.iter().filter(|slot| slot.address().is_some());
        uploaded.map(|slot| slot.ty.bytes()).sum()
    }
}

/// The range `lo..hi` of a segment that covers neighbouring slots, with those slots rebased to `lo`.
///
/// It is never empty. `lo` is aligned, and `hi` may be rounded up to
/// [`ALIGNMENT`](crate::ALIGNMENT) without reaching another slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostOpSpan {
    /// The segment that holds it.
    pub segment: Segment,
    /// Its first byte.
    pub lo: Offset,
    /// One past its last byte.
    pub hi: Offset,
    /// For each slot, its position in the list that the span was made from, and its bytes from `lo`.
    rebased: Vec<(usize, Range<usize>)>,
}

impl HostOpSpan {
    /// The fewest spans with no large gap that cover the arena's part of `slots`, by address.
    pub fn covering(slots: &[Slot]) -> Vec<HostOpSpan> {
        let numbered = slots.iter().enumerate();
        let mut ranges: Vec<(usize, Range<Address>)> =
            numbered.filter_map(|(position, slot)| Some((position, slot.range()?))).collect();
        ranges.sort_by_key(|(_, range)| range.start);

        let mut spans: Vec<HostOpSpan> = Vec::new();
        for (position, Range { start, end }) in ranges {
            let Address { segment, offset: lo } = start;
            let is_near = |span: &HostOpSpan| {
                span.segment == segment && lo.0.saturating_sub(span.hi.0) <= LARGEST_GAP
            };
            if !spans.last().is_some_and(is_near) {
                spans.push(HostOpSpan { segment, lo, hi: lo, rebased: Vec::new() });
            }
            let span = spans.last_mut().expect("one was found or pushed");
            span.hi = span.hi.max(end.offset);
            span.rebased.push((position, lo.0 - span.lo.0..end.offset.0 - span.lo.0));
        }
        spans
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.hi.0 - self.lo.0
    }

    /// Copies each slot's part of `contents`, which are the span's from `offset` on, to the tensor at
    /// that slot's position.
    pub(crate) fn unpack(&self, offset: usize, contents: &[u8], tensors: &mut [Tensor]) {
        for (position, slot) in &self.rebased {
            let (start, end) = (slot.start.max(offset), slot.end.min(offset + contents.len()));
            if start < end {
                let part =
                    &mut tensors[*position].bytes_mut()[start - slot.start..end - slot.start];
                part.copy_from_slice(&contents[start - offset..end - offset]);
            }
        }
    }
}
