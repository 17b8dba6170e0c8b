//! Builds loops, branches and lane regions.
//!
//! Each takes closures that fill its blocks. They are handed any `C` that holds the builder, so a
//! pass can keep its own state beside it; the builder itself is such a `C`.

use super::{Binary, Carry, KernelBuilder, LaneKind, Lanes, Stmt, Val};

impl AsMut<KernelBuilder> for KernelBuilder {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        self
    }
}

/// Structured control flow, for a [`KernelBuilder`] or anything that holds one.
pub trait Control: AsMut<KernelBuilder> + Sized {
    /// See [`Stmt::For`]. `body` takes the counter and the carries, and gives the next carries.
    fn for_loop(
        &mut self,
        start: Val,
        end: Val,
        initial: &[Val],
        body: impl FnOnce(&mut Self, Val, &[Val]) -> Vec<Val>,
    ) -> Vec<Val> {
        let builder = self.as_mut();
        builder.open(false);
        let counter = builder.fresh(builder.index_type().into());
        let current = builder.fresh_like(initial);
        let next = body(self, counter, &current);
        let builder = self.as_mut();
        let body = builder.close(next);
        let last = builder.fresh_like(initial);
        let carries = carries(initial, &current, &last);
        builder.push(Stmt::For { counter, start, end, carries, body });
        last
    }

    /// See [`Stmt::While`]. Both closures take the carries.
    fn while_loop(
        &mut self,
        initial: &[Val],
        test: impl FnOnce(&mut Self, &[Val]) -> Val,
        body: impl FnOnce(&mut Self, &[Val]) -> Vec<Val>,
    ) -> Vec<Val> {
        self.as_mut().open(false);
        let current = self.as_mut().fresh_like(initial);
        let condition = test(self, &current);
        let test = self.as_mut().close(vec![condition]);
        self.as_mut().open(false);
        let next = body(self, &current);
        let builder = self.as_mut();
        let body = builder.close(next);
        let last = builder.fresh_like(initial);
        builder.push(Stmt::While { carries: carries(initial, &current, &last), test, body });
        last
    }

    /// See [`Stmt::If`].
    fn if_else(
        &mut self,
        condition: Val,
        then_block: impl FnOnce(&mut Self) -> Vec<Val>,
        else_block: impl FnOnce(&mut Self) -> Vec<Val>,
    ) -> Vec<Val> {
        self.as_mut().open(true);
        let yields = then_block(self);
        let then_block = self.as_mut().close(yields);
        self.as_mut().open(true);
        let yields = else_block(self);
        let builder = self.as_mut();
        let else_block = builder.close(yields);
        let results = builder.fresh_like(&then_block.yields);
        builder.push(Stmt::If { condition, results: results.clone(), then_block, else_block });
        results
    }

    /// See [`Lanes`]. `body` takes the lane, and gives the values to fold, each with its op.
    fn lanes(
        &mut self,
        kind: LaneKind,
        count: usize,
        body: impl FnOnce(&mut Self, Val) -> Vec<(Binary, Val)>,
    ) -> Vec<Val> {
        let builder = self.as_mut();
        builder.open(false);
        let lane = builder.fresh(builder.index_type().into());
        let (ops, yields): (Vec<Binary>, Vec<Val>) = body(self, lane).into_iter().unzip();
        let builder = self.as_mut();
        let body = builder.close(yields);
        let results = builder.fresh_like(&body.yields);
        let folds = ops.into_iter().zip(results.iter().copied()).collect();
        builder.push(Stmt::Lanes(Lanes { kind, lane, count, folds, body }));
        results
    }
}

impl<C: AsMut<KernelBuilder>> Control for C {}

impl KernelBuilder {
    fn fresh_like(&mut self, values: &[Val]) -> Vec<Val> {
        values.iter().map(|&value| self.fresh(self.ty(value))).collect()
    }
}

fn carries(initial: &[Val], current: &[Val], last: &[Val]) -> Vec<Carry> {
    let carry = |i: usize| Carry { initial: initial[i], current: current[i], last: last[i] };
    (0..initial.len()).map(carry).collect()
}
