//! Factors and solves small dense systems, one column at each step.
//!
//! The last two axes hold a matrix, and any others count matrices. A step works on the whole matrix
//! under a mask, so the work is a few times the least possible. There is no blocking.

use rlx_ir::{Builder, DType, Direction, Op, ReduceOp, Result, ScanOutputs, TensorType, Value};

use crate::ensure;
use crate::formula::{Term, formula, formulas};
use crate::layout::insert_axis;

/// Up to this many steps are written out, so that their masks and indices are constants.
const MOST_UNROLLED: usize = 4;

/// The axes of a batch of matrices, once it is flat.
const ROWS: usize = 1;
const COLUMNS: usize = 2;

/// The lower triangular `L` with `L L^T = a`, from the lower triangle of `a`.
///
/// If a matrix is not positive definite, all of its factor is NaN.
pub fn cholesky(b: &mut Builder, a: Value) -> Result<Value> {
    let (ty, flat) = (b.ty(a).clone(), square_matrices(b, a)?);
    let [factor] = repeat(b, b.shape(flat)[ROWS], Direction::Forward, [flat], |b, [a], step| {
        formulas(b, [a, step.value], |[a, k]| {
            let (rows, columns, column) = (index(a, ROWS), index(a, COLUMNS), step.of(a, COLUMNS));
            let pivot = step.of(column, ROWS);
            let root = pivot.unless(pivot.le(0.0), f64::NAN).sqrt();
            let column = (column.unless(rows.lt(k), 0.0) / root).unless(rows.eq(k), root);
            let rest = a - column * transposed(column);
            [a.unless(columns.gt(k), rest).unless(columns.eq(k), column)]
        })
    })?;
    let size = b.shape(factor)[ROWS];
    let last = size.saturating_sub(1)..size;
    formula(b, [factor], |[factor]| {
        // A failure reaches every later pivot.
        let row = factor.then(|b, x| b.slice_axis(x, ROWS, last.clone()));
        let failed = row.then(|b, x| b.slice_axis(x, COLUMNS, last)).is_nan();
        restored(factor.unless(failed, f64::NAN), &ty)
    })
}

/// Which system [`triangular_solve`] solves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Triangular {
    /// `x a = b`, in place of `a x = b`.
    pub on_the_right: bool,
    /// It reads the lower triangle of `a`, and not the upper.
    pub lower: bool,
    /// That triangle is transposed first.
    pub transposed: bool,
    /// The diagonal counts as ones.
    pub unit_diagonal: bool,
}

/// The `x` with `a x = sides`, by substitution.
pub fn triangular_solve(b: &mut Builder, a: Value, sides: Value, how: Triangular) -> Result<Value> {
    let (ty, a, x) = (b.ty(sides).clone(), square_matrices(b, a)?, matrices(b, sides)?);
    let flips = how.transposed != how.on_the_right;
    let [a, x] = formulas(b, [a, x], |[a, x]| {
        [if flips { transposed(a) } else { a }, if how.on_the_right { transposed(x) } else { x }]
    })?;
    let (of_a, of_x) = (b.shape(a), b.shape(x));
    ensure!(of_a[..2] == of_x[..2], "{ty} does not fit {} matrices of size {}", of_a[0], of_a[1]);
    let is_lower = how.lower != flips;
    let direction = if is_lower { Direction::Forward } else { Direction::Reverse };
    let [x] = repeat(b, b.shape(a)[ROWS], direction, [x], |b, [x], step| {
        formulas(b, [a, x, step.value], |[a, x, k]| {
            let (rows, column, row) = (index(x, ROWS), step.of(a, COLUMNS), step.of(x, ROWS));
            let row = if how.unit_diagonal { row } else { row / step.of(column, ROWS) };
            let is_left = if is_lower { rows.gt(k) } else { rows.lt(k) };
            [x.unless(is_left, x - column.unless(!is_left, 0.0) * row).unless(rows.eq(k), row)]
        })
    })?;
    formula(b, [x], |[x]| restored(if how.on_the_right { transposed(x) } else { x }, &ty))
}

