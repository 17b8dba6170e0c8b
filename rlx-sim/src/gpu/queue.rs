//! Holds commands back until they have been submitted and are waited for, then runs and charges them.
//!
//! That is as late as a GPU may run them, so a missing flush or wait shows as a wrong result.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rlx_runtime::gpu::{self, Binding, Block, Waited};
use rlx_runtime::{Error, Result};

use super::{Buffer, COMMAND_BYTES, Gpu, Hardware};
use crate::engine::{Call, Engine};
use crate::kernels::Kernels;
use crate::memory::{Extent, Region};
use crate::{Fault, NAME, lock};

const INJECTED: &str = "the fault was injected";

/// Some bytes of a buffer.
struct Place {
    buffer: Buffer,
    bytes: Range<usize>,
}

impl From<&gpu::Region<'_, Buffer>> for Place {
    fn from(region: &gpu::Region<'_, Buffer>) -> Place {
        Place { buffer: region.buffer.clone(), bytes: region.offset..region.offset + region.bytes }
    }
}

impl Place {
    fn read(&self) -> Vec<u8> {
        lock(&self.buffer)[self.bytes.clone()].to_vec()
    }

    fn write(&self, contents: &[u8]) {
        lock(&self.buffer)[self.bytes.clone()].copy_from_slice(contents);
    }
}

enum Command {
    Launch { call: usize, pieces: Range<usize>, counters: Vec<usize> },
    Replay { block: Block, counters: Vec<usize> },
    Upload { to: Place, contents: Vec<u8> },
    Copy { to: Place, from: Place },
    Download(Vec<Place>),
}

pub(crate) struct Queue {
    hardware: Arc<Hardware>,
    /// A plan's kernels, and the segments of its arena.
    arena: Option<(Arc<Kernels>, Vec<Buffer>)>,
    queued: Vec<Command>,
    submitted: VecDeque<Vec<Command>>,
    downloaded: Vec<Vec<u8>>,
}

impl Queue {
    pub(super) fn new(hardware: Arc<Hardware>, arena: Option<Binding<'_, Gpu>>) -> Queue {
        let arena = arena.map(|Binding { kernels, segments }| {
            (kernels.clone(), segments.iter().copied().cloned().collect())
        });
        Queue {
            hardware,
            arena,
            queued: Vec::new(),
            submitted: VecDeque::new(),
            downloaded: Vec::new(),
        }
    }

    fn push(&mut self, bytes: usize, command: Command) -> Result<()> {
        self.hardware.reserve(bytes)?;
        self.queued.push(command);
        Ok(())
    }

    /// Gives the ticks that it took.
    fn execute(&mut self, engine: &mut Engine, command: &Command) -> Result<u64> {
        let Hardware { profile, processor, .. } = &*self.hardware;
        let transfer = |bytes: usize| {
            let streaming = bytes.div_ceil(profile.link.gigabytes_per_second) as u64;
            profile.link.transfer_ticks.saturating_add(streaming)
        };
        Ok(match command {
            Command::Launch { call, pieces, counters } => {
                let ticks = self.run_launch(engine, *call, pieces.clone(), counters)?;
                ticks.saturating_add(profile.gpu.launch_ticks)
            }
            Command::Replay { block, counters } => {
                // A loop's later blocks are started while the one before them runs.
                let is_first = counters[block.counter.0] == 0;
                let mut total = if is_first { profile.gpu.launch_ticks } else { 0 };
                block.launch_each(counters, |call, pieces, counters| -> Result<()> {
                    let ticks = self.run_launch(engine, call, pieces, counters)?;
                    total = total
                        .saturating_add(ticks)
                        .saturating_add(profile.gpu.replayed_launch_ticks);
                    Ok(())
                })?;
                total
            }
            Command::Upload { to, contents } => {
                to.write(contents);
                transfer(contents.len())
            }
            Command::Copy { to, from } => {
                to.write(&from.read());
                processor.copy_ticks(2 * to.bytes.len()).saturating_add(profile.gpu.launch_ticks)
            }
            Command::Download(places) => {
                self.downloaded = places.iter().map(Place::read).collect();
                transfer(self.downloaded.iter().map(Vec::len).sum())
            }
        })
    }

