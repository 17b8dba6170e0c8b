//! `--device auto`, on machines whose GPU is the stand-in: working, missing or failing.

use std::fs;
use std::num::{NonZeroU32, NonZeroUsize};

use rlx::{Compiler, Costs, Device, Graph, LimitOverrides, Model, Options, Tensor, WhenFull};
use rlx_testing::compare;
use rlx_testing::driver::Trial;
use serde_json::Value;

use crate::command::{Machine, succeeded};
use crate::runs::inputs_of;
use crate::stand_in::{CUDA, Test, Vendor};

/// A fraction of a millisecond on a CPU, and far less on a typical GPU.
const WIDE_LOOP: &str = "rlx 1
    input x: f32[3]
    start: f32[3,2048] = broadcast(x) axes=[0]
    last = scan(; start;) length=200 {
      input h: f32[3,2048]
      next = sin(h)
      yield next
    }
    y = reduce(last) op=max axes=[1]
    output y";

/// Enough runs of it to pay for starting a GPU.
const MANY_RUNS: u32 = 100_000;

pub fn trials(has_real_gpu: bool) -> Vec<Trial> {
    let anywhere: [(&str, Test); 6] = [
        ("small_work_loads_no_driver", small_work),
        ("each_graph_goes_where_it_finishes_first", each_graph),
        ("a_gpu_that_fails_to_load_or_run_is_replaced", failing_programs),
        ("a_gpu_that_cannot_compile_is_replaced_unless_it_was_named", failing_compiler),
        ("a_model_goes_where_it_finishes_first", model),
        ("a_calibration_is_kept_and_mended", saved_costs),
    ];
    let trial = |(name, test): (&str, Test)| CUDA.trial(&format!("auto::{name}"), test);
    let missing =
        trial(("a_missing_gpu_is_told_once", missing_gpu)).with_ignored_flag(has_real_gpu);
    anywhere.map(trial).into_iter().chain([missing]).collect()
}

/// The stand-in is taken to be as fast as the card that it stands for.
fn options(vendor: &Vendor) -> Options {
    let (costs, expected_runs) = (Some(Costs::DATA_CENTRE), NonZeroU32::new(MANY_RUNS));
    let placement = rlx::Placement::Auto;
    Options { device: Device::Auto, placement, costs, expected_runs, ..vendor.options(0) }
}

fn negation() -> Graph {
    "rlx 1\ninput x: f32[3]\ny = neg(x)\noutput y".parse().unwrap()
}

/// Runs the wide loop, checks its results, and gives the device that it has ended on.
fn run_wide_loop(compiler: &Compiler) -> String {
    let graph: Graph = WIDE_LOOP.parse().unwrap();
    let (program, inputs) = (compiler.compile(&graph).unwrap(), inputs_of(&graph));
    let expected = rlx::compile(&graph, &Options::default()).unwrap().run(&inputs).unwrap();
    compare(&program.run(&inputs).unwrap(), &expected).unwrap();
    program.plan().target.name.clone()
}

fn machine_with_wide_loop(vendor: &'static Vendor) -> Machine {
    let machine = Machine::new(vendor, 3);
    fs::write(machine.folder.path().join("model.rlx"), WIDE_LOOP).unwrap();
    machine
}

fn job(command: &str, runs: u32) -> String {
    format!("{command} model.rlx --input x=x.npy --threads 1 --device auto --expected-runs {runs}")
}

fn outputs(machine: &Machine, line: &str) -> (String, String) {
    succeeded(machine.command(line).output().unwrap())
}

fn small_work(vendor: &'static Vendor) {
    let machine = machine_with_wide_loop(vendor).with("LD_DEBUG", "files");
    fs::write(machine.folder.path().join("lines"), "line\n".repeat(1000)).unwrap();
    let loads_driver = |line: &str| {
        let log = outputs(&machine, line).1;
        assert!(!log.contains("warning: "), "{log}");
        ["libcuda", "libamdhip", "libvulkan"].iter().any(|driver| log.contains(driver))
    };
    let jobs = [job("run", 1), job("bench --runs 1", 1), job("explain", 1)];
    for line in jobs.iter().map(String::as_str).chain(["hash --lines lines --device auto"]) {
        assert!(!loads_driver(line), "{line}");
    }
    assert!(loads_driver("explain model.rlx --device cuda --placement host"));

    let report: Value = serde_json::from_str(&machine.stdout(&job("explain --json", 1))).unwrap();
    let [cpu, gpu] = [0, 1].map(|position| &report["candidates"][position]);
    assert!(cpu["device"] == "cpu" && cpu["chosen"] == true && cpu["work_ms"].as_f64() > Some(0.0));
    assert_eq!(gpu["obstacle"], "starting one takes longer than the work");
}

