//! A driver's stream, with marks in it that can be waited for with a deadline.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rlx_runtime::gpu::Waited;

use crate::link::Link;
use crate::{Handle, Result};

/// Neither vendor has a wait with a time limit, so this polls. It does so without sleeping for this
/// long, as their own waits do, since a sleep would be a large part of a short run.
const BUSY: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_micros(100);

/// Whether it has come to hold within the limit. It is asked once more when the time is up.
pub(crate) fn poll(limit: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !holds()? {
        match start.elapsed() {
            waited if waited > limit => return holds(),
            waited if waited > BUSY => std::thread::sleep(NAP),
            _ => std::thread::yield_now(),
        }
    }
    Ok(true)
}

pub(crate) struct Stream {
    driver: Link,
    pub handle: Handle,
    /// The events that have been recorded and not waited for, the oldest first.
    marks: VecDeque<Handle>,
    spare: Vec<Handle>,
}

impl Stream {
    pub fn new(driver: &Link) -> Result<Stream> {
        Ok(Stream::owning(driver, driver.alone(|| driver.create_stream())?))
    }

    pub fn urgent(driver: &Link) -> Result<Stream> {
        Ok(Stream::owning(driver, driver.alone(|| driver.create_urgent_stream())?))
    }

    fn owning(driver: &Link, handle: Handle) -> Stream {
        Stream { driver: driver.clone(), handle, marks: VecDeque::new(), spare: Vec::new() }
    }

    /// Waits for the work that other libraries have put on the device's default stream. That is
    /// theirs to bound, so there is no deadline.
    pub fn wait_for_default(driver: &Link) -> Result<()> {
        // Both vendors name the default stream by a null handle.
        let handle = Handle::created::<()>(|_| Ok(()))?;
        let (marks, spare) = Default::default();
        Stream { driver: driver.clone(), handle, marks, spare }.drain(Duration::MAX)
    }

    /// Marks the end of the work that has been queued.
    pub fn mark(&mut self) -> Result<()> {
        let event = self.spare.pop().map_or_else(|| self.driver.create_event(), Ok)?;
        self.marks.push_back(event);
        // SAFETY: both live as long as `self`.
        unsafe { self.driver.record_event(self.handle, event) }
    }

    /// Whether the oldest mark has been reached.
    pub fn is_finished(&self) -> Result<bool> {
        // SAFETY: the event lives as long as `self`.
        self.marks.front().map_or(Ok(true), |&event| unsafe { self.driver.has_happened(event) })
    }

    /// Waits for the oldest mark.
    pub fn wait(&mut self, limit: Duration) -> Result<Waited> {
        let event = self.marks.pop_front().expect("there is a mark");
        self.spare.push(event);
        // SAFETY: the event lives as long as `self`.
        if poll(limit, || unsafe { self.driver.has_happened(event) })? {
            return Ok(Waited::Finished);
        }
        self.driver.abandon();
        Ok(Waited::Late)
    }

    /// Waits for all its work, marked or not.
    pub fn drain(&mut self, limit: Duration) -> Result<()> {
        self.spare.extend(self.marks.drain(..));
        self.mark()?;
        self.wait(limit).map(drop)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        for &event in self.marks.iter().chain(&self.spare) {
            // SAFETY: it came from this driver, and is not used again.
            self.driver.release_at_once(|| unsafe { self.driver.destroy_event(event) });
        }
        if !self.handle.as_ptr::<()>().is_null() {
            // SAFETY: as above.
            self.driver.release(|| unsafe { self.driver.destroy_stream(self.handle) });
        }
    }
}
