//! Finds the compiled step for each set of inputs, and compiles those that a stream lacks.

use rlx_ir::{Graph, Name, Tensor};
use rlx_runtime::stream::Step;

use super::kind::{Inputs, Kind, Length};
use super::recipe::{Draft, may_not_end};
use super::roles::Named;
use super::{State, Stream, invalid, refusal};
use crate::Result;

/// Each holds an arena. One that was dropped is compiled again when it is needed.
const KEPT_KINDS: usize = 16;

impl Stream {
    /// Sets `chosen` and `lengths` for these steps.
    #[inline]
    pub(super) fn choose<'a, I: Inputs + ?Sized + 'a>(
        &mut self,
        steps: impl ExactSizeIterator<Item = &'a I>,
    ) -> Result<()> {
        self.calls += 1;
        if self.kinds.len() > KEPT_KINDS {
            self.drop_oldest();
        }
        self.chosen.clear();
        self.lengths.clear();
        let is_batch = steps.len() > 1;
        for inputs in steps {
            let first = self.lengths.len();
            for bytes in &self.recipe.roles.bytes {
                self.lengths.push(bytes.length(inputs)?);
            }
            let kind = match self.find(inputs, &self.lengths[first..])? {
                Some(kind) => kind,
                None => self.compile(self.fed(inputs, &self.lengths[first..])?)?,
            };
            if let Some((position, _)) = self.kinds[kind].pinned_state.first().filter(|_| is_batch)
            {
                let name = &self.recipe.roles.state[*position].0;
                let problem = "the value of this state shapes each step, so a batch has only one";
                return Err(refusal(name, problem.into()));
            }
            self.kinds[kind].last_used = self.calls;
            self.chosen.push(kind);
        }
        Ok(())
    }

    #[inline]
    fn find(&self, inputs: &(impl Inputs + ?Sized), lengths: &[Length]) -> Result<Option<usize>> {
        let mut state = None;
        for (position, kind) in self.kinds.iter().enumerate() {
            if !kind.suits(inputs, lengths) {
                continue;
            }
            if state.is_none() && !kind.pinned_state.is_empty() {
                state = Some(self.stepper.state()?);
            }
            let holds =
                |(at, value): &(usize, Tensor)| state.as_ref().is_some_and(|s| s[*at] == *value);
            if kind.pinned_state.iter().all(holds) {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    #[cold]
    fn drop_oldest(&mut self) {
        while self.kinds.len() > KEPT_KINDS {
            let oldest = (0..self.kinds.len()).min_by_key(|&kind| self.kinds[kind].last_used);
            let oldest = oldest.expect("there are more than some");
            self.kinds.swap_remove(oldest);
            self.stepper.remove(oldest);
        }
    }

    /// The fed inputs as tensors: the lengths, and then those that are given, with bytes padded.
    fn fed(&self, inputs: &(impl Inputs + ?Sized), lengths: &[Length]) -> Result<Named> {
        let (roles, mut fed) = (&self.recipe.roles, Named::new());
        for (bytes, Length(contents, size)) in roles.bytes.iter().zip(lengths) {
            let (name, ty) = bytes.length.clone();
            fed.push((name, Tensor::from_bytes(ty, &contents[..*size])?));
        }
        for (name, view) in (0..inputs.count()).map(|position| inputs.at(position)) {
            roles.check_fed(name)?;
            if fed.iter().any(|(earlier, _)| **earlier == *name) {
                return Err(refusal(name, "it is supplied twice".into()));
            }
            let bytes = roles.bytes.iter().find(|bytes| *bytes.input.0 == *name);
            let mut tensor = Tensor::zeros(bytes.map_or(view.ty(), |bytes| bytes.input.1.clone()))?;
            tensor.bytes_mut()[..view.bytes.len()].copy_from_slice(view.bytes);
            fed.push((name.into(), tensor));
        }
        Ok(fed)
    }

    /// Adds the kind of step for these inputs, and gives its position.
    fn compile(&mut self, fed: Named) -> Result<usize> {
        let is_named = !self.recipe.roles.follows_scans;
        let state = if is_named { self.state()?.tensors } else { Named::new() };
        let Draft { graph, pinned, start } = self.recipe.draft(&fed, &state)?;
        let program =
            self.compiler.compile_step(&graph, self.stepper.is_on_gpu().or(self.follows_gpu))?;
        if !is_named {
            self.take_state_of(start)?;
        }
        let step = Step { program, may_not_end: may_not_end(&graph) };
        let is_brief = step.is_brief() && self.recipe.roles.shared.is_empty();
        self.stepper.add(step)?;

        let bytes = &self.recipe.roles.bytes;
        let given = fed[bytes.len()..].iter().map(|(name, tensor)| {
            let is_bytes = bytes.iter().any(|bytes| bytes.input.0 == *name);
            (name.clone(), (!is_bytes).then(|| tensor.ty().clone()))
        });
        let pinned_of = |tensors: &Named| {
            let tensors = tensors.iter().enumerate().filter(|(_, (name, _))| pinned.contains(name));
            tensors.map(|(position, (_, tensor))| (position, tensor.clone())).collect()
        };
        let (pinned, pinned_state): (_, Vec<_>) = (pinned_of(&fed), pinned_of(&state));
        self.kinds.push(Kind {
            given: given.collect(),
            is_brief: is_brief && bytes.is_empty() && pinned_state.is_empty(),
            pinned,
            pinned_state,
            last_used: self.calls,
        });
        Ok(self.kinds.len() - 1)
    }

    /// Starts the state of a model's scans, or checks that a later kind of step has the same.
    fn take_state_of(&mut self, start: Option<(Graph, Vec<Name>)>) -> Result<()> {
        let mut first = Named::new();
        if let Some((graph, names)) = start {
            let values = self.compiler.evaluate_on_cpu(&graph)?;
            first.extend(names.into_iter().zip(values));
        }
        let ports = |state: &Named| {
            Vec::from_iter(state.iter().map(|(name, tensor)| format!("{name}: {}", tensor.ty())))
        };
        if let Some(initial) = &self.initial {
            let (expected, found) = (ports(initial), ports(&first));
            let problem =
                || format!("the stream's state is {expected:?}, and these inputs need {found:?}");
            return if expected == found { Ok(()) } else { Err(invalid(problem())) };
        }
        let present = self.restored.clone().unwrap_or(State { tensors: first.clone() });
        self.stepper.set_state(&present.arranged(&first)?)?;
        (self.initial, self.restored) = (Some(first), None);
        Ok(())
    }
}
