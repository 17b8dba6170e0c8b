//! Gives a custom op contiguous operands and results, by copying those that lie otherwise.

use rlx_ir::custom::Custom;
use rlx_ir::{Node, Result, TensorType, Value};

use super::{Entry, Fuser};
use crate::custom::signature;
use crate::memory::Place;
use crate::schedule::FunctionCall;
use crate::step::Step;

impl Fuser<'_, '_> {
    pub(super) fn custom(&mut self, node: &Node, op: &Custom) -> Result<()> {
        let signature = signature(op, self.graph, node);
        let kernel = self.lowering.custom_kernel(op, &signature, self.scope)?;
        let mut results: Vec<Place> = node.results.iter().map(|&r| self.result_place(r)).collect();
        let mut operands: Vec<Place> =
            node.operands.iter().map(|&x| self.operand_place(x)).collect();
        let before = self.replace_unsuitable(&node.operands, &mut operands, kernel.is_some());
        let after = self.replace_unsuitable(&node.results, &mut results, kernel.is_some());
        let after: Vec<_> = after.into_iter().map(|(ty, home, copy)| (ty, copy, home)).collect();

        let mut steps = self.lowering.copy(&before, self.scope)?;
        steps.push(match kernel {
            Some(mut step) => {
                [step.operands, step.results] = [operands, results]
                    .map(|places| places.into_iter().map(|at| (at.buffer, at.start)).collect());
                Step::Custom(Box::new(step))
            }
            None => {
                let [operands, results] =
                    [operands, results].map(|places| places.iter().map(|at| at.buffer).collect());
                Step::Function(Box::new(FunctionCall {
                    op: op.clone(),
                    signature,
                    operands,
                    results,
                }))
            }
        });
        steps.extend(self.lowering.copy(&after, self.scope)?);
        self.entries.push(Entry::Done(steps));
        Ok(())
    }

    /// Gives each place that was replaced, with its type and the temporary that replaced it.
    fn replace_unsuitable(
        &mut self,
        values: &[Value],
        places: &mut [Place],
        is_kernel: bool,
    ) -> Vec<(TensorType, Place, Place)> {
        let mut replaced = Vec::new();
        for (&value, place) in values.iter().zip(places) {
            let ty = self.graph.ty(value);
            if !place.is_contiguous(&ty.shape) || !(is_kernel || self.is_whole_buffer(place, ty)) {
                let copy = self.lowering.memory.temporary(ty);
                replaced.push((ty.clone(), std::mem::replace(place, copy.clone()), copy));
            }
        }
        replaced
    }

    /// A function takes whole buffers. Within a loop, one that changes may yet become part of a ring.
    fn is_whole_buffer(&self, place: &Place, ty: &TensorType) -> bool {
        let (memory, buffer) = (&self.lowering.memory, place.buffer);
        let stays = self.lowering.invariants.as_ref().is_none_or(|invariants| {
            invariants.contains(&buffer) || !memory.is_working_space(buffer)
        });
        stays && place.start.as_constant() == Some(0) && memory.elements(buffer) == ty.elements()
    }
}
