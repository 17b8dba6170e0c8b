//! A graph that runs on workers: sent to each that needs it, and retried where one fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use prost::Message;
use rlx_ir::wording::printable;
use rlx_ir::{DType, Graph, Tensor};
use rlx_runtime::{ByteSize, Cancel, Error, Result};

use super::connection::Setback;
use super::pool::{Claim, Pool};
use super::{Patience, Workers, failure};
use crate::protocol::messages::{
    Answer, Empty, InferRequest, InferResponse, ModelRequest, RAW_INPUTS, RepositoryRequest,
    TensorHeader,
};
use crate::protocol::splice::Splice;
use crate::protocol::{SMALL_MESSAGE_BYTES, package, tensors};
use crate::{Hints, allocator};

/// While all queues are full, a patient call asks again after pauses that double within these.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(250)];
/// And it gives up after so long.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How often one call sends its graph to a worker whose cache drops it again before the run.
const MOST_UPLOADS: usize = 4;

/// A graph for a list of workers. Any number of threads may run it at once.
#[derive(Clone)]
pub struct RemoteGraph(Arc<Shared>);

struct Shared {
    workers: Workers,
    /// Positions in the list.
    candidates: Vec<usize>,
    patience: Patience,
    upload: RepositoryRequest,
    /// For each worker in the list, whether it had the graph when last asked.
    is_loaded: Vec<AtomicBool>,
    inputs: Vec<TensorHeader>,
    outputs: Vec<TensorHeader>,
    response_bytes: usize,
}

impl RemoteGraph {
    /// Packs a graph for the workers at these positions in the list. It sends nothing yet.
    pub fn new(
        workers: &Workers,
        candidates: impl IntoIterator<Item = usize>,
        graph: &Graph,
        hints: Hints,
        patience: Patience,
    ) -> Result<RemoteGraph> {
        let outputs = tensors::headers(graph, graph.outputs(), "output");
        let contents = graph.outputs().iter().map(|port| graph.ty(port.value).bytes());
        // Each output is framed twice, with a tag and a length.
        let framed = outputs.iter().map(|header| header.encoded_len() + 32);
        let ports = graph.inputs().iter().chain(graph.outputs());
        let sizes = ports.map(|port| graph.ty(port.value).bytes());
        allocator::expect_messages_of(sizes.fold(0, usize::saturating_add));
        Ok(RemoteGraph(Arc::new(Shared {
            workers: workers.clone(),
            candidates: candidates.into_iter().filter(|&at| at < workers.len()).collect(),
            patience,
            upload: package::pack(graph, hints)?,
            is_loaded: (0..workers.len()).map(|_| AtomicBool::new(false)).collect(),
            inputs: tensors::headers(graph, graph.inputs(), "input"),
            response_bytes: contents.chain(framed).fold(SMALL_MESSAGE_BYTES, usize::saturating_add),
            outputs,
        })))
    }

    /// Has the best worker compile it, so that what is wrong with it shows now.
    pub fn load(&self) -> Result<()> {
        self.call(None, Cancel::NEVER).map(drop)
    }

    /// Fills the outputs. All tensors have the graph's types. The error is [of the
    /// device](Error::is_of_device) if no worker could give them, though the graph may be right.
    pub fn run(&self, inputs: &[Tensor], outputs: &mut [Tensor], cancel: &Cancel) -> Result<()> {
        // A connection to a frozen worker keeps what it has not sent for longer than the call lasts.
        let owned = inputs.iter().map(|input| Ok(tensors::raw(&input.owned()?)));
        let request = InferRequest {
            model_name: self.0.upload.model_name.clone(),
            inputs: self.0.inputs.clone(),
            raw_inputs: owned.collect::<Result<_>>()?,
            ..InferRequest::default()
        };
        for (output, raw) in outputs.iter_mut().zip(self.call(Some(request), cancel)?.raw_outputs) {
            output.bytes_mut().copy_from_slice(&raw);
            if output.dtype() == DType::Bool {
                output.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
        }
        Ok(())
    }

    fn call(&self, request: Option<InferRequest>, cancel: &Cancel) -> Result<InferResponse> {
        let (session, shared) = (self.0.workers.session()?, self.0.clone());
        let pool = session.pool.clone();
        let call = async move { shared.on_any_worker(&pool, request.as_ref()).await };
        session.wait_for(call, cancel)?
    }
}

impl Shared {
    /// Tries the workers, the best first, and those that were busy again after a pause.
    async fn on_any_worker(
        &self,
        pool: &Arc<Pool>,
        request: Option<&InferRequest>,
    ) -> Result<InferResponse> {
        let mut setbacks: Vec<Option<Setback>> = vec![None; pool.workers.len()];
        let (start, mut pause, mut has_failed) = (Instant::now(), PAUSES[0], Vec::new());
        loop {
            let untried = self.candidates.iter().copied().filter(|&at| setbacks[at].is_none());
            let is_any_busy = setbacks.contains(&Some(Setback::Busy));
            // A busy worker will sooner have room than one that is down will be back.
            let patience = if is_any_busy { Patience::Little } else { self.patience };
            let Some(claim) = pool.choose(&Vec::from_iter(untried), patience).await else {
                if !is_any_busy
                    || self.patience == Patience::Little
                    || start.elapsed() > LONGEST_WAIT
                {
                    return Err(self.account(pool, &setbacks));
                }
                tokio::time::sleep(pause).await;
                pause = PAUSES[1].min(pause * 2);
                setbacks.iter_mut().for_each(|it| _ = it.take_if(|it| *it == Setback::Busy));
                continue;
            };
            let outcome = tokio::select! {
                biased;
                outcome = self.on_worker(pool, &claim, request) => outcome,
                setback = pool.watch(claim.position) => Err(setback),
            };
            let setback = match outcome {
                Ok(response) => return Ok(response),
                Err(setback) => setback,
            };
            let address = &pool.workers[claim.position].address;
            match &setback {
                Setback::Invalid(problem) => Err(rlx_ir::Error::Invalid(shown(problem)))?,
                Setback::Late(problem) => Err(failure(format!("{address}: {}", shown(problem))))?,
                Setback::Failed(problem) => {
                    pool.fail(claim.position, problem.clone());
                    // It may have restarted. If no other is up, it is probed before the call fails.
                    if !has_failed.contains(&claim.position) {
                        has_failed.push(claim.position);
                        continue;
                    }
                }
                Setback::NotLoaded | Setback::Busy | Setback::Unfit(_) => {}
            }
            setbacks[claim.position] = Some(setback);
        }
    }

