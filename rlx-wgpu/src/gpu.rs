//! An open wgpu device, whose failures are [`Error`]s and whose waits end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rlx_runtime::gpu::Waited;
use wgpu::ErrorFilter;

use crate::Error;

pub(crate) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub info: wgpu::AdapterInfo,
    pub limits: wgpu::Limits,
    /// Why the device can no longer be used.
    fault: Arc<OnceLock<Error>>,
}

impl Gpu {
    pub fn open(adapter: &wgpu::Adapter) -> Result<Gpu, Error> {
        let (info, limits) = (adapter.get_info(), adapter.limits());
        let request = adapter.request_device(&wgpu::DeviceDescriptor {
            required_features: adapter.features() & wgpu::Features::SHADER_INT64,
            required_limits: limits.clone(),
            // An arena is a few large buffers, so large blocks to cut them from would be wasted.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        });
        let (device, queue) = pollster::block_on(request).map_err(|cause| Error::Open {
            adapter: info.name.clone(),
            reason: cause.to_string(),
        })?;

        let fault = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (fault.clone(), fault.clone());
        device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| Error::Lost(format!("{reason:?}. {message}")));
        });
        // The default handler panics.
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.get_or_init(|| Error::Lost(error.to_string()));
        }));
        Ok(Gpu { device, queue, info, limits, fault })
    }

    /// Makes calls to wgpu, which reports errors on the side, and returns any that they cause.
    pub fn checked<T>(&self, calls: impl FnOnce() -> T) -> Result<T, Error> {
        match self.capture(calls)? {
            (value, None) => Ok(value),
            (_, Some(wgpu::Error::OutOfMemory { .. })) => Err(Error::OutOfMemory { bytes: 0 }),
            (_, Some(error)) => Err(Error::Driver(error.to_string())),
        }
    }

    /// The calls' result, and their most basic error: others follow from a lack of memory.
    fn capture<T>(&self, calls: impl FnOnce() -> T) -> Result<(T, Option<wgpu::Error>), Error> {
        self.usable()?;
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let mut scopes = Vec::from(filters.map(|filter| self.device.push_error_scope(filter)));
        // Scopes must end in reverse order, even in unwinding.
        scopes.reverse();
        let value = calls();
        let errors = scopes.into_iter().map(|scope| pollster::block_on(scope.pop()));
        let error = errors.fold(None, Option::or);
        self.usable()?;
        Ok((value, error))
    }

    fn usable(&self) -> Result<(), Error> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// A buffer of at least `bytes`, in whole words. One that the host can write starts mapped.
    pub fn buffer(&self, bytes: usize, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer, Error> {
        let descriptor = wgpu::BufferDescriptor {
            label: None,
            size: whole_words(bytes) as u64,
            usage,
            mapped_at_creation: usage.contains(wgpu::BufferUsages::MAP_WRITE),
        };
        self.checked(|| self.device.create_buffer(&descriptor)).map_err(|error| match error {
            Error::OutOfMemory { .. } => Error::OutOfMemory { bytes },
            other => other,
        })
    }

    /// Waits for a submission, and completes the mappings that were waiting for it.
    pub fn wait(
        &self,
        submission: wgpu::SubmissionIndex,
        limit: Duration,
    ) -> Result<Waited, Error> {
        let waited = self.wait_patiently(submission, limit)?;
        if waited == Waited::Late {
            self.abandon("it stopped answering");
        }
        Ok(waited)
    }

    /// As [`wait`](Gpu::wait), but a device that is late is not given up.
    pub fn wait_patiently(
        &self,
        submission: wgpu::SubmissionIndex,
        limit: Duration,
    ) -> Result<Waited, Error> {
        let wait =
            wgpu::PollType::Wait { submission_index: Some(submission), timeout: Some(limit) };
        // wgpu panics if the device fails during the wait, and has no call that returns the error.
        match self.checked(|| catch_unwind(AssertUnwindSafe(|| self.device.poll(wait))))? {
            Ok(Ok(_)) => Ok(Waited::Finished),
            Ok(Err(wgpu::PollError::Timeout)) => Ok(Waited::Late),
            Ok(Err(error)) => Err(Error::Driver(error.to_string())),
            Err(_) => Err(self.abandon("it failed while it was working")),
        }
    }

    fn abandon(&self, problem: &str) -> Error {
        // Dropping the last handle to a queue waits for its work, which may never end.
        std::mem::forget(self.queue.clone());
        self.fault.get_or_init(|| Error::Lost(problem.to_owned())).clone()
    }
}

/// A size in bytes, rounded up to the unit in which buffers are bound and copied.
pub(crate) fn whole_words(bytes: usize) -> usize {
    bytes.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT as usize)
}