/// `a[permutation] = L U`
#[derive(Clone, Copy, Debug)]
pub struct Lu {
    /// `U` from the diagonal up, and below it `L`, whose diagonal is ones.
    pub factors: Value,
    /// The i32 index of the row that changed places with each row in turn.
    pub pivots: Value,
    /// The i32 index in `a` of each row.
    pub permutation: Value,
}

/// Gaussian elimination with partial pivoting. The matrices may be singular, or not square.
pub fn lu(b: &mut Builder, a: Value) -> Result<Lu> {
    let (ty, flat) = (b.ty(a).clone(), matrices(b, a)?);
    let [count, height, width] = [0, ROWS, COLUMNS].map(|axis| b.shape(flat)[axis]);
    let steps = height.min(width);
    let pivots = b.full(TensorType::new(DType::I32, [count, steps, 1]), 0.0)?;
    let order = b.iota(TensorType::new(DType::I32, [count, height, 1]), ROWS)?;
    let carries = [flat, pivots, order];
    let last = repeat(b, steps, Direction::Forward, carries, |b, [a, pivots, order], step| {
        formulas(b, [a, pivots, order, step.value], |[a, pivots, order, k]| {
            let (rows, columns) = (index(a, ROWS), index(a, COLUMNS));
            let sizes = step.of(a, COLUMNS).abs().unless(rows.lt(k), -1.0);
            let chosen = sizes.then(|b, x| b.argmax(x, ROWS)).to(DType::I32);
            let (a, order) = (step.swap(a, k, chosen), step.swap(order, k, chosen));
            let (column, row) = (step.of(a, COLUMNS), step.of(a, ROWS));
            let pivot = step.of(column, ROWS);
            let multiples = column / pivot.unless(pivot.eq(0.0), 1.0);
            let below =
                a.unless(columns.gt(k), a - multiples * row).unless(columns.eq(k), multiples);
            let chosen = chosen.then(|b, x| b.reshape(x, &[count, 1, 1]));
            [a.unless(rows.gt(k), below), pivots.unless(index(pivots, ROWS).eq(k), chosen), order]
        })
    })?;
    let batch = &ty.shape[..ty.rank() - 2];
    Ok(Lu {
        factors: formula(b, [last[0]], |[factors]| restored(factors, &ty))?,
        pivots: b.reshape(last[1], &[batch, &[steps]].concat())?,
        permutation: b.reshape(last[2], &[batch, &[height]].concat())?,
    })
}

/// `a = Q R`, as LAPACK's `geqrf` gives it: `R` from the diagonal up, with the vectors of
/// Householder's reflections below it, and the weight of each reflection.
pub fn householder_qr(b: &mut Builder, a: Value) -> Result<[Value; 2]> {
    let (ty, flat) = (b.ty(a).clone(), matrices(b, a)?);
    let steps = b.shape(flat)[ROWS].min(b.shape(flat)[COLUMNS]);
    let weights = b.full(TensorType::new(b.dtype(flat), [b.shape(flat)[0], steps, 1]), 0.0)?;
    let last = repeat(b, steps, Direction::Forward, [flat, weights], |b, [a, weights], step| {
        formulas(b, [a, weights, step.value], |[a, weights, k]| {
            let (rows, columns) = (index(a, ROWS), index(a, COLUMNS));
            let column = step.of(a, COLUMNS);
            let (first, rest) = (step.of(column, ROWS), column.unless(rows.le(k), 0.0));
            let largest = over_rows(rest.abs(), ReduceOp::Max);
            let (is_done, scale) = (largest.eq(0.0), largest.max(first.abs()));
            // Scaled, the squares neither overflow nor vanish.
            let scaled = column.unless(rows.lt(k), 0.0) / scale;
            let length = over_rows(scaled * scaled, ReduceOp::Sum).sqrt() * scale;
            let diagonal = (-length).unless(first.has_sign(), length).unless(is_done, first);
            let weight = ((diagonal - first) / diagonal).unless(is_done, 0.0);
            let vector = (rest / (first - diagonal)).unless(is_done, 0.0);
            let reflected = reflect(a, vector.unless(rows.eq(k), 1.0), weight);
            let column = column.unless(rows.eq(k), diagonal).unless(rows.gt(k), vector);
            let a = a.unless(columns.gt(k), reflected).unless(columns.eq(k), column);
            [a, weights.unless(index(weights, ROWS).eq(k), weight)]
        })
    })?;
    let of_weights = TensorType::new(ty.dtype, [&ty.shape[..ty.rank() - 2], &[steps]].concat());
    formulas(b, last, |[a, weights]| [restored(a, &ty), restored(weights, &of_weights)])
}

