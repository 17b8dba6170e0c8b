//! A worker: listens, serves until it is told to stop, and finishes what is open.

mod admission;
mod codec;
mod engine;
mod methods;
mod metrics;
mod repository;
mod routes;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{fmt, io};

use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, oneshot, watch};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, ServerTlsConfig};
use tonic_health::ServingStatus;
use tower::ServiceExt;

use crate::error::root_cause;
use crate::protocol::{FRAME_BYTES, SERVICE, WINDOW_BYTES};
use crate::{Description, Error, Result, Token, allocator};
use admission::Admission;
pub use engine::{Compiled, Engine, Fault, Port, Runnable};
use metrics::Metrics;
use repository::Repository;
pub use repository::is_steady;

/// How old the figure for free memory may be.
const MEMORY_REFRESH: Duration = Duration::from_millis(250);
/// A client that is silent for so long is pinged, and dropped if it stays silent as long again.
const SILENCE: Duration = Duration::from_secs(20);
/// What a stopping worker gives its last responses to leave. Idle connections may never close.
const LINGER: Duration = Duration::from_secs(1);
/// They only move bytes. With two, one can answer pings while the other copies a large message.
const NETWORK_THREADS: usize = 2;

/// Where a worker listens, and for whom.
#[derive(Clone, Debug)]
pub struct Settings {
    /// With port 0 the system picks one.
    pub listen: SocketAddr,
    /// What clients have to show.
    pub token: Option<Token>,
    /// With this, connections are encrypted.
    pub tls: Option<Tls>,
    /// Lets it listen beyond loopback without a token or without TLS.
    pub insecure: bool,
    /// How much it takes on.
    pub limits: Limits,
}

/// A worker's certificate chain and its private key, both as PEM.
#[derive(Clone)]
pub struct Tls {
    /// The worker's own certificate, and then any that vouch for it.
    pub certificate: Vec<u8>,
    /// The private key of the first.
    pub key: Vec<u8>,
}

/// The bounds on a worker's time and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The runs at one time.
    pub concurrency: NonZeroUsize,
    /// The further requests that may wait.
    pub queue: usize,
    /// The bytes of all open requests. It is raised to `largest_message`.
    pub queue_bytes: usize,
    /// The bytes of one request, and of its outputs.
    pub largest_message: usize,
    /// The time for one request, from its first byte.
    pub deadline: Duration,
    /// The lines in the text of an uploaded graph, which bound the work of compiling it.
    pub lines: usize,
    /// The uploaded graphs that are kept.
    pub cache_graphs: NonZeroUsize,
    /// The memory that those may hold.
    pub cache_bytes: usize,
}

impl Limits {
    /// What `rlx serve` has unless it is told otherwise.
    pub const DEFAULT: Limits = Limits {
        concurrency: NonZeroUsize::new(2).unwrap(),
        queue: 32,
        queue_bytes: 2 << 30,
        largest_message: 1 << 30,
        deadline: Duration::from_secs(60),
        lines: 50_000,
        cache_graphs: NonZeroUsize::new(64).unwrap(),
        cache_bytes: 4 << 30,
    };
}

impl Default for Settings {
    /// Triton's port for gRPC, on loopback.
    fn default() -> Settings {
        let listen = (Ipv4Addr::LOCALHOST, 8001).into();
        Settings { listen, token: None, tls: None, insecure: false, limits: Limits::DEFAULT }
    }
}