    fn run_launch(
        &self,
        engine: &mut Engine,
        call: usize,
        pieces: Range<usize>,
        counters: &[usize],
    ) -> Result<u64> {
        let (kernels, segments) = self.arena.as_ref().expect("a queue that launches has an arena");
        let launch = &kernels.launches[call];
        let (mut bound, mut arguments) = (Vec::<&Buffer>::new(), Vec::new());
        for slot in &launch.slots {
            let address = slot.address().expect("a GPU's launches name nothing but the arena");
            // Two segments are one buffer if they hold equal constants.
            let buffer = &segments[address.segment.0];
            let region =
                bound.iter().position(|known| Arc::ptr_eq(known, buffer)).unwrap_or_else(|| {
                    bound.push(buffer);
                    bound.len() - 1
                });
            let start = address.offset.0;
            arguments.push(Extent { region, bytes: start..start + slot.ty.bytes() });
        }
        let mut locked: Vec<_> = bound.into_iter().map(|buffer| lock(buffer)).collect();
        let mut regions: Vec<_> = locked.iter_mut().map(|bytes| Region::Written(bytes)).collect();
        let params: Vec<_> = launch.params.iter().map(|counter| counters[counter.0]).collect();
        let call = Call { regions: &mut regions, arguments: &arguments, params: &params, pieces };
        // As on a real GPU, nothing interrupts a kernel.
        kernels.launch(engine, launch, call, &|| Ok(()))
    }
}

impl gpu::Queue<Buffer> for Queue {
    fn launch(&mut self, call: usize, pieces: Range<usize>, counters: &[usize]) -> Result<()> {
        self.push(COMMAND_BYTES, Command::Launch { call, pieces, counters: counters.to_vec() })
    }

    fn replay(&mut self, block: &Block, counters: &[usize]) -> Result<()> {
        self.push(
            COMMAND_BYTES,
            Command::Replay { block: block.clone(), counters: counters.to_vec() },
        )
    }

    fn upload(&mut self, to: gpu::Region<'_, Buffer>, bytes: &[u8]) -> Result<()> {
        self.push(bytes.len(), Command::Upload { to: (&to).into(), contents: bytes.to_vec() })
    }

    fn copy(&mut self, to: gpu::Region<'_, Buffer>, from: gpu::Region<'_, Buffer>) -> Result<()> {
        self.push(COMMAND_BYTES, Command::Copy { to: (&to).into(), from: (&from).into() })
    }

    fn download(&mut self, regions: &[gpu::Region<'_, Buffer>]) -> Result<()> {
        let bytes = regions.iter().map(|region| region.bytes).sum();
        self.push(bytes, Command::Download(regions.iter().map(Place::from).collect()))
    }

    fn receive(&mut self, each: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        let downloaded = std::mem::take(&mut self.downloaded);
        let fails = self.hardware.strikes(Fault::ReadbackFailure);
        let arrived = if fails { downloaded.len() / 2 } else { downloaded.len() };
        downloaded[..arrived]
            .iter()
            .enumerate()
            .for_each(|(position, bytes)| each(position, bytes));
        match fails {
            true => Err(Error::ReadbackFailed { device: NAME.into(), problem: INJECTED.into() }),
            false => Ok(()),
        }
    }

    fn submit(&mut self) -> Result<()> {
        self.hardware.reserve(COMMAND_BYTES)?;
        self.submitted.push_back(std::mem::take(&mut self.queued));
        Ok(())
    }

    fn wait(&mut self, limit: Duration) -> Result<Waited> {
        let commands = self.submitted.pop_front().expect("a wait follows a submission");
        let hardware = self.hardware.clone();
        let dies = hardware.strikes(Fault::DeviceLost);
        let reached = if dies { commands.len() / 2 } else { commands.len() };
        let mut engine = lock(&hardware.engine);
        let mut left = u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX);
        for command in &commands[..reached] {
            let ticks = self.execute(&mut engine, command)?;
            hardware.clock.advance(ticks.min(left));
            let Some(rest) = left.checked_sub(ticks) else { return Ok(Waited::Late) };
            left = rest;
        }
        // While another submission keeps the GPU busy, the host's waking costs no time.
        if self.submitted.is_empty() {
            hardware.clock.advance(hardware.profile.link.wait_ticks);
        }
        match dies {
            true => Err(Error::DeviceLost { device: NAME.into(), problem: INJECTED.into() }),
            false => Ok(Waited::Finished),
        }
    }
}
