//! Runs steps in a resident kernel, through its mailbox, and gives each wait for it a deadline.

use std::time::{Duration, Instant};

use rlx_ir::wording::counted;

use super::ports::{Message, Ports};
use super::ring::Ring;
use super::store::Store;
use super::{Context, Deadlines, Feeds, Patience, Runner, Settings, provide};
use crate::gpu::{Field, Mailbox};
use crate::{Error, Result, Thunk};

/// A wait spins for the length of many short steps, and then yields. It sleeps once that is a small
/// part of the wait.
const SPINNING: Duration = Duration::from_micros(50);
const YIELDING: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_micros(100);

/// The time between two looks at the kernel counts as at most this share of a deadline. One that has
/// left is launched again only at a look, so it is not to blame for a caller that was away.
const LEAST_LOOKS: u32 = 8;

/// The fields are dropped in order, the mailbox before the arena that its kernel uses.
pub(super) struct Resident {
    mailbox: Box<dyn Mailbox>,
    ports: Ports,
    request: Message,
    reply: Message,
    /// The first ticket that is not published, and the first whose reply has not been read.
    published: u32,
    read: u32,
    /// Whether no kernel can be running.
    is_stopped: bool,
    stall: Option<Stall>,
    deadlines: Deadlines,
    /// What follows a short input.
    zeros: Vec<u8>,
}

/// A time in which no step has been seen to finish.
#[derive(Clone, Copy)]
struct Stall {
    looked: Instant,
    waited: Duration,
    /// For how long the kernel has been seen offline, if it still is.
    offline: Option<Duration>,
}

impl Resident {
    /// Gives the ports back if the backend makes no offer.
    pub fn new(
        mut ports: Ports,
        store: &Store,
        settings: &Settings,
    ) -> Result<Result<Resident, Ports>> {
        let thunks = &ports.workspace.plan().thunks;
        if !settings.resident || thunks.iter().any(|thunk| matches!(thunk, Thunk::HostOp(_))) {
            return Ok(Err(ports));
        }
        let request = Message::new(&ports.feeds, Field::ALIGNMENT);
        let reply = Message::new(&ports.replies, Field::ALIGNMENT);
        let (carries, first) = (ports.carries(store), settings.first_ticket as u32);
        Ok(match ports.queue().mailbox([&request, &reply], &carries, settings)? {
            None => Err(ports),
            Some(mailbox) => Ok(Resident {
                published: first,
                read: first,
                is_stopped: true,
                stall: None,
                deadlines: settings.deadlines,
                zeros: Vec::new(),
                mailbox,
                ports,
                request,
                reply,
            }),
        })
    }

    fn running(&self) -> u32 {
        self.published.wrapping_sub(self.read)
    }

    /// Reads the replies before `next`.
    fn take_in(&mut self, ring: &mut Ring, next: u32) -> Result<()> {
        if next.wrapping_sub(self.read) > self.running() {
            let problem = format!("the resident kernel has answered a ticket before {next} early");
            return Err(Error::Device { device: self.ports.device(), problem });
        }
        while self.read != next {
            let mut results = ring.spare();
            provide(&mut results, self.ports.reply_types())?;
            for (position, field) in self.reply.present() {
                self.mailbox.read(self.read, field.offset, results[position].bytes_mut());
            }
            ring.finish(results);
            self.read = self.read.wrapping_add(1);
        }
        Ok(())
    }

    /// Notes that no step has finished, and gives how long that has been so.
    fn stalled(&mut self, is_online: bool) -> Result<Duration> {
        let (now, Deadlines { online, ticket, .. }) = (Instant::now(), self.deadlines);
        let new = Stall { looked: now, waited: Duration::ZERO, offline: None };
        let stall = self.stall.get_or_insert(new);
        let gap = now - std::mem::replace(&mut stall.looked, now);
        let part = |limit: Duration| gap.min((limit / LEAST_LOOKS).max(NAP));
        stall.waited += part(ticket);
        let offline = stall.offline.map_or(Duration::ZERO, |time| time + part(online));
        stall.offline = (!is_online).then_some(offline);
        match (stall.offline, stall.waited) {
            (Some(offline), _) if offline > online => {
                Err(self.late("the resident kernel to come online", online))
            }
            (None, waited) if waited > ticket => Err(self.late("a step to finish", ticket)),
            // A kernel that starts and leaves again and again is late too.
            (_, waited) if waited > ticket.saturating_add(online) => {
                Err(self.late("a step to finish", ticket))
            }
            (_, waited) => Ok(waited),
        }
    }

    fn stop(&mut self) -> Result<()> {
        let (start, limit) = (Instant::now(), self.deadlines.stop);
        while !self.is_stopped && !self.mailbox.stop()? {
            match start.elapsed() {
                waited if waited > limit => {
                    return Err(self.late("the resident kernel to stop", limit));
                }
                waited => pause(waited),
            }
        }
        self.is_stopped = true;
        Ok(())
    }

    /// Stops the kernel, or else gives it up, so that nothing waits for it a second time.
    fn stop_or_abandon(&mut self) -> Result<()> {
        self.stop().inspect_err(|_| {
            self.mailbox.abandon();
            self.is_stopped = true;
        })
    }

    fn late(&self, expected: &'static str, limit: Duration) -> Error {
        let open = counted(self.running() as usize, "step");
        let progress = format!("{}, with {open} open", self.mailbox.whereabouts());
        Error::Late { device: self.ports.device(), expected, limit, progress }
    }
}

impl Runner for Resident {
    fn submit(&mut self, _: Context<'_>, steps: usize, feeds: Feeds<'_>) -> Result<()> {
        for step in 0..steps {
            for (position, Field { offset, bytes, .. }) in self.request.present() {
                let given = feeds(step, position);
                self.mailbox.write(self.published, offset, given);
                if given.len() < bytes {
                    self.zeros.resize(bytes - given.len(), 0);
                    self.mailbox.write(self.published, offset + given.len(), &self.zeros);
                }
            }
            self.published = self.published.wrapping_add(1);
        }
        self.is_stopped = false;
        self.mailbox.publish(self.published)
    }

    fn advance(&mut self, ring: &mut Ring, patience: Patience) -> Result<()> {
        while self.running() > 0 {
            let progress = self.mailbox.progress()?;
            if progress.next != self.read {
                self.stall = None;
                return self.take_in(ring, progress.next);
            }
            let waited = self.stalled(progress.is_online)?;
            match patience {
                Patience::Wait => pause(waited),
                Patience::Poll => break,
            }
        }
        Ok(())
    }

    fn settle(&mut self, ring: &mut Ring) -> Result<()> {
        while self.running() > 0 {
            self.advance(ring, Patience::Wait)?;
        }
        self.stop_or_abandon()
    }

    fn ports(&mut self) -> &mut Ports {
        &mut self.ports
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        if let Err(error) = self.stop_or_abandon() {
            tracing::warn!("a stream's kernel was given up: {error}");
        }
    }
}

fn pause(waited: Duration) {
    match waited {
        _ if waited < SPINNING => std::hint::spin_loop(),
        _ if waited < YIELDING => std::thread::yield_now(),
        _ => std::thread::sleep(NAP),
    }
}
