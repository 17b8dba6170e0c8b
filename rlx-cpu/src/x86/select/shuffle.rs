//! Selects shuffles. A lane of 64 bits moves as two of 32.

use iced_x86::Mnemonic;

use super::convert::raw;
use super::{Selector, Value};
use crate::x86::Isa;
use crate::x86::registers::lane_bytes;

/// The 32-bit lanes in a block of 16 bytes, within which a shuffle is cheaper.
const BLOCK: usize = 4;

impl Selector<'_> {
    pub fn shuffle(&mut self, sources: [Value; 2], lanes: &[u8]) -> Value {
        let [a, b] = sources;
        let (halves, width) = (lane_bytes(a.ty) / 4, a.view(self.isa).bytes() / 4);
        // For each 32 bits of the register: the source, and the place in it.
        let picks: Vec<(usize, usize)> = (0..width)
            .map(|place| match lanes.get(place / halves).copied().map(usize::from) {
                Some(lane) => (lane / lanes.len(), lane % lanes.len() * halves + place % halves),
                None => (0, place),
            })
            .collect();
        let from = |source: usize| -> Vec<usize> {
            let own = |(place, pick): (usize, &(usize, usize))| {
                if pick.0 == source { pick.1 } else { place }
            };
            picks.iter().enumerate().map(own).collect()
        };
        if picks.iter().all(|pick| pick.0 == 0) {
            return self.permute(a, &from(0));
        }
        let places: Vec<usize> = picks.iter().map(|pick| pick.0 * width + pick.1).collect();
        if self.isa == Isa::Avx512 {
            let control = self.control(&places);
            return self.update(Mnemonic::Vpermi2ps, control, &[a, b]).retyped(a.ty);
        }
        let is_whole =
            |block: &[usize]| (0..BLOCK).all(|at| block[at] == block[0] / BLOCK * BLOCK + at);
        if width > BLOCK && places.chunks(BLOCK).all(is_whole) {
            let blocks = Value::immediate((places[0] / BLOCK) | ((places[BLOCK] / BLOCK) << 4));
            return self.op(Mnemonic::Vperm2f128, a.ty, &[a, b, blocks]);
        }
        let (a, b) = (self.permute(a, &from(0)), self.permute(b, &from(1)));
        let from_second = picks.iter().enumerate().map(|(place, pick)| pick.0 << place).sum();
        self.op(Mnemonic::Vblendps, a.ty, &[a, b, Value::immediate(from_second)])
    }

    fn permute(&mut self, x: Value, places: &[usize]) -> Value {
        let stays_within =
            |size: usize| places.iter().enumerate().all(|(to, from)| to / size == from / size);
        if stays_within(1) {
            return x;
        }
        let control = self.control(places);
        match stays_within(BLOCK) {
            true => self.op(Mnemonic::Vpermilps, x.ty, &[x, control]),
            false => self.op(Mnemonic::Vpermps, x.ty, &[control, x]),
        }
    }

    fn control(&mut self, places: &[usize]) -> Value {
        let bytes = places.iter().flat_map(|&place| (place as u32).to_le_bytes());
        Value::memory(raw(4 * places.len()), self.function.pool.intern(bytes.collect()))
    }
}
