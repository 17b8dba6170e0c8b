//! Expands an `If` whose condition differs between lanes.
//!
//! ```text
//! r = if c { rare(x) } else { usual(x) }   =>   u = usual(x)
//!                                               r = if any(c) {
//!                                                 C[..] = c;  X[..] = x;  R[..] = u
//!                                                 for n { if C[n] { R[n] = rare(X[n]) } }
//!                                                 R[..]
//!                                               } else { u }
//! ```
//!
//! The rare block is often large and uses wide types. As a loop over scratch arrays it is compiled
//! once however many copies there are, and takes no lanes from the code around it. A short and
//! plain one, such as `log` has for 0, runs on whole vectors, so that data full of zeros is not slow.

use super::analysis::Form;
use super::expander::{Expander, expand};
use super::folds::Tree;
use super::grid::Position;
use super::shape::Shape;
use crate::ir::{Access, Array, Binary, Block, Control, Expr, Index, KernelBuilder, Scalar, Val};

/// Where the loop over the lanes finds a value.
enum Source {
    Uniform(Val),
    Spilled(Array),
}

impl<'k> Expander<'_, 'k> {
    /// Gives each copy of each result.
    pub fn rare_branch(
        &mut self,
        condition: Val,
        results: &[Val],
        then_block: &'k Block,
        else_block: &'k Block,
    ) -> Vec<Val> {
        let usual = self.block_into(else_block, results);
        self.bind(results, &usual);
        let any = self.in_any_copy(condition);
        let rare = |this: &mut Self| match this.analysis.suits_all_lanes(then_block) {
            true => this.in_all_lanes(condition, results, then_block),
            false => this.lane_by_lane(condition, results, then_block),
        };
        self.if_else(any, rare, |_| usual)
    }

    /// Replaces the results, which hold their usual values, with those of the block where it applies.
    fn in_all_lanes(&mut self, condition: Val, results: &[Val], block: &'k Block) -> Vec<Val> {
        let mut copies = self.block_into(block, results);
        let mut rare = copies.iter_mut();
        for &result in results {
            let shape = self.analysis.shapes.of(result);
            for (at, copy) in self.grid.positions(shape).iter().zip(&mut rare) {
                let [applies, usual] =
                    [condition, result].map(|value| self.copy_for(shape, value, at));
                *copy = self.builder.select(applies, *copy, usual);
            }
        }
        copies
    }

    fn in_any_copy(&mut self, condition: Val) -> Val {
        let shape = self.analysis.shapes.of(condition);
        let mut tree = Tree::default();
        for at in self.grid.positions(shape) {
            let leaf = match shape.has_vector() {
                true => self.vector_mask(Some(condition), &at),
                false => self.scalar(condition, &at),
            };
            tree.add(self.builder, Binary::Or, leaf);
        }
        let any = tree.finish(self.builder, Binary::Or);
        match shape.has_vector() {
            true => self.builder.expr(Expr::Fold(Binary::Or, any), Scalar::Bool),
            false => any,
        }
    }

    /// Replaces the results, which hold their usual values, in the lanes where the condition holds.
    fn lane_by_lane(&mut self, condition: Val, results: &[Val], block: &'k Block) -> Vec<Val> {
        let analysis = self.analysis;
        let shape = analysis.shapes.of_all(results.iter().copied().chain([condition]));
        let conditions = self.spill(condition, shape);
        let outputs: Vec<Array> = results.iter().map(|&result| self.spill(result, shape)).collect();
        let sources =
            block.captures().into_iter().map(|value| match analysis.shapes.of(value).is_empty() {
                true => (value, Source::Uniform(self.uniform(value))),
                false => (value, Source::Spilled(self.spill(value, shape))),
            });
        let sources: Vec<(Val, Source)> = sources.collect();

        let index = self.builder.index_type();
        let start = self.builder.int(index, 0);
        let end = self.builder.int(index, self.grid.lanes(shape) as i64);
        self.builder.for_loop(start, end, &[], |builder, lane, _| {
            let element = |array: Array| Access::new(array, lane.into());
            let rare = |builder: &mut KernelBuilder| {
                let captured = sources.iter().map(|(value, source)| match *source {
                    Source::Uniform(scalar) => (*value, scalar),
                    Source::Spilled(array) => (*value, builder.load(element(array))),
                });
                let captured = captured.collect();
                let yields =
                    expand(builder, analysis.kernel, block, analysis.vector_bytes, captured);
                for (&output, value) in outputs.iter().zip(yields) {
                    builder.store(element(output), value);
                }
                Vec::new()
            };
            let is_rare = builder.load(element(conditions));
            builder.if_else(is_rare, rare, |_| Vec::new())
        });

        let pairs = results.iter().zip(outputs);
        pairs.flat_map(|(&result, output)| self.reload(result, output, shape)).collect()
    }

    /// Stores a value to a new array with an element for each lane of `shape`.
    fn spill(&mut self, value: Val, shape: Shape) -> Array {
        let dtype = self.analysis.kernel.ty(value).scalar.dtype();
        let array = self.builder.scratch(dtype, self.grid.lanes(shape));
        for at in self.grid.positions(shape) {
            if shape.has_vector() && *self.analysis.form(value) == Form::Vector {
                let mask = Some(self.live_mask(&at));
                let vector = self.vector(value, &at);
                self.emit_store(Access { mask, ..self.spilled(array, shape, &at) }, vector);
                continue;
            }
            for lane in if shape.has_vector() { self.grid.lanes_of(&at) } else { vec![at] } {
                let scalar = self.scalar(value, &lane);
                self.emit_store(self.spilled(array, shape, &lane), scalar);
            }
        }
        array
    }

    /// Loads each copy of a value that was spilled.
    fn reload(&mut self, value: Val, array: Array, shape: Shape) -> Vec<Val> {
        let own_shape = self.analysis.shapes.of(value);
        let scalar = self.analysis.kernel.ty(value).scalar;
        let positions = self.grid.positions(own_shape);
        let load = |at: &Position| {
            let access = self.spilled(array, shape, at);
            if !own_shape.has_vector() {
                return self.emit_load(access, scalar.into());
            }
            let mask = Some(self.live_mask(at));
            self.emit_load(Access { mask, ..access }, self.vector_type(scalar))
        };
        positions.iter().map(load).collect()
    }

    fn spilled(&self, array: Array, shape: Shape, at: &Position) -> Access {
        Access::new(array, Index::constant(self.grid.slot(shape, at) as i64))
    }
}
