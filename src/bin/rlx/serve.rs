//! `rlx serve`: a worker, until it is told to stop.

use std::fs;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use rlx::remote::{self, Limits, Settings, Tls};
use rlx::{ModelFile, Options};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::arguments::{device_name, positive, registry, size};

#[derive(Args)]
pub struct Arguments {
    /// .onnx or .rlx files, each served under its name without the extension
    #[arg(value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// With port 0 the system picks one. Beyond loopback it needs a token and TLS
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    #[arg(default_value_t = Settings::default().listen)]
    listen: SocketAddr,
    /// cpu, wgpu, cuda, cuda:N, rocm, rocm:N, sim, or auto for the best that is present
    #[arg(long, default_value = "cpu", value_parser = device_name)]
    device: String,
    /// For --device sim: roomy, cramped, discrete, integrated, or a JSON file [default: roomy]
    #[cfg(feature = "sim")]
    #[arg(long, value_name = "PROFILE")]
    sim_profile: Option<PathBuf>,
    /// The number of CPU threads [default: all that the process may use]
    #[arg(long, value_name = "N", value_parser = positive)]
    threads: Option<NonZeroUsize>,
    /// What is logged: warn, info, debug, or a list such as warn,rlx_remote=debug
    #[arg(long, value_name = "FILTER", default_value = "info")]
    log: Targets,
    #[command(flatten)]
    security: Security,
    #[command(flatten)]
    bounds: Bounds,
}

#[derive(Args)]
#[command(next_help_heading = "Security")]
struct Security {
    /// A file with the token that clients have to show [default: the token in RLX_WORKER_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The worker's certificate chain
    #[arg(long, value_name = "FILE.pem", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE.pem", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback even without a token or without TLS
    #[arg(long)]
    insecure: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct Bounds {
    /// The runs at one time
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = Limits::DEFAULT.concurrency)]
    concurrency: NonZeroUsize,
    /// The further requests that may wait. One more is refused at once
    #[arg(long, value_name = "N", default_value_t = Limits::DEFAULT.queue)]
    queue: usize,
    /// The size of all open requests together [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    queue_bytes: Option<usize>,
    /// The size of one request, and of its outputs [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_message: Option<usize>,
    /// The time for one request, its wait included [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    deadline: Option<Duration>,
    /// The working memory of one run [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_budget: Option<usize>,
    /// The lines of an uploaded graph, which has about one for each node
    #[arg(long, value_name = "N", default_value_t = Limits::DEFAULT.lines)]
    max_lines: usize,
    /// The uploaded graphs that are kept
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = Limits::DEFAULT.cache_graphs)]
    cache_graphs: NonZeroUsize,
    /// The memory that those may hold [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    cache_bytes: Option<usize>,
}

fn address(text: &str) -> Result<SocketAddr> {
    text.to_socket_addrs()?.next().context("the name has no address")
}

pub fn serve(arguments: &Arguments) -> Result<()> {
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(arguments.log.clone()).init();
    let settings = arguments.settings()?;
    settings.check()?;
    let device = arguments.device.parse()?;
    let options = Options {
        device,
        threads: arguments.threads,
        memory_budget: arguments.bounds.memory_budget,
        #[cfg(feature = "sim")]
        sim_profile: crate::sim::profile(arguments.sim_profile.as_deref(), device)?,
        registry: registry()?,
        ..Options::from_environment()
    };
    let named = |path: &PathBuf| {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok((name, ModelFile::read_with(path, &options.registry)?))
    };
    let models = arguments.models.iter().map(named).collect::<Result<_>>()?;
    let (token, tls) = (settings.token.is_some(), settings.tls.is_some());
    let server = remote::bind(models, &options, settings)?;
    let address = server.address();
    Ok(server.serve(|| {
        tracing::info!(%address, %device, token, tls, "serving");
        // Scripts wait for this line. The worker serves even if nobody reads it.
        _ = crate::print(format!("listening on {address}\n").as_bytes());
    })?)
}

impl Arguments {
    fn settings(&self) -> Result<Settings> {
        let Security { token_file, tls_cert, tls_key, insecure } = &self.security;
        let read = |path: &Path| fs::read(path).with_context(|| path.display().to_string());
        let tls = match (tls_cert, tls_key) {
            (Some(chain), Some(key)) => Some(Tls { certificate: read(chain)?, key: read(key)? }),
            _ => None,
        };
        let (given, usual) = (&self.bounds, Limits::DEFAULT);
        let limits = Limits {
            concurrency: given.concurrency,
            queue: given.queue,
            queue_bytes: given.queue_bytes.unwrap_or(usual.queue_bytes),
            largest_message: given.max_message.unwrap_or(usual.largest_message),
            deadline: given.deadline.unwrap_or(usual.deadline),
            lines: given.max_lines,
            cache_graphs: given.cache_graphs,
            cache_bytes: given.cache_bytes.unwrap_or(usual.cache_bytes),
        };
        let token = remote::token(token_file.as_deref())?;
        Ok(Settings { listen: self.listen, token, tls, insecure: *insecure, limits })
    }
}
