//! Resize and Upsample: one axis at a time, by tables of taps that are made during the import.

use rlx_functions::layout::insert_axis;
use rlx_ir::{Builder, DType, ReduceOp, UnaryOp, Value};

use super::{Filter, blending_type, cubic_pieces};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::file::extents;
use crate::import::Call;
use crate::ops::axes::{self, along, with_extent};
use crate::ops::layout::merge_axes;
use crate::ops::numbers::{Numbers, check_table, table};

/// What happens to one axis.
#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    old: usize,
    new: usize,
    /// The scale as a fraction, so that one between whole sizes is exact.
    scale: [f64; 2],
    /// The part of the axis that a crop keeps, from 0 to 1.
    region: [f64; 2],
}

/// How a new pixel's position becomes a coordinate among the old ones.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    Symmetric,
    PyTorch,
    Corners,
    Asymmetric,
    Shifted,
    Crop,
}

/// Makes a coordinate whole.
type Rounding = fn(f64) -> f64;

/// The attributes that say how pixels are made.
struct Method {
    filter: Filter,
    mapping: Mapping,
    /// Picks the nearest pixel. Old opsets have none: they round toward the finer grid.
    round: Option<Rounding>,
    cubic: [[f64; 4]; 2],
    antialias: bool,
    exclude_outside: bool,
    extrapolation: f64,
}

/// Resize and Upsample.
pub fn resize(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let (x, method) = (call.input(0)?, Method::read(call)?);
    let mut stretches = stretches(b, call, method.mapping)?;
    stretches
        .retain(|it| it.old != it.new || it.scale[0] != it.scale[1] || it.region != [0.0, 1.0]);
    // Gathers along an inner axis cost the most, so they come where the tensor is smallest.
    stretches.sort_by_key(|it| if it.new < it.old { it.axis } else { usize::MAX - it.axis });

    let dtype = b.dtype(x);
    let blends = method.filter != Filter::Nearest;
    let mut y = if blends { b.convert(x, blending_type(dtype))? } else { x };
    let mut outside = Vec::new();
    for stretch in stretches {
        check_table(&[stretch.new])?;
        let sources: Vec<f64> =
            (0..stretch.new).map(|at| method.mapping.source(stretch, at)).collect();
        y = match blends {
            true => method.blend(b, y, stretch, &sources)?,
            false => method.pick(b, y, stretch, &sources)?,
        };
        let is_outside = |at: usize| !(0.0..=stretch.old as f64 - 1.0).contains(&sources[at]);
        if method.mapping == Mapping::Crop && (0..stretch.new).any(is_outside) {
            let flags = table(b, DType::Bool, &[stretch.new], |at| is_outside(at).into())?;
            outside.push(along(b, flags, stretch.axis, b.ty(x).rank())?);
        }
    }
    for is_outside in outside {
        let fill = b.like(y, method.extrapolation);
        y = b.select(is_outside, fill, y)?;
    }
    if blends && !dtype.is_float() {
        y = b.unary(UnaryOp::Round, y)?;
    }
    Ok(b.convert(y, dtype)?)
}

/// The numbers in an input, unless it is left out or empty.
fn numbers(b: &Builder, call: &mut Call, position: usize, what: &str) -> Result<Option<Vec<f64>>> {
    let given = call.optional_input(position).filter(|&input| b.ty(input).elements() > 0);
    given.map(|_| Ok(call.known_input(b, position, what)?.to_f64())).transpose()
}

