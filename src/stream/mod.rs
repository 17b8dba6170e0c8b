//! Streams: a model that keeps its state on the device, and takes one step at a time.
//!
//! This half knows names, models and compiling. Tickets and devices are in `rlx_runtime::stream`.

mod kind;
mod kinds;
mod options;
mod recipe;
mod roles;
mod scans;
mod state;
mod view;

use std::fmt;
use std::sync::Arc;

use rlx_ir::{Graph, Name, Tensor};
pub use rlx_runtime::stream::{Deadlines, Ticket};
use rlx_runtime::stream::{Shared, Stepper};

use crate::{Compiler, Error, ModelFile, Result};
use kind::{Inputs, Kind, Length};
pub use options::{ByteInput, StreamOptions};
use recipe::Recipe;
use roles::{Named, Roles};
pub use state::State;
pub use view::View;

/// A model and its state on a device, from [`Model::stream`](crate::Model::stream) or
/// [`Compiler::stream`]. `docs/streams.md` is the guide.
///
/// It compiles a step for each set of input types, and for each value of an input that decides a
/// shape or a branch. They all advance one state. Dropping it stops its work on the device.
pub struct Stream {
    stepper: Stepper,
    /// One for each of the stepper's.
    kinds: Vec<Kind>,
    recipe: Recipe,
    compiler: Compiler,
    /// Whether the streams that it reads are on a GPU, if that is settled.
    follows_gpu: Option<bool>,
    /// The first state, once its types are known.
    initial: Option<Named>,
    /// What was restored before that.
    restored: Option<State>,
    /// For each step of the present call, its kind, and the lengths of its bytes.
    chosen: Vec<usize>,
    lengths: Vec<Length>,
    calls: u64,
    depth: usize,
}

/// One tensor of a stream's state, from [`Stream::share`]. It outlives that stream.
#[derive(Clone, Debug)]
pub struct SharedState {
    tensor: Shared,
    compiler: Compiler,
}

impl Compiler {
    /// A stream of a graph, whose inputs have distinct names.
    pub fn stream(&self, graph: &Graph, options: &StreamOptions) -> Result<Stream> {
        Stream::new(Arc::new(ModelFile::of_graph(graph.clone())?), self.clone(), options)
    }
}

impl Stream {
    pub(crate) fn new(
        file: Arc<ModelFile>,
        compiler: Compiler,
        options: &StreamOptions,
    ) -> Result<Stream> {
        let (settings, roles) = (options.settings()?, Roles::new(&file, options)?);
        let shared: Vec<_> = options.shared.iter().map(|(_, state)| state.tensor.clone()).collect();
        let mut stream = Stream {
            follows_gpu: shared.iter().find_map(Shared::is_on_gpu),
            stepper: Stepper::new(settings, shared),
            initial: (!roles.follows_scans).then(|| roles.state.clone()),
            recipe: Recipe { file, roles },
            kinds: Vec::new(),
            restored: None,
            chosen: Vec::with_capacity(1),
            lengths: Vec::with_capacity(options.bytes.len()),
            calls: 0,
            depth: options.depth,
            compiler: options.shared.iter().fold(compiler, |own, (_, s)| own.beside(&s.compiler)),
        };
        stream.reset()?;
        if let Some(inputs) = stream.recipe.usual_inputs()? {
            stream
                .prepare(&Vec::from_iter(inputs.iter().map(|(name, tensor)| (&**name, tensor))))?;
        }
        Ok(stream)
    }

    /// The inputs that a step has to be given, in the model's order. Until a step is compiled, they
    /// include any that would only start a scan's carries.
    pub fn inputs(&self) -> Vec<Name> {
        let is_taken = |name: &Name| {
            self.kinds.first().is_none_or(|kind| kind.given.iter().any(|given| given.0 == *name))
        };
        self.recipe.roles.fed().map(|input| input.name.clone()).filter(is_taken).collect()
    }

    /// The most tickets that may be open at once.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The names of a step's results, in their order.
    pub fn outputs(&self) -> &[Name] {
        &self.recipe.roles.reply_names
    }

    /// Whether its latest kind of step runs in a resident kernel, and so costs no launch.
    pub fn is_resident(&self) -> bool {
        self.stepper.is_resident()
    }

    /// Compiles the step for inputs like these, and does not take it. That has been done already if the
    /// model fixes its shapes, and no input's value shapes it.
    pub fn prepare(&mut self, inputs: &[(&str, &Tensor)]) -> Result<()> {
        self.choose([inputs].into_iter())
    }

    /// Takes one step after those that were submitted, and gives its [results](Stream::outputs).
    ///
    /// If the inputs are refused, or the step fails on the CPU, the state is as it was.
    pub fn step(&mut self, inputs: &[(&str, &Tensor)]) -> Result<&[Tensor]> {
        self.take_step(inputs)
    }

