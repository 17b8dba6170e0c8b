//! The command line.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, Parser, ValueEnum};
use rlx::{Cancel, Device, Emitter, Model, ModelFile, Options, Registry, Tensor};

use crate::workers::Workers;
use crate::{arrays, hash};

const INPUTS_HELP: &str = "one array is given as --input NAME=FILE.npy";
const OUTPUT_HELP: &str = "the outputs are stored together, each under its name";

/// Compiles and runs ML models, and is fast on those with loops.
#[derive(Parser)]
#[command(name = "rlx", version)]
pub enum Command {
    /// Run a model once
    Run(Run),
    /// Time the compilation and the runs of a model
    Bench(Bench),
    /// Print the plan for a model. The device need not be present
    Explain(Explain),
    /// Compare a run with the interpreter's, and name where they part or where a NaN begins
    Check(Check),
    /// List each backend, and why one is unavailable
    Devices(Devices),
    /// Print or check SHA-3 and SHAKE digests, as sha256sum does
    Hash(hash::Arguments),
    /// Be a worker: run models and uploaded graphs for other machines, over gRPC
    Serve(Serve),
}

#[cfg(feature = "remote")]
type Serve = crate::serve::Arguments;

#[cfg(not(feature = "remote"))]
#[derive(Args)]
pub struct Serve {
    #[arg(allow_hyphen_values = true, hide = true)]
    _refused: Vec<String>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub timeout: Timeout,
    /// Store each output under its name in an .npz or .safetensors file, and print nothing
    #[arg(long, value_name = "FILE", value_parser = archive(OUTPUT_HELP))]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub timeout: Timeout,
    /// The number of timed runs [default: half a second of them, and at least 3]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub runs: Option<NonZeroUsize>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Also write the timeline of one run's thunks and transfers, for Perfetto
    #[arg(long, value_name = "FILE.json")]
    pub trace: Option<PathBuf>,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub timeout: Timeout,
    /// The difference allowed, as a share of an element or of what cancels in it [default: 1e-4 for f32]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub tolerance: Option<f64>,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub job: Job,
    /// Also print the optimised graph
    #[arg(long)]
    pub graph: bool,
    /// Also print each distinct kernel
    #[arg(long)]
    pub kernels: bool,
    /// Draw the graph instead, coloured by where each node runs
    #[arg(long, value_name = "FORMAT", conflicts_with_all = ["graph", "kernels", "json"])]
    pub emit: Option<Drawing>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Drawing {
    /// For Graphviz
    Dot,
}

#[derive(Args)]
pub struct Devices {
    /// Print one JSON array
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub workers: Workers,
}

#[derive(Args)]
pub struct Timeout {
    /// Fail if compiling and running take longer than this, such as 30s or 500ms
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl Timeout {
    /// Starts the clock.
    pub fn start(&self) -> Result<Cancel> {
        Ok(self.timeout.map_or_else(|| Ok(Cancel::new()), Cancel::after)?)
    }
}

/// A model, its inputs, and where it runs.
#[derive(Args)]
pub struct Job {
    /// An .onnx or .rlx file
    pub model: PathBuf,
    /// An .npz or .safetensors file of inputs, each under its name in the model. May be repeated
    #[arg(long, value_name = "FILE", value_parser = archive(INPUTS_HELP))]
    inputs: Vec<PathBuf>,
    /// One input, which replaces any of that name in --inputs. May be repeated
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = named_file)]
    input: Vec<(String, PathBuf)>,
    /// Add `grad_NAME`, the gradient of the first output, for each of these inputs or weights
    #[arg(long, value_name = "NAME,NAME", value_delimiter = ',')]
    grad: Vec<String>,
    /// cpu, wgpu, cuda, cuda:N, rocm, rocm:N, sim, remote, or auto for whichever would finish first
    #[arg(long, default_value = "cpu", value_parser = device_name)]
    device: String,
    /// For --device sim: roomy, cramped, discrete, integrated, or a JSON file [default: roomy]
    #[cfg(feature = "sim")]
    #[arg(long, value_name = "PROFILE")]
    sim_profile: Option<PathBuf>,
    /// The runs that repay a GPU's start, or a trial of placements [default: 1 for --device auto, else many]
    #[arg(long, value_name = "N")]
    expected_runs: Option<NonZeroU32>,
    /// Which ops leave a GPU to run on the CPU
    #[arg(long, value_enum, default_value_t = Placement::Auto)]
    placement: Placement,
    /// The number of CPU threads [default: all that the process may use]
    #[arg(long, value_name = "N", value_parser = positive)]
    threads: Option<NonZeroUsize>,
    /// The most working memory, such as 128MiB or 2GB. Gradients recompute more to fit it
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_budget: Option<usize>,
    /// avx512, avx2 or portable [default: the fastest for this CPU]
    #[arg(long)]
    emitter: Option<Emitter>,
    #[command(flatten)]
    workers: Workers,
}

