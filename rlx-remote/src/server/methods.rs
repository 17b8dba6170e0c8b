//! The methods of the inference service, on decoded messages.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use rlx_ir::Tensor;
use rlx_runtime::{ByteSize, Cancel};
use tokio::sync::Semaphore;
use tonic::Status;

use super::Worker;
use super::admission::Ticket;
use super::engine::{Fault, shortened};
use super::repository::Model;
use crate::protocol::messages::{
    IndexEntry, InferRequest, InferResponse, ModelMetadata, ModelRequest, RepositoryIndex,
    RepositoryRequest, ServerMetadata,
};
use crate::protocol::{package, tensors};

/// The only version of every model.
const VERSION: &str = "1";

/// A run of up to so many microseconds stays on the connection's thread, since handing it to another
/// and back takes about as long.
const SHORT_RUN: u32 = 50;
/// It may take one more for so many bytes of inputs, which that thread has in its cache and took
/// longer to receive. At 1 MiB, handing over adds a quarter to a call on loopback.
const BYTES_PER_MICROSECOND: usize = 4 << 10;
/// Inputs past this size are always handed over, so no run holds up a connection for over 2 ms.
const SMALL_INPUTS: usize = 8 << 20;

/// Ends a run whose request is dropped: at its deadline, or because the client has gone.
struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Worker {
    pub(super) fn server_metadata(&self) -> ServerMetadata {
        let (name, version) = ("rlx".into(), env!("CARGO_PKG_VERSION").into());
        ServerMetadata { name, version, extensions: vec!["model_repository".into()] }
    }

    pub(super) fn model(&self, name: &str, version: &str) -> Result<Arc<Model>, Status> {
        let found = self.repository.find(name).filter(|_| ["", VERSION].contains(&version));
        found.ok_or_else(|| {
            let version = if version.is_empty() { "" } else { " in that version" };
            Status::not_found(shortened(&format!("the worker has no model {name:?}{version}")))
        })
    }

    pub(super) fn model_metadata(&self, request: ModelRequest) -> Result<ModelMetadata, Status> {
        let model = self.model(&request.name, &request.version)?;
        Ok(ModelMetadata {
            name: request.name,
            versions: vec![VERSION.into()],
            platform: "rlx".into(),
            inputs: model.inputs.clone(),
            outputs: model.outputs.clone(),
        })
    }

    pub(super) fn index(&self) -> RepositoryIndex {
        let entry = |name: &String| IndexEntry {
            name: name.clone(),
            version: VERSION.into(),
            state: "READY".into(),
        };
        RepositoryIndex { models: self.repository.served().map(entry).collect() }
    }

    pub(super) async fn infer(
        self: Arc<Self>,
        request: InferRequest,
        ticket: Arc<Ticket>,
    ) -> Result<InferResponse, Status> {
        let model = self.model(&request.model_name, &request.model_version)?;
        let bytes = request.raw_inputs.iter().map(|raw| raw.len()).sum::<usize>();
        let is_short = model.is_steady
            && bytes < SMALL_INPUTS
            && model.latest_run_micros() <= SHORT_RUN + (bytes / BYTES_PER_MICROSECOND) as u32
            && request.inputs.iter().all(|input| input.contents.is_none());
        // While nothing else runs, a short run cannot be made to wait for the device.
        let everything = self.limits.concurrency.get().try_into().unwrap_or(u32::MAX);
        if is_short && let Ok(_alone) = self.runners.try_acquire_many(everything) {
            return self.guarded(|| self.run(&model, request, Cancel::NEVER));
        }
        let stop = CancelOnDrop(Cancel::new());
        let cancel = stop.0.clone();
        self.on_thread(&self.runners, ticket, move |worker| worker.run(&model, request, &cancel))
            .await
    }

    fn run(
        &self,
        model: &Model,
        request: InferRequest,
        cancel: &Cancel,
    ) -> Result<InferResponse, Fault> {
        let (wanted, inputs) = (wanted_outputs(model, &request)?, read_inputs(&request)?);
        let named: Vec<_> = request.inputs.iter().map(|input| &*input.name).zip(&inputs).collect();
        let start = Instant::now();
        let outputs = model.runnable.run(&named, cancel)?;
        let micros = start.elapsed().as_micros().try_into().unwrap_or(u32::MAX);
        model.latest_run.store(micros, Ordering::Relaxed);

        if outputs.len() != model.outputs.len() {
            return Err(Fault::Invalid("the model has not given the outputs it declares".into()));
        }
        self.check_output_size(wanted.iter().map(|&position| outputs[position].bytes().len()))?;
        let header =
            |&at: &usize| tensors::header(model.outputs[at].name.clone(), outputs[at].ty());
        Ok(InferResponse {
            outputs: wanted.iter().map(header).collect(),
            raw_outputs: wanted.iter().map(|&position| tensors::raw(&outputs[position])).collect(),
            model_name: request.model_name,
            model_version: VERSION.into(),
            id: request.id,
        })
    }

    fn check_output_size(&self, sizes: impl Iterator<Item = usize>) -> Result<(), Fault> {
        let (bytes, limit) = (sizes.fold(0, usize::saturating_add), self.limits.largest_message);
        if bytes <= limit {
            return Ok(());
        }
        Err(Fault::Unfit(format!(
            "the outputs have {}, and the limit is {}\n  help: raise the worker's --max-message",
            ByteSize(bytes),
            ByteSize(limit)
        )))
    }

    /// Graphs are compiled one at a time, beside the runs. A compile cannot be interrupted, so one
    /// that misses its deadline goes on, and is there for the next request.
    pub(super) async fn load(
        self: Arc<Self>,
        request: RepositoryRequest,
        ticket: Arc<Ticket>,
    ) -> Result<(), Status> {
        if request.parameters.is_empty() {
            return self.model(&request.model_name, "").map(drop);
        }
        self.on_thread(&self.compilers, ticket, |worker| worker.compile(request)).await
    }

    fn compile(&self, request: RepositoryRequest) -> Result<(), Fault> {
        package::check_name(&request)?;
        let (name, start) = (request.model_name.clone(), Instant::now());
        if self.repository.find(&name).is_some() {
            return Ok(());
        }
        let (graph, hints) = package::unpack(&request, self.engine.catalog(), self.limits.lines)?;
        drop(request);
        self.check_output_size(graph.outputs().iter().map(|port| graph.ty(port.value).bytes()))?;
        let mut inputs = graph.inputs().iter().map(|port| graph.ty(port.value).bytes());
        if inputs.try_fold(self.limits.largest_message, usize::checked_sub).is_none() {
            return Err(Fault::Unfit(
                "the inputs do not fit in a message\n  help: raise the worker's --max-message"
                    .into(),
            ));
        }
        let compiled = self.engine.compile(&graph, hints)?;
        self.metrics.compiles.inc();
        tracing::info!(name, nodes = graph.size(), time = ?start.elapsed(), "compiled a graph");
        self.repository.insert(name, &graph, compiled)
    }

    pub(super) fn unload(&self, name: &str) -> Result<(), Status> {
        if self.repository.served().any(|served| served == name) {
            return Err(Status::failed_precondition("only an uploaded graph can be unloaded"));
        }
        // Freeing a program may wait for its device.
        let model = self.repository.remove(name);
        tokio::task::spawn_blocking(|| drop(model));
        Ok(())
    }

    /// Waits for a turn, and then works on a thread that keeps the turn and the ticket to the end.
    async fn on_thread<T: Send + 'static>(
        self: &Arc<Self>,
        turns: &Arc<Semaphore>,
        ticket: Arc<Ticket>,
        work: impl FnOnce(&Worker) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Status> {
        let held = (turns.clone().acquire_owned().await, ticket);
        let worker = self.clone();
        let thread = tokio::task::spawn_blocking(move || {
            let _held = held;
            worker.guarded(|| work(&worker))
        });
        thread.await.map_err(|_| Status::unavailable("the worker is stopping"))?
    }

    /// Turns a fault or a panic into a status, and stops the worker if its device is lost.
    fn guarded<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Status> {
        let outcome = catch_unwind(AssertUnwindSafe(work))
            .map_err(|_| Status::aborted("internal error: the worker's log has the cause"))?;
        if let Err(Fault::Lost(problem)) = &outcome {
            self.loss.send_replace(Some(problem.clone()));
        }
        Ok(outcome?)
    }
}

