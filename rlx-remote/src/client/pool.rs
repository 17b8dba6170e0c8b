//! The connections and the health of a list of workers, within one process.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::HeaderMap;
use tokio::sync::Notify;
use tokio::time::timeout;
use tonic::transport::Endpoint;

use super::connection::{Connection, Setback, with_tls_hint};
use super::health::{self, Health, PROBE, SILENCE, State};
use super::{Link, Patience, Report};
use crate::protocol::messages::{Answer, Empty, Padded};
use crate::protocol::{SMALL_MESSAGE_BYTES, standing};
use crate::{Standing, Token, lock};

/// Once one worker has answered its probe, the others are waited for no longer than this.
const STRAGGLERS: Duration = Duration::from_millis(250);
/// What is sent to measure a link. It takes 8 ms at 1 Gbit/s.
const PADDING_BYTES: usize = 1 << 20;
/// How long such a measurement is believed.
const LINK_LIFETIME: Duration = Duration::from_secs(300);

pub(super) struct Pool {
    pub workers: Vec<Worker>,
    health: Mutex<Vec<Health>>,
    /// Told of the end of each probe.
    probed: Notify,
    token: Option<Token>,
}

pub(super) struct Worker {
    pub address: String,
    endpoint: Endpoint,
    connection: Mutex<Option<Connection>>,
    /// For signs of life, which on a slow link must not wait behind a call's bytes.
    side_connection: Mutex<Option<Connection>>,
    /// Held while a graph is sent, so that threads which share one send it once.
    pub uploading: tokio::sync::Mutex<()>,
    link: tokio::sync::Mutex<Option<(Instant, Link)>>,
}

/// A call's claim on a worker, which counts against that in other calls' choices.
pub(super) struct Claim<'a> {
    pool: &'a Pool,
    pub position: usize,
    pub largest_message: usize,
}

impl Pool {
    pub fn new(endpoints: impl Iterator<Item = (String, Endpoint)>, token: Option<Token>) -> Pool {
        let workers = Vec::from_iter(endpoints.map(|(address, endpoint)| {
            let (connection, side_connection, uploading, link) = Default::default();
            Worker { address, endpoint, connection, side_connection, uploading, link }
        }));
        let health = Mutex::new(vec![Health::default(); workers.len()]);
        Pool { workers, health, probed: Notify::new(), token }
    }

    pub fn connection(&self, position: usize) -> Connection {
        let worker = &self.workers[position];
        self.connected(&worker.endpoint, &worker.connection)
    }

    fn connected(&self, endpoint: &Endpoint, kept: &Mutex<Option<Connection>>) -> Connection {
        let connect = || Connection { channel: endpoint.connect_lazy(), token: self.token.clone() };
        lock(kept).get_or_insert_with(connect).clone()
    }

    /// Runs beside a call, and ends only if the worker is frozen or out of reach. One that refuses the
    /// connection may be finishing its calls, and the call itself finds out if it has died.
    pub async fn watch(&self, position: usize) -> Setback {
        let worker = &self.workers[position];
        loop {
            tokio::time::sleep(SILENCE).await;
            let side = self.connected(&worker.endpoint, &worker.side_connection);
            let (start, answer) =
                (Instant::now(), side.ask::<Answer>("ServerLive", Empty {}, SMALL_MESSAGE_BYTES));
            match timeout(PROBE, Box::pin(answer)).await {
                Ok(Ok((_, headers))) => self.hear(position, &headers),
                _ if start.elapsed() < PROBE => {}
                _ => return Setback::Failed(unanswered()),
            }
        }
    }

