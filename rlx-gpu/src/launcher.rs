//! Queues the launches and products of one arena, one by one or as graphs.
//!
//! A graph's parameters are fixed when it is captured. So a kernel takes each counter as a number plus
//! a cell of device memory: in a graph the step within the block, plus the counter as the block starts.
#![allow(unsafe_code)]

use std::ops::Range;

use rlx_kernel::Counter;
use rlx_runtime::gpu::Block;
use rustc_hash::FxHashMap;

use crate::commands::{Command, Kernels};
use crate::link::Link;
use crate::memory::DeviceMemory;
use crate::source::{self, Param};
use crate::{Blas, BlasQueue, Error, Handle, Result};

/// The cell that always holds 0. That of each counter follows.
const ZERO_CELL: usize = 0;
const CELL_BYTES: usize = size_of::<u32>();

/// It is dropped after its stream has been waited for, and before that is destroyed.
pub(crate) struct Launcher {
    /// For each block that has run: nothing after its first time, and then its graph.
    graphs: FxHashMap<usize, Option<Graph>>,
    products: Option<Products>,
    commands: Vec<Command>,
    /// For each of those, whether it has been queued before.
    is_known: Vec<bool>,
    cells: DeviceMemory,
    /// Reused from launch to launch.
    parameters: Vec<u64>,
    stream: Handle,
    driver: Link,
}

struct Products {
    /// It is there until this is dropped.
    queue: Option<Box<dyn BlasQueue>>,
    _workspace: DeviceMemory,
    driver: Link,
}

impl Drop for Products {
    /// A library waits for the device before it lets go of anything.
    fn drop(&mut self) {
        self.driver.release(|| {
            self.queue = None;
            Ok(())
        });
        std::mem::forget(self.queue.take());
    }
}

struct Graph {
    handle: Handle,
    /// Those whose cells it reads.
    counters: Vec<Counter>,
    driver: Link,
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it came from this driver, and its launcher's stream is idle.
        self.driver.release(|| unsafe { self.driver.destroy_graph(self.handle) });
    }
}

impl Launcher {
    /// It queues nothing before [`start`](Launcher::start).
    ///
    /// # Safety
    ///
    /// The stream and the segments are this driver's, and outlive the launcher. The stream is waited
    /// for before the launcher is dropped.
    pub unsafe fn new(
        driver: &Link,
        blas: Option<&dyn Blas>,
        stream: Handle,
        kernels: &Kernels,
        segments: &[&DeviceMemory],
    ) -> Result<Launcher> {
        let commands = kernels.commands(segments)?;
        let mut products = None;
        if let Some(blas) = blas
            && commands.iter().any(|command| matches!(command, Command::Multiply(_)))
        {
            let workspace = DeviceMemory::new(driver, blas.workspace_bytes())?;
            // SAFETY: the queue is dropped before the stream and the workspace.
            let queue = driver.alone(|| unsafe { blas.queue(stream, workspace.at(0, 0)?) })?;
            products = Some(Products {
                queue: Some(queue),
                _workspace: workspace,
                driver: driver.clone(),
            });
        }
        let cells = DeviceMemory::new(driver, (1 + kernels.plan.counters) * CELL_BYTES)?;
        let (graphs, parameters, driver) = (FxHashMap::default(), Vec::new(), driver.clone());
        let is_known = vec![false; commands.len()];
        Ok(Launcher { graphs, products, commands, is_known, cells, parameters, stream, driver })
    }

    pub fn start(&self) -> Result<()> {
        self.set_cell(ZERO_CELL, 0)
    }

    /// The first time, a library or the driver may load or allocate something for it.
    pub fn launch(&mut self, call: usize, pieces: Range<usize>, counters: &[usize]) -> Result<()> {
        let param = |counter: Counter| Param { cell: ZERO_CELL, plus: counters[counter.0] };
        match std::mem::replace(&mut self.is_known[call], true) {
            true => self.queue(call, pieces, param),
            false => self.driver.clone().alone(|| self.queue(call, pieces, param)),
        }
    }

    /// A block runs once before it is captured, so that whatever a library or the driver loads or
    /// allocates on first use, which a capture forbids, has been. It also spares a loop that runs once.
    pub fn replay(&mut self, block: &Block, counters: &[usize]) -> Result<()> {
        match self.graphs.get(&block.number) {
            None => {
                self.graphs.insert(block.number, None);
                return block
                    .launch_each(counters, |call, pieces, at| self.launch(call, pieces, at));
            }
            Some(None) => {
                let mut graph = None;
                self.driver.clone().alone(|| self.capture(block, counters.len(), &mut graph))?;
                self.graphs.insert(block.number, graph);
            }
            Some(Some(_)) => {}
        }
        let graph = self.graphs[&block.number].as_ref().expect("it has been captured");
        for &counter in &graph.counters {
            self.set_cell(cell_of(counter), counters[counter.0])?;
        }
        // SAFETY: the graph holds this launcher's own commands, and lives as long as they do.
        unsafe { self.driver.launch_graph(self.stream, graph.handle) }
    }

    /// Even after an error it may leave a graph, which has to be dropped outside the gate.
    fn capture(&mut self, block: &Block, counters: usize, graph: &mut Option<Graph>) -> Result<()> {
        let (driver, stream, mut read) = (self.driver.clone(), self.stream, Vec::new());
        // SAFETY: the stream is this launcher's, and the capture is ended below in every case.
        unsafe { driver.begin_capture(stream) }?;
        let queued = block.launch_each(&vec![0; counters], |call, pieces, steps| {
            self.queue(call, pieces, |counter| {
                read.push(counter);
                Param { cell: cell_of(counter), plus: steps[counter.0] }
            })
        });
        read.sort_unstable();
        read.dedup();
        // SAFETY: this thread has begun the capture.
        let ended = unsafe { driver.end_capture(stream) };
        queued.and(ended.map(|handle| *graph = Some(Graph { handle, counters: read, driver })))
    }

    fn queue(
        &mut self,
        call: usize,
        pieces: Range<usize>,
        param: impl FnMut(Counter) -> Param,
    ) -> Result<()> {
        match (&self.commands[call], self.products.as_mut().and_then(|own| own.queue.as_mut())) {
            (Command::Launch { kernel, function, arguments, params }, _) => {
                let (entry, cells) = (function.entry, self.cells.at(0, 0)?);
                let grid = source::grid(kernel, pieces.len(), entry.shared_bytes);
                let params = params.iter().copied().map(param);
                self.parameters.clear();
                self.parameters.extend(source::parameters(pieces, arguments, cells, params));
                // SAFETY: lowering keeps a kernel within its slots, and those lie in the segments.
                unsafe { self.driver.launch(self.stream, entry.handle, grid, &self.parameters) }
            }
            // SAFETY: the verifier keeps the matrices within their slots.
            (Command::Multiply(gemm), Some(products)) => unsafe { products.multiply(gemm) },
            (Command::Multiply(_), None) => {
                Err(Error::Inexpressible("a call to a library that it lacks"))
            }
        }
    }

    fn set_cell(&self, cell: usize, value: usize) -> Result<()> {
        let at = self.cells.at(cell * CELL_BYTES, CELL_BYTES)?;
        // SAFETY: the word lies within `cells`, which lives until the stream has been waited for.
        unsafe { self.driver.set_word(self.stream, at, value as u32) }
    }
}

fn cell_of(counter: Counter) -> usize {
    ZERO_CELL + 1 + counter.0
}
