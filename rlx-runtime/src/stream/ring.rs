//! The open tickets of a stream, and the results that wait in them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use rlx_ir::Tensor;

use crate::{Error, Result};

/// Tells streams apart, so that one refuses another's ticket.
static STREAMS: AtomicU64 = AtomicU64::new(0);

/// Stands for one submitted step. It is open until its results or its error have been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "a ticket keeps its place in the ring until it is waited for"]
pub struct Ticket {
    stream: u64,
    number: u64,
}

impl Ticket {
    /// One more than that of the step before. It wraps.
    pub fn number(self) -> u64 {
        self.number
    }

    pub(super) fn after(self, steps: usize) -> Ticket {
        Ticket { number: self.number.wrapping_add(steps as u64), ..self }
    }
}

enum Outcome {
    Running,
    Finished(Vec<Tensor>),
    Failed(Error),
}

pub(super) struct Ring {
    depth: usize,
    next: Ticket,
    /// The oldest first. Those that are running are the last.
    open: VecDeque<(u64, Outcome)>,
    pub running: usize,
    /// The steps that have finished since the stream was made.
    pub finished: u64,
    /// Results that have been read, for later steps to fill.
    spare: Vec<Vec<Tensor>>,
}

impl Ring {
    pub fn new(depth: usize, first: u64) -> Ring {
        let next = Ticket { stream: STREAMS.fetch_add(1, Ordering::Relaxed), number: first };
        Ring { depth, next, open: VecDeque::new(), running: 0, finished: 0, spare: Vec::new() }
    }

    pub fn check_room(&self, steps: usize) -> Result<()> {
        let (depth, open) = (self.depth, self.open.len());
        if steps > depth - open { Err(Error::RingFull { depth, open, steps }) } else { Ok(()) }
    }

    /// Gives the first of so many new tickets, for which there is room.
    pub fn issue(&mut self, steps: usize) -> Ticket {
        let first = self.next;
        self.open.extend((0..steps).map(|step| (first.after(step).number, Outcome::Running)));
        self.running += steps;
        self.next = first.after(steps);
        first
    }

    pub fn tickets(&self) -> Vec<Ticket> {
        self.open.iter().map(|&(number, _)| Ticket { number, ..self.next }).collect()
    }

    /// Counts a step that has needed no ticket.
    pub fn pass(&mut self) {
        self.next = self.next.after(1);
        self.finished += 1;
    }

    /// Tensors of any types, to give to [`finish`](Ring::finish).
    pub fn spare(&mut self) -> Vec<Tensor> {
        self.spare.pop().unwrap_or_default()
    }

    /// Gives the oldest running step its results.
    pub fn finish(&mut self, results: Vec<Tensor>) {
        let oldest = self.open.len() - self.running;
        self.open[oldest].1 = Outcome::Finished(results);
        self.running -= 1;
        self.finished += 1;
    }

    /// Gives every running step an error.
    pub fn fail(&mut self, error: impl Fn() -> Error) {
        let oldest = self.open.len() - std::mem::take(&mut self.running);
        self.open.range_mut(oldest..).for_each(|(_, outcome)| *outcome = Outcome::Failed(error()));
    }

    /// Closes a ticket and gives `true`, unless its step is running.
    pub fn close(&mut self, ticket: Ticket, results: &mut Vec<Tensor>) -> Result<bool> {
        let position = self.position(ticket)?;
        if position >= self.open.len() - self.running {
            return Ok(false);
        }
        match self.open.remove(position) {
            Some((_, Outcome::Finished(own))) => self.spare.push(std::mem::replace(results, own)),
            Some((_, Outcome::Failed(error))) => return Err(error),
            Some((_, Outcome::Running)) | None => unreachable!("it comes before those that run"),
        }
        Ok(true)
    }

    fn position(&self, Ticket { stream, number }: Ticket) -> Result<usize> {
        // Ages are in order even where the numbers wrap.
        let age = |number: u64| self.next.number.wrapping_sub(number);
        let problem = match self.open.binary_search_by(|open| age(number).cmp(&age(open.0))) {
            _ if stream != self.next.stream => "is another stream's",
            Ok(position) => return Ok(position),
            Err(_) => "is closed: its results have been taken",
        };
        Err(rlx_ir::Error::Invalid(format!("ticket {number} {problem}")).into())
    }
}
