//! Keeps programs resident with their state, and runs them one step at a time.
//!
//! | Module | Its job |
//! |---|---|
//! | `ring`, `store` | Open tickets with their results, and the state between steps |
//! | `engine` | Orders steps, reads of the state, and failures |
//! | `direct`, `queued`, `resident` | Run steps: by a call, through a GPU's queue, or in a resident kernel |
//! | `ports` | Where a step's tensors are on a GPU |
//! | `step`, `watchdog` | How long a step may take, and ending one that is late |

mod direct;
mod engine;
pub(crate) mod ports;
mod queued;
mod resident;
mod ring;
mod step;
mod store;
mod watchdog;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rlx_ir::{Tensor, TensorType};

use crate::staging::provide;
use crate::{Program, Result, lock};
use engine::Engine;
use ring::Ring;
pub use ring::Ticket;
pub use step::Step;
use store::Store;
use watchdog::Watchdog;

/// How long a stream waits for its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadlines {
    /// For a resident kernel to start. By default, 2 s.
    pub online: Duration,
    /// For each step to finish. By default, 5 s.
    pub ticket: Duration,
    /// For a resident kernel to leave. By default, 3 s.
    pub stop: Duration,
}

impl Default for Deadlines {
    fn default() -> Deadlines {
        let [online, ticket, stop] = [2, 5, 3].map(Duration::from_secs);
        Deadlines { online, ticket, stop }
    }
}

/// What a [`Stepper`] keeps to.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The most tickets that may be open: at least 1.
    pub depth: usize,
    /// How long it waits.
    pub deadlines: Deadlines,
    /// Whether it takes a backend's offer of a resident kernel.
    pub resident: bool,
    /// How long that kernel waits for a step before it leaves.
    pub idle: Duration,
    /// The number of the first ticket.
    pub first_ticket: u64,
}

/// The bytes of a fed input, by its step in the batch and its position. If they are fewer than the
/// input has, the rest are 0.
pub type Feeds<'a> = &'a dyn Fn(usize, usize) -> &'a [u8];

/// One tensor of a stream's state, for other streams to read. It outlives that stream.
#[derive(Clone)]
pub struct Shared {
    engine: Arc<Mutex<Engine>>,
    position: usize,
    ty: TensorType,
}

impl Shared {
    /// Its element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// Whether it is on a GPU, unless its stream has yet to compile a step.
    pub fn is_on_gpu(&self) -> Option<bool> {
        lock(&self.engine).is_on_gpu()
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shared({})", self.ty)
    }
}

/// A state, and the kinds of step that advance it. A kind is known by its position.
pub struct Stepper {
    /// Streams that read its state lock it too. They were made later, so locks form no cycle.
    engine: Arc<Mutex<Engine>>,
    /// Those that were asked for last.
    results: Vec<Tensor>,
}

impl Stepper {
    /// It has no state and no kind of step.
    pub fn new(settings: Settings, shared: Vec<Shared>) -> Stepper {
        Stepper { engine: Arc::new(Mutex::new(Engine::new(settings, shared))), results: Vec::new() }
    }

    /// Adds a kind of step, on the same device as the others. The state's types are now fixed.
    pub fn add(&mut self, step: Step) -> Result<()> {
        lock(&self.engine).add(step, &mut self.results)
    }

    /// Removes a kind of step. The last takes its position.
    pub fn remove(&mut self, kind: usize) {
        lock(&self.engine).remove(kind);
    }

    /// Whether its steps run on a GPU, unless it has no kind of step yet.
    pub fn is_on_gpu(&self) -> Option<bool> {
        lock(&self.engine).is_on_gpu()
    }

    /// Whether the kind of step that was used or added last runs in a resident kernel.
    pub fn is_resident(&self) -> bool {
        lock(&self.engine).is_resident()
    }

    /// Runs one step, and gives its results.
    pub fn step(&mut self, kind: usize, feeds: Feeds<'_>) -> Result<&[Tensor]> {
        lock(&self.engine).step(kind, feeds, &mut self.results)?;
        Ok(&self.results)
    }

    /// Starts a step of each of these kinds, or none at all, and gives their tickets.
    pub fn submit(
        &mut self,
        kinds: &[usize],
        feeds: Feeds<'_>,
    ) -> Result<impl Iterator<Item = Ticket> + use<>> {
        let first = lock(&self.engine).submit(kinds, feeds)?;
        Ok((0..kinds.len()).map(move |steps| first.after(steps)))
    }

    /// The results of an open ticket, which this closes.
    pub fn wait(&mut self, ticket: Ticket) -> Result<&[Tensor]> {
        lock(&self.engine).collect(ticket, Patience::Wait, &mut self.results)?;
        Ok(&self.results)
    }

    /// As [`wait`](Stepper::wait), if the step has finished.
    pub fn poll(&mut self, ticket: Ticket) -> Result<Option<&[Tensor]>> {
        let is_done = lock(&self.engine).collect(ticket, Patience::Poll, &mut self.results)?;
        Ok(is_done.then_some(&self.results))
    }

    /// The open tickets, the oldest first.
    pub fn tickets(&self) -> Vec<Ticket> {
        lock(&self.engine).tickets()
    }

    /// The state after every step that has been submitted.
    pub fn state(&self) -> Result<Vec<Tensor>> {
        lock(&self.engine).read_state()
    }

    /// Replaces the state after those steps, and lets a stream that has failed go on.
    pub fn set_state(&mut self, state: &[Tensor]) -> Result<()> {
        lock(&self.engine).write_state(state)
    }

    /// The tensor at this position in the state, whose type must not change any more.
    pub fn share(&self, position: usize) -> Shared {
        let ty = lock(&self.engine).store.types[position].clone();
        Shared { engine: self.engine.clone(), position, ty }
    }

    /// Finishes the open steps, stops the device and frees all but the state.
    pub fn close(&mut self) -> Result<()> {
        lock(&self.engine).close()
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        let has_readers = Arc::strong_count(&self.engine) > 1;
        if has_readers && let Err(error) = self.close() {
            tracing::debug!("while dropping a stream: {error}");
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Patience {
    Wait,
    Poll,
}

/// What a runner works with.
struct Context<'a> {
    program: &'a Program,
    watchdog: &'a Watchdog,
    store: &'a mut Store,
    ring: &'a mut Ring,
}

/// Runs the steps of one kind on a GPU, and hands their results to the ring in order. It is dropped
/// after an error.
trait Runner: Send {
    /// Starts so many steps.
    fn submit(&mut self, context: Context<'_>, steps: usize, feeds: Feeds<'_>) -> Result<()>;

    /// Takes in what has finished. With patience, that is at least one step if any is running.
    fn advance(&mut self, ring: &mut Ring, patience: Patience) -> Result<()>;

    /// Finishes every step, and leaves the arena and the state for others to touch.
    fn settle(&mut self, ring: &mut Ring) -> Result<()>;

    /// Its arena, and where its tensors are in that.
    fn ports(&mut self) -> &mut ports::Ports;
}