fn stretches(b: &Builder, call: &mut Call, mapping: Mapping) -> Result<Vec<Stretch>> {
    let shape = b.shape(call.input(0)?);
    let axes = match call.optional("axes")? {
        Some(named) => axes::distinct(named, shape.len())?,
        None => (0..shape.len()).collect(),
    };
    let (count, is_old) = (axes.len(), call.opset() < 11);
    let mut regions = [vec![0.0; count], vec![1.0; count]].concat();
    if mapping == Mapping::Crop {
        regions = numbers(b, call, 1, "the region")?.unwrap_or(regions);
        let is_region = regions.len() == 2 * count && regions.iter().all(|edge| edge.is_finite());
        ensure!(is_region, "expected {count} starts and {count} ends, found {regions:?}");
    } else {
        call.optional_input(1);
    }
    let scales = match call.optional::<&[f32]>("scales")? {
        Some(scales) => Some(scales.iter().copied().map(f64::from).collect()),
        None => numbers(b, call, if is_old { 1 } else { 2 }, "the scales")?,
    };
    let sizes = call.optional_input(3).filter(|&sizes| b.ty(sizes).elements() > 0);
    let policies = [
        ("stretch", None),
        ("not_larger", Some(ReduceOp::Min)),
        ("not_smaller", Some(ReduceOp::Max)),
    ];
    let policy = call.choice("keep_aspect_ratio_policy", &policies)?;

    let olds: Vec<usize> = axes.iter().map(|&axis| shape[axis]).collect();
    let targets = match (scales, sizes) {
        (Some(scales), None) => by_scales(&olds, &scales, &regions)?,
        (None, Some(_)) => {
            by_sizes(&olds, &extents(&call.known_ints(b, 3, "the sizes")?, "the sizes")?, policy)?
        }
        _ => return Err(invalid!("expected either scales or sizes, found both or neither")),
    };
    let stretch = |(entry, (new, scale))| {
        let region = [regions[entry], regions[count + entry]];
        Stretch { axis: axes[entry], old: olds[entry], new, scale, region }
    };
    Ok(targets.into_iter().enumerate().map(stretch).collect())
}

/// Each axis's new extent, and its scale.
type Targets = Vec<(usize, [f64; 2])>;

fn by_scales(olds: &[usize], scales: &[f64], regions: &[f64]) -> Result<Targets> {
    let count = olds.len();
    let are_positive = scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
    ensure!(
        scales.len() == count && are_positive,
        "expected {count} positive scales, found {scales:?}"
    );
    ensure!(
        (0..count).all(|entry| regions[count + entry] - regions[entry] == 1.0),
        "for a crop by scales, the specification and runtimes disagree on the size of the result\n  \
         help: give sizes"
    );
    let target =
        |(&old, &scale): (&usize, &f64)| (rounded(old as f64 * scale) as usize, [scale, 1.0]);
    Ok(olds.iter().zip(scales).map(target).collect())
}

fn by_sizes(olds: &[usize], sizes: &[usize], policy: Option<ReduceOp>) -> Result<Targets> {
    ensure!(sizes.len() == olds.len(), "expected {} sizes, found {sizes:?}", olds.len());
    let scales = sizes.iter().zip(olds).map(|(&new, &old)| [new as f64, old as f64]);
    let order = |x: &[f64; 2], y: &[f64; 2]| (x[0] / x[1]).total_cmp(&(y[0] / y[1]));
    let common = match policy {
        None => None,
        Some(ReduceOp::Min) => scales.clone().min_by(order),
        Some(_) => scales.clone().max_by(order),
    };
    let Some(scale) = common else { return Ok(sizes.iter().copied().zip(scales).collect()) };
    Ok(olds
        .iter()
        .map(|&old| ((old as f64 * scale[0] / scale[1]).round() as usize, scale))
        .collect())
}

/// A product with a scale as f32 gives it, where that still tells pixels apart. A scale is an f32,
/// so only this way does 0.7 take 10 pixels to 7.
fn rounded(number: f64) -> f64 {
    if number < f64::from(1 << 16) { f64::from(number as f32) } else { number }
}

impl Mapping {
    fn source(self, stretch: Stretch, position: usize) -> f64 {
        let (old, new, at) = (stretch.old as f64, stretch.new as f64, position as f64);
        let unscaled = |length: f64| length * stretch.scale[1] / stretch.scale[0];
        let [start, end] = stretch.region;
        match self {
            Mapping::PyTorch | Mapping::Corners if stretch.new == 1 => 0.0,
            Mapping::HalfPixel | Mapping::PyTorch => unscaled(at + 0.5) - 0.5,
            Mapping::Symmetric => (old - 1.0) / 2.0 + unscaled(at + 0.5 - new / 2.0),
            Mapping::Corners => at * (old - 1.0) / (new - 1.0),
            Mapping::Asymmetric => unscaled(at),
            Mapping::Shifted => unscaled(at + 0.5),
            Mapping::Crop if stretch.new == 1 => (start + end) / 2.0 * (old - 1.0),
            Mapping::Crop => (start + at * (end - start) / (new - 1.0)) * (old - 1.0),
        }
    }
}

