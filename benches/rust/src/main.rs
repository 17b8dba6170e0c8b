//! What `benches/everything.py` times from Rust. Each subcommand prints its milliseconds by name, as JSON.

mod clock;
mod custom_ops;
mod echo;
mod exchange;
mod hashing;
mod models;
mod overload;
mod server;
mod workers;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

use clock::Clock;
use exchange::Exchange;

#[derive(Parser)]
struct Arguments {
    /// Multiplies the time for which each call is repeated
    #[arg(long, default_value_t = 1.0)]
    effort: f64,
    /// Holds inputs.safetensors, and gets outputs.safetensors
    #[arg(long, default_value = ".")]
    folder: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// A call of a model
    Call { model: PathBuf },
    /// A step of a stream whose output `next` is the next value of its input `h`
    Stream { model: PathBuf },
    /// Loading a model and calling it at each of `shapes`, on the start of `x`
    Lengths { model: PathBuf },
    /// Softplus as a custom op's function, as its kernel, and as a plain loop
    CustomOps,
    /// SHAKE256 of the `messages` between `offsets`, by the `shake` crate under rayon
    Shake,
    /// A call of a model on a worker, and a bare gRPC echo of as many bytes
    Worker { model: PathBuf, address: String },
    /// Report on a worker that is offered ten times what it can serve
    Overload,
    /// Be the echo server
    Echo {
        #[arg(long)]
        tuned: bool,
    },
}

fn main() -> Result<()> {
    let Arguments { effort, folder, command } = Arguments::parse();
    let (clock, exchange) = (Clock { effort }, || Exchange::open(&folder));
    let times = match command {
        Command::Call { model } => models::call(&model, &exchange()?, clock)?,
        Command::Stream { model } => models::stream(&model, &exchange()?, clock)?,
        Command::Lengths { model } => models::lengths(&model, &exchange()?)?,
        Command::CustomOps => custom_ops::softplus(&exchange()?, clock)?,
        Command::Shake => hashing::shake(&exchange()?, clock)?,
        Command::Worker { model, address } => workers::call(&model, &address, &exchange()?, clock)?,
        Command::Overload => return overload::measure(),
        Command::Echo { tuned } => return echo::serve(tuned),
    };
    println!("{}", serde_json::to_string(&times)?);
    Ok(())
}
