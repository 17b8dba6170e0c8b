//! Rearranges weights into the order in which a nest reads them.
//!
//!     for j in tiles of 64 { for k { w[j * 80 + k] } }   =>   packed[j / 64][k][j % 64]
//!
//! A constant is rearranged now, and what a loop does not change before that loop. Anything else is
//! just before the nest, if the nest reads it often enough.

use rlx_ir::{DType, Result, Tensor, TensorType};

use crate::lowering::Lowering;
use crate::memory::Memory;
use crate::nest::{Affine, Atom, Nest, Term, TermKind, Var, Vars, Write, points, row_major};
use crate::schedule::BufferId;

/// An axis of the elements that are read, with its stride in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Axis {
    extent: usize,
    stride: i64,
}

/// A copy laid out as `[outer.., vector / tile, inner.., vector % tile]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    pub source: BufferId,
    start: Affine,
    outer: Vec<Axis>,
    vector: Axis,
    tile: usize,
    inner: Vec<Axis>,
}

/// The order in which a nest's variables change, slowest first, and the tiles of its vector axis.
pub(crate) struct Order<'a> {
    pub outer: &'a [Var],
    pub vector: Var,
    pub tile: usize,
    pub inner: &'a [Var],
}

/// When a packed copy is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum When {
    /// At compile time, or before the outermost loop.
    Early,
    JustBefore,
}

impl Lowering<'_> {
    /// Whether a read, made `visits` times over the variables `own`, can come from a packed copy.
    pub fn can_pack(
        &self,
        buffer: BufferId,
        index: &Affine,
        own: &[Var],
        visits: usize,
    ) -> Option<When> {
        /// A copy made for one nest alone must be read this often to pay.
        const MIN_REUSE: usize = 16;
        let elements = self.memory.elements(buffer);
        let moving = |vars: &[Var]| {
            points(&vars.iter().copied().filter(|&var| index.factor(var) != 0).collect::<Vec<_>>())
        };
        let start = index.without(own);
        let is_fixed = |atom: &&Atom| match atom {
            Atom::Var(var) => !own.contains(var),
            other => !matches!(other, Atom::Data { .. }),
        };
        if !start.atoms().iter().all(is_fixed)
            || !index.is_within(elements)
            || moving(own) > elements
        {
            return None;
        }
        let is_invariant = self.invariants.as_ref().is_some_and(|all| all.contains(&buffer));
        if start.without(&self.band_axes).as_constant().is_some()
            && moving(own).saturating_mul(moving(&self.band_axes)) <= elements
            && (is_invariant || self.memory.literal(buffer).is_some())
        {
            return Some(When::Early);
        }
        (visits / MIN_REUSE >= moving(own)).then_some(When::JustBefore)
    }

    /// Redirects a read to a copy that has its elements in the given order. Gives the nest that
    /// makes the copy, if that is to run just before.
    pub fn pack(
        &mut self,
        buffer: &mut BufferId,
        index: &mut Affine,
        order: &Order<'_>,
        when: When,
    ) -> Option<Nest> {
        let moving = |vars: &[Var]| -> Vec<Var> {
            vars.iter()
                .copied()
                .filter(|&var| var != order.vector && index.factor(var) != 0)
                .collect()
        };
        let axis = |&var: &Var| Axis { extent: var.extent, stride: index.factor(var) };
        let around = if when == When::Early { &self.band_axes[..] } else { &[] };
        let all_outer = [around, order.outer].concat();
        let (outer, inner) = (moving(&all_outer), moving(order.inner));
        let packing = Packing {
            source: *buffer,
            start: index.without(&[&all_outer, order.inner].concat()),
            outer: outer.iter().map(axis).collect(),
            vector: axis(&order.vector),
            tile: order.tile,
            inner: inner.iter().map(axis).collect(),
        };
        *index = packing.position(&outer, order.vector, &inner);
        if when == When::Early {
            *buffer = self.memory.packed(packing);
            return None;
        }
        *buffer = self
            .memory
            .temporary(&TensorType::new(self.memory.dtype(*buffer), packing.shape()))
            .buffer;
        Some(packing.nest(*buffer, &self.memory, &mut self.vars))
    }

    /// A constant of the words of four bytes that `index` reads of a constant along `step`, and the
    /// position there of the one whose number is `word`.
    pub fn gather_words(
        &mut self,
        source: BufferId,
        index: &Affine,
        step: Var,
        word: Var,
    ) -> Result<(BufferId, Affine)> {
        let others: Vec<Var> = index.vars().filter(|&var| var != step).collect();
        let axis = |&var: &Var| Axis { extent: var.extent, stride: index.factor(var) };
        let packing = Packing {
            source,
            start: Affine::constant(index.offset),
            outer: Vec::new(),
            vector: axis(&step),
            tile: DType::I32.size(),
            inner: others.iter().map(axis).collect(),
        };
        let bytes = packing.apply(self.memory.literal(source).expect("it is a constant"))?;
        let vars = [&[word], &others[..]].concat();
        let ty = TensorType::new(DType::I32, vars.iter().map(|var| var.extent).collect::<Vec<_>>());
        let place = self.memory.constant(&Tensor::from_bytes(ty, bytes.bytes())?);
        Ok((place.buffer, place.at(&vars.into_iter().map(Affine::from).collect::<Vec<_>>())))
    }
}

