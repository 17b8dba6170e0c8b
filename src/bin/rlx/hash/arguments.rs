//! The command line of `rlx hash`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{ArgGroup, Args};
use rlx::{Emitter, Options};
use rlx_hash::{Algorithm, Function};

use crate::arguments::{device_name, positive, size};
use crate::workers::Workers;

/// A digest is held whole, so this bounds the command's memory.
const LONGEST_DIGEST: i64 = 1 << 24;

#[derive(Args)]
#[command(group(ArgGroup::new("batched").args(["lines", "sweep"]).conflicts_with("check")))]
pub struct Arguments {
    /// What to hash, or with --check the lists to check. `-` is standard input
    #[arg(value_name = "FILE", default_value = "-", conflicts_with = "sweep")]
    pub files: Vec<PathBuf>,
    /// shake128, shake256, sha3-224, sha3-256, sha3-384, sha3-512 or keccak-256
    #[arg(short, long, default_value = "shake256")]
    algorithm: Algorithm,
    /// The size of a SHAKE digest [default: 32]
    #[arg(short, long, value_name = "BYTES")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=LONGEST_DIGEST))]
    length: Option<u32>,
    /// Read digests and names from each FILE, and check those files
    #[arg(short, long)]
    pub check: bool,
    /// Put `*` before each name. Files are always read as they are
    #[arg(short, long, conflicts_with_all = ["check", "batched"])]
    pub binary: bool,
    /// Print the digest of each line, without its line feed
    #[arg(long)]
    pub lines: bool,
    /// Time batches of many sizes on the device and on the host, and say where the device wins
    #[arg(long)]
    pub sweep: bool,
    /// With --sweep, leave out the batches larger than this, such as 20MB
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "batched")]
    #[arg(conflicts_with = "lines")]
    pub up_to: Option<usize>,
    /// With --sweep, print one JSON object
    #[arg(long, requires = "batched", conflicts_with = "lines")]
    pub json: bool,
    /// What runs the batches of --lines and --sweep [default: cpu]
    #[arg(long, value_parser = device_name, requires = "batched")]
    device: Option<String>,
    /// The number of CPU threads for batches [default: all that the process may use]
    #[arg(long, value_name = "N", value_parser = positive, requires = "batched")]
    threads: Option<NonZeroUsize>,
    /// avx512, avx2 or portable [default: the fastest for this CPU]
    #[arg(long, requires = "batched")]
    emitter: Option<Emitter>,
    #[command(flatten)]
    workers: Workers,
    #[command(flatten)]
    pub checks: Checks,
}

#[derive(Args)]
#[command(next_help_heading = "With --check")]
#[group(requires = "check", conflicts_with = "batched")]
pub struct Checks {
    /// Pass over the files that do not exist
    #[arg(long)]
    pub ignore_missing: bool,
    /// Print nothing for a file that matches
    #[arg(long)]
    pub quiet: bool,
    /// Print no results: the exit status tells
    #[arg(long)]
    pub status: bool,
    /// Fail if a line is malformed
    #[arg(long)]
    pub strict: bool,
    /// Name each malformed line
    #[arg(short, long)]
    pub warn: bool,
}

impl Arguments {
    /// Exits as for any wrong usage if the algorithm does not have that length.
    pub fn function(&self) -> Function {
        let length = self.length.map_or(self.algorithm.usual_length(), |length| length as usize);
        Function::new(self.algorithm, length).unwrap_or_else(|error| {
            clap::Error::raw(ErrorKind::ArgumentConflict, format!("--length: {error}\n")).exit()
        })
    }

    pub fn options(&self) -> Result<Options> {
        let device = self.device.as_deref().unwrap_or("cpu").parse()?;
        let Arguments { threads, emitter, .. } = *self;
        // A device that is named hashes every batch that it can, however small.
        let placement = rlx::Placement::Host;
        let options =
            Options { device, placement, threads, emitter, ..Options::from_environment() };
        self.workers.added_to(options)
    }
}
