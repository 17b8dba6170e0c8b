//! Chooses how a nest's points are visited: which in one vector, which in one tile of registers,
//! and which on one thread. The choice is plain data.

mod bytes;
mod cpu;
mod gpu;
mod prefetch;
mod profile;
mod share;
mod words;

pub(crate) use gpu::{
    CACHE_LATENCY, Grid, INSTRUCTION_LATENCY, MEMORY_BYTES, MEMORY_LATENCY, Operand, SCHEDULERS,
    SECTOR_BYTES, Sharing, Spread, Sums, WARP, follows_data, instructions, math_steps, operands,
    pruned, read_strides,
};
pub(crate) use profile::{Along, CONFLICT_BYTES, LANE_MOVE, LINE_BYTES, Stride, stride};
use rlx_ir::DType;

use crate::costs::Effort;
use crate::ir::LaneKind;
use crate::lowering::{Lowering, Scope};
use crate::nest::{Nest, Var};
use crate::step::Step;
use crate::target::Machine;

#[derive(Clone, Debug)]
pub(crate) struct Tiling {
    pub sweep: Sweep,
    pub style: Style,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// Straight-line scalar code, whose values can stay in registers.
    Unrolled,
    /// Loops over the tiles. Each reduction keeps `partials` running results, laid out as `kind`.
    Loops { kind: LaneKind, partials: usize },
    /// The same with no reductions, and a word of narrow integers in each lane of a vector. This is
    /// the unsigned type of their size.
    Words(DType),
    /// Loops over the tiles, in which each reduction takes `lanes` such words at a time.
    ReducedWords { part: DType, lanes: usize },
    /// The threads of a GPU. The sweep is empty.
    Threads(Grid),
    /// One team of a GPU, within a longer kernel. The sweep is empty.
    Shared(Sharing),
}

/// Loops over the tiles of some axes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sweep {
    /// One for each axis, the outermost loop first.
    pub tiles: Vec<Tile>,
    pub share: Option<Share>,
    /// The estimated time of all of it.
    pub cycles: f64,
    /// On a GPU, the parts of that estimate.
    pub effort: Effort,
}

/// How many points of an axis are computed side by side.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    pub axis: Var,
    pub size: usize,
    pub kind: LaneKind,
}

/// How the tiles of one axis are divided among a launch's pieces.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub axis: Var,
    pub tiles_per_piece: usize,
    pub pieces: usize,
}

impl Tile {
    /// One point at a time.
    pub fn single(axis: Var) -> Tile {
        Tile { axis, size: 1, kind: LaneKind::Copies }
    }

    pub fn count(&self) -> usize {
        self.axis.extent.div_ceil(self.size)
    }
}

impl Sweep {
    /// A plain loop for each axis.
    pub fn pointwise(axes: &[Var], cycles: f64) -> Sweep {
        Sweep {
            tiles: axes.iter().copied().map(Tile::single).collect(),
            cycles,
            ..Sweep::default()
        }
    }

    pub fn pieces(&self) -> usize {
        self.share.map_or(1, |share| share.pieces)
    }

    pub fn vector(&self) -> Option<Tile> {
        self.tiles.iter().copied().find(|tile| tile.kind == LaneKind::Vector)
    }

    /// The sizes of the tiles, such as `4x64`, unless they are single points.
    pub fn describe(&self) -> Option<String> {
        let mut tiles: Vec<&Tile> = self.tiles.iter().filter(|tile| tile.size > 1).collect();
        tiles.sort_by_key(|tile| tile.kind == LaneKind::Vector);
        let sizes = tiles.iter().map(|tile| tile.size.min(tile.axis.extent).to_string());
        (!tiles.is_empty()).then(|| sizes.collect::<Vec<_>>().join("x"))
    }
}

impl Lowering<'_> {
    /// Schedules a nest, after any that it needs to pack its operands.
    pub fn tile(&mut self, mut nest: Nest, scope: Scope) -> Vec<Step> {
        if let Machine::Gpu(gpu) = self.machine {
            return match scope.is_launches() {
                true => self.tile_for_gpu(nest, gpu),
                false => self.prepare_for_team(nest),
            };
        }
        if scope.is_launches() {
            self.order_axes(&mut nest);
        }
        nest.choose_axes(&mut self.vars);
        if scope.is_launches() && self.cpu().has_byte_products {
            self.multiply_bytes_by_fours(&mut nest);
        }
        nest.chain_sums();
        let (tiling, packs) = self.tile_for_cpu(&mut nest, scope);
        let mut steps: Vec<Step> =
            packs.into_iter().flat_map(|pack| self.tile(pack, scope)).collect();
        steps.push(Step::Nest(Box::new(nest), tiling));
        steps
    }

    /// Gives a nest an axis for each stride of its indices, in the order of memory.
    pub fn order_axes(&mut self, nest: &mut Nest) {
        nest.split_axes(&mut self.vars);
        nest.order_by_stride(|buffer| self.memory.literal(buffer).is_some());
    }
}

/// The total cost of the tiles that cover a rectangle, the smaller ones at its edges included.
pub(crate) fn over_tiles(
    extents: [usize; 2],
    sizes: [usize; 2],
    cost: impl Fn(usize, usize) -> f64,
) -> f64 {
    // Each part is a number of tiles, and their size.
    let parts = |axis: usize| {
        let (extent, size) = (extents[axis], sizes[axis]);
        [(extent / size, size), (1, extent % size)].into_iter().filter(|part| part.0 * part.1 > 0)
    };
    let pairs = parts(0).flat_map(|across| parts(1).map(move |down| (across, down)));
    pairs.map(|(across, down)| (across.0 * down.0) as f64 * cost(across.1, down.1)).sum()
}