    /// The best of these workers, unless all of them are down.
    pub async fn choose(
        self: &Arc<Self>,
        candidates: &[usize],
        patience: Patience,
    ) -> Option<Claim<'_>> {
        self.start_probes(candidates);
        if let Some(claim) = self.claim(candidates) {
            return Some(claim);
        }
        self.await_probes(candidates, patience).await;
        self.claim(candidates)
    }

    fn claim(&self, candidates: &[usize]) -> Option<Claim<'_>> {
        let (mut health, now) = (lock(&self.health), Instant::now());
        let position = health::best(&health, candidates, now)?;
        let largest_message = health[position].standing(now)?.largest_message;
        health[position].calls += 1;
        Some(Claim { pool: self, position, largest_message })
    }

    /// They run side by side, and go on if the call that has started them does not wait.
    fn start_probes(self: &Arc<Self>, candidates: &[usize]) {
        let mut health = lock(&self.health);
        for position in health::due(&health, candidates, Instant::now()) {
            health[position].is_being_probed = true;
            tokio::spawn(self.clone().probe(position));
        }
    }

    async fn await_probes(&self, candidates: &[usize], patience: Patience) {
        let is_awaited = |health: &Health| {
            let is_hopeless = patience == Patience::Little && health.is_resting(Instant::now());
            health.is_being_probed && !is_hopeless
        };
        let is_over = |health: &[Health]| !candidates.iter().any(|&at| is_awaited(&health[at]));
        let has_answer = |health: &_| health::best(health, candidates, Instant::now()).is_some();
        // A probe may be followed at once by another call's, so its end can be missed.
        let first = self.until(|health| is_over(health) || has_answer(health));
        if timeout(PROBE + STRAGGLERS, first).await.is_ok() {
            _ = timeout(STRAGGLERS, self.until(is_over)).await;
        }
    }

    async fn until(&self, holds: impl Fn(&[Health]) -> bool) {
        loop {
            let probed = self.probed.notified();
            if holds(&lock(&self.health)) {
                return;
            }
            probed.await;
        }
    }

    async fn probe(self: Arc<Self>, position: usize) {
        let connection = self.connection(position);
        let answer = connection.ask("ServerReady", Empty {}, SMALL_MESSAGE_BYTES);
        let standing = match timeout(PROBE, answer).await {
            Err(_) => Err(unanswered()),
            Ok(Err(setback)) => {
                let has_tls = self.workers[position].endpoint.uri().scheme_str() == Some("https");
                Err(with_tls_hint(setback.problem(), has_tls))
            }
            Ok(Ok((Answer { yes: false }, _))) => Err("it is not ready".into()),
            Ok(Ok((_, headers))) => {
                Standing::read(&headers).ok_or("it is not an RLX worker".into())
            }
        };
        match standing {
            Ok(standing) => {
                lock(&self.health)[position].state = State::Up { heard: Instant::now(), standing };
            }
            Err(problem) => self.fail(position, problem),
        }
        lock(&self.health)[position].is_being_probed = false;
        self.probed.notify_waiters();
    }

    /// Leaves a worker alone for a while. Its next request gets a new connection.
    pub fn fail(&self, position: usize, problem: String) {
        let worker = &self.workers[position];
        tracing::debug!(worker = worker.address, problem, "a worker is down");
        *lock(&worker.connection) = None;
        *lock(&worker.side_connection) = None;
        lock(&self.health)[position].state = State::Down { since: Instant::now(), problem };
    }

    /// Takes a response as a sign of health, with the free memory that it reports.
    pub fn hear(&self, position: usize, headers: &HeaderMap) {
        if let State::Up { heard, standing } = &mut lock(&self.health)[position].state {
            *heard = Instant::now();
            standing.free_memory = standing::free_memory(headers).unwrap_or(0);
        }
    }

    pub fn is_resting(&self, position: usize) -> bool {
        lock(&self.health)[position].is_resting(Instant::now())
    }

    pub fn standing(&self, position: usize) -> Result<Standing, String> {
        let health = &lock(&self.health)[position];
        match (health.standing(Instant::now()), &health.state) {
            (Some(standing), _) => Ok(standing.clone()),
            (_, State::Down { problem, .. }) => Err(problem.clone()),
            _ => Err("it has not answered yet".into()),
        }
    }

    /// Each worker as it is after at most `limit`. What takes longer goes on, for the next survey.
    pub async fn survey(self: Arc<Self>, limit: Duration, patience: Patience) -> Vec<Report> {
        let all = Vec::from_iter(0..self.workers.len());
        let mut links = vec![None; all.len()];
        let measure = async {
            self.start_probes(&all);
            self.await_probes(&all, patience).await;
            let healthy = all.iter().filter(|&&at| self.standing(at).is_ok());
            // One at a time, since they share this machine's link.
            for &position in healthy {
                links[position] = tokio::spawn(self.clone().link(position)).await.ok().flatten();
            }
        };
        _ = timeout(limit, measure).await;
        let report = |(position, link): (usize, Option<Link>)| Report {
            address: self.workers[position].address.clone(),
            state: self.standing(position).and_then(|standing| {
                Ok((standing, link.ok_or("its link has not been measured yet")?))
            }),
        };
        links.into_iter().enumerate().map(report).collect()
    }

    async fn link(self: Arc<Self>, position: usize) -> Option<Link> {
        let mut known = self.workers[position].link.lock().await;
        if known.is_none_or(|(measured, _)| measured.elapsed() > LINK_LIFETIME) {
            match measure(&self.connection(position)).await {
                Ok(link) => *known = Some((Instant::now(), link)),
                Err(setback) => self.fail(position, setback.problem().into()),
            }
        }
        known.map(|(_, link)| link)
    }
}

fn unanswered() -> String {
    format!("it has not answered in {PROBE:?}")
}

async fn measure(connection: &Connection) -> Result<Link, Setback> {
    let latency = least_time(connection, 0, 3).await?;
    let padded = least_time(connection, PADDING_BYTES, 2).await?;
    // Noise must not make the link seem free.
    let sending = padded.saturating_sub(latency).max(padded / 4);
    Ok(Link { latency, bytes_per_second: (PADDING_BYTES as f64 / sending.as_secs_f64()) as u64 })
}

/// The least of a few times is taken, since a busy machine and TCP's slow start only add.
async fn least_time(to: &Connection, bytes: usize, repeats: usize) -> Result<Duration, Setback> {
    let mut least = PROBE;
    for _ in 0..repeats {
        let (padded, start) = (Padded { padding: vec![0; bytes].into() }, Instant::now());
        let answer = to.ask::<Answer>("ServerLive", padded, SMALL_MESSAGE_BYTES);
        let Ok(answer) = timeout(PROBE, answer).await else { break };
        answer?;
        least = start.elapsed().min(least);
    }
    Ok(least)
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        lock(&self.pool.health)[self.position].calls -= 1;
    }
}
