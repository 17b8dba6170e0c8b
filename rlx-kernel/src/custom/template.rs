//! Runs the code that writes a user's kernel, and checks what it wrote.

use std::any::Any;

use rlx_ir::custom::{Custom, Failure, Signature};
use rlx_ir::{DType, Result, TensorType};
use rustc_hash::FxHashSet;

use super::item::Maximum;
use super::survey::Survey;
use super::{Binding, Item, Items, UserKernel};
use crate::ir::{Array, Expr, Form, Index, Kernel, KernelBuilder, Stmt, Val};
use crate::target::Machine;

/// As many as the largest tensor has bytes, which keeps arithmetic on indices far from wrapping.
const MAX_ITEMS: usize = rlx_ir::MAX_TENSOR_BYTES;
/// The scratch memory of one item. Each lane of each thread has its own.
const MAX_SCRATCH_BYTES: usize = 1 << 20;

/// The verified code of one item, which is its [`Expr::Piece`].
pub(crate) struct Template {
    /// Its arguments are the operands, and then the results.
    pub(super) kernel: Kernel,
    pub(super) items: Items,
    pub(super) maxima: Vec<Maximum>,
    pub(super) machine: Machine,
    pub(super) survey: Survey,
    /// The number of elements of each argument.
    pub(super) lengths: Vec<usize>,
}

impl Template {
    /// Gives nothing if the op has no kernel, or its kernel declines.
    pub fn record(
        op: &Custom,
        signature: &Signature,
        machine: Machine,
        dtypes: &[DType],
    ) -> Result<Option<Template>> {
        let kernel = op.kernel().and_then(|body| (body as &dyn Any).downcast_ref::<UserKernel>());
        let Some(UserKernel(write)) = kernel else { return Ok(None) };
        op.guard("kernel", || {
            let mut item = Item::new(signature, machine, dtypes);
            let Some(items) = write(&mut item)? else { return Ok(None) };
            let (kernel, maxima) = item.finish();
            kernel.verify(Form::Scheduled)?;
            let types = || signature.operands.iter().chain(&signature.results);
            let is_as_given = kernel.team == 1
                && kernel.index == machine.index()
                && kernel.params == maxima.len()
                && kernel.arguments.iter().map(|a| a.dtype).eq(types().map(|ty| ty.dtype));
            require(is_as_given, || {
                "an item has no team, and adds no argument or parameter".into()
            })?;
            require(items.count <= MAX_ITEMS, || {
                format!("expected at most {MAX_ITEMS} items, found {}", items.count)
            })?;
            let survey = Survey::of(&kernel, items.count, &maxima);
            let lengths = types().map(TensorType::elements).collect();
            let template = Template { kernel, items, maxima, machine, survey, lengths };
            template.check(signature).map(|()| Some(template))
        })
    }

    fn check(&self, signature: &Signature) -> Result<(), Failure> {
        require(!self.survey.has_regions, || "an item has no lane regions of its own".into())?;
        let can_scale = matches!(self.machine, Machine::Cpu(cpu) if cpu.has_scale);
        require(can_scale || !self.survey.has_scale, || "the target has no `Scale`".into())?;
        require(self.scratch_bytes() <= MAX_SCRATCH_BYTES, || {
            format!("expected at most {MAX_SCRATCH_BYTES} bytes of scratch for an item")
        })?;
        for (position, ty) in signature.results.iter().enumerate() {
            let array = Array::Argument(signature.operands.len() + position);
            let most = match (self.survey.stored.get(&array), self.items.count) {
                (None, _) | (_, 0) => 0,
                (Some(bytes), items) => (bytes * items as f64) as usize / ty.dtype.size(),
            };
            require(most >= ty.elements(), || {
                format!("result {position} is {ty}, and the items write at most {most} elements")
            })?;
        }
        (0..self.maxima.len()).try_for_each(|number| {
            let value = self.maxima[number].value;
            require(self.preamble(number).any(|(defined, _)| defined == value), || {
                "the operand of `most` depends on a loop, a branch, a result or scratch".into()
            })
        })
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        let sizes =
            self.kernel.scratch.iter().map(|array| array.len.saturating_mul(array.dtype.size()));
        sizes.fold(0, usize::saturating_add)
    }

    /// What an item can compute before it starts, given so many of the maxima.
    pub(super) fn preamble(&self, maxima: usize) -> impl Iterator<Item = (Val, &Expr)> {
        let mut known = FxHashSet::default();
        self.kernel.body.stmts.iter().filter_map(move |stmt| {
            let Stmt::Let(value, expr) = stmt else { return None };
            let is_fixed = match expr {
                Expr::Param(number) => *number < maxima,
                Expr::Load(access) => {
                    matches!(access.array, Array::Argument(n) if !self.kernel.arguments[n].written)
                }
                _ => true,
            };
            let is_known = is_fixed && expr.operands().iter().all(|x| known.contains(x));
            (is_known && known.insert(*value)).then_some((*value, expr))
        })
    }

    /// Whether the code touches an argument, which then needs a [`Binding`].
    pub fn uses(&self, position: usize) -> bool {
        let argument = self.kernel.arguments[position];
        self.lengths[position] > 0 && (argument.read || argument.written)
    }

    /// Whether items can share a vector.
    pub(super) fn keeps_in_step(&self) -> bool {
        let mut builder = KernelBuilder::like(&self.kernel);
        let bind = |n| Some(Binding { array: Array::Argument(n), start: Index::default() });
        let bindings: Vec<_> = (0..self.lengths.len()).map(bind).collect();
        self.write(&mut builder, &bindings, &Index::default(), 2);
        builder.finish().verify(Form::Scheduled).is_ok()
    }
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(problem().into()) }
}
