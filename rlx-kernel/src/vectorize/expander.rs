//! Walks the scheduled form, and rebuilds its loops and branches with a variable for each copy.

use rustc_hash::FxHashMap;

use super::analysis::Analysis;
use super::folds::{Fold, Tree};
use super::grid::{Grid, Position};
use super::order::{self, Work};
use crate::ir::{Block, Carry, Control, Kernel, KernelBuilder, Lanes, Stmt, Val};

/// A value of the scheduled form, and one of its lanes as [`Grid::slot`] numbers them.
pub type Slot = (Val, usize);

/// Expands one block into a builder.
pub struct Expander<'a, 'k> {
    pub builder: &'a mut KernelBuilder,
    pub analysis: &'a Analysis<'k>,
    pub grid: Grid,
    /// The new value for each copy. A vector is under its first lane.
    pub copies: FxHashMap<Slot, Val>,
    /// What has been combined so far for each copy of a fold's result.
    pub trees: FxHashMap<Slot, Tree>,
}

impl AsMut<KernelBuilder> for Expander<'_, '_> {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        self.builder
    }
}

/// Expands a block for one lane of whatever regions enclose it, and gives its yields.
///
/// `captured` has a scalar for each value that the block reads from outside itself.
pub fn expand(
    builder: &mut KernelBuilder,
    kernel: &Kernel,
    block: &Block,
    vector_bytes: usize,
    captured: FxHashMap<Val, Val>,
) -> Vec<Val> {
    let mut expander = Expander {
        builder,
        analysis: &Analysis::new(kernel, block, vector_bytes),
        grid: Grid::new(vector_bytes > 0),
        copies: captured.into_iter().map(|(value, scalar)| ((value, 0), scalar)).collect(),
        trees: FxHashMap::default(),
    };
    expander.block(block, &[]);
    block.yields.iter().map(|&value| expander.uniform(value)).collect()
}

impl<'k> Expander<'_, 'k> {
    /// Expands a block, and gives each copy of its yields as the copies of `variables` need it.
    pub fn block_into(&mut self, block: &'k Block, variables: &[Val]) -> Vec<Val> {
        self.block(block, &[]);
        self.spread(&block.yields, variables)
    }

    /// Records a new value for each copy of each variable, in the order of `spread`.
    pub fn bind(&mut self, variables: &[Val], copies: &[Val]) {
        let mut copies = copies.iter();
        for &variable in variables {
            let positions = self.grid.positions(self.analysis.shapes.of(variable));
            for (at, &copy) in positions.iter().zip(&mut copies) {
                self.record(variable, at, copy);
            }
        }
    }

    /// For each copy of each variable, the copy of the matching value.
    fn spread(&mut self, values: &[Val], variables: &[Val]) -> Vec<Val> {
        let mut copies = Vec::new();
        for (&value, &variable) in values.iter().zip(variables) {
            let shape = self.analysis.shapes.of(variable);
            for at in self.grid.positions(shape) {
                copies.push(self.copy_for(shape, value, &at));
            }
        }
        copies
    }

    fn block(&mut self, block: &'k Block, folds: &[Fold]) {
        let mut straight = Vec::new();
        for stmt in &block.stmts {
            if let Some(axis) = self.joint_axis(stmt) {
                // A load that goes first keeps what is still to come out of registers.
                if matches!(stmt, Stmt::Store(..)) || !self.load_may_pass(&straight) {
                    self.straight_line(straight.drain(..));
                }
                self.joint_access(stmt, axis);
            } else if stmt.blocks().is_empty() && !matches!(stmt, Stmt::Barrier | Stmt::Poll) {
                straight.push(Work::Stmt(stmt));
            } else {
                self.straight_line(straight.drain(..));
                self.control(stmt);
            }
        }
        self.straight_line(straight.into_iter().chain(folds.iter().copied().map(Work::Fold)));
    }

    /// Whether none of this work stores, or computes what may be a part of an index.
    fn load_may_pass(&self, work: &[Work<'k>]) -> bool {
        let kernel = self.analysis.kernel;
        work.iter().all(|work| {
            matches!(work, Work::Stmt(Stmt::Let(value, _)) if kernel.ty(*value).scalar != kernel.index)
        })
    }

    fn straight_line(&mut self, work: impl Iterator<Item = Work<'k>>) {
        for (work, at) in order::interleave(self.analysis, &self.grid, work) {
            self.work(work, &at);
        }
    }

    fn work(&mut self, work: Work<'k>, at: &Position) {
        match work {
            Work::Fold(fold) => self.add_to_fold(fold, at),
            Work::Stmt(Stmt::Let(value, expr)) => self.define(*value, expr, at),
            Work::Stmt(Stmt::Store(access, value)) => self.store(access, *value, at),
            Work::Stmt(Stmt::Prefetch(array, index)) => self.prefetch(*array, index, at),
            Work::Stmt(_) => unreachable!("straight-line code holds no block"),
        }
    }

    fn control(&mut self, stmt: &'k Stmt) {
        let results = stmt.results();
        let copies = match stmt {
            Stmt::For { counter, start, end, carries, body } => {
                let (start, end) = (self.uniform(*start), self.uniform(*end));
                let (variables, initial) = self.carries(carries);
                self.for_loop(start, end, &initial, |this, step, current| {
                    this.bind(&[*counter], &[step]);
                    this.bind(&variables, current);
                    this.block_into(body, &variables)
                })
            }
            Stmt::While { carries, test, body } => {
                let (variables, initial) = self.carries(carries);
                let test = |this: &mut Self, current: &[Val]| {
                    this.bind(&variables, current);
                    this.block(test, &[]);
                    this.uniform(test.yields[0])
                };
                self.while_loop(&initial, test, |this, _| this.block_into(body, &variables))
            }
            Stmt::If { condition, then_block, else_block, .. } => {
                if self.analysis.shapes.of(*condition).is_empty() {
                    let condition = self.uniform(*condition);
                    self.if_else(
                        condition,
                        |this| this.block_into(then_block, &results),
                        |this| this.block_into(else_block, &results),
                    )
                } else {
                    self.rare_branch(*condition, &results, then_block, else_block)
                }
            }
            Stmt::Barrier => return self.builder.barrier(),
            Stmt::Poll => return self.builder.poll(),
            Stmt::Lanes(lanes) => return self.region(lanes),
            Stmt::Let(..) | Stmt::Store(..) | Stmt::Prefetch(..) => {
                unreachable!("control flow holds a block")
            }
        };
        self.bind(&results, &copies);
    }

    /// The variables of a loop, and the initial value of each of their copies.
    fn carries(&mut self, carries: &[Carry]) -> (Vec<Val>, Vec<Val>) {
        let (variables, initial): (Vec<Val>, Vec<Val>) =
            carries.iter().map(|carry| (carry.current, carry.initial)).unzip();
        let copies = self.spread(&initial, &variables);
        (variables, copies)
    }

    fn region(&mut self, lanes: &'k Lanes) {
        let axis = self.analysis.shapes.axis(lanes.lane);
        let folds = lanes.folds.iter().zip(&lanes.body.yields);
        let folds: Vec<Fold> =
            folds.map(|(&(op, result), &value)| Fold { op, axis, value, result }).collect();
        self.grid.open(axis, lanes.count, self.analysis.lanes_per_vector(lanes));
        self.block(&lanes.body, &folds);
        self.grid.close(axis);
        folds.into_iter().for_each(|fold| self.finish_fold(fold));
    }
}
