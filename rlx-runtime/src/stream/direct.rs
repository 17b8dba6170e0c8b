//! Runs a step on the CPU: one call, which allocates nothing.

use std::mem::swap;

use rlx_ir::Tensor;

use super::{Context, provide};
use crate::staging::Workspace;
use crate::{Program, Result, Slot};

pub(super) struct Direct {
    workspace: Workspace,
    /// Those of the state are lent by the store during a step, and are spare tensors in between.
    pub inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// For each fed input, the bytes at its start that may not be 0.
    filled: Vec<usize>,
}

impl Direct {
    pub fn new(program: &Program, feeds: usize) -> Result<Direct> {
        let zeros = |slots: &[Slot]| {
            let mut tensors = Vec::new();
            provide(&mut tensors, slots.iter().map(|slot| &slot.ty)).map(|()| tensors)
        };
        Ok(Direct {
            workspace: program.workspace()?,
            inputs: zeros(&program.plan().inputs)?,
            outputs: zeros(&program.plan().outputs)?,
            filled: vec![0; feeds],
        })
    }

    /// After an error the state is as it was, since the next one is written elsewhere.
    pub fn step<'a>(
        &mut self,
        context: &mut Context<'_>,
        feed: impl Fn(usize) -> &'a [u8],
        results: &mut Vec<Tensor>,
    ) -> Result<()> {
        let Direct { workspace, inputs, outputs, filled } = self;
        let (program, state) = (context.program, &mut context.store.tensors[..]);
        let (first_state, replies) = (inputs.len() - state.len(), outputs.len() - state.len());
        provide(results, outputs[..replies].iter().map(Tensor::ty))?;
        for (position, filled) in filled.iter_mut().enumerate() {
            let (from, to) = (feed(position), inputs[position].bytes_mut());
            to[..from.len()].copy_from_slice(from);
            if from.len() < *filled {
                to[from.len()..*filled].fill(0);
            }
            *filled = from.len();
        }

        exchange(state, &mut inputs[first_state..]);
        let outcome = context.watchdog.guard(&program.plan().target.name, |cancel| {
            program.until(cancel).execute(workspace, inputs, outputs)
        });
        exchange(state, &mut inputs[first_state..]);
        outcome?;
        exchange(state, &mut outputs[replies..]);
        exchange(results, outputs);
        Ok(())
    }
}

fn exchange(these: &mut [Tensor], those: &mut [Tensor]) {
    these.iter_mut().zip(those).for_each(|(this, that)| swap(this, that));
}
