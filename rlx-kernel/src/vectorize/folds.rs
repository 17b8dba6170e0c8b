//! Combines the lanes of a region: its copies as a tree, and then the lanes of the last vector.

use super::expander::Expander;
use super::grid::Position;
use super::shape::{Shape, VECTOR_AXIS};
use crate::ir::{Binary, Expr, KernelBuilder, Scalar, Type, Val};

/// One fold of a region, in the scheduled form.
#[derive(Clone, Copy)]
pub struct Fold {
    pub op: Binary,
    pub axis: usize,
    /// What each lane yields.
    pub value: Val,
    pub result: Val,
}

/// A balanced tree that is built as its leaves arrive, so that few of them are live at once.
#[derive(Default)]
pub struct Tree {
    /// The finished subtrees, each with its height. The heights descend.
    subtrees: Vec<(usize, Val)>,
}

impl Tree {
    pub fn add(&mut self, builder: &mut KernelBuilder, op: Binary, leaf: Val) {
        let (mut height, mut right) = (0, leaf);
        while let Some((_, left)) = self.subtrees.pop_if(|top| top.0 == height) {
            (height, right) = (height + 1, builder.binary(op, left, right));
        }
        self.subtrees.push((height, right));
    }

    pub fn finish(self, builder: &mut KernelBuilder, op: Binary) -> Val {
        let subtrees = self.subtrees.into_iter().rev().map(|subtree| subtree.1);
        subtrees.reduce(|right, left| builder.binary(op, left, right)).expect("a region has a lane")
    }
}

impl Expander<'_, '_> {
    pub fn add_to_fold(&mut self, fold: Fold, at: &Position) {
        let shape = self.analysis.shapes.of(fold.value) | Shape::of_axis(fold.axis);
        let mut leaf = self.copy_for(shape, fold.value, at);
        if fold.axis == VECTOR_AXIS {
            let ty = self.builder.ty(leaf);
            let (live, identity) = (self.live_mask(at), identity(self.builder, fold.op, ty));
            leaf = self.builder.select(live, leaf, identity);
        }
        let slot = self.slot(fold.result, at);
        self.trees.entry(slot).or_default().add(self.builder, fold.op, leaf);
    }

    pub fn finish_fold(&mut self, fold: Fold) {
        for at in self.grid.positions(self.analysis.shapes.of(fold.result)) {
            let tree = self.trees.remove(&self.slot(fold.result, &at));
            let mut total = tree.expect("every copy has leaves").finish(self.builder, fold.op);
            if fold.axis == VECTOR_AXIS {
                total =
                    self.builder.expr(Expr::Fold(fold.op, total), self.builder.ty(total).scalar);
            }
            self.record(fold.result, &at, total);
        }
    }
}

/// The value that leaves any other as it is.
fn identity(builder: &mut KernelBuilder, op: Binary, ty: Type) -> Val {
    let (least, greatest) = match ty.scalar {
        Scalar::I32 => (i32::MIN.into(), i32::MAX.into()),
        Scalar::I64 => (i64::MIN, i64::MAX),
        _ => (0, -1),
    };
    match (op, ty.scalar.is_float()) {
        (Binary::Add, true) => builder.float(ty, -0.0),
        (Binary::Max, true) => builder.float(ty, f64::NEG_INFINITY),
        (Binary::Min, true) => builder.float(ty, f64::INFINITY),
        (Binary::Add | Binary::Or, _) => builder.int(ty, 0),
        (Binary::Mul, _) => builder.int(ty, 1),
        (Binary::Max, _) => builder.int(ty, least),
        (Binary::Min | Binary::And, _) => builder.int(ty, greatest),
        _ => unreachable!("{op:?} is not an op that lanes are folded with"),
    }
}
