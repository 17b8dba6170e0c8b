//! Measures the code of one item: its work, its loops, its types, and the bounds of its integers.

use std::collections::{BTreeMap, BTreeSet};

use super::bounds::Bounds;
use super::item::Maximum;
use crate::ir::{Array, Block, Carry, Expr, Kernel, Scalar, Stmt};
use crate::step::TYPICAL_STEPS;

/// A loop that may run longer than this has a bound that says little about its usual length.
const CREDIBLE_STEPS: f64 = 1e7;

#[derive(Default)]
pub(super) struct Survey {
    pub bounds: Bounds,
    /// An estimate of the statements that run.
    pub work: f64,
    /// A bound on the loop iterations, which may be infinite.
    pub iterations: f64,
    /// The number of statements in the code.
    pub size: usize,
    /// The most variables that loops have at once.
    pub carries: usize,
    /// The types of the values.
    pub scalars: BTreeSet<Scalar>,
    /// A bound on the bytes that are stored to each array, which may be infinite.
    pub stored: BTreeMap<Array, f64>,
    pub has_regions: bool,
    pub has_scale: bool,
}

/// How often a block runs.
#[derive(Clone, Copy)]
struct Repeats {
    usual: f64,
    most: f64,
}

struct Surveyor<'a> {
    kernel: &'a Kernel,
    items: usize,
    maxima: &'a [Maximum],
    survey: Survey,
}

impl Survey {
    pub fn of(kernel: &Kernel, items: usize, maxima: &[Maximum]) -> Survey {
        let mut surveyor = Surveyor { kernel, items, maxima, survey: Survey::default() };
        surveyor.block(&kernel.body, Repeats { usual: 1.0, most: 1.0 });
        surveyor.survey
    }
}

impl Surveyor<'_> {
    fn block(&mut self, block: &Block, repeats: Repeats) {
        self.survey.size += block.stmts.len();
        self.survey.work += repeats.usual * block.stmts.len() as f64;
        block.stmts.iter().for_each(|stmt| self.stmt(stmt, repeats));
    }

    fn stmt(&mut self, stmt: &Stmt, repeats: Repeats) {
        let (kernel, bounds) = (self.kernel, &mut self.survey.bounds);
        match stmt {
            Stmt::Let(value, expr) => {
                match *expr {
                    Expr::Piece => {
                        bounds.record(kernel, *value, (0, self.items.max(1) as i128 - 1))
                    }
                    Expr::Param(number) => {
                        bounds.record(kernel, *value, bounds.of(kernel, self.maxima[number].value));
                    }
                    _ => bounds.add(kernel, *value, expr),
                }
                self.survey.has_scale |= matches!(expr, Expr::Scale(..));
                self.survey.scalars.insert(kernel.ty(*value).scalar);
            }
            Stmt::Store(access, value) => {
                let bytes = kernel.moved(access.array, kernel.ty(*value).scalar).size();
                *self.survey.stored.entry(access.array).or_default() += repeats.most * bytes as f64;
            }
            Stmt::Prefetch(..) | Stmt::Barrier | Stmt::Poll => {}
            Stmt::For { counter, start, end, carries, body } => {
                let (first, end) = (bounds.of(kernel, *start).0, bounds.of(kernel, *end).1);
                bounds.record(kernel, *counter, (first, (end - 1).max(first)));
                self.repeated(&[body], carries, (end - first).max(1) as f64, repeats);
            }
            Stmt::While { carries, test, body } => {
                self.repeated(&[test, body], carries, f64::INFINITY, repeats);
            }
            Stmt::If { then_block, else_block, .. } => {
                self.block(then_block, Repeats { usual: repeats.usual / 2.0, ..repeats });
                self.block(else_block, Repeats { usual: repeats.usual / 2.0, ..repeats });
            }
            Stmt::Lanes(_) => self.survey.has_regions = true,
        }
    }

    fn repeated(&mut self, blocks: &[&Block], carries: &[Carry], steps: f64, outer: Repeats) {
        let usual = if steps <= CREDIBLE_STEPS { steps } else { TYPICAL_STEPS };
        let repeats = Repeats { usual: outer.usual * usual, most: outer.most * steps };
        self.survey.iterations += repeats.most;
        self.survey.carries = self.survey.carries.max(carries.len());
        blocks.iter().for_each(|block| self.block(block, repeats));
    }
}
