//! Loops and choices whose parts are finished graphs.

use rlx_ir::{
    Builder, CompareOp, DType, Direction, Graph, ReduceOp, Result, ScanInputs, ScanOutputs, Value,
};

use crate::ensure;
use crate::layout::broadcast_leading;

/// A graph, and its first arguments.
#[derive(Clone, Copy, Debug)]
pub struct Closure<'a> {
    /// What is called.
    pub graph: &'a Graph,
    /// What it takes before the arguments of a call.
    pub constants: &'a [Value],
}

impl Closure<'_> {
    fn call(self, b: &mut Builder, arguments: &[Value]) -> Result<Vec<Value>> {
        b.inline(self.graph, &[self.constants, arguments].concat())
    }
}

/// A scan of `body`, which takes [`ScanInputs`] and gives [`ScanOutputs`].
pub fn scan(
    b: &mut Builder,
    body: &Graph,
    length: usize,
    direction: Direction,
    inputs: &ScanInputs<Value>,
) -> Result<ScanOutputs<Value>> {
    let body = Closure { graph: body, constants: &inputs.constants };
    b.scan_with(length, direction, &inputs.carries, &inputs.per_step, |b, carries, slices| {
        let mut next = body.call(b, &[carries, slices].concat())?;
        let per_step = next.split_off(carries.len().min(next.len()));
        Ok(ScanOutputs { carries: next, per_step })
    })
}

/// Replaces the carries with the results of `body` while `condition` holds of them.
///
/// A condition with axes stands for many loops, along the first axes of every carry. Each keeps its
/// carries once it has stopped.
pub fn while_loop(
    b: &mut Builder,
    condition: Closure<'_>,
    body: Closure<'_>,
    carries: &[Value],
) -> Result<Vec<Value>> {
    let &[answer] = &condition.graph.output_values()[..] else {
        return Err(rlx_ir::Error::Invalid("expected a condition with one output".into()));
    };
    let members: Vec<usize> = (0..condition.graph.ty(answer).rank()).collect();
    let any_goes_on = |b: &mut Builder, carries: &[Value]| {
        let goes_on = condition.call(b, carries)?[0];
        b.reduce(ReduceOp::Max, goes_on, &members)
    };
    b.while_loop(carries, any_goes_on, |b, carries| {
        let next = body.call(b, carries)?;
        if members.is_empty() {
            return Ok(next);
        }
        let goes_on = condition.call(b, carries)?[0];
        let choose = |(&next, &last): (&Value, &Value)| {
            let shape = b.shape(last).to_vec();
            let goes_on = broadcast_leading(b, goes_on, &shape)?;
            b.select(goes_on, next, last)
        };
        next.iter().zip(carries).map(choose).collect()
    })
}

/// Runs the branch that a scalar names. An index out of range is clamped.
pub fn switch(
    b: &mut Builder,
    index: Value,
    branches: &[&Graph],
    arguments: &[Value],
) -> Result<Vec<Value>> {
    halve(b, index, 0, branches, &|b, branch| b.inline(branch, arguments), &|b, is_late, sides| {
        b.if_else(is_late, |b| sides(b, true), |b| sides(b, false))
    })
}

/// At each place, the element of the case that `index` names there. Shapes broadcast.
pub fn select_n(b: &mut Builder, index: Value, cases: &[Value]) -> Result<Value> {
    halve(b, index, 0, cases, &|_, &case| Ok(case), &|b, is_late, sides| {
        let (late, early) = (sides(b, true)?, sides(b, false)?);
        b.select(is_late, late, early)
    })
}

/// Builds the later half of some cases, or the earlier.
type Sides<'a, R> = &'a dyn Fn(&mut Builder, bool) -> Result<R>;
type Join<'a, R> = &'a dyn Fn(&mut Builder, Value, Sides<'_, R>) -> Result<R>;

/// A binary search among `cases`, of which the first has the index `first`.
fn halve<T, R>(
    b: &mut Builder,
    index: Value,
    first: usize,
    cases: &[T],
    leaf: &dyn Fn(&mut Builder, &T) -> Result<R>,
    join: Join<'_, R>,
) -> Result<R> {
    ensure!(!cases.is_empty(), "expected a case to choose, found none");
    if let [only] = cases {
        return leaf(b, only);
    }
    let (early, late) = cases.split_at(cases.len() / 2);
    let middle = first + early.len();
    let is_late = if b.dtype(index) == DType::Bool {
        ensure!(cases.len() == 2, "a bool chooses between 2 cases, found {}", cases.len());
        index
    } else {
        // The bound saturates in a narrow type, whose indices then reach no late case.
        let last_early = b.scalar(b.dtype(index), (middle - 1) as f64);
        b.compare(CompareOp::Gt, index, last_early)?
    };
    join(b, is_late, &|b, is_late| match is_late {
        true => halve(b, index, middle, late, leaf, join),
        false => halve(b, index, first, early, leaf, join),
    })
}
