//! Every kernel of the table and of the benchmark, through the vendors' real compilers.

use std::collections::HashSet;
use std::fs;
use std::sync::LazyLock;

use rlx::{Graph, ModelFile, Options, Target};
use rlx_gpu::{Compiler, source};
use rlx_testing::driver::{self, Trial};

use crate::common;
use crate::placed::on_device;

/// Twelve loops, each with and without its gradient.
const BENCHMARK_ROWS: usize = 24;

const HELP: &str = "`cargo xtask install-drivers` installs it";

type Graphs = Result<Vec<Graph>, String>;

static TABLE: LazyLock<Graphs> = LazyLock::new(|| {
    let cases = rlx_testing::table().into_iter().chain(crate::custom_ops::cases());
    Ok(cases.map(|case| case.graph).collect())
});

static BENCHMARK: LazyLock<Graphs> = LazyLock::new(|| benchmark(|_| true));

/// The LSTM's weights are as large as all of a core's registers, so some of them are spilled.
static FITTING: LazyLock<Graphs> = LazyLock::new(|| benchmark(|row| !row.starts_with("lstm")));

fn benchmark(is_wanted: fn(&str) -> bool) -> Graphs {
    let rows = fs::read_dir(common::installed().join("loopbench"));
    let rows = rows.map_err(|_| format!("loopbench's models were not found; {HELP}"))?;
    let mut folders: Vec<_> = rows.map(|row| row.unwrap().path()).collect();
    folders.sort();
    assert_eq!(folders.len(), BENCHMARK_ROWS);
    folders.retain(|folder| is_wanted(&folder.file_name().unwrap().to_string_lossy()));
    let graph = |folder: std::path::PathBuf| {
        let mut file = ModelFile::read(folder.join("model.onnx")).unwrap();
        if let Ok(names) = fs::read_to_string(folder.join("grad.txt")) {
            file = file.with_gradients(&Vec::from_iter(names.split(','))).unwrap();
        }
        file.graph(&[]).unwrap()
    };
    Ok(folders.into_iter().map(graph).collect())
}

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for architecture in ["gfx90a", "sm_80", "gfx1100", "sm_90"] {
        for (name, graphs) in [("table", &TABLE), ("loopbench", &BENCHMARK)] {
            let open = move || Ok::<_, String>((compiler(architecture)?, graphs.as_ref()?));
            let test =
                |((compiler, target), graphs): (_, &Vec<_>)| compile(&compiler, target, graphs);
            trials.push(driver::trial(format!("{architecture}::compiles_the_{name}"), open, test));
        }
    }
    let open = || Ok::<_, String>((compiler("sm_90")?, FITTING.as_ref()?));
    trials.push(driver::trial("sm_90::loopbench_spills_no_register", open, |(own, graphs)| {
        assert_no_spills(&own.0, own.1, graphs);
    }));
    let (name, open) = ("hiprtc::an_unknown_architecture_is_refused", || compiler("gfx90a"));
    trials.push(driver::trial(name, open, |_| {
        let error = compiler("gfx9999").err().unwrap();
        assert!(error.contains("cannot compile for gfx9999"), "{error}");
    }));
    for architecture in ["sm_90", "gfx90a"] {
        let name = format!("{architecture}::compiles_counters_and_large_shared_arrays");
        let test = |(compiler, target): (Compiler, Target)| {
            let kernels = crate::loops::kernels(&target);
            compiler.compile(&source::modules(kernels.iter().map(AsRef::as_ref)).unwrap()).unwrap();
        };
        trials.push(driver::trial(name, || compiler(architecture), test));
        let name = format!("{architecture}::an_error_has_the_compilers_log");
        trials.push(driver::trial(
            name,
            || compiler(architecture),
            |(compiler, _)| {
                let module =
                    source::Module { source: "int x = undeclared;".into(), names: Vec::new() };
                let error = compiler.compile(&[module]).unwrap_err().to_string();
                assert!(error.contains("undeclared"), "{error}");
            },
        ));
    }
    trials
}

fn assert_no_spills(compiler: &Compiler, target: Target, graphs: &[Graph]) {
    let mut spilling = Vec::new();
    for module in modules(&[target], graphs) {
        let log = compiler.log(&module, "--ptxas-options=-v").unwrap();
        let reports: Vec<&str> = log.lines().filter(|line| line.contains("spill stores")).collect();
        assert!(reports.len() >= module.names.len(), "{log}");
        if !reports.iter().all(|line| line.contains(" 0 bytes spill stores")) {
            spilling.push(log);
        }
    }
    assert!(spilling.is_empty(), "{}", spilling.join("\n"));
}

pub fn compiler(architecture: &str) -> Result<(Compiler, Target), String> {
    let options = rlx_gpu::Options { library_path: common::library_path(), kernel_cache: None };
    let (compiler, target) = match architecture.strip_prefix("sm_").map(str::parse::<i32>) {
        Some(Ok(code)) => {
            let architecture = rlx_cuda::Architecture { major: code / 10, minor: code % 10 };
            (rlx_cuda::compiler(architecture, 13, &options), rlx_cuda::target())
        }
        _ => (rlx_rocm::compiler(architecture, 6, &options), rlx_rocm::target()),
    };
    match compiler {
        Ok(compiler) => Ok((compiler, target)),
        Err(rlx_gpu::Error::Unavailable { problem, .. }) => Err(format!("{problem}; {HELP}")),
        Err(error) => panic!("{error}"),
    }
}

/// The kernels of the plans with and without a library of products.
fn compile(compiler: &Compiler, target: Target, graphs: &[Graph]) {
    let mut plain = target.clone();
    if let rlx_kernel::Machine::Gpu(gpu) = &mut plain.machine {
        gpu.library = None;
    }
    let modules = modules(&[target, plain], graphs);
    assert!(!modules.is_empty());
    let images = compiler.compile(&modules).unwrap_or_else(|error| panic!("{error}"));
    for (module, image) in modules.iter().zip(images) {
        let last = module.names.last().unwrap().as_bytes();
        assert!(image.starts_with(b"\x7fELF") && image.windows(last.len()).any(|at| at == last));
    }
}

/// Each graph's loops stay on the device if they can.
fn modules(targets: &[Target], graphs: &[Graph]) -> Vec<source::Module> {
    let plan = |graph, target| {
        let whole = rlx::plan_for(graph, target, &on_device(None, Options::default()));
        let options = Options { placement: rlx::Placement::Host, ..Options::default() };
        whole.or_else(|_| rlx::plan_for(graph, target, &options)).unwrap()
    };
    let plans = graphs.iter().flat_map(|graph| targets.iter().map(move |own| plan(graph, own)));
    let plans: Vec<_> = plans.collect();
    let kernels = plans.iter().flat_map(|plan| plan.launches()).map(|launch| &*launch.kernel);
    let mut seen = HashSet::new();
    source::modules(kernels.filter(|&kernel| seen.insert(kernel))).unwrap()
}