fn read_inputs(request: &InferRequest) -> Result<Vec<Tensor>, Fault> {
    let (headers, raw) = (&request.inputs, &request.raw_inputs);
    if !raw.is_empty() && raw.len() != headers.len() {
        let (inputs, found) = (headers.len(), raw.len());
        return Err(Fault::Invalid(format!("{inputs} inputs have {found} raw contents")));
    }
    let tensors = headers.iter().enumerate().map(|(position, header)| {
        tensors::tensor(header, raw.get(position))
            .map_err(|error| Fault::Invalid(format!("input {:?}: {error}", header.name)))
    });
    tensors.collect()
}

/// Positions among the model's outputs. A request that names none wants all.
fn wanted_outputs(model: &Model, request: &InferRequest) -> Result<Vec<usize>, Fault> {
    if request.outputs.is_empty() {
        return Ok((0..model.outputs.len()).collect());
    }
    let mut left: HashMap<_, _> =
        model.outputs.iter().map(|output| &output.name).zip(0..).collect();
    let positions = request.outputs.iter().map(|output| {
        let refusal = |problem| Fault::Invalid(format!("output {:?}: {problem}", output.name));
        match output.parameters.keys().next() {
            Some(name) => Err(refusal(format!("the parameter {name:?} is not supported"))),
            None => left
                .remove(&output.name)
                .ok_or_else(|| refusal("the model has none, or it is asked for twice".into())),
        }
    });
    positions.collect()
}
