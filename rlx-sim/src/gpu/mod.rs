//! The simulated GPU as a backend: its memory and its kernels. The policies are the runtime's.

mod queue;

use std::sync::{Arc, Mutex};

use rlx_kernel::Target;
use rlx_runtime::gpu::{Backend, Binding, Budget, Limits, Part};
use rlx_runtime::{Call, Error, Plan, Result};

use crate::clock::Clock;
use crate::engine::Engine;
use crate::fault::Calls;
use crate::kernels::Kernels;
use crate::memory::poisoned;
use crate::timing::Processor;
use crate::{Fault, NAME, Profile, lock};
use queue::Queue;

/// What a call that allocates nothing of the user's is said to lack, when it runs out of memory.
const COMMAND_BYTES: usize = 256;

/// About half a second of interpreting. A cancelled run waits for its submissions, so it ends soon.
const BUDGET: Budget = Budget { statements: 1 << 28, in_sequence: 1 << 25 };

/// One allocation. Only the holder of [`Hardware::engine`] locks it.
type Buffer = Arc<Mutex<Vec<u8>>>;

/// What a GPU's queues share.
pub(crate) struct Hardware {
    pub profile: Profile,
    pub clock: Clock,
    pub calls: Mutex<Calls>,
    processor: Processor,
    /// The GPU runs one submission at a time.
    engine: Mutex<Engine>,
}

impl Hardware {
    fn strikes(&self, possible: Fault) -> bool {
        lock(&self.calls).strikes(possible)
    }

    /// Counts a call that needs so many bytes.
    fn reserve(&self, bytes: usize) -> Result<()> {
        match self.strikes(Fault::OutOfMemory) {
            true => Err(Error::OutOfMemory { device: NAME.into(), bytes }),
            false => Ok(()),
        }
    }
}

pub(crate) struct Gpu {
    pub hardware: Arc<Hardware>,
    target: Target,
}

impl Gpu {
    pub fn new(profile: &Profile, clock: Clock) -> Gpu {
        let mut calls = Calls::default();
        calls.arm(profile.fault);
        let hardware = Hardware {
            profile: profile.clone(),
            clock,
            calls: Mutex::new(calls),
            processor: Processor::gpu(&profile.gpu),
            engine: Mutex::default(),
        };
        Gpu { hardware: Arc::new(hardware), target: profile.target() }
    }
}

impl Backend for Gpu {
    type Buffer = Buffer;
    type Kernels = Arc<Kernels>;
    type Queue = Queue;

    const BLOCK_COMMANDS: usize = 256;

    fn target(&self) -> &Target {
        &self.target
    }

    fn limits(&self) -> Limits {
        self.hardware.profile.limits()
    }

    fn compile(&self, plan: &Arc<Plan>) -> Result<Arc<Kernels>> {
        self.hardware.reserve(COMMAND_BYTES)?;
        Ok(Arc::new(Kernels::new(plan, &self.hardware.processor)))
    }

    fn parts(&self, kernels: &Arc<Kernels>, position: usize, _: Call<'_>) -> Vec<Part> {
        let launch = &kernels.launches[position];
        let threads = launch.pieces.saturating_mul(launch.kernel.team);
        // A share above 1 would lengthen the profile's deadline.
        let share = BUDGET.share(kernels.code(launch).statements, threads).min(1.0);
        vec![Part { pieces: 0..launch.pieces, share }]
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.hardware.reserve(bytes)?;
        Ok(Arc::new(Mutex::new(poisoned(NAME, bytes)?)))
    }

    fn queue(&self, arena: Option<Binding<'_, Self>>) -> Result<Queue> {
        self.hardware.reserve(COMMAND_BYTES)?;
        Ok(Queue::new(self.hardware.clone(), arena))
    }
}
