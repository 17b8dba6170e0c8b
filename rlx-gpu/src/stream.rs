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

pub(crate) struct Stream {
    driver: Link,
    pub handle: Handle,
    /// The events that have been recorded and not waited for, the oldest first.
    marks: VecDeque<Handle>,
    spare: Vec<Handle>,
}

impl Stream {
    pub fn new(driver: &Link) -> Result<Stream> {
        let handle = driver.create_stream()?;
        Ok(Stream { driver: driver.clone(), handle, marks: VecDeque::new(), spare: Vec::new() })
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

    /// Waits for the oldest mark.
    pub fn wait(&mut self, limit: Duration) -> Result<Waited> {
        let (event, start) = (self.marks.pop_front().expect("there is a mark"), Instant::now());
        self.spare.push(event);
        // SAFETY: the event lives as long as `self`.
        while !unsafe { self.driver.has_happened(event) }? {
            match start.elapsed() {
                waited if waited > limit => {
                    self.driver.abandon();
                    return Ok(Waited::Late);
                }
                waited if waited > BUSY => std::thread::sleep(NAP),
                _ => std::thread::yield_now(),
            }
        }
        Ok(Waited::Finished)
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
            self.driver.release(|| unsafe { self.driver.destroy_event(event) });
        }
        if !self.handle.as_ptr::<()>().is_null() {
            // SAFETY: as above.
            self.driver.release(|| unsafe { self.driver.destroy_stream(self.handle) });
        }
    }
}
