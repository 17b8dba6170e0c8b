//! The table of graphs and seeded random graphs, on every device, emitter and kind of schedule,
//! against the interpreter.
//!
//! `cuda` and `rocm` take part only where there is such a GPU. Elsewhere the suite `gpus` covers them.
//!
//! `RLX_SEEDS=1000..5000` runs other random graphs than the usual few. With it, each graph runs in
//! every form of loop on every GPU. Without it, only `sim` takes them all, and the others take turns.

mod common;
mod custom_ops;
mod gpu_loops;
mod gpu_streams;
#[path = "gpu_streams/real.rs"]
mod real_streams;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use gpu_loops::placed::{self, FORMS, on_device};
use rlx::{Compiler, Costs, Device, Emitter, Options, Placement, Tensor};
use rlx_kernel::{LoopForm, Tuning};
use rlx_testing::driver::{self, Trial};
use rlx_testing::{Case, random_case, smooth_gradient, table};

const SEEDS: Range<u64> = 0..60;
/// A gradient takes longer, so only one seed in so many gives one.
const SEEDS_PER_GRADIENT: usize = 5;
/// The forms of loop, the cheapest, and one at random.
const TURNS: usize = FORMS.len() + 2;

struct Setting {
    name: String,
    options: Options,
    /// Whether only the graphs with loops can tell it from another setting.
    is_for_loops: bool,
    /// Whether backward sweeps keep as little as they can. Only the graphs that have one are run.
    keeps_least: bool,
    /// If it takes turns with the other forms of loop, its own turn.
    turn: Option<usize>,
    compiler: OnceLock<Result<Compiler, String>>,
}

static SETTINGS: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    let setting = |name: &str, options, is_for_loops| Setting {
        name: name.to_lowercase(),
        options,
        is_for_loops,
        keeps_least: false,
        turn: None,
        compiler: OnceLock::new(),
    };
    let mut all = Vec::new();
    for emitter in Emitter::available() {
        all.push(setting(emitter.name(), Options { emitter: Some(emitter), ..threads(2) }, false));
    }
    for form in [LoopForm::Lanes, LoopForm::Rows, LoopForm::Serial, LoopForm::Shared] {
        let tuning = Tuning { loop_form: Some(form), ..Tuning::default() };
        all.push(setting(&format!("{form:?}"), Options { tuning, ..threads(3) }, true));
    }
    for seed in 0..2 {
        all.push(setting(
            &format!("shuffled_{seed}"),
            shuffled(seed, threads(2 + seed as usize)),
            false,
        ));
    }
    all.push(Setting { keeps_least: true, ..setting("least_memory", threads(2), true) });
    // With `auto`, a GPU would leave most of these small graphs to the host.
    let gpu = |device| Options { device, placement: Placement::Host, ..threads(2) };
    if cfg!(feature = "wgpu") {
        let wgpu = gpu(Device::Wgpu);
        all.push(setting("wgpu", wgpu.clone(), false));
        all.push(setting("wgpu_shuffled", shuffled(0, wgpu), false));
    }
    #[cfg(feature = "sim")]
    {
        let sim = |sim_profile| Options { sim_profile, ..gpu(Device::Sim) };
        all.push(setting("sim_roomy", sim(rlx::sim::Profile::roomy()), false));
        all.push(setting("sim_cramped", sim(rlx::sim::Profile::cramped()), false));
    }
    for device in [Device::Cuda(0), Device::Rocm(0)] {
        let options = Options { library_path: common::library_path(), ..gpu(device) };
        if Compiler::new(&options).is_ok() {
            all.push(setting(&device.to_string(), options.clone(), false));
            all.push(setting(&format!("{device}_shuffled"), shuffled(0, options), false));
        }
    }
    let is_plain_gpu = |own: &&Setting| {
        own.options.device != Device::Cpu && own.options.tuning == Tuning::default()
    };
    let gpus: Vec<_> = all
        .iter()
        .filter(is_plain_gpu)
        .map(|own| (own.name.clone(), own.options.clone()))
        .collect();
    for (name, options) in gpus {
        // Transfers this cheap cut many graphs, in places that no forced placement does.
        let (readback, copy) = (Duration::from_micros(1), Duration::from_micros(1));
        let costs = Some(Costs { readback, copy, ..Costs::DATA_CENTRE });
        let auto = Options { placement: Placement::Auto, costs, ..options.clone() };
        all.push(setting(&format!("{name}_auto"), auto, true));
        let mut placed =
            vec![setting(&format!("{name}_device"), on_device(None, options.clone()), true)];
        placed.extend(FORMS.map(|form| {
            setting(&format!("{name}_{form:?}"), on_device(Some(form), options.clone()), true)
        }));
        let random = on_device(None, shuffled(1, options.clone()));
        placed.push(setting(&format!("{name}_device_shuffled"), random.clone(), true));
        // Lavapipe is slow to compile what chance makes of loops that nest this deeply.
        let frugal = if name == "wgpu" { on_device(None, options) } else { random };
        let takes_turns = name != "sim_roomy" && std::env::var_os("RLX_SEEDS").is_none();
        let with_turn = |(turn, own)| Setting { turn: takes_turns.then_some(turn), ..own };
        all.extend(placed.into_iter().enumerate().map(with_turn));
        all.push(Setting {
            keeps_least: true,
            ..setting(&format!("{name}_least_memory"), frugal, true)
        });
    }
    all
});

