//! Copies a template into a kernel, for some items side by side.
//!
//! On the way, each access that is not proved to be within its array is confined to it, and each
//! division is kept from trapping. So no kernel that verifies can touch other memory.

use rlx_ir::{BinaryOp, CompareOp, Op};
use rustc_hash::FxHashMap;

use super::template::Template;
use crate::Machine;
use crate::element::Elements;
use crate::ir::{
    Access, Array, Binary, Block, Carry, Control, Expr, Index, KernelBuilder, LaneKind, Stmt, Val,
};

/// Where an argument of a template lies in the kernel that takes it in.
pub(crate) struct Binding {
    pub array: Array,
    pub start: Index,
}

struct Inliner<'a> {
    builder: &'a mut KernelBuilder,
    template: &'a Template,
    arguments: &'a [Option<Binding>],
    /// Element `i` of a lane's own array is at `i * lanes + lane`. An anchor has none.
    scratch: Vec<Option<Array>>,
    first: &'a Index,
    lanes: usize,
    lane: Index,
    maxima: Vec<Val>,
    copies: FxHashMap<Val, Val>,
}

impl AsMut<KernelBuilder> for Inliner<'_> {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        self.builder
    }
}

impl Template {
    /// Writes so many items, from item `first` on. Each argument that it uses has a binding.
    pub fn write(
        &self,
        builder: &mut KernelBuilder,
        arguments: &[Option<Binding>],
        first: &Index,
        lanes: usize,
    ) {
        let mut scratch = Vec::new();
        for (position, array) in self.kernel.scratch.iter().enumerate() {
            let is_anchor = self.maxima.iter().any(|most| most.anchor == Array::Scratch(position));
            let is_real = !is_anchor && array.len > 0;
            scratch.push(is_real.then(|| builder.scratch(array.dtype, array.len * lanes)));
        }
        let (lane, maxima, copies) = Default::default();
        let mut inliner = Inliner {
            builder,
            template: self,
            arguments,
            scratch,
            first,
            lanes,
            lane,
            maxima,
            copies,
        };
        for (number, maximum) in self.maxima.iter().enumerate() {
            let greatest = inliner.each_lane(|this| {
                self.preamble(number).for_each(|(value, expr)| this.define(value, expr));
                vec![this.copies[&maximum.value]]
            });
            inliner.maxima.extend(greatest);
        }
        inliner.each_lane(|this| this.block(&self.kernel.body));
    }
}