/// The `Q` of [`householder_qr`], with as many columns as `vectors` has.
pub fn householder_product(b: &mut Builder, vectors: Value, weights: Value) -> Result<Value> {
    let (ty, vectors) = (b.ty(vectors).clone(), matrices(b, vectors)?);
    let steps = b.shape(weights).last().copied().unwrap_or(1);
    let weights = b.reshape(weights, &[b.shape(vectors)[0], steps, 1])?;
    let shape = b.shape(vectors).to_vec();
    let identity = formula(b, [vectors], |[v]| {
        let ones = index(v, ROWS).eq(index(v, COLUMNS)).to(v.dtype());
        ones.then(|b, x| b.broadcast_to(x, &shape))
    })?;
    let [q] = repeat(b, steps, Direction::Reverse, [identity], |b, [q], step| {
        formulas(b, [q, vectors, weights, step.value], |[q, vectors, weights, k]| {
            let (rows, stored) = (index(q, ROWS), step.of(vectors, COLUMNS));
            let vector = stored.unless(rows.lt(k), 0.0).unless(rows.eq(k), 1.0);
            [reflect(q, vector, step.of(weights, ROWS).to(q.dtype()))]
        })
    })?;
    formula(b, [q], |[q]| restored(q, &ty))
}

/// `(I - weight vector vector^T) x`
fn reflect<'f>(x: Term<'f>, vector: Term<'f>, weight: Term<'f>) -> Term<'f> {
    x - vector * (weight * over_rows(vector * x, ReduceOp::Sum))
}

/// Combines the rows of each matrix into one.
fn over_rows(x: Term<'_>, op: ReduceOp) -> Term<'_> {
    x.then(|b, x| b.reduce(op, x, &[ROWS])).then(|b, x| insert_axis(b, x, ROWS))
}

/// The determinant of each matrix.
pub fn determinant(b: &mut Builder, a: Value) -> Result<Value> {
    let (ty, flat) = (b.ty(a).clone(), square_matrices(b, a)?);
    let Lu { factors, pivots, .. } = lu(b, flat)?;
    let determinants = formula(b, [factors, pivots], |[factors, pivots]| {
        let (rows, columns) = (index(factors, ROWS), index(factors, COLUMNS));
        let diagonal = factors.unless(rows.ne(columns), 0.0);
        let diagonal = diagonal.then(|b, x| b.reduce(ReduceOp::Sum, x, &[COLUMNS]));
        let was_swapped = pivots.ne(pivots.then(|b, x| b.iota(b.ty(x).clone(), 1)));
        let signed = diagonal.unless(was_swapped, -diagonal);
        signed.then(|b, x| b.reduce(ReduceOp::Product, x, &[1])).to(ty.dtype)
    })?;
    b.reshape(determinants, &ty.shape[..ty.rank() - 2])
}

/// Floats as `[count, rows, columns]`, in the type in which they are computed.
fn matrices(b: &mut Builder, x: Value) -> Result<Value> {
    let ty = b.ty(x).clone();
    ensure!(ty.dtype.is_float() && ty.rank() >= 2, "expected matrices of floats, found {ty}");
    let (batch, matrix) = ty.shape.split_at(ty.rank() - 2);
    let flat = b.reshape(x, &[batch.iter().product(), matrix[0], matrix[1]])?;
    b.convert(flat, ty.dtype.accumulator())
}

fn square_matrices(b: &mut Builder, x: Value) -> Result<Value> {
    let flat = matrices(b, x)?;
    let shape = b.shape(flat);
    ensure!(shape[ROWS] == shape[COLUMNS], "expected square matrices, found {}", b.ty(x));
    Ok(flat)
}

/// Undoes [`matrices`].
fn restored<'f>(flat: Term<'f>, ty: &TensorType) -> Term<'f> {
    flat.to(ty.dtype).then(|b, x| b.reshape(x, &ty.shape))
}

