//! Measures a worker on loopback: its calls beside a bare gRPC echo, and its conduct under overload.
//!
//! ```sh
//! cargo build --release --bin rlx --example workers
//! target/release/examples/workers calls       # or: overload
//! ```
//!
//! It exits with 1 if a target is missed.

mod calls;
mod echo;
mod overload;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result<ExitCode> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let is_met = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["calls"] => calls::measure()?,
        ["overload"] => overload::measure()?,
        ["echo", settings] => echo::serve(settings == "tuned").map(|()| true)?,
        _ => return Err("expected `calls` or `overload`".into()),
    };
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A server in a process of its own.
struct Server {
    child: Child,
    address: String,
}

impl Server {
    /// The `rlx` that was built with this program.
    fn worker(arguments: &[&str]) -> Result<Server> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("..").join("rlx"));
        command.args(["serve", "--listen", "127.0.0.1:0", "--log", "warn"]).args(arguments);
        Server::start(command.env_remove("RLX_WORKER_TOKEN"))
    }

    fn start(command: &mut Command) -> Result<Server> {
        let child = command.stdout(Stdio::piped()).spawn()?;
        let (mut server, mut line) = (Server { child, address: String::new() }, String::new());
        BufReader::new(server.child.stdout.take().ok_or("no pipe")?).read_line(&mut line)?;
        server.address =
            line.trim().strip_prefix("listening on ").ok_or("it did not start")?.into();
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn quantile(times: &mut [Duration], share: f64) -> Duration {
    times.sort_unstable();
    times.get((times.len() as f64 * share) as usize).copied().unwrap_or_default()
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}
