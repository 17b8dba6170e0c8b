//! The models of a worker: those that it was started with, and a bounded cache of uploaded graphs.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use rlx_ir::{Graph, Op, Tensor};
use rlx_runtime::{ByteSize, Cancel, Program};

use super::engine::{Compiled, Fault, Named, Port, Runnable};
use crate::protocol::messages::TensorHeader;
use crate::protocol::tensors::{datatype, port_names};
use crate::{Limits, lock};

/// A model, and what messages call its inputs and outputs.
pub(super) struct Model {
    pub runnable: Arc<dyn Runnable>,
    pub inputs: Vec<TensorHeader>,
    pub outputs: Vec<TensorHeader>,
    /// Whether its runs all take about the same time.
    pub is_steady: bool,
    /// The microseconds that its latest run took.
    pub latest_run: AtomicU32,
}

pub(super) struct Repository {
    served: BTreeMap<String, Arc<Model>>,
    cache: Mutex<Cache>,
    most_graphs: usize,
    most_bytes: usize,
}

#[derive(Default)]
struct Cache {
    entries: HashMap<String, Entry>,
    /// Counts uses, and so orders them.
    clock: u64,
}

struct Entry {
    model: Arc<Model>,
    bytes: usize,
    used: u64,
}

/// An uploaded graph.
struct Upload {
    program: Program,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// The place of each input, by what messages call it.
    positions: HashMap<String, usize>,
}

impl Model {
    fn new(runnable: Arc<dyn Runnable>, is_steady: bool) -> Arc<Model> {
        let inputs = headers(&runnable.inputs(), "input");
        let outputs = headers(&runnable.outputs(), "output");
        Arc::new(Model { runnable, inputs, outputs, is_steady, latest_run: u32::MAX.into() })
    }

    pub fn latest_run_micros(&self) -> u32 {
        self.latest_run.load(Ordering::Relaxed)
    }
}

fn headers(ports: &[Port], role: &str) -> Vec<TensorHeader> {
    let header = |(name, port): (String, &Port)| TensorHeader {
        name,
        datatype: port.dtype.map(datatype).unwrap_or_default().into(),
        shape: port.shape.iter().map(|extent| extent.map_or(-1, |extent| extent as i64)).collect(),
        ..TensorHeader::default()
    };
    port_names(ports.iter().map(|port| &port.name), role)
        .into_iter()
        .zip(ports)
        .map(header)
        .collect()
}

impl Repository {
    pub fn new(served: Vec<Named>, limits: &Limits) -> Repository {
        // Any of their runs may have to compile.
        let served = served.into_iter().map(|(name, model)| (name, Model::new(model, false)));
        Repository {
            served: served.collect(),
            cache: Mutex::default(),
            most_graphs: limits.cache_graphs.get(),
            most_bytes: limits.cache_bytes,
        }
    }

    /// Finding an upload counts as a use of it.
    pub fn find(&self, name: &str) -> Option<Arc<Model>> {
        self.served.get(name).cloned().or_else(|| {
            let Cache { entries, clock } = &mut *lock(&self.cache);
            let entry = entries.get_mut(name)?;
            *clock += 1;
            entry.used = *clock;
            Some(entry.model.clone())
        })
    }

    /// The names of the models that it was started with. Those of uploads are for who knows them.
    pub fn served(&self) -> impl Iterator<Item = &String> {
        self.served.keys()
    }

    /// Adds an upload, and drops those that were used longest ago until the rest fit.
    pub fn insert(&self, name: String, graph: &Graph, compiled: Compiled) -> Result<(), Fault> {
        let Compiled { program, bytes } = compiled;
        if bytes > self.most_bytes {
            return Err(Fault::Unfit(format!(
                "the graph holds {}, and the cache has room for {}\n  \
                 help: raise the worker's --cache-bytes",
                ByteSize(bytes),
                ByteSize(self.most_bytes)
            )));
        }
        let names = port_names(graph.inputs().iter().map(|port| &port.name), "input");
        let upload = Upload {
            program,
            inputs: Port::of_graph(graph, graph.inputs()),
            outputs: Port::of_graph(graph, graph.outputs()),
            positions: names.into_iter().zip(0..).collect(),
        };
        let model = Model::new(Arc::new(upload), is_steady(graph));
        // Programs are freed after the lock is, since that may wait for a device.
        let mut dropped = Vec::new();
        let mut cache = lock(&self.cache);
        cache.clock += 1;
        let used = cache.clock;
        cache.entries.insert(name, Entry { model, bytes, used });
        while cache.entries.len() > self.most_graphs || cache.bytes() > self.most_bytes {
            let oldest = cache.entries.values().map(|entry| entry.used).min();
            dropped.extend(cache.entries.extract_if(|_, entry| Some(entry.used) == oldest));
        }
        Ok(())
    }

    /// Forgets an upload, and gives it. Runs that have begun go on.
    pub fn remove(&self, name: &str) -> Option<Arc<Model>> {
        lock(&self.cache).entries.remove(name).map(|entry| entry.model)
    }

    /// The number of uploads, and the bytes that they hold.
    pub fn usage(&self) -> (usize, usize) {
        let cache = lock(&self.cache);
        (cache.entries.len(), cache.bytes())
    }
}

impl Cache {
    fn bytes(&self) -> usize {
        self.entries.values().map(|entry| entry.bytes).sum()
    }
}

/// Whether no data decides how much work is done.
pub fn is_steady(graph: &Graph) -> bool {
    !graph.contains(|op| matches!(op, Op::While(_) | Op::If(_) | Op::Custom(_)))
}

impl Runnable for Upload {
    fn inputs(&self) -> Vec<Port> {
        self.inputs.clone()
    }

    fn outputs(&self) -> Vec<Port> {
        self.outputs.clone()
    }

    fn run(&self, inputs: &[(&str, &Tensor)], cancel: &Cancel) -> Result<Vec<Tensor>, Fault> {
        let refusal = |name: &str, problem| Fault::Invalid(format!("input {name:?}: {problem}"));
        let mut ordered = vec![None; self.inputs.len()];
        for &(name, tensor) in inputs {
            let position = self.positions.get(name);
            let position = position.ok_or_else(|| refusal(name, "the graph has no such input"))?;
            if ordered[*position].replace(tensor.clone()).is_some() {
                return Err(refusal(name, "it is supplied twice"));
            }
        }
        // The program names the first that is missing.
        let ordered: Vec<Tensor> = ordered.into_iter().map_while(|tensor| tensor).collect();
        Ok(self.program.until(cancel).run(&ordered)?)
    }
}