fn transposed(x: Term<'_>) -> Term<'_> {
    x.then(|b, x| b.transpose(x, &[0, COLUMNS, ROWS]))
}

/// The index along `axis` of each element of `x`, in a shape that broadcasts to that of `x`.
fn index(x: Term<'_>, axis: usize) -> Term<'_> {
    x.then(|b, x| {
        let mut shape = [1; 3];
        shape[axis] = b.shape(x)[axis];
        b.iota(TensorType::new(DType::I32, shape), axis)
    })
}

/// The number of a step.
#[derive(Clone, Copy)]
struct Step {
    value: Value,
    /// The same, if the step is written out.
    known: Option<usize>,
}

impl Step {
    /// This step's row or column of each matrix, with its axis kept.
    fn of(self, x: Term<'_>, axis: usize) -> Term<'_> {
        x.then(|b, x| {
            if let Some(known) = self.known {
                return b.slice_axis(x, axis, known..known + 1);
            }
            let (mut starts, mut shape) = ([b.scalar(DType::I32, 0.0); 3], b.shape(x).to_vec());
            (starts[axis], shape[axis]) = (self.value, 1);
            b.dynamic_slice(x, &starts, &shape)
        })
    }

    /// Exchanges row `k`, which is this step's, with the one that `chosen[count, 1]` names.
    fn swap<'f>(self, x: Term<'f>, k: Term<'f>, chosen: Term<'f>) -> Term<'f> {
        let other = x.then(|b, x| b.apply(Op::Gather { batch: 1 }, &[x, chosen.value]));
        let chosen = chosen.then(|b, x| insert_axis(b, x, COLUMNS));
        let rows = index(x, ROWS);
        x.unless(rows.eq(chosen), self.of(x, ROWS)).unless(rows.eq(k), other)
    }
}

/// Replaces the carries with what `body` makes of them, for each of `count` steps.
fn repeat<const N: usize>(
    b: &mut Builder,
    count: usize,
    direction: Direction,
    carries: [Value; N],
    body: impl Fn(&mut Builder, [Value; N], Step) -> Result<[Value; N]>,
) -> Result<[Value; N]> {
    if count <= MOST_UNROLLED {
        return (0..count).try_fold(carries, |carries, done| {
            let known = if direction == Direction::Forward { done } else { count - 1 - done };
            let value = b.scalar(DType::I32, known as f64);
            body(b, carries, Step { value, known: Some(known) })
        });
    }
    let all = |values: &[Value]| std::array::from_fn(|position| values[position]);
    let numbers = b.iota(TensorType::new(DType::I32, [count]), 0)?;
    let last = b.scan_with(count, direction, &carries, &[numbers], |b, carries, number| {
        let next = body(b, all(carries), Step { value: number[0], known: None })?;
        Ok(ScanOutputs { carries: next.into(), per_step: Vec::new() })
    })?;
    Ok(all(&last.carries))
}
