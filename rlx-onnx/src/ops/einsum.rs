//! Einsum, as products of two operands at a time, from left to right.

use std::collections::BTreeMap;

use rlx_functions::layout::at_index;
use rlx_ir::wording::counted;
use rlx_ir::{AxisPair, Builder, CompareOp, ReduceOp, Value};

use super::axes::positions;
use super::numbers::Numbers;
use crate::Result;
use crate::error::{ensure, invalid};
use crate::import::Call;

/// The name of an axis. The order is that of an implicit output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis under an ellipsis, by its negative distance from the end of the ellipsis.
    Dots(isize),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

pub fn einsum(b: &mut Builder, call: &mut Call) -> Result<Value> {
    call.input(0)?;
    let equation = call.required::<&str>("equation")?.replace(' ', "");
    contract(b, &equation, &call.inputs_from(0)?)
        .map_err(|error| error.within("equation", &equation))
}

fn contract(b: &mut Builder, equation: &str, operands: &[Value]) -> Result<Value> {
    let (left, right) = equation.split_once("->").unzip();
    let spelled: Vec<&str> = left.unwrap_or(equation).split(',').collect();
    let (expected, found) = (spelled.len(), operands.len());
    ensure!(expected == found, "expected {}, found {found}", counted(expected, "input"));

    let mut terms = Vec::new();
    // How often each label occurs in the terms that are yet to be multiplied, or in the output.
    let mut uses: BTreeMap<Label, usize> = BTreeMap::new();
    for (text, &value) in spelled.into_iter().zip(operands) {
        let ty = b.ty(value);
        let labels = labels(text, ty.rank().saturating_sub(text.replace('.', "").len()))?;
        ensure!(
            labels.len() == ty.rank(),
            "expected a label for each axis of {ty}, found {text:?}"
        );
        labels.iter().for_each(|&label| *uses.entry(label).or_default() += 1);
        terms.push(Term { value, labels });
    }
    let is_dots = |label: &Label| matches!(label, Label::Dots(_));
    let output = match right {
        Some(text) => labels(text, uses.keys().filter(|label| is_dots(label)).count())?,
        None => uses.keys().copied().filter(|label| is_dots(label) || uses[label] == 1).collect(),
    };
    output.iter().for_each(|&label| *uses.entry(label).or_default() += 1);

    let mut product: Option<Term> = None;
    for term in terms {
        term.labels.iter().for_each(|&label| *uses.entry(label).or_default() -= 1);
        let term = term.diagonals(b)?;
        product = Some(match product {
            Some(product) => product.times(b, term, |label| uses[&label] > 0)?,
            None => term,
        });
    }
    product.expect("an equation has a term").arrange(b, &output)
}

/// The labels of one term, in which an ellipsis stands for `dots` axes.
fn labels(text: &str, dots: usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").unzip();
    let letters = |part: &str| {
        ensure!(part.chars().all(|c| c.is_ascii_alphabetic()), "expected letters, found {part:?}");
        Ok(part.chars().map(Label::Letter).collect::<Vec<_>>())
    };
    let mut labels = letters(before.unwrap_or(text))?;
    if let Some(after) = after {
        labels.extend((-(dots as isize)..0).map(Label::Dots));
        labels.extend(letters(after)?);
    }
    Ok(labels)
}

impl Term {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// Takes the diagonal wherever a label is repeated.
    fn diagonals(mut self, b: &mut Builder) -> Result<Term> {
        for axis in (0..self.labels.len()).rev() {
            let Some(first) = self.axis(self.labels[axis]).filter(|&first| first < axis) else {
                continue;
            };
            let ty = b.ty(self.value).clone();
            let is_square = ty.shape[first] == ty.shape[axis];
            ensure!(is_square, "expected one extent in axes {first} and {axis}, found {ty}");
            let (rows, columns) = (positions(b, &ty.shape, first)?, positions(b, &ty.shape, axis)?);
            let (is_kept, zero) =
                (b.compare(CompareOp::Eq, rows, columns)?, b.like(self.value, 0.0));
            let masked = b.select(is_kept, self.value, zero)?;
            self.value = b.reduce(ReduceOp::Sum, masked, &[axis])?;
            self.labels.remove(axis);
        }
        Ok(self)
    }

    /// Drops the axes of extent 1 that broadcast against `other`.
    fn without_stretched_axes(mut self, b: &mut Builder, other: &Term) -> Result<Term> {
        for axis in (0..self.labels.len()).rev() {
            let extent = other.axis(self.labels[axis]).map(|axis| b.shape(other.value)[axis]);
            if b.shape(self.value)[axis] == 1 && extent.is_some_and(|extent| extent != 1) {
                self.value = at_index(b, self.value, axis, 0)?;
                self.labels.remove(axis);
            }
        }
        Ok(self)
    }

    /// The product, summed over the shared labels that are not needed later.
    fn times(
        self,
        b: &mut Builder,
        other: Term,
        is_needed: impl Fn(Label) -> bool,
    ) -> Result<Term> {
        let left = self.without_stretched_axes(b, &other)?;
        let right = other.without_stretched_axes(b, &left)?;
        let pair = |(axis, &label)| Some(AxisPair { left: axis, right: right.axis(label)? });
        let pairs = left.labels.iter().enumerate().filter_map(pair);
        let (batch, contract): (Vec<_>, Vec<_>) =
            pairs.partition(|pair| is_needed(left.labels[pair.left]));

        let mut labels: Vec<Label> = batch.iter().map(|pair| left.labels[pair.left]).collect();
        labels.extend(left.labels.iter().filter(|&&label| right.axis(label).is_none()));
        labels.extend(right.labels.iter().filter(|&&label| left.axis(label).is_none()));
        Ok(Term { value: b.dot(left.value, right.value, &batch, &contract)?, labels })
    }

    /// Sums over the labels that `output` lacks, and puts the others in its order.
    fn arrange(mut self, b: &mut Builder, output: &[Label]) -> Result<Value> {
        let is_summed = |&axis: &usize| !output.contains(&self.labels[axis]);
        let summed: Vec<usize> = (0..self.labels.len()).filter(is_summed).collect();
        let sum = b.reduce(ReduceOp::Sum, self.value, &summed)?;
        self.labels.retain(|label| output.contains(label));
        let permutation: Option<Vec<usize>> =
            output.iter().map(|&label| self.axis(label)).collect();
        let permutation = permutation
            .filter(|axes| axes.len() == self.labels.len())
            .ok_or_else(|| invalid!("expected distinct letters of the inputs as the output"))?;
        Ok(b.transpose(sum, &permutation)?)
    }
}
