//! What an arena does for a stream: copies, readbacks that do not wait, and the way to a mailbox.

use std::sync::Arc;
use std::time::Duration;

use super::arena::{GpuArena, Segments};
use super::arrays::whole_of;
use super::{
    Backend, Binding, Carried, Field, Gpu, Mailbox, Progress, Region, ResidentStep, WhenFull,
};
use crate::Result;
use crate::stream::Settings;
use crate::stream::ports::{Carry, Message, Place, StepQueue};

fn region<'a, B: Backend>(
    segments: &'a Segments<B>,
    place: Place<'a>,
    bytes: usize,
) -> Region<'a, B::Buffer> {
    match place {
        Place::Arena(address) => segments.region(address, bytes),
        Place::Buffer(buffer, offset) => Region { offset, bytes, ..whole_of::<B>(buffer) },
    }
}

impl<B: Backend> StepQueue for GpuArena<B> {
    fn dedicate(&mut self) {
        self.stream.when_full = WhenFull::Flush;
        self.replay_all();
    }

    fn limit_waits(&mut self, limit: Duration) {
        self.stream.longest_wait = limit;
    }

    fn copy(&mut self, to: Place<'_>, from: Place<'_>, bytes: usize) -> Result<()> {
        self.stream.copy(region(&self.segments, to, bytes), region(&self.segments, from, bytes))
    }

    fn request(&mut self, parts: &[(Place<'_>, usize)]) -> Result<()> {
        let regions = parts.iter().map(|&(place, bytes)| region(&self.segments, place, bytes));
        self.stream.request(&regions.collect::<Vec<_>>())
    }

    fn is_finished(&mut self) -> Result<bool> {
        self.stream.is_finished()
    }

    fn collect(&mut self, each: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        self.stream.collect(each)
    }

    fn mailbox(
        &self,
        [request, reply]: [&Message; 2],
        states: &[Carry<'_>],
        settings: &Settings,
    ) -> Result<Option<Box<dyn Mailbox>>> {
        let fields = |message: &Message| message.present().map(|(_, field)| field).collect();
        let [feeds, replies]: [Vec<Field>; 2] = [request, reply].map(fields);
        let states = states.iter().map(|&Carry { home, input, output, .. }| Carried {
            home: whole_of::<B>(home),
            input,
            output,
        });
        let (states, segments) = (states.collect::<Vec<_>>(), self.segments.buffers());
        let gpu = self.loaded.gpu();
        let step = || ResidentStep {
            plan: &self.loaded.plan,
            arena: Binding { kernels: &self.loaded.kernels, segments: &segments },
            feeds: &feeds,
            replies: &replies,
            states: &states,
            request_bytes: request.bytes,
            reply_bytes: reply.bytes,
            slots: settings.depth.next_power_of_two(),
            first_ticket: settings.first_ticket as u32,
            idle: settings.idle,
            online: settings.deadlines.online,
            stop: settings.deadlines.stop,
        };
        let offer = gpu.pool.with_room(|| gpu.checked(|| gpu.backend.mailbox(step())))?;
        Ok(offer.map(|mailbox| Box::new(Gated { mailbox, gpu: gpu.clone() }) as _))
    }
}

/// A mailbox behind the gate that remembers a lost device.
struct Gated<B: Backend> {
    mailbox: Box<dyn Mailbox>,
    gpu: Arc<Gpu<B>>,
}

impl<B: Backend> Mailbox for Gated<B> {
    fn write(&mut self, ticket: u32, offset: usize, bytes: &[u8]) {
        self.mailbox.write(ticket, offset, bytes);
    }

    fn publish(&mut self, end: u32) -> Result<()> {
        self.gpu.checked(|| self.mailbox.publish(end))
    }

    fn progress(&mut self) -> Result<Progress> {
        self.gpu.checked(|| self.mailbox.progress())
    }

    fn read(&self, ticket: u32, offset: usize, into: &mut [u8]) {
        self.mailbox.read(ticket, offset, into);
    }

    fn stop(&mut self) -> Result<bool> {
        self.gpu.checked(|| self.mailbox.stop())
    }

    fn whereabouts(&self) -> String {
        self.mailbox.whereabouts()
    }

    fn abandon(&mut self) {
        self.gpu.loss.get_or_init(|| "a resident kernel did not stop".to_owned());
        self.mailbox.abandon();
    }
}
