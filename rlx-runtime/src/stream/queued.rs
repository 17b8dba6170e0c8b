//! Runs steps through a GPU's queue, with one submission and one readback for a batch.
//!
//! The results of each step but the last are copied aside on the device, before the next overwrites them.

use std::time::{Duration, Instant};

use rlx_ir::Tensor;

use super::ports::{Message, Place, Ports};
use super::ring::Ring;
use super::{Context, Feeds, Patience, Runner, provide};
use crate::{ALIGNMENT, Buffer, Cancel, Error, Program, Result};

/// The most that is copied aside. Reading this much back takes far longer than another submission.
const ASIDE_BYTES: usize = 16 << 20;

/// The fields are dropped in order, so the queue is idle before what it writes to is freed.
pub(super) struct Queued {
    ports: Ports,
    reply: Message,
    /// Room for the replies of all but one of `most_steps`, once a batch has needed it.
    aside: Option<Box<dyn Buffer>>,
    /// The most in one submission.
    most_steps: usize,
    /// Those that have been submitted.
    running: usize,
    /// For each fed input, the bytes at its start that may not be 0.
    filled: Vec<usize>,
    padded: Vec<u8>,
    deadline: Duration,
    /// When a poll first found the running steps unfinished.
    polled: Option<Instant>,
}

impl Queued {
    pub fn new(mut ports: Ports, depth: usize, deadline: Duration) -> Queued {
        ports.queue().dedicate();
        let reply = Message::new(&ports.replies, ALIGNMENT);
        let room = ASIDE_BYTES.min(ports.workspace.plan().target.largest_buffer);
        Queued {
            most_steps: depth.min(1 + room / reply.bytes.max(1)),
            filled: ports.feeds.iter().map(|slot| slot.ty.bytes()).collect(),
            aside: None,
            running: 0,
            padded: Vec::new(),
            polled: None,
            ports,
            reply,
            deadline,
        }
    }

    /// Runs the plan once on zeros, within the device's own deadline. Some drivers compile a kernel
    /// when it first runs, which no step should have to wait for, or be late by.
    pub fn warm_up(&mut self, program: &Program) -> Result<()> {
        let workspace = &mut self.ports.workspace;
        let inputs = program.plan().inputs.iter().map(|slot| Tensor::zeros(slot.ty.clone()));
        workspace.upload_inputs(&inputs.collect::<Result<Vec<_>, _>>()?)?;
        program.until(Cancel::NEVER).execute(workspace, &[], &mut [])?;
        workspace.arena.wait()
    }

    fn upload(&mut self, position: usize, bytes: &[u8]) -> Result<()> {
        let slot = &self.ports.feeds[position];
        let (Some(range), whole) = (slot.range(), slot.ty.bytes()) else { return Ok(()) };
        let arena = &mut self.ports.workspace.arena;
        let before = std::mem::replace(&mut self.filled[position], bytes.len());
        if bytes.len() == whole {
            return arena.write(range.start, bytes);
        }
        // An upload may spoil the rest of its last word.
        let written = before.max(bytes.len()).max(1).next_multiple_of(ALIGNMENT).min(whole);
        self.padded.clear();
        self.padded.extend_from_slice(bytes);
        self.padded.resize(written, 0);
        arena.write(range.start, &self.padded)
    }

    /// Copies the results in the arena to the place of this step of the submission.
    fn put_aside(&mut self, context: &Context<'_>, step: usize) -> Result<()> {
        for (_, field) in self.reply.present() {
            let aside = match &mut self.aside {
                Some(aside) => aside,
                none => {
                    let memory = context.program.memory().expect("a GPU has a memory");
                    none.insert(memory.clone().allocate((self.most_steps - 1) * self.reply.bytes)?)
                }
            };
            let to = Place::Buffer(&**aside, step * self.reply.bytes + field.offset);
            self.ports.queue().copy(to, Place::Arena(field.address), field.bytes)?;
        }
        Ok(())
    }

