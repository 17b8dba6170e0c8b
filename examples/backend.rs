//! The least that a GPU's backend has to do. Its memory is the host's, and it interprets its kernels.
//!
//! `CONTRIBUTING.md` goes on from here.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rlx::{DType, Emitter, Graph, Options, Placement, Tensor};
use rlx_kernel::ir::Kernel;
use rlx_kernel::{GpuTarget, Machine, Target};
use rlx_runtime::gpu::{Backend, Binding, GpuDevice, Limits, Queue, Region, Waited};
use rlx_runtime::{Error, Launch, Plan, Program, Result, Slot};

const NAME: &str = "toy";

type Buffer = Arc<Mutex<Vec<u8>>>;

/// Each launch of a plan, with its code.
type Kernels = Arc<[(Launch, Kernel)]>;

struct Toy(Target);

impl Toy {
    fn open() -> Toy {
        Toy(Target {
            name: NAME.into(),
            // An op on any other type becomes a host op.
            dtypes: vec![DType::Bool, DType::I32, DType::U32, DType::F32],
            largest_buffer: 1 << 30,
            machine: Machine::Gpu(GpuTarget::PORTABLE),
        })
    }
}

impl Backend for Toy {
    type Buffer = Buffer;
    type Kernels = Kernels;
    type Queue = ToyQueue;

    fn target(&self) -> &Target {
        &self.0
    }

    fn limits(&self) -> Limits {
        Limits::HARDWARE
    }

    /// A real backend would print each kernel, and hand that to its driver.
    fn compile(&self, plan: &Arc<Plan>) -> Result<Kernels> {
        let scalar = |launch: &Launch| (launch.clone(), rlx_kernel::vectorize(&launch.kernel, 0));
        Ok(plan.launches().into_iter().map(scalar).collect())
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Ok(Arc::new(Mutex::new(vec![0; bytes])))
    }

    fn queue(&self, arena: Option<Binding<'_, Toy>>) -> Result<ToyQueue> {
        Ok(arena.map_or_else(ToyQueue::default, |arena| ToyQueue {
            kernels: arena.kernels.clone(),
            segments: arena.segments.iter().copied().cloned().collect(),
            downloaded: Vec::new(),
        }))
    }
}

/// It runs each command as it is queued, so there is nothing to submit or to wait for.
#[derive(Default)]
struct ToyQueue {
    kernels: Kernels,
    segments: Vec<Buffer>,
    downloaded: Vec<Vec<u8>>,
}

impl ToyQueue {
    fn region(&self, slot: &Slot) -> Region<'_, Buffer> {
        let address = slot.address().expect("a GPU's launches name nothing but the arena");
        let buffer = &self.segments[address.segment.0];
        Region { buffer, offset: address.offset.0, bytes: slot.ty.bytes() }
    }
}

fn read(from: &Region<'_, Buffer>) -> Vec<u8> {
    from.buffer.lock().unwrap()[from.offset..][..from.bytes].to_vec()
}

fn write(to: &Region<'_, Buffer>, bytes: &[u8]) {
    to.buffer.lock().unwrap()[to.offset..][..to.bytes].copy_from_slice(bytes);
}

impl Queue<Buffer> for ToyQueue {
    fn launch(&mut self, call: usize, pieces: Range<usize>, counters: &[usize]) -> Result<()> {
        let (launch, kernel) = &self.kernels[call];
        let regions = Vec::from_iter(launch.slots.iter().map(|slot| self.region(slot)));
        let params = Vec::from_iter(launch.params.iter().map(|own| counters[own.0] as i64));
        let mut contents = Vec::from_iter(regions.iter().map(read));
        let mut arguments = Vec::from_iter(contents.iter_mut().map(Vec::as_mut_slice));
        for piece in pieces {
            kernel.evaluate(&mut arguments, &params, piece).map_err(|fault| Error::Device {
                device: NAME.into(),
                problem: fault.to_string(),
            })?;
        }
        regions.iter().zip(&contents).for_each(|(region, bytes)| write(region, bytes));
        Ok(())
    }

    fn upload(&mut self, to: Region<'_, Buffer>, bytes: &[u8]) -> Result<()> {
        write(&to, bytes);
        Ok(())
    }

    fn copy(&mut self, to: Region<'_, Buffer>, from: Region<'_, Buffer>) -> Result<()> {
        self.upload(to, &read(&from))
    }

    fn download(&mut self, regions: &[Region<'_, Buffer>]) -> Result<()> {
        self.downloaded = regions.iter().map(read).collect();
        Ok(())
    }

    fn receive(&mut self, each: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        self.downloaded.iter().enumerate().for_each(|(position, bytes)| each(position, bytes));
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        Ok(())
    }

    fn wait(&mut self, _limit: Duration) -> Result<Waited> {
        Ok(Waited::Finished)
    }
}

fn main() -> rlx::Result<()> {
    let device = GpuDevice::new(Toy::open(), &Default::default());
    let host = rlx_cpu::Cpu::new(NonZeroUsize::MIN, Emitter::best())?;
    let graph: Graph = include_str!("smoothing.rlx").parse()?;
    let graph = rlx::value_and_grad(&graph, &["readings"])?;
    let inputs = [Tensor::new([4], &[8f32, 0.0, 6.0, 2.0])?];

    for placement in [Placement::Device, Placement::Host] {
        let options = Options { placement, ..Options::default() };
        let plan = rlx::plan_for(&graph, &Toy::open().0, &options)?;
        println!("{plan}");
        let outputs = Program::load(plan, &device, &host)?.run(&inputs)?;
        // These sums and products are exact, in any order.
        assert_eq!(outputs, rlx::interpret(&graph, &inputs)?);
    }
    Ok(())
}

#[test]
fn agrees_with_the_interpreter() {
    main().unwrap();
}
