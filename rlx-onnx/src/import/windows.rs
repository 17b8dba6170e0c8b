//! Proves that slices with run-time starts stay inside their axes.
//!
//! ONNX shortens a slice that crosses the end of its axis, and a static shape cannot follow that.
//! So each such slice opens a window, each loop around it replaces its own unknowns in the start
//! with their range over its steps, and a window that is not shown to fit is refused.

use rlx_ir::{Builder, Name, Value};

use super::affine::Unknown;
use super::{Affine, Known};
use crate::{Error, Result};

/// The slices of a model whose starts are known only at run time.
#[derive(Default)]
pub struct Windows(Vec<Window>);

/// A point in the list of windows. Those after it were opened by nodes imported since.
#[derive(Clone, Copy)]
pub struct WindowMark(usize);

/// A slice whose start is `start + drift * step`, plus anything from `least` to `most`.
#[derive(Clone)]
struct Window {
    node: Name,
    length: usize,
    extent: usize,
    start: Affine,
    /// How far it moves in each step of the loop that is being closed.
    drift: i64,
    least: i128,
    most: i128,
}

impl Windows {
    /// Records that a Slice node reads `length` elements from `start` of an axis of `extent`.
    pub fn open(&mut self, node: Name, start: Affine, length: usize, extent: usize) {
        self.0.push(Window { node, length, extent, start, drift: 0, least: 0, most: 0 });
    }

    /// The present point.
    pub fn mark(&self) -> WindowMark {
        WindowMark(self.0.len())
    }

    /// Whether any window was opened after `mark`.
    pub fn any_since(&self, WindowMark(count): WindowMark) -> bool {
        self.0.len() > count
    }

    /// Drops the windows that were opened after `mark`.
    pub fn forget_since(&mut self, WindowMark(count): WindowMark) {
        self.0.truncate(count);
    }

    /// Accounts for a carry of the body begun at `mark`, if each step adds a constant to it.
    pub fn follow_carry(
        &mut self,
        b: &Builder,
        known: &mut Known,
        WindowMark(first): WindowMark,
        [initial, current, next]: [Value; 3],
    ) -> Result<()> {
        for window in &mut self.0[first..] {
            for (unknown, factor) in window.terms_in(current) {
                let next = Affine::of(b, known, next, unknown.element)?;
                let initial = Affine::of(b, known, initial, unknown.element)?;
                window.replace_counter(unknown, factor, &initial, &next);
            }
        }
        Ok(())
    }

    /// Accounts for `row`, a step's slice of `rows`, if all of those can be known.
    pub fn follow_rows(
        &mut self,
        b: &Builder,
        known: &mut Known,
        WindowMark(first): WindowMark,
        [rows, row]: [Value; 2],
    ) -> Result<()> {
        for window in &mut self.0[first..] {
            for (unknown, factor) in window.terms_in(row) {
                if !known.is_knowable(b, rows) {
                    continue;
                }
                let numbers = known.require(b, rows, "an index")?.to_i64();
                let column = numbers.iter().skip(unknown.element).step_by(b.ty(row).elements());
                let offsets = column.map(|&number| i128::from(number) * i128::from(factor));
                window.widen(offsets.clone().min().unwrap_or(0), offsets.max().unwrap_or(0));
                window.start.terms.remove(&unknown);
            }
        }
        Ok(())
    }

    /// Ends the loop begun at `mark`, which takes at most this many steps.
    pub fn close_loop(&mut self, mark: WindowMark, steps: usize) {
        let Some(last_step) = steps.checked_sub(1) else { return self.forget_since(mark) };
        for window in &mut self.0[mark.0..] {
            window.close(last_step);
        }
    }

    /// Whether the windows of the loop begun at `mark` are sure to fit for this many steps.
    pub fn fit_for(&self, mark: WindowMark, steps: usize) -> bool {
        self.0[mark.0..].iter().cloned().all(|mut window| {
            window.close(steps.saturating_sub(1));
            window.check().is_ok()
        })
    }

    /// Refuses the first window that may leave its axis.
    pub fn check(&self) -> Result<()> {
        self.0.iter().try_for_each(Window::check)
    }
}

impl Window {
    fn terms_in(&self, value: Value) -> Vec<(Unknown, i64)> {
        let terms = self.start.terms.iter().map(|(&unknown, &factor)| (unknown, factor));
        terms.filter(|(unknown, _)| unknown.value == value).collect()
    }

    /// Replaces `counter` with `initial + stride * step`, if `next` is `counter + stride`.
    fn replace_counter(
        &mut self,
        counter: Unknown,
        factor: i64,
        initial: &Affine,
        next: &Affine,
    ) -> Option<()> {
        let stride = next.plus(-1, &counter.into())?.as_constant()?;
        let drift = self.drift.checked_add(stride.checked_mul(factor)?)?;
        self.start = self.start.plus(factor, initial)?;
        self.start.terms.remove(&counter);
        self.drift = drift;
        Some(())
    }

    fn close(&mut self, last_step: usize) {
        let travel = i128::from(std::mem::take(&mut self.drift)) * last_step as i128;
        self.widen(travel.min(0), travel.max(0));
    }

    fn widen(&mut self, least: i128, most: i128) {
        self.least = self.least.saturating_add(least);
        self.most = self.most.saturating_add(most);
    }

    fn check(&self) -> Result<()> {
        let Window { length, extent, .. } = *self;
        let found = match self.start.as_constant() {
            None => "a start whose range cannot be told".into(),
            Some(start) => {
                let least = self.least.saturating_add(start.into());
                let most = self.most.saturating_add(start.into());
                if least >= 0 && most <= extent as i128 - length as i128 {
                    return Ok(());
                }
                format!("starts that may go from {least} to {most}")
            }
        };
        let problem = format!(
            "shapes are static, so a slice of {length} must lie within its axis of {extent} at \
             every step, found {found}\n  help: Gather takes indices that depend on data"
        );
        Err(Error::Node { op: "Slice".into(), name: self.node.clone(), problem })
    }
}