fn each_graph(vendor: &'static Vendor) {
    let compiler = Compiler::new(&options(vendor)).unwrap();
    let small = compiler.compile(&negation()).unwrap();
    assert!(small.plan().target.name == "cpu" && compiler.statistics().is_none());
    assert_eq!(run_wide_loop(&compiler), "cuda");
    assert_eq!(compiler.compile(&negation()).unwrap().plan().target.name, "cpu");
    assert_eq!(compiler.fallback(), None);

    let large = compiler.compile(&WIDE_LOOP.parse().unwrap()).unwrap();
    assert_eq!(large.plan().counts().host_ops, 0);
    let on_gpu = large.upload(&Tensor::new([3], &[1f32, 2.0, 3.0]).unwrap()).unwrap();
    let negated = small.run_on_device(&[on_gpu]).unwrap()[0].download().unwrap();
    assert_eq!(negated.as_slice::<f32>().unwrap(), [-1.0, -2.0, -3.0]);
}

fn failing_programs(vendor: &'static Vendor) {
    let none = LimitOverrides::default();
    let (queue_depth, when_full) = (NonZeroUsize::new(1), Some(WhenFull::Refuse));
    for (device_limits, words) in [
        (LimitOverrides { resident_bytes: Some(1), ..none }, "out of memory"),
        (LimitOverrides { queue_depth, when_full, ..none }, "the queue is full"),
    ] {
        let options = Options { device_limits, ..options(vendor) };
        let compiler = Compiler::new(&options).unwrap();
        assert_eq!(run_wide_loop(&compiler), "cpu");
        assert!(compiler.fallback().unwrap().contains(words), "{:?}", compiler.fallback());

        let (graph, named) =
            (WIDE_LOOP.parse().unwrap(), Options { device: Device::Cuda(0), ..options });
        let run =
            rlx::compile(&graph, &named).and_then(|program| Ok(program.run(&inputs_of(&graph))?));
        assert!(run.unwrap_err().to_string().contains(words));
    }
}

fn assert_warns_once(machine: &Machine, words: &str) {
    let (stdout, stderr) = outputs(machine, &job("run", MANY_RUNS));
    assert_eq!(stdout, machine.stdout("run model.rlx --input x=x.npy"));
    assert!(stderr.starts_with("warning: running on the CPU, since "), "{stderr}");
    assert!(stderr.lines().count() == 1 && stderr.contains(words), "{stderr}");
}

/// The stand-in's compiler needs g++.
fn failing_compiler(vendor: &'static Vendor) {
    let machine = machine_with_wide_loop(vendor).with("PATH", "/nowhere");
    assert_warns_once(&machine, "the GPU has failed: cuda: ");
    assert!(machine.failure(0).starts_with("error: cuda: "));
}

/// Lavapipe is there, or else no adapter is.
fn missing_gpu(vendor: &'static Vendor) {
    let mut machine = machine_with_wide_loop(vendor).with("STAND_IN_NO_DEVICE", "1");
    machine = machine.with("XDG_RUNTIME_DIR", "/tmp");
    if machine.stdout("devices").contains("llvmpipe") {
        assert_warns_once(&machine, "wgpu: its adapter is in software");
    }
    assert_warns_once(&machine.with("VK_ICD_FILENAMES", "none"), "no GPU is available (cuda: ");
}

fn model(vendor: &'static Vendor) {
    let folder = tempfile::tempdir().unwrap();
    let device_for = |steps: &str| {
        let path = folder.path().join("model.rlx");
        fs::write(&path, WIDE_LOOP.replace("200", steps)).unwrap();
        let (model, x) = (Model::load_with(&path, &options(vendor)).unwrap(), [1f32, 2.0, 3.0]);
        let stages = model.prepare(&[("x", &Tensor::new([3], &x).unwrap())]).unwrap();
        stages[0].program.plan().target.name.clone()
    };
    assert_eq!(["2", "200"].map(device_for), ["cpu", "cuda"]);
}

fn saved_costs(vendor: &'static Vendor) {
    let machine = machine_with_wide_loop(vendor).with("STAND_IN_TRACE", "1");
    let explain = || {
        let (plan, trace) = outputs(&machine, "explain model.rlx --device cuda --json");
        (plan, trace.contains("Launch"))
    };
    let (plan, has_measured) = explain();
    assert!(has_measured && explain() == (plan, false));

    let mut files = machine.cached().into_iter();
    let saved = files.find(|file| file.extension().unwrap() == "rlx-costs").unwrap();
    fs::write(&saved, format!("1{}", fs::read_to_string(&saved).unwrap())).unwrap();
    assert!(explain().1 && !explain().1);
}