    fn queue_step(&mut self, context: &Context<'_>) -> Result<()> {
        let (carries, program) = (self.ports.carries(context.store), context.program);
        for carry in &carries {
            if let Some(input) = carry.input {
                let from = Place::Buffer(carry.home, 0);
                self.ports.queue().copy(Place::Arena(input), from, carry.bytes)?;
            }
        }
        context.watchdog.guard(&program.plan().target.name, |cancel| {
            program.until(cancel).execute(&mut self.ports.workspace, &[], &mut [])
        })?;
        carries.iter().try_for_each(|carry| {
            let to = Place::Buffer(carry.home, 0);
            self.ports.queue().copy(to, Place::Arena(carry.output), carry.bytes)
        })
    }

    /// Asks for the fields of the last step, and then for what was put aside.
    fn request(&mut self, steps: usize) -> Result<()> {
        let last =
            self.reply.present().map(|(_, field)| (Place::Arena(field.address), field.bytes));
        let aside = self.aside.as_deref().filter(|_| steps > 1);
        let earlier = aside.map(|aside| (Place::Buffer(aside, 0), (steps - 1) * self.reply.bytes));
        self.ports.queue().request(&last.chain(earlier).collect::<Vec<_>>())?;
        (self.running, self.polled) = (steps, None);
        Ok(())
    }

    fn allowed(&self, steps: usize) -> Duration {
        self.deadline.saturating_mul(u32::try_from(steps).unwrap_or(u32::MAX))
    }
}

impl Runner for Queued {
    fn submit(&mut self, context: Context<'_>, steps: usize, feeds: Feeds<'_>) -> Result<()> {
        for first in (0..steps).step_by(self.most_steps) {
            // A queue takes uploads only while it is idle.
            self.settle(context.ring)?;
            let count = self.most_steps.min(steps - first);
            let limit = self.allowed(count);
            self.ports.queue().limit_waits(limit);
            for step in 0..count {
                if step > 0 {
                    self.put_aside(&context, step - 1)?;
                }
                for position in 0..self.filled.len() {
                    self.upload(position, feeds(first + step, position))?;
                }
                self.queue_step(&context)?;
            }
            self.request(count)?;
        }
        Ok(())
    }

    fn advance(&mut self, ring: &mut Ring, patience: Patience) -> Result<()> {
        if patience == Patience::Poll && !self.ports.queue().is_finished()? {
            let since = *self.polled.get_or_insert_with(Instant::now);
            let limit = self.allowed(self.running);
            if since.elapsed() < limit {
                return Ok(());
            }
            // Giving up the queue is not to wait that long again.
            self.ports.queue().limit_waits(Duration::ZERO);
            return Err(Error::TimedOut { device: self.ports.device(), limit });
        }
        self.settle(ring)
    }

    fn settle(&mut self, ring: &mut Ring) -> Result<()> {
        let mut batch: Vec<Vec<Tensor>> = (0..self.running).map(|_| ring.spare()).collect();
        batch.iter_mut().try_for_each(|results| provide(results, self.ports.reply_types()))?;
        let Some((last, earlier)) = batch.split_last_mut() else { return Ok(()) };
        let reply = &self.reply;
        let fields: Vec<_> = reply.present().collect();
        self.ports.queue().collect(&mut |part, contents| match fields.get(part) {
            Some(&(position, _)) => last[position].bytes_mut().copy_from_slice(contents),
            None => {
                for (results, contents) in earlier.iter_mut().zip(contents.chunks(reply.bytes)) {
                    for &(position, field) in &fields {
                        let contents = &contents[field.offset..][..field.bytes];
                        results[position].bytes_mut().copy_from_slice(contents);
                    }
                }
            }
        })?;
        self.running = 0;
        batch.into_iter().for_each(|results| ring.finish(results));
        Ok(())
    }

    fn ports(&mut self) -> &mut Ports {
        &mut self.ports
    }
}