impl Method {
    fn read(call: &mut Call) -> Result<Method> {
        let filters = [
            ("nearest", Filter::Nearest),
            ("linear", Filter::Linear),
            ("bilinear", Filter::Linear),
            ("cubic", Filter::Cubic),
        ];
        let mappings = [
            ("half_pixel", Mapping::HalfPixel),
            ("half_pixel_symmetric", Mapping::Symmetric),
            ("pytorch_half_pixel", Mapping::PyTorch),
            ("align_corners", Mapping::Corners),
            ("asymmetric", Mapping::Asymmetric),
            ("tf_half_pixel_for_nn", Mapping::Shifted),
            ("tf_crop_and_resize", Mapping::Crop),
        ];
        let roundings: [(_, Rounding); 4] = [
            ("round_prefer_floor", |at| (at - 0.5).ceil()),
            ("round_prefer_ceil", |at| (at + 0.5).floor()),
            ("floor", f64::floor),
            ("ceil", f64::ceil),
        ];
        let (mut mapping, mut round) = (Mapping::Asymmetric, None);
        if call.opset() >= 11 {
            mapping = call.choice("coordinate_transformation_mode", &mappings)?;
            round = Some(call.choice("nearest_mode", &roundings)?);
        }
        Ok(Method {
            filter: call.choice("mode", &filters)?,
            mapping,
            round,
            cubic: cubic_pieces(call.attribute("cubic_coeff_a", super::CUBIC_COEFFICIENT)?),
            antialias: call.flag("antialias", false)?,
            exclude_outside: call.flag("exclude_outside", false)?,
            extrapolation: call.attribute("extrapolation_value", 0.0)?,
        })
    }

    /// The nearest pixels to `sources`. Repeating each one equally is a view.
    fn pick(&self, b: &mut Builder, x: Value, stretch: Stretch, sources: &[f64]) -> Result<Value> {
        let Stretch { axis, old, new, .. } = stretch;
        let round = self.round.unwrap_or(if new < old { f64::ceil } else { f64::floor });
        let pixel = |at: usize| (round(rounded(sources[at])) as usize).min(old.saturating_sub(1));
        if let Some(copies) = new.checked_div(old).filter(|copies| copies * old == new)
            && (0..new).all(|at| pixel(at) == at / copies)
        {
            let single = insert_axis(b, x, axis + 1)?;
            let shape = with_extent(b.shape(single), axis + 1, copies);
            let repeated = b.broadcast_to(single, &shape)?;
            return merge_axes(b, repeated, axis);
        }
        let indices = table(b, DType::for_indices(old), &[new], |at| pixel(at) as f64)?;
        Ok(b.take(x, indices, axis)?)
    }

    /// The weighted sums of the pixels round `sources`.
    fn blend(&self, b: &mut Builder, x: Value, stretch: Stretch, sources: &[f64]) -> Result<Value> {
        let Stretch { axis, old, new, scale, .. } = stretch;
        let sharpness =
            if self.antialias && new > 0 { (scale[0] / scale[1]).min(1.0) } else { 1.0 };
        let reach = ((self.filter.taps() / 2) as f64 / sharpness).ceil();
        let shape = [(2.0 * reach) as usize, new];
        check_table(&shape)?;
        let pixel =
            |entry: usize| sources[entry % new].floor() + 1.0 - reach + (entry / new) as f64;
        let weight = |entry: usize| match pixel(entry) {
            at if self.exclude_outside && !(0.0..old as f64).contains(&at) => 0.0,
            at => self.weight((at - sources[entry % new]).abs() * sharpness),
        };
        let total = |at: usize| (0..shape[0]).map(|tap| weight(tap * new + at)).sum();
        let totals: Vec<f64> = (0..new).map(total).collect();
        let share = |entry: usize| match totals[entry % new] {
            0.0 => 0.0,
            total => weight(entry) / total,
        };
        let weights = table(b, b.dtype(x), &shape, share)?;
        let indices = table(b, DType::for_indices(old), &shape, pixel)?;
        let taps = b.take(x, indices, axis)?;
        let all = b.shape(taps).to_vec();
        let weights = b.broadcast(weights, &all, &[axis, axis + 1])?;
        let terms = b.mul(taps, weights)?;
        Ok(b.reduce(ReduceOp::Sum, terms, &[axis])?)
    }

    fn weight(&self, distance: f64) -> f64 {
        if self.filter == Filter::Linear {
            return (1.0 - distance).max(0.0);
        }
        let piece = self.cubic.get(distance as usize).map_or(&[][..], |piece| piece);
        piece.iter().rev().fold(0.0, |sum, coefficient| sum * distance + coefficient)
    }
}