    /// With no request, it only makes sure that the worker has the graph.
    async fn on_worker(
        &self,
        pool: &Pool,
        claim: &Claim<'_>,
        request: Option<&InferRequest>,
    ) -> Result<InferResponse, Setback> {
        for _ in 0..MOST_UPLOADS {
            self.load(pool, claim).await?;
            let Some(request) = request else { return Ok(InferResponse::default()) };
            check_size(request, claim)?;
            let connection = pool.connection(claim.position);
            let mut request = request.clone();
            let splice = Splice::take(&mut request.raw_inputs, RAW_INPUTS);
            match connection.ask_with("ModelInfer", request, splice, self.response_bytes).await {
                Ok((response, headers)) => {
                    pool.hear(claim.position, &headers);
                    return self.checked(response);
                }
                Err(Setback::NotLoaded) => {
                    self.is_loaded[claim.position].store(false, Ordering::Relaxed);
                }
                Err(setback) => return Err(setback),
            }
        }
        Err(Setback::NotLoaded)
    }

    async fn load(&self, pool: &Pool, claim: &Claim<'_>) -> Result<(), Setback> {
        let is_loaded = &self.is_loaded[claim.position];
        if is_loaded.load(Ordering::Relaxed) {
            return Ok(());
        }
        let _turn = pool.workers[claim.position].uploading.lock().await;
        let connection = pool.connection(claim.position);
        // Those who have waited for the turn do not each find out that the worker is frozen.
        if pool.is_resting(claim.position) {
            return Err(Setback::Failed(pool.standing(claim.position).err().unwrap_or_default()));
        }
        let model = ModelRequest { name: self.upload.model_name.clone(), version: String::new() };
        let (Answer { yes }, _) = connection.ask("ModelReady", model, SMALL_MESSAGE_BYTES).await?;
        if !yes {
            check_size(&self.upload, claim)?;
            let upload = self.upload.clone();
            connection.ask::<Empty>("RepositoryModelLoad", upload, SMALL_MESSAGE_BYTES).await?;
        }
        is_loaded.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// A worker that gives other types than the graph has is not believed.
    fn checked(&self, response: InferResponse) -> Result<InferResponse, Setback> {
        let InferResponse { outputs, raw_outputs, .. } = &response;
        let is_whole = |(header, raw): (_, &bytes::Bytes)| {
            tensors::tensor_type(header).is_ok_and(|ty| ty.bytes() == raw.len())
        };
        let is_right = *outputs == self.outputs
            && raw_outputs.len() == outputs.len()
            && outputs.iter().zip(raw_outputs).all(is_whole);
        match is_right {
            true => Ok(response),
            false => Err(Setback::Failed("its outputs are not those of the graph".into())),
        }
    }

    /// Why each worker has not done it.
    fn account(&self, pool: &Pool, setbacks: &[Option<Setback>]) -> Error {
        let line = |&position: &usize| {
            let problem = match &setbacks[position] {
                Some(setback) => setback.problem().to_owned(),
                None => pool.standing(position).err().unwrap_or_default(),
            };
            format!("{}: {}", pool.workers[position].address, shown(&problem))
        };
        let lines = Vec::from_iter(self.candidates.iter().map(line));
        failure(format!("no worker can take the call: {}", lines.join("; ")))
    }
}

fn check_size(message: &impl Message, claim: &Claim) -> Result<(), Setback> {
    // gRPC gives a length four bytes.
    let (bytes, limit) = (message.encoded_len(), claim.largest_message.min(u32::MAX as usize));
    if bytes <= limit {
        return Ok(());
    }
    Err(Setback::Unfit(format!(
        "the message has {}, and the limit is {}\n  help: raise the worker's --max-message",
        ByteSize(bytes),
        ByteSize(limit)
    )))
}

/// What a worker has said, made safe for a terminal.
fn shown(problem: &str) -> String {
    Vec::from_iter(problem.split('\n').map(printable)).join("\n")
}