#[derive(Clone, Copy, ValueEnum)]
enum Placement {
    /// Those that the device cannot run, and those that are faster on the CPU
    Auto,
    /// Those that the device cannot run, and every loop and branch
    Host,
    /// None: fail instead
    Device,
}

pub fn size(text: &str) -> Result<usize> {
    Ok(parse_size::parse_size(text)?.try_into()?)
}

fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number));
    number.ok_or("expected a number of at least 0")
}

pub fn positive(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected a whole number of at least 1")
}

/// Any path but that of an `.npy` file, which is refused with `help`.
fn archive(help: &'static str) -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(move |path| match arrays::has_extension(&path, "npy") {
        true => Err(format!(
            "expected an .npz or .safetensors file, found an .npy file\n  help: {help}"
        )),
        false => Ok(path),
    })
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("expected NAME=FILE.npy")?;
    Ok((name.into(), path.into()))
}

pub fn device_name(name: &str) -> rlx::Result<String> {
    name.parse::<Device>().map(|_| name.into())
}

/// The custom ops that a model may name.
pub fn registry() -> Result<Registry> {
    let mut registry = Registry::new();
    rlx_hash::register(&mut registry)?;
    Ok(registry)
}

impl Job {
    pub fn options(&self) -> Result<Options> {
        let placement = match self.placement {
            Placement::Auto => rlx::Placement::Auto,
            Placement::Host => rlx::Placement::Host,
            Placement::Device => rlx::Placement::Device,
        };
        let (device, threads, emitter) = (self.device.parse()?, self.threads, self.emitter);
        self.workers.added_to(Options {
            device,
            placement,
            expected_runs: self.expected_runs,
            threads,
            emitter,
            memory_budget: self.memory_budget,
            #[cfg(feature = "sim")]
            sim_profile: crate::sim::profile(self.sim_profile.as_deref(), device)?,
            registry: registry()?,
            ..Options::from_environment()
        })
    }

    pub fn open_model(&self) -> Result<Model> {
        let options = self.options()?;
        Ok(Model::new(self.read_file()?, &options)?)
    }

    pub fn read_file(&self) -> Result<ModelFile> {
        let names: Vec<&str> = self.grad.iter().map(String::as_str).collect();
        Ok(ModelFile::read_with(&self.model, &registry()?)?.with_gradients(&names)?)
    }

    /// The arrays, converted to the types that `file` takes.
    pub fn read_inputs(&self, file: &ModelFile) -> Result<Inputs> {
        let (signature, mut tensors) = (file.signature(), Vec::new());
        let is_wanted = |name: &str| self.input.iter().all(|(replaced, _)| replaced != name);
        for path in &self.inputs {
            tensors.extend(arrays::read_all(path, &is_wanted, &signature)?);
        }
        for (name, path) in &self.input {
            tensors.push((name.clone(), arrays::read_one(path, name, &signature)?));
        }
        Ok(Inputs(tensors))
    }
}

/// The tensors that the command line names.
pub struct Inputs(Vec<(String, Tensor)>);

impl Inputs {
    pub fn named(&self) -> Vec<(&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect()
    }
}