impl Inliner<'_> {
    /// Gives the greatest of each value that `body` gives.
    fn each_lane(&mut self, body: impl FnOnce(&mut Self) -> Vec<Val>) -> Vec<Val> {
        if self.lanes == 1 {
            return body(self);
        }
        self.lanes(LaneKind::Vector, self.lanes, |this, lane| {
            this.lane = lane.into();
            body(this).into_iter().map(|value| (Binary::Max, value)).collect()
        })
    }

    fn all(&self, values: impl IntoIterator<Item = Val>) -> Vec<Val> {
        values.into_iter().map(|value| self.copies[&value]).collect()
    }

    fn bind(&mut self, values: impl IntoIterator<Item = Val>, copies: &[Val]) {
        self.copies.extend(values.into_iter().zip(copies.iter().copied()));
    }

    fn block(&mut self, block: &Block) -> Vec<Val> {
        block.stmts.iter().for_each(|stmt| self.stmt(stmt));
        self.all(block.yields.iter().copied())
    }

    /// A block of a loop, whose carries have these values.
    fn step(&mut self, block: &Block, carries: &[Carry], current: &[Val]) -> Vec<Val> {
        self.bind(carries.iter().map(|carry| carry.current), current);
        self.block(block)
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Let(value, expr) => self.define(*value, expr),
            Stmt::Store(access, value) => {
                if let Some(access) = self.confine(access, *value, true) {
                    self.builder.store(access, self.copies[value]);
                }
            }
            Stmt::Prefetch(array, index) => {
                let own = Access::new(*array, index.clone()).map(|value| self.copies[&value]);
                if let Some(Access { array, index, .. }) = self.place(own) {
                    self.builder.prefetch(array, index);
                }
            }
            Stmt::For { counter, start, end, carries, body } => {
                let initial = self.all(carries.iter().map(|carry| carry.initial));
                let (start, end) = (self.copies[start], self.copies[end]);
                let last = self.for_loop(start, end, &initial, |this, step, current| {
                    this.copies.insert(*counter, step);
                    this.step(body, carries, current)
                });
                self.bind(carries.iter().map(|carry| carry.last), &last);
            }
            Stmt::While { carries, test, body } => {
                let initial = self.all(carries.iter().map(|carry| carry.initial));
                let last = self.while_loop(
                    &initial,
                    |this, current| this.step(test, carries, current)[0],
                    |this, current| {
                        if let Machine::Cpu(_) = this.template.machine {
                            this.builder.poll();
                        }
                        this.step(body, carries, current)
                    },
                );
                self.bind(carries.iter().map(|carry| carry.last), &last);
            }
            Stmt::If { condition, results, then_block, else_block } => {
                let condition = self.copies[condition];
                let chosen = self.if_else(
                    condition,
                    |this| this.block(then_block),
                    |this| this.block(else_block),
                );
                self.bind(results.iter().copied(), &chosen);
            }
            Stmt::Barrier | Stmt::Poll | Stmt::Lanes(_) => {
                unreachable!("a template has no team, polls or regions")
            }
        }
    }

    fn define(&mut self, value: Val, expr: &Expr) {
        let Template { kernel, survey, machine, .. } = self.template;
        let ty = kernel.ty(value);
        let copy = match *expr {
            Expr::Piece => self.builder.index_value(&self.first.clone().plus(&self.lane, 1)),
            Expr::Param(number) => self.maxima[number],
            Expr::Load(ref access) => match self.confine(access, value, false) {
                Some(access) => self.builder.expr(Expr::Load(access), ty),
                None => self.builder.int(ty, 0),
            },
            Expr::Binary(op @ (Binary::Div | Binary::Rem), a, b)
                if ty.scalar.is_integer() && survey.bounds.of(kernel, b).0 <= 0 =>
            {
                let op = Op::Binary(if op == Binary::Div { BinaryOp::Div } else { BinaryOp::Rem });
                let operands = self.all([a, b]);
                let mut elements = Elements { builder: self.builder, machine: *machine };
                elements.apply(&op, ty.scalar.dtype(), &operands)
            }
            _ => self.builder.expr(expr.map(|operand| self.copies[&operand]), ty),
        };
        self.copies.insert(value, copy);
    }

    /// The copy of an access, unless it is never within its array. A load with no mask is clamped,
    /// which is cheaper than giving it one.
    fn confine(&mut self, access: &Access, data: Val, is_store: bool) -> Option<Access> {
        let Template { kernel, survey, lengths, .. } = self.template;
        let len = match access.array {
            Array::Argument(position) => lengths[position],
            Array::Scratch(position) => kernel.scratch[position].len,
        };
        let moved = kernel.moved(access.array, kernel.ty(data).scalar);
        let last = len.checked_sub(moved.size() / kernel.dtype(access.array).size())? as i64;
        let (least, greatest) = survey.bounds.of_index(kernel, &access.index);
        if greatest < 0 || least > last.into() {
            return None;
        }
        let mut own = access.map(|value| self.copies[&value]);
        if least >= 0 && greatest <= last.into() {
            return self.place(own);
        }
        let builder = &mut *self.builder;
        let mut position = builder.index_value(&own.index);
        let limits = [(0, Binary::Max, CompareOp::Ge), (last, Binary::Min, CompareOp::Le)];
        for (limit, clamp, holds) in limits {
            let limit = builder.int(kernel.index, limit);
            if is_store || access.mask.is_some() {
                let within = builder.compare(holds, position, limit);
                own.mask =
                    Some(own.mask.map_or(within, |mask| builder.binary(Binary::And, mask, within)));
            } else {
                position = builder.binary(clamp, position, limit);
            }
        }
        self.place(Access { index: position.into(), ..own })
    }

    /// Moves an access from the template's array to the kernel's.
    fn place(&self, Access { array, index, mask }: Access) -> Option<Access> {
        let (array, index) = match array {
            Array::Argument(position) => {
                let Binding { array, start } = self.arguments[position].as_ref()?;
                (*array, index.plus(start, 1))
            }
            Array::Scratch(position) => {
                (self.scratch[position]?, self.lane.clone().plus(&index, self.lanes as i64))
            }
        };
        Some(Access { array, index, mask })
    }
}
