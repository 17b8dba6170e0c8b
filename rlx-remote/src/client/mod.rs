//! A list of workers, as options hold it.

mod address;
mod call;
mod connection;
mod health;
mod pool;
mod session;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rlx_runtime::{Cancel, PerProcess};
use tonic::transport::Endpoint;

use crate::{Result, Standing, Token};
use address::Address;
pub use call::RemoteGraph;
use pool::Pool;
use session::Session;

/// The workers that a process may use. Clones share their connections, and what is known of their
/// health. Nothing is connected, and no thread is started, before a graph needs a worker.
#[derive(Clone)]
pub struct Workers(Arc<List>);

struct List {
    endpoints: Vec<(Address, Endpoint)>,
    access: Access,
    /// The child of a fork has no thread of its parent's, and must not write to those connections.
    session: PerProcess<OnceLock<Session>>,
}

/// How a client and its workers come to trust each other.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Access {
    /// What the workers ask for.
    pub token: Option<Token>,
    /// The certificates, as PEM, of who may vouch for a worker. With these, all connections use TLS.
    pub trusted: Option<Vec<u8>>,
    /// Lets the token go beyond loopback without TLS.
    pub insecure: bool,
}

/// How long a call waits for workers that are busy or were down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// It has nowhere else to run.
    Much,
    /// It can run on this machine, so it does not wait for either.
    Little,
}

/// One worker, from [`Workers::survey`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// Its `host:port`.
    pub address: String,
    /// What it has and how far it is, or why it cannot be used.
    pub state: Result<(Standing, Link), String>,
}

/// The way to a worker, as measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// An empty request and its response.
    pub latency: Duration,
    /// The rate toward the worker.
    pub bytes_per_second: u64,
}

impl Workers {
    /// The workers in `host:port,host:port`.
    pub fn new(list: &str, access: Access) -> Result<Workers> {
        let with_endpoint = |address: Address| Ok((address.clone(), address.endpoint(&access)?));
        let endpoints =
            Address::list(list)?.into_iter().map(with_endpoint).collect::<Result<_>>()?;
        Ok(Workers::of(endpoints, access))
    }

    fn of(endpoints: Vec<(Address, Endpoint)>, access: Access) -> Workers {
        Workers(Arc::new(List { endpoints, access, session: PerProcess::new(OnceLock::new()) }))
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.endpoints.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.endpoints.is_empty()
    }

    /// A report on each, in order, within `limit`. Those of whom nothing recent is known are probed.
    pub fn survey(&self, limit: Duration, patience: Patience) -> rlx_runtime::Result<Vec<Report>> {
        let session = self.session()?;
        session.wait_for(session.pool.clone().survey(limit, patience), Cancel::NEVER)
    }

    fn session(&self) -> rlx_runtime::Result<&Session> {
        let List { endpoints, access, session } = &*self.0;
        let own = session.get_or(OnceLock::new);
        if let Some(session) = own.get() {
            return Ok(session);
        }
        let named = endpoints.iter().map(|(address, to)| (address.to_string(), to.clone()));
        let started = Session::start(Pool::new(named, access.token.clone()))?;
        Ok(own.get_or_init(|| started))
    }

    fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.0.endpoints.iter().map(|(address, _)| address)
    }
}

impl Default for Workers {
    fn default() -> Workers {
        Workers::of(Vec::new(), Access::default())
    }
}

impl PartialEq for Workers {
    fn eq(&self, other: &Workers) -> bool {
        self.addresses().eq(other.addresses()) && self.0.access == other.0.access
    }
}

impl Eq for Workers {}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.addresses().map(Address::to_string)).finish()
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Access");
        fields.field("token", &self.token).field("tls", &self.trusted.is_some());
        fields.field("insecure", &self.insecure).finish()
    }
}

fn failure(problem: String) -> rlx_runtime::Error {
    rlx_runtime::Error::Device { device: "remote".into(), problem }
}
