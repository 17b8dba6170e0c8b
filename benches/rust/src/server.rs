//! A server in a process of its own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

pub struct Server {
    pub child: Child,
    pub address: String,
}

impl Server {
    pub fn start(command: &mut Command) -> Result<Server> {
        let child = command.stdout(Stdio::piped()).spawn()?;
        let (mut server, mut line) = (Server { child, address: String::new() }, String::new());
        BufReader::new(server.child.stdout.take().context("no pipe")?).read_line(&mut line)?;
        let address = line.trim().strip_prefix("listening on ");
        server.address = address.context("the server did not start")?.into();
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
