//! The memory of one plan, and the one stream on which all its work is queued.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use rlx_ir::Tensor;
use rlx_runtime::{Address, HostOpSpan, Plan, Thunk};

use crate::error::log_failure;
use crate::executable::{Command, Executable};
use crate::memory::{DeviceMemory, Region};
use crate::stream::Stream;
use crate::{BlasQueue, Error, Result};

/// The fields are dropped in order, each before what it uses.
pub(crate) struct Arena {
    products: Option<Products>,
    pub stream: Stream,
    /// For each thunk.
    commands: Vec<Vec<Command>>,
    segments: Vec<DeviceMemory>,
    plan: Arc<Plan>,
}

struct Products {
    queue: Box<dyn BlasQueue>,
    _workspace: DeviceMemory,
}

impl Arena {
    pub fn new(executable: &Executable) -> Result<Arena> {
        let Executable { plan, driver, blas, .. } = executable;
        let segments = plan.segments.iter().map(|&bytes| DeviceMemory::new(driver, bytes));
        let segments = segments.collect::<Result<Vec<_>>>()?;
        let commands = plan.thunks.iter().map(|thunk| executable.commands(thunk, &segments));
        let commands = commands.collect::<Result<Vec<_>>>()?;
        let stream = Stream::new(driver, upload_bytes(plan))?;

        let mut products = None;
        if let Some(blas) = blas
            && plan.thunks.iter().any(|thunk| matches!(thunk, Thunk::Library(_)))
        {
            let workspace = DeviceMemory::new(driver, blas.workspace_bytes())?;
            // SAFETY: the queue is dropped before the stream and the workspace.
            let queue = unsafe { blas.queue(stream.handle, workspace.whole().start) }?;
            products = Some(Products { queue, _workspace: workspace });
        }
        Ok(Arena { products, stream, commands, segments, plan: plan.clone() })
    }

    pub fn region(&self, start: Address, bytes: usize) -> Result<Region> {
        self.segments[start.segment.0].region(start.offset.0, bytes)
    }

    /// Makes calls, and names the device in their error.
    pub fn with<T>(
        &mut self,
        calls: impl FnOnce(&mut Self) -> Result<T>,
    ) -> rlx_runtime::Result<T> {
        calls(self).map_err(|error| error.on(&self.plan.target.name))
    }

    fn queue(&mut self, thunks: Range<usize>) -> Result<()> {
        for command in self.commands[thunks].iter().flatten() {
            match (command, &mut self.products) {
                (Command::Launch { function, grid, parameters }, _) => {
                    self.stream.launch(function.handle, *grid, parameters)?;
                }
                (Command::Multiply(gemm), Some(products)) => {
                    // SAFETY: the verifier keeps the matrices within their slots.
                    unsafe { products.queue.multiply(gemm) }?;
                }
                (Command::Multiply(_), None) => {
                    return Err(Error::Inexpressible("a call to a library that it lacks"));
                }
            }
        }
        Ok(())
    }
}

/// All that is uploaded up to the end of the first run.
fn upload_bytes(plan: &Plan) -> usize {
    let given = plan.inputs.iter().chain(plan.constants.iter().map(|constant| &constant.slot));
    let sizes = given.filter(|slot| slot.address().is_some()).map(|slot| slot.ty.bytes());
    sizes.fold(plan.counts().bytes_to_device, usize::saturating_add)
}

impl Drop for Arena {
    fn drop(&mut self) {
        log_failure(self.stream.wait());
    }
}

impl rlx_runtime::Arena for Arena {
    fn run(
        &mut self,
        thunks: Range<usize>,
        _: &[Tensor],
        _: &mut [Tensor],
    ) -> rlx_runtime::Result<usize> {
        self.with(|arena| arena.queue(thunks.clone()))?;
        Ok(thunks.len())
    }

    fn write(&mut self, to: Address, bytes: &[u8]) -> rlx_runtime::Result<()> {
        self.with(|arena| arena.stream.upload(arena.region(to, bytes.len())?, bytes))
    }

    fn read(
        &mut self,
        spans: &[HostOpSpan],
        receive: &mut dyn FnMut(&HostOpSpan, &[u8]),
    ) -> rlx_runtime::Result<()> {
        self.with(|arena| {
            let region = |span: &HostOpSpan| {
                arena.region(Address { segment: span.segment, offset: span.lo }, span.bytes())
            };
            let regions = spans.iter().map(region).collect::<Result<Vec<_>>>()?;
            arena.stream.download(&regions, &mut |position, bytes| receive(&spans[position], bytes))
        })
    }

    fn wait(&mut self) -> rlx_runtime::Result<()> {
        self.with(|arena| arena.stream.wait())
    }
}