impl Packing {
    pub fn shape(&self) -> Vec<usize> {
        let extents = |axes: &[Axis]| axes.iter().map(|axis| axis.extent).collect::<Vec<_>>();
        let tiles = self.vector.extent.div_ceil(self.tile);
        [extents(&self.outer), vec![tiles], extents(&self.inner), vec![self.tile]].concat()
    }

    fn position(&self, outer: &[Var], vector: Var, inner: &[Var]) -> Affine {
        let (lane, tile) = (Affine::from(vector), self.tile as i64);
        let index = outer.iter().map(|&var| var.into()).chain([lane.quotient(tile)]);
        let index = index.chain(inner.iter().map(|&var| var.into())).chain([lane.remainder(tile)]);
        row_major(&index.collect::<Vec<_>>(), &self.shape())
    }

    /// The nest that fills `packed` at run time. The lanes past the end get whatever follows them.
    pub fn nest(&self, packed: BufferId, memory: &Memory, vars: &mut Vars) -> Nest {
        let (shape, along) = (self.shape(), self.vector.stride);
        let mut axes = vars.for_shape(&shape);
        let point: Vec<Affine> = axes.iter().map(|&var| var.into()).collect();
        let strides = |axes: &[Axis]| axes.iter().map(|axis| axis.stride).collect::<Vec<_>>();
        let strides = [
            strides(&self.outer),
            vec![along * self.tile as i64],
            strides(&self.inner),
            vec![along],
        ];
        let read = TermKind::Read(
            self.source,
            Affine::flatten(&point, strides.concat()) + self.start.clone(),
        );
        axes.retain(|axis| axis.extent > 1);
        Nest {
            terms: vec![Term { dtype: memory.dtype(packed), kind: read }],
            writes: vec![Write {
                buffer: packed,
                index: row_major(&point, &shape),
                value: 0,
                guard: None,
            }],
            ops: vec!["pack"],
            axes,
            ..Nest::default()
        }
    }

    /// The packed copy of a constant.
    pub fn apply(&self, source: &Tensor) -> Result<Tensor> {
        let axes = self.outer.iter().chain([&self.vector]).chain(&self.inner);
        let mut recipe = vec![self.start.offset, self.tile as i64, self.outer.len() as i64];
        recipe.extend(axes.flat_map(|axis| [axis.extent as i64, axis.stride]));
        let ty = TensorType::new(source.dtype(), self.shape());
        let packed = source.rearranged(ty, recipe, |packed| match source.dtype().size() {
            1 => self.copy::<1>(source, packed),
            2 => self.copy::<2>(source, packed),
            4 => self.copy::<4>(source, packed),
            _ => self.copy::<8>(source, packed),
        })?;
        source.release_pages();
        Ok(packed)
    }

    /// Fills `packed` from a source whose elements have `SIZE` bytes, and may not be aligned.
    fn copy<const SIZE: usize>(&self, source: &Tensor, packed: &mut [u8]) {
        /// How much of a mapped source is read before its pages are given back.
        const RELEASED_BYTES: usize = 16 << 20;
        let (elements, _) = source.bytes().as_chunks::<SIZE>();
        let mut rows = packed.as_chunks_mut::<SIZE>().0.chunks_exact_mut(self.tile);
        let (inner, Axis { extent, stride }) = (offsets(&self.inner), self.vector);
        let mut bytes_read = 0;
        for outer in offsets(&self.outer) {
            for first in (0..extent).step_by(self.tile) {
                let lanes = self.tile.min(extent - first);
                for (inner, row) in inner.iter().zip(&mut rows) {
                    let start = self.start.offset + outer + inner + first as i64 * stride;
                    if stride == 1 {
                        row[..lanes].copy_from_slice(&elements[start as usize..][..lanes]);
                        continue;
                    }
                    for (lane, element) in (0..).zip(&mut row[..lanes]) {
                        *element = elements[(start + lane * stride) as usize];
                    }
                }
                bytes_read += inner.len() * lanes * SIZE;
                if bytes_read >= RELEASED_BYTES && stride != 1 {
                    source.release_pages();
                    bytes_read = 0;
                }
            }
        }
    }
}

/// The offset in the source of each point of some axes, in row-major order.
fn offsets(axes: &[Axis]) -> Vec<i64> {
    axes.iter().fold(vec![0], |starts, axis| {
        let along = |start: i64| (0..axis.extent as i64).map(move |i| start + i * axis.stride);
        starts.into_iter().flat_map(along).collect()
    })
}