    /// As [`step`](Stream::step), for inputs that are not in tensors.
    pub fn step_views(&mut self, inputs: &[(&str, View<'_>)]) -> Result<&[Tensor]> {
        self.take_step(inputs)
    }

    /// As [`step_views`](Stream::step_views), if that will take a few microseconds at most: it compiles
    /// nothing, waits for no device or other stream, and calls no custom op. Otherwise it does nothing.
    ///
    /// It is for a caller that would have to let go of a lock for a longer step, as Python does.
    pub fn step_if_brief(&mut self, inputs: &[(&str, View<'_>)]) -> Result<Option<&[Tensor]>> {
        let suits = |(_, kind): &(usize, &mut Kind)| kind.is_brief && kind.suits(inputs, &[]);
        let Some((chosen, kind)) = self.kinds.iter_mut().enumerate().find(suits) else {
            return Ok(None);
        };
        self.calls += 1;
        kind.last_used = self.calls;
        Ok(Some(self.stepper.step(chosen, &|_, position| kind.feed(inputs, &[], position))?))
    }

    /// Starts a step. Its inputs have been copied when this returns, and on the CPU it has also run.
    ///
    /// It is refused with [`RingFull`](crate::runtime::Error::RingFull) if too many tickets are open.
    /// A step that fails after that fails the stream, and every ticket whose step has not finished.
    pub fn submit(&mut self, inputs: &[(&str, &Tensor)]) -> Result<Ticket> {
        Ok(self.start(&[inputs])?.next().expect("there is a step"))
    }

    /// As [`submit`](Stream::submit), for steps that are published at once, or else not at all.
    pub fn submit_batch<'a>(
        &mut self,
        steps: &[impl AsRef<[(&'a str, &'a Tensor)]>],
    ) -> Result<Vec<Ticket>> {
        Ok(self.start(steps)?.collect())
    }

    /// As [`submit_batch`](Stream::submit_batch), for inputs that are not in tensors.
    pub fn submit_views<'a>(
        &mut self,
        steps: &[impl AsRef<[(&'a str, View<'a>)]>],
    ) -> Result<Vec<Ticket>> {
        Ok(self.start(steps)?.collect())
    }

    /// Waits for a step, gives its results or its error, and closes its ticket. Any order will do.
    pub fn wait(&mut self, ticket: Ticket) -> Result<&[Tensor]> {
        Ok(self.stepper.wait(ticket)?)
    }

    /// As [`wait`](Stream::wait), but gives nothing if the step has not finished.
    pub fn poll(&mut self, ticket: Ticket) -> Result<Option<&[Tensor]>> {
        Ok(self.stepper.poll(ticket)?)
    }

    /// The open tickets, the oldest first. One that its holder has lost is still among them.
    pub fn tickets(&self) -> Vec<Ticket> {
        self.stepper.tickets()
    }

    /// The state after every step that has been submitted, which this waits for.
    ///
    /// That of a model's scans is empty until a step is compiled.
    pub fn state(&self) -> Result<State> {
        let Some(initial) = &self.initial else {
            return Ok(self.restored.clone().unwrap_or_default());
        };
        let names = initial.iter().map(|(name, _)| name.clone());
        Ok(State { tensors: names.zip(self.stepper.state()?).collect() })
    }

    /// Replaces the state after those steps, and lets a stream that has failed go on.
    ///
    /// The names and types have to be the stream's own. If those are not known yet, it is the first step
    /// that refuses others.
    pub fn restore(&mut self, state: &State) -> Result<()> {
        match &self.initial {
            Some(initial) => self.stepper.set_state(&state.arranged(initial)?)?,
            // Such is the state of a stream that has taken no step.
            None if state.tensors.is_empty() => self.restored = None,
            None => self.restored = Some(state.clone()),
        }
        Ok(())
    }

    /// Restores the first state.
    pub fn reset(&mut self) -> Result<()> {
        self.restore(&State { tensors: self.initial.clone().unwrap_or_default() })
    }

    /// One tensor of the state, for [`StreamOptions::shared`] of a stream on the same device.
    ///
    /// A step there sees it as it is after every step that was submitted here before that one was. Once
    /// this stream is dropped, it stays as it is.
    pub fn share(&self, name: &str) -> Result<SharedState> {
        let problem = match &self.initial {
            Some(initial) => match initial.iter().position(|(own, _)| **own == *name) {
                Some(position) => {
                    let tensor = self.stepper.share(position);
                    return Ok(SharedState { tensor, compiler: self.compiler.clone() });
                }
                None => state::no_such_state(initial),
            },
            None => "its type is not known until a step is prepared or taken".to_owned(),
        };
        Err(invalid(format!("state {name:?}: {problem}")))
    }

    /// Finishes the steps that were submitted and stops, with the error that dropping could not give.
    pub fn close(mut self) -> Result<()> {
        Ok(self.stepper.close()?)
    }

    #[inline]
    fn take_step(&mut self, inputs: &(impl Inputs + ?Sized)) -> Result<&[Tensor]> {
        self.choose([inputs].into_iter())?;
        let (kind, lengths) = (&self.kinds[self.chosen[0]], &self.lengths);
        Ok(self
            .stepper
            .step(self.chosen[0], &|_, position| kind.feed(inputs, lengths, position))?)
    }

    fn start<'a, I: Copy + Into<View<'a>>, S: AsRef<[(&'a str, I)]>>(
        &mut self,
        steps: &[S],
    ) -> Result<impl Iterator<Item = Ticket> + use<I, S>> {
        self.choose(steps.iter().map(S::as_ref))?;
        let Stream { stepper, kinds, chosen, lengths, recipe, .. } = self;
        let each = recipe.roles.bytes.len();
        Ok(stepper.submit(chosen, &|step, position| {
            kinds[chosen[step]].feed(
                steps[step].as_ref(),
                &lengths[step * each..][..each],
                position,
            )
        })?)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("outputs", &self.outputs()).finish_non_exhaustive()
    }
}

fn invalid(problem: String) -> Error {
    rlx_ir::Error::Invalid(problem).into()
}

fn refusal(input: &str, problem: String) -> Error {
    Error::Input { name: input.into(), problem }
}
