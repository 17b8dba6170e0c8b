//! The simulated GPU, and through it the policies that every GPU shares.

mod clock;
mod faults;
mod memory;
mod profiles;
mod queues;

use rlx::runtime::gpu::Statistics;
use rlx::sim::{Profile, Simulator};
use rlx::{Compiler, Device, Graph, Options, Placement, Program, Tensor};
use rlx_kernel::{LoopForm, Tuning};
use rlx_testing::Case;

/// An open simulator.
struct Sim(Compiler);

impl Sim {
    /// Every loop and branch is a host op, so what runs where does not depend on the profile.
    fn open(profile: Profile) -> Sim {
        Sim::placing(Placement::Host, profile)
    }

    fn placing(placement: Placement, sim_profile: Profile) -> Sim {
        let options = Options { device: Device::Sim, sim_profile, placement, ..Options::default() };
        Sim(Compiler::new(&options).unwrap())
    }

    /// It makes no host op, however little work a graph has.
    fn without_host(profile: Profile) -> Sim {
        Sim::placing(Placement::Device, profile)
    }

    /// Every loop stays on the device, in this form.
    fn looping(form: LoopForm, sim_profile: Profile) -> Sim {
        let tuning = Tuning { loop_form: Some(form), ..Tuning::default() };
        let (device, placement) = (Device::Sim, Placement::Device);
        let options = Options { device, sim_profile, placement, tuning, ..Options::default() };
        Sim(Compiler::new(&options).unwrap())
    }

    fn device(&self) -> &Simulator {
        self.0.simulator().unwrap()
    }

    fn statistics(&self) -> Statistics {
        self.device().snapshot().statistics
    }

    fn compile(&self, case: &Case) -> Program {
        self.0.compile(&case.graph).unwrap()
    }

    /// Compiles a case, runs it once and checks its outputs.
    fn run(&self, case: &Case) -> Program {
        let program = self.compile(case);
        case.check(&program.run(&case.inputs).unwrap()).unwrap();
        program
    }
}

/// A graph in the text form, less its first line, with inputs between 0 and 1.
fn case(text: &str) -> Case {
    let graph: Graph = format!("rlx 1\n{text}").parse().unwrap();
    let inputs = graph.inputs().iter().map(|port| {
        let ty = graph.ty(port.value);
        let positions = 0..ty.bytes() / ty.dtype.size();
        let elements: Vec<_> = positions.map(|at| (at % 97 + 1) as f64 / 100.0).collect();
        Tensor::from_f64(ty.dtype, ty.shape.clone(), &elements).unwrap()
    });
    Case { name: "the case".into(), inputs: inputs.collect(), graph }
}

/// One launch, with an input and an output of so many KiB each.
fn negation(kib: usize) -> Case {
    case(&format!("input x: f32[{}]\ny = neg(x)\noutput y", kib * 256))
}

/// Halves its input until that is at most 1.
fn halving() -> Case {
    case(
        "input x: f32[]
         y = while(; x) {
           input x: f32[]
           one: f32[] = constant(1)
           is_over = gt(x, one)
           yield is_over
         } do {
           input x: f32[]
           half: f32[] = constant(0.5)
           halved = mul(x, half)
           yield halved
         }
         output y",
    )
}

/// Launches before, between and after two loops, and a constant.
fn two_loops() -> Case {
    let running_sums = |name: &str, of: &str| {
        format!(
            "last_{name}, {name} = scan(; start; {of}) length=16 {{
               input sum: f32[4]
               input x: f32[4]
               next = add(sum, x)
               yield next, next
             }}"
        )
    };
    case(&format!(
        "input x: f32[16,4]
         input start: f32[4]
         w: f32[4,4] = constant(1, 2, 3, 4, 0, 1, 0, 1, 2, 0, 2, 0, 1, 1, 1, 1)
         grown = exp(x)
         {}
         mixed = dot(sums, w) contract=[1:0]
         {}
         roots = sqrt(totals)
         output roots
         output mixed",
        running_sums("sums", "grown"),
        running_sums("totals", "mixed")
    ))
}
