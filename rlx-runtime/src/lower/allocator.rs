//! A best-fit allocator over segments of bounded size. Each call takes logarithmic time.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Address, Offset, Segment};

pub(super) struct Allocator {
    capacity: usize,
    /// For each segment, the end of the furthest block that it has held.
    high_water: Vec<usize>,
    holes_by_start: BTreeMap<Address, usize>,
    holes_by_size: BTreeSet<(usize, Address)>,
}

impl Allocator {
    /// Segments hold `capacity` bytes. A larger block gets a segment of its own size.
    pub fn new(capacity: usize) -> Allocator {
        let (high_water, holes_by_start, holes_by_size) = Default::default();
        Allocator { capacity, high_water, holes_by_start, holes_by_size }
    }

    pub fn allocate(&mut self, bytes: usize) -> Address {
        let lowest = Address { segment: Segment(0), offset: Offset(0) };
        let (room, start) = match self.holes_by_size.range((bytes, lowest)..).next().copied() {
            Some((room, start)) => {
                self.remove_hole(start, room);
                (room, start)
            }
            None => {
                let segment = Segment(self.high_water.len());
                self.high_water.push(0);
                (self.capacity.max(bytes), Address { segment, ..lowest })
            }
        };
        let end = start.advanced(bytes);
        if room > bytes {
            self.add_hole(end, room - bytes);
        }
        let high_water = &mut self.high_water[end.segment.0];
        *high_water = end.offset.0.max(*high_water);
        start
    }

    /// Frees a block, or any part of one.
    pub fn free(&mut self, mut start: Address, mut bytes: usize) {
        let end = start.advanced(bytes);
        if let Some(&after) = self.holes_by_start.get(&end) {
            self.remove_hole(end, after);
            bytes += after;
        }
        if let Some((&earlier, &before)) = self.holes_by_start.range(..start).next_back()
            && earlier.advanced(before) == start
        {
            self.remove_hole(earlier, before);
            (start, bytes) = (earlier, bytes + before);
        }
        self.add_hole(start, bytes);
    }

    /// The size that each segment needs.
    pub fn into_segments(self) -> Vec<usize> {
        self.high_water
    }

    fn add_hole(&mut self, start: Address, bytes: usize) {
        self.holes_by_start.insert(start, bytes);
        self.holes_by_size.insert((bytes, start));
    }

    fn remove_hole(&mut self, start: Address, bytes: usize) {
        self.holes_by_start.remove(&start);
        self.holes_by_size.remove(&(bytes, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_holes_merge_in_either_order() {
        let mut allocator = Allocator::new(1 << 20);
        let blocks = [64, 128, 64, 64].map(|bytes| allocator.allocate(bytes));
        allocator.free(blocks[0], 64);
        allocator.free(blocks[2], 64);
        allocator.free(blocks[1], 128);
        assert_eq!(allocator.allocate(256), blocks[0]);
        assert_eq!(allocator.into_segments(), [320]);
    }

    #[test]
    fn the_smallest_hole_that_fits_is_taken() {
        let mut allocator = Allocator::new(1 << 20);
        let blocks = [256, 64, 128, 64].map(|bytes| allocator.allocate(bytes));
        allocator.free(blocks[0], 256);
        allocator.free(blocks[2], 128);
        assert_eq!(allocator.allocate(128), blocks[2]);
    }

    #[test]
    fn holes_never_merge_across_segments() {
        let mut allocator = Allocator::new(128);
        let blocks = [128, 128].map(|bytes| allocator.allocate(bytes));
        blocks.iter().for_each(|&block| allocator.free(block, 128));
        assert_eq!(allocator.allocate(192).segment, Segment(2));
        assert_eq!(allocator.into_segments(), [128, 128, 192]);
    }
}
