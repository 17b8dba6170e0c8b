//! Reads an image between its pixels, at points that are known only at run time.

pub mod deformable;
pub mod grid;
pub mod regions;
pub mod resize;

use rlx_functions::layout::insert_axis;
use rlx_ir::BinaryOp::{Add, Rem};
use rlx_ir::UnaryOp::{Abs, Floor, Round};
use rlx_ir::{Builder, CompareOp, DType, Op, Padding, ReduceOp, Value};

use super::axes::with_extent;
use super::numbers::{Numbers, ramp};
use crate::Result;

/// The free coefficient of Keys's cubic, as PyTorch and OpenCV set it.
const CUBIC_COEFFICIENT: f64 = -0.75;

/// How the pixels round a point are weighted.
#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// What lies outside the image.
#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Edge,
    /// Mirror images, in mirrors that stand this far beyond the centres of the outermost pixels.
    Mirror(f64),
}

/// Images as `[image, spatial.., channel]`, and how they are read.
struct Sampler {
    pixels: Value,
    filter: Filter,
    outside: Outside,
}

impl Sampler {
    /// A sampler of `x[image, channel, spatial..]`.
    fn new(b: &mut Builder, x: Value, filter: Filter, outside: Outside) -> Result<Sampler> {
        let last = b.ty(x).rank() - 1;
        let mut pixels = x;
        if outside == Outside::Zeros {
            // A gather clamps its indices, so a border of one pixel serves for any distance.
            let mut padding = vec![Padding::default(); last + 1];
            padding[2..].fill(Padding { before: 1, after: 1, between: 0 });
            let zero = b.like(x, 0.0);
            pixels = b.pad(pixels, zero, &padding)?;
        }
        Ok(Sampler { pixels: b.move_axis(pixels, 1, last)?, filter, outside })
    }

    /// `[points.., channel]`. The image's index, and a coordinate in pixels for each spatial axis,
    /// broadcast to the shape `points`.
    fn read(
        &self,
        b: &mut Builder,
        points: &[usize],
        image: Value,
        coordinates: &[Value],
    ) -> Result<Value> {
        let rank = coordinates.len();
        let shape = [&vec![self.filter.taps(); rank], points].concat();
        let mut operands = vec![self.pixels, b.broadcast_to(image, &shape)?];
        let mut weights = Vec::new();
        for (axis, &coordinate) in coordinates.iter().enumerate() {
            let coordinate = b.broadcast_to(coordinate, points)?;
            let pixel = self.filter.pixels(b, coordinate, axis, shape.len())?;
            let index = self.index(b, pixel, axis)?;
            operands.push(b.broadcast_to(index, &shape)?);
            if self.filter != Filter::Nearest {
                weights.push(self.filter.weight(b, coordinate, pixel)?);
            }
        }
        let taps = b.apply(Op::Gather { batch: 0 }, &operands)?;
        let Some((&first, rest)) = weights.split_first() else {
            let kept = b.shape(taps)[rank..].to_vec();
            return Ok(b.reshape(taps, &kept)?);
        };
        let weight = rest.iter().try_fold(first, |product, &next| b.mul(product, next))?;
        let weight = insert_axis(b, weight, shape.len())?;
        let weight = b.convert(weight, b.dtype(taps))?;
        let terms = b.mul(taps, weight)?;
        Ok(b.reduce(ReduceOp::Sum, terms, &(0..rank).collect::<Vec<_>>())?)
    }

    /// Where the pixel with this whole coordinate along a spatial axis is kept.
    fn index(&self, b: &mut Builder, pixel: Value, axis: usize) -> Result<Value> {
        let place = match self.outside {
            Outside::Zeros => b.with(Add, pixel, 1.0)?,
            Outside::Edge => pixel,
            Outside::Mirror(margin) => {
                let width = b.shape(self.pixels)[1 + axis] as f64 - 1.0 + 2.0 * margin;
                let period = (2.0 * width).max(1.0);
                let from_mirror = b.with(Add, pixel, margin)?;
                let distance = b.unary(Abs, from_mirror)?;
                let (forth, whole) = (b.with(Rem, distance, period)?, b.like(pixel, period));
                let back = b.sub(whole, forth)?;
                let folded = b.min(forth, back)?;
                b.with(Add, folded, -margin)?
            }
        };
        Ok(b.convert(place, DType::I32)?)
    }
}

impl Filter {
    fn taps(self) -> usize {
        match self {
            Filter::Nearest => 1,
            Filter::Linear => 2,
            Filter::Cubic => 4,
        }
    }

    /// The whole coordinates that are read for each of `coordinate`, along a leading axis.
    fn pixels(self, b: &mut Builder, coordinate: Value, axis: usize, rank: usize) -> Result<Value> {
        if self == Filter::Nearest {
            return Ok(b.unary(Round, coordinate)?);
        }
        let taps = self.taps();
        let offsets = ramp(b, b.dtype(coordinate), taps, 1.0 - (taps / 2) as f64, 1.0)?;
        let offsets = b.reshape(offsets, &with_extent(&vec![1; rank], axis, taps))?;
        let below = b.unary(Floor, coordinate)?;
        Ok(b.add(below, offsets)?)
    }

    fn weight(self, b: &mut Builder, coordinate: Value, pixel: Value) -> Result<Value> {
        // The sign is chosen, where `abs` would leave the slope at a whole coordinate open.
        let (ahead, behind) = (b.sub(pixel, coordinate)?, b.sub(coordinate, pixel)?);
        let is_ahead = b.test(CompareOp::Gt, ahead, 0.0)?;
        let distance = b.select(is_ahead, ahead, behind)?;
        if self == Filter::Linear {
            return b.polynomial(distance, &[1.0, -1.0]);
        }
        let [near, far] = cubic_pieces(CUBIC_COEFFICIENT);
        let (near, far) = (b.polynomial(distance, &near)?, b.polynomial(distance, &far)?);
        let is_near = b.test(CompareOp::Le, distance, 1.0)?;
        Ok(b.select(is_near, near, far)?)
    }
}

/// Keys's cubic for distances up to 1, and from 1 to 2, as coefficients from the constant one up.
fn cubic_pieces(a: f64) -> [[f64; 4]; 2] {
    [[1.0, 0.0, -a - 3.0, a + 2.0], [-4.0 * a, 8.0 * a, -5.0 * a, a]]
}

/// The float type in which elements of this type are interpolated.
fn blending_type(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => dtype.accumulator(),
        _ if dtype.size() <= 2 => DType::F32,
        _ => DType::F64,
    }
}
