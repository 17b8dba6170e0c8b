//! The part of the command line that says which workers there are.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use rlx::{Device, Options};

const HEADING: &str = "Workers, for --device remote and auto";

#[derive(Args)]
pub struct Workers {
    /// The workers [default: those in RLX_WORKERS]
    #[arg(help_heading = HEADING, long, value_name = "HOST:PORT,HOST:PORT")]
    workers: Option<String>,
    /// A file with the token that they ask for [default: the token in RLX_WORKER_TOKEN]
    #[arg(help_heading = HEADING, long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust these certificates [default: the file in RLX_WORKER_CA]
    #[arg(help_heading = HEADING, long, value_name = "FILE.pem")]
    tls_ca: Option<PathBuf>,
    /// Send the token beyond loopback even without TLS
    #[arg(help_heading = HEADING, long)]
    insecure: bool,
}

impl Workers {
    /// Adds the workers to options whose device may use them.
    pub fn added_to(&self, options: Options) -> Result<Options> {
        let Workers { workers, token_file, tls_ca, insecure } = self;
        if !matches!(options.device, Device::Remote | Device::Auto) {
            anyhow::ensure!(workers.is_none(), "--workers needs --device remote or auto");
            return Ok(options);
        }
        #[cfg(feature = "remote")]
        {
            let setup = rlx::remote::Setup {
                list: workers.clone(),
                token_file: token_file.clone(),
                trusted_file: tls_ca.clone(),
                insecure: *insecure,
            };
            Ok(Options { workers: setup.workers()?, ..options })
        }
        #[cfg(not(feature = "remote"))]
        match workers.is_some() || token_file.is_some() || tls_ca.is_some() || *insecure {
            true => Err(rlx::Error::NotBuilt("remote".into()).into()),
            false => Ok(options),
        }
    }
}