impl Settings {
    /// Refuses to be open to the network by accident.
    pub fn check(&self) -> Result<()> {
        let is_guarded = self.token.is_some() && self.tls.is_some();
        match self.listen.ip().to_canonical().is_loopback() || is_guarded || self.insecure {
            true => Ok(()),
            false => Err(Error::Exposed(self.listen)),
        }
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

/// What all requests share.
struct Worker {
    engine: Box<dyn Engine>,
    description: Description,
    token: Option<Token>,
    limits: Limits,
    admission: Admission,
    runners: Arc<Semaphore>,
    compilers: Arc<Semaphore>,
    repository: Repository,
    metrics: Metrics,
    free_memory: AtomicUsize,
    is_ready: AtomicBool,
    /// Why the device can no longer be used.
    loss: watch::Sender<Option<String>>,
}

/// A worker that has its port, and has not begun to answer.
pub struct Server {
    worker: Arc<Worker>,
    transport: tonic::transport::Server,
    incoming: TcpIncoming,
    address: SocketAddr,
    runtime: Runtime,
}

impl Server {
    /// Checks the settings, and takes the port.
    pub fn bind(
        engine: impl Engine,
        models: Vec<(String, Arc<dyn Runnable>)>,
        settings: Settings,
    ) -> Result<Server> {
        settings.check()?;
        let Settings { listen, token, tls, mut limits, .. } = settings;
        limits.concurrency = limits.concurrency.min(NonZeroUsize::new(1 << 10).unwrap());
        let transport = transport(tls)?;
        allocator::expect_messages_of(limits.largest_message);
        let failure =
            |cause: io::Error| Error::Serving(format!("cannot listen on {listen}: {cause}"));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(NETWORK_THREADS).thread_name("rlx-worker");
        // Compiling has the stack that it would have on a main thread.
        let runtime = runtime.thread_stack_size(8 << 20).enable_all().build().map_err(failure)?;
        let incoming = {
            let _within = runtime.enter();
            TcpIncoming::bind(listen).map_err(failure)?.with_nodelay(Some(true))
        };
        let worker = Worker {
            description: engine.description(),
            free_memory: engine.free_memory().into(),
            engine: Box::new(engine),
            token,
            admission: Admission::new(&limits),
            runners: Arc::new(Semaphore::new(limits.concurrency.get())),
            compilers: Arc::new(Semaphore::new(1)),
            repository: Repository::new(models, &limits),
            limits,
            metrics: Metrics::new(),
            is_ready: true.into(),
            loss: watch::Sender::new(None),
        };
        let address = incoming.local_addr().map_err(failure)?;
        Ok(Server { worker: Arc::new(worker), transport, incoming, address, runtime })
    }

    /// Where it listens, with the port that the system has picked.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until the process gets SIGTERM or Ctrl-C. `listening` is called once that is safe.
    /// A second signal gives up the open requests, with an error.
    pub fn serve(self, listening: impl FnOnce()) -> Result<()> {
        let mut next_signal = {
            let _within = self.runtime.enter();
            signals().map_err(|cause| Error::Serving(format!("cannot watch signals: {cause}")))?
        };
        listening();
        let (stop, stopped) = oneshot::channel::<()>();
        let twice = async {
            next_signal().await;
            drop(stop);
            next_signal().await;
        };
        self.run(async { _ = stopped.await }, twice)
    }

    /// Serves until `stop` is ready, and then finishes the open requests. A lost device stops it too,
    /// with an error, since only a new process can be relied on to open that again.
    pub fn serve_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        self.run(stop, std::future::pending())
    }

    fn run(self, stop: impl Future<Output = ()>, abort: impl Future<Output = ()>) -> Result<()> {
        let Server { worker, transport, incoming, runtime, .. } = self;
        runtime.spawn(watch_memory(worker.clone()));
        let outcome = runtime.block_on(async {
            tokio::select! {
                outcome = serve(worker, transport, incoming, stop) => outcome,
                () = abort => Err(Error::Serving("stopped at once by a second signal".into())),
            }
        });
        // A compile that has missed its deadline is not waited for.
        runtime.shutdown_background();
        outcome
    }
}

fn transport(tls: Option<Tls>) -> Result<tonic::transport::Server> {
    let transport = tonic::transport::Server::builder()
        // For Prometheus.
        .accept_http1(true)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(1024)
        // Each request that is refused unread is reset, which must not cost a client its connection.
        .http2_max_local_error_reset_streams(None)
        .http2_max_pending_accept_reset_streams(Some(1024))
        .http2_keepalive_interval(Some(SILENCE))
        .http2_keepalive_timeout(Some(SILENCE));
    let Some(Tls { certificate, key }) = tls else { return Ok(transport) };
    let config = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
    transport.tls_config(config.timeout(SILENCE)).map_err(|error| Error::Tls(root_cause(&error)))
}

async fn serve(
    worker: Arc<Worker>,
    transport: tonic::transport::Server,
    incoming: TcpIncoming,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status(SERVICE, ServingStatus::Serving).await;
    let (health, shared) = (health.max_decoding_message_size(1 << 10), worker.clone());
    let service = tower::service_fn(move |request: routes::Request| {
        let (health, worker) = (health.clone(), shared.clone());
        async move {
            // An orchestrator's probes cannot show a token, and learn only that it is up.
            match request.uri().path().starts_with("/grpc.health.v1.Health/") {
                true => health.oneshot(request).await,
                false => Ok::<_, Infallible>(worker.respond(request).await),
            }
        }
    });
    let (close, closed) = oneshot::channel::<()>();
    let serving = transport.serve_with_incoming_shutdown(service, incoming, async {
        _ = closed.await;
    });
    let mut loss = worker.loss.subscribe();
    let stopping = async {
        tokio::select! {
            () = stop => {}
            _ = loss.changed() => {}
        }
        tracing::info!(open_requests = worker.admission.open_requests(), "stopping");
        worker.is_ready.store(false, Ordering::Relaxed);
        for service in ["", SERVICE] {
            reporter.set_service_status(service, ServingStatus::NotServing).await;
        }
        drop(close);
        let finished = async {
            while worker.admission.open_requests() > 0 {
                tokio::time::sleep(LINGER / 100).await;
            }
        };
        _ = tokio::time::timeout(worker.limits.deadline, finished).await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        outcome = serving => outcome.map_err(|error| Error::Serving(root_cause(&error)))?,
        () = stopping => {}
    }
    worker.loss.borrow().clone().map_or(Ok(()), |problem| Err(Error::Serving(problem)))
}

async fn watch_memory(worker: Arc<Worker>) {
    loop {
        tokio::time::sleep(MEMORY_REFRESH).await;
        let worker = worker.clone();
        let read = move || worker.free_memory.store(worker.engine.free_memory(), Ordering::Relaxed);
        _ = tokio::task::spawn_blocking(read).await;
    }
}

/// Gives what waits for the next one.
#[cfg(unix)]
fn signals() -> io::Result<impl AsyncFnMut()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn signals() -> io::Result<impl AsyncFnMut()> {
    Ok(async || _ = tokio::signal::ctrl_c().await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_address_but_loopback_needs_a_token_and_tls_or_the_flag() {
        let token = Some(Token::new("0123456789abcdef").unwrap());
        let tls = Some(Tls { certificate: Vec::new(), key: Vec::new() });
        for (address, is_local) in
            [("127.0.0.1:1", true), ("[::1]:1", true), ("0.0.0.0:1", false), ("[::]:1", false)]
        {
            let bare = Settings { listen: address.parse().unwrap(), ..Settings::default() };
            let half = Settings { token: token.clone(), ..bare.clone() };
            for lacking in [&bare, &half, &Settings { tls: tls.clone(), ..bare.clone() }] {
                assert_eq!(lacking.check().is_ok(), is_local, "{lacking:?}");
            }
            assert_eq!(Settings { tls: tls.clone(), ..half }.check(), Ok(()));
            assert_eq!(Settings { insecure: true, ..bare }.check(), Ok(()));
        }
    }
}