impl Setting {
    fn compiler(&self) -> Result<&Compiler, &String> {
        let open = || Compiler::new(&self.options).map_err(|error| error.to_string());
        self.compiler.get_or_init(open).as_ref()
    }
}

fn threads(count: usize) -> Options {
    Options { threads: NonZeroUsize::new(count), ..Options::default() }
}

fn shuffled(seed: u64, options: Options) -> Options {
    Options { tuning: Tuning { shuffle: Some(seed), ..Tuning::default() }, ..options }
}

fn trial(setting: &'static Setting, case: Arc<Case>) -> Trial {
    driver::trial(
        format!("{}::{}", setting.name, case.name),
        || setting.compiler(),
        move |compiler| {
            let graph = match setting.keeps_least {
                true => {
                    &rlx_opt::choose_checkpoints(&case.graph, 0, rlx_opt::Room::Caches).unwrap()
                }
                false => &case.graph,
            };
            if let Some(program) = placed::compile(compiler, setting.options.placement, graph) {
                common::check(&program, &case);
            }
        },
    )
}

/// An error or a panic in a user's function names the op, and the next run is right.
fn survives_failures(setting: &'static Setting) -> Trial {
    let name = format!("{}::custom_failures_leave_the_program_usable", setting.name);
    driver::trial(
        name,
        || setting.compiler(),
        |compiler| {
            let text =
                "rlx 1\ninput x: f32[]\na = neg(x)\nb = custom root(a)\ny = neg(b)\noutput y";
            let program =
                compiler.compile(&custom_ops::ops::registry().parse(text).unwrap()).unwrap();
            for (x, problem) in
                [(4.0, "failed: -4 is negative"), (f32::NAN, "panicked: not a number")]
            {
                let error = program.run(&[Tensor::scalar(x)]).unwrap_err();
                assert_eq!(
                    error.to_string(),
                    format!("custom op \"root\": its function {problem}")
                );
                assert_eq!(program.run(&[Tensor::scalar(-9f32)]).unwrap(), [Tensor::scalar(-3f32)]);
            }
        },
    )
}

/// Lavapipe is the driver that is known to cut a thread's loops short.
fn takes_long_loops(setting: &'static Setting) -> Option<Trial> {
    let form = setting.options.tuning.loop_form.filter(|_| setting.name.starts_with("wgpu"))?;
    let name = format!("{}::a_loop_of_100000_steps_is_exact", setting.name);
    Some(driver::trial(name, || setting.compiler(), move |own| gpu_loops::long::check(own, form)))
}

fn main() -> ExitCode {
    let mut trials: Vec<Trial> = SETTINGS.iter().filter_map(takes_long_loops).collect();
    let has_host = |setting: &&Setting| setting.options.placement != Placement::Device;
    trials.extend(SETTINGS.iter().filter(has_host).map(survives_failures));
    let is_vendors = |setting: &&Setting| ["cuda", "rocm"].contains(&setting.name.as_str());
    trials.extend(
        SETTINGS.iter().filter(is_vendors).flat_map(|own| real_streams::trials(&own.options)),
    );
    let mut turn = 0;
    let gradients = common::seeds(SEEDS).step_by(SEEDS_PER_GRADIENT).map(smooth_gradient);
    for case in table()
        .into_iter()
        .chain(custom_ops::cases())
        .chain(common::seeds(SEEDS).map(random_case))
        .chain(gradients)
        .map(Arc::new)
    {
        let has_loops = placed::has_loops(&case.graph);
        turn = (turn + usize::from(has_loops)) % TURNS;
        let settings = SETTINGS.iter().filter(|setting| has_loops || !setting.is_for_loops);
        let has_sweeps = rlx_opt::count_sweeps(&case.graph) > 0;
        let settings = settings.filter(|setting| has_sweeps || !setting.keeps_least);
        let settings = settings.filter(|setting| setting.turn.is_none_or(|own| own == turn));
        trials.extend(settings.map(|setting| trial(setting, case.clone())));
    }
    driver::run(trials)
}
