//! Where the inputs and outputs of a step are on a GPU, and what a stream needs of its queue.

use std::time::Duration;

use rlx_ir::TensorType;
use rlx_kernel::Machine;

use super::Settings;
use super::store::Store;
use crate::gpu::{Field, Mailbox};
use crate::staging::Workspace;
use crate::{
    ALIGNMENT, Address, Buffer, ByteSize, Error, Location, Offset, Plan, Program, Result, Segment,
    Slot,
};

/// The start of some bytes on a device.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Arena(Address),
    /// At a multiple of [`ALIGNMENT`].
    Buffer(&'a dyn Buffer, usize),
}

/// One tensor of the state: see [`Carried`](crate::gpu::Carried).
pub struct Carry<'a> {
    pub home: &'a dyn Buffer,
    pub bytes: usize,
    pub input: Option<Address>,
    pub output: Address,
}

/// Tensors side by side in a request or a reply. One that is not in the arena has no field.
pub struct Message {
    pub fields: Vec<Option<Field>>,
    pub bytes: usize,
}

/// What the arena of a GPU does for a stream, beside what it does for any run.
pub trait StepQueue {
    /// From now on it replays each run of launches as one block, and a full queue is never refused.
    fn dedicate(&mut self);

    /// No later wait takes longer than this, or than the device allows.
    fn limit_waits(&mut self, limit: Duration);

    /// Queues a copy between the arena and a buffer.
    fn copy(&mut self, to: Place<'_>, from: Place<'_>, bytes: usize) -> Result<()>;

    /// Queues copies of so many bytes from each place to the host, and submits all that is queued.
    fn request(&mut self, parts: &[(Place<'_>, usize)]) -> Result<()>;

    /// Whether all that was submitted has finished. It does not wait.
    fn is_finished(&mut self) -> Result<bool>;

    /// Waits, and hands over the position and the contents of each part that was requested.
    fn collect(&mut self, each: &mut dyn FnMut(usize, &[u8])) -> Result<()>;

    /// The backend's offer: see [`ResidentStep`](crate::gpu::ResidentStep).
    fn mailbox(
        &self,
        messages: [&Message; 2],
        states: &[Carry<'_>],
        settings: &Settings,
    ) -> Result<Option<Box<dyn Mailbox>>>;
}

impl Message {
    pub fn new(slots: &[Slot], alignment: usize) -> Message {
        let mut end = 0;
        let mut field = |slot: &Slot| {
            let field = Field { address: slot.range()?.start, offset: end, bytes: slot.ty.bytes() };
            end += field.bytes.next_multiple_of(alignment);
            Some(field)
        };
        Message { fields: slots.iter().map(&mut field).collect(), bytes: end }
    }

    /// Each field, with the position of its tensor.
    pub fn present(&self) -> impl Iterator<Item = (usize, Field)> {
        self.fields.iter().enumerate().filter_map(|(position, field)| Some((position, (*field)?)))
    }
}

/// The arena of one kind of step, and its slots by role.
pub(super) struct Ports {
    pub workspace: Workspace,
    pub feeds: Vec<Slot>,
    shared: Vec<Slot>,
    states: Vec<Slot>,
    pub replies: Vec<Slot>,
    next_states: Vec<Slot>,
}

impl Ports {
    pub fn new(program: &Program, shared: usize, states: usize) -> Result<Ports> {
        let (mut feeds, mut replies) =
            (program.plan().inputs.clone(), program.plan().outputs.clone());
        Ok(Ports {
            workspace: program.workspace()?,
            states: feeds.split_off(feeds.len() - states),
            shared: feeds.split_off(feeds.len() - shared),
            next_states: replies.split_off(replies.len() - states),
            feeds,
            replies,
        })
    }

    pub fn queue(&mut self) -> &mut dyn StepQueue {
        self.workspace.arena.step_queue().expect("a device with a memory of its own is a GPU")
    }

    pub fn device(&self) -> String {
        self.workspace.plan().target.name.clone()
    }

    pub fn reply_types(&self) -> impl ExactSizeIterator<Item = &TensorType> {
        self.replies.iter().map(|slot| &slot.ty)
    }

    pub fn carries<'a>(&self, store: &'a Store) -> Vec<Carry<'a>> {
        let slots = self.states.iter().zip(&self.next_states);
        let carry = |(home, (input, output)): (&'a Option<Box<dyn Buffer>>, (&Slot, &Slot))| {
            let (home, bytes) = (home.as_deref()?, input.ty.bytes());
            let output = output.address().expect("a streamed plan has its outputs in the arena");
            Some(Carry { home, bytes, input: input.address(), output })
        };
        store.homes.iter().zip(slots).filter_map(carry).collect()
    }

    /// Queues a copy from another stream's state to a shared input.
    pub fn share(&mut self, input: usize, source: &Store, position: usize) -> Result<()> {
        let Some(to) = self.shared[input].range().map(|range| range.start) else { return Ok(()) };
        match source.homes.get(position).and_then(Option::as_deref) {
            Some(home) => {
                let bytes = source.types[position].bytes();
                self.queue().copy(Place::Arena(to), Place::Buffer(home, 0), bytes)
            }
            None => self.workspace.arena.write(to, source.tensors[position].bytes()),
        }
    }
}

impl Plan {
    /// The plan as a stream runs it. On a GPU, an output that is merely an input or a constant is
    /// given a place in the arena too, so that no step needs the host to pass it on.
    pub fn for_streaming(mut self) -> Result<Plan> {
        if matches!(self.target.machine, Machine::Cpu(_)) {
            return Ok(self);
        }
        let (device, most) = (self.target.name.clone(), self.target.largest_buffer);
        if let Some(slot) = self.inputs.iter().chain(&self.outputs).find(|s| s.ty.bytes() > most) {
            let (name, ty, most) = (&slot.name, &slot.ty, ByteSize(most));
            let problem =
                format!("a stream's tensor {name:?} is {ty}, and a buffer holds at most {most}");
            return Err(Error::Device { device, problem });
        }
        // What the last segment has room for, once that is one of these.
        let mut left = 0;
        for position in 0..self.outputs.len() {
            let Slot { id, location, ref ty, .. } = self.outputs[position];
            let bytes = ty.bytes().next_multiple_of(ALIGNMENT);
            if bytes == 0 || matches!(location, Location::Arena(_)) {
                continue;
            }
            if bytes > left {
                self.segments.push(0);
                left = most;
            }
            let last = self.segments.len() - 1;
            let address = Address { segment: Segment(last), offset: Offset(self.segments[last]) };
            self.segments[last] += bytes.min(left);
            left = left.saturating_sub(bytes);
            let constants = self.constants.iter_mut().map(|constant| &mut constant.slot);
            let slots = self.inputs.iter_mut().chain(&mut self.outputs).chain(constants);
            slots.filter(|slot| slot.id == id).for_each(|s| s.location = Location::Arena(address));
        }
        Ok(self)
    }
}
