//! A model that runs on named inputs, and compiles itself for each new kind of them.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rlx_ir::{Graph, Name, Tensor};
use rlx_runtime::{Cancel, DeviceArray, Program};

use crate::lengths::{Blocks, Lengths};
use crate::pool::run_pooled;
use crate::specialization::{LastStage, Progress, Specialization, Stage};
use crate::stages::Named;
use crate::{Compiler, ModelFile, Options, Pool, Result, Stream, StreamOptions};

/// The specializations that a model keeps. Each holds arenas, while their kernels are cached apart from
/// them, so one that was dropped is cheap to make again.
const KEPT_PROGRAMS: usize = 16;

/// A model on a device. Any number of threads may run it at once.
///
/// It compiles on the first run with each set of input types, and again where the value of a small
/// input decides a shape. Where other data does, it runs the model in stages, and compiles the later
/// ones for the sizes that the earlier ones give. It keeps the programs that it has used most lately.
///
/// On the CPU, a recurrent model that leaves its sequence length open runs in blocks of steps, whose
/// programs serve every length. [`Model::prepare`] gives a program for one length, which is faster.
///
/// ```no_run
/// # fn main() -> rlx::Result<()> {
/// let model = rlx::Model::load("model.onnx")?;
/// let x = rlx::Tensor::new([1, 3], &[0.5f32, 1.0, 2.0])?;
/// for (name, tensor) in model.run(&[("x", &x)])? {
///     println!("{name}: {tensor}");
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Model {
    file: Arc<ModelFile>,
    compiler: Compiler,
    lengths: Lengths,
    /// The latest first.
    kept: Mutex<VecDeque<Arc<Specialization>>>,
}

/// A program, and its inputs in the order in which it takes them.
#[derive(Clone, Debug)]
pub struct Prepared {
    /// What the program was compiled from.
    pub graph: Graph,
    /// What runs.
    pub program: Arc<Program>,
    /// What it runs on.
    pub inputs: Vec<Tensor>,
}

impl Model {
    /// Reads an `.onnx` or `.rlx` file, to run with the default options.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        Model::load_with(path, &Options::default())
    }

    /// Reads a file that may name the custom ops in `options`, and opens the device that will run it.
    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Model> {
        Model::new(ModelFile::read_with(path, &options.registry)?, options)
    }

    /// Opens the device that will run a file.
    pub fn new(file: ModelFile, options: &Options) -> Result<Model> {
        Ok(Model::on(file, &Compiler::new(options)?))
    }

    /// A model on a device that is open already. Models on one compiler take each other's arrays.
    pub fn on(file: ModelFile, compiler: &Compiler) -> Model {
        let (file, compiler) = (Arc::new(file), compiler.clone());
        Model { file, compiler, lengths: Lengths::default(), kept: Mutex::default() }
    }

    /// What the model was read from.
    pub fn file(&self) -> &ModelFile {
        &self.file
    }

    /// What holds its open device.
    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// The outputs, with their names and in the model's order. The inputs may come in any order.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<(Name, Tensor)>> {
        self.run_until(inputs, Cancel::NEVER)
    }

    /// As [`run`](Model::run), but it ends early if `cancel` fires. Compiling is not interrupted.
    pub fn run_until(
        &self,
        inputs: &[(&str, &Tensor)],
        cancel: &Cancel,
    ) -> Result<Vec<(Name, Tensor)>> {
        self.run_pooled(inputs, cancel, None)
    }

    /// As [`run_until`](Model::run_until), with the outputs in the memory of a pool.
    pub fn run_pooled(
        &self,
        inputs: &[(&str, &Tensor)],
        cancel: &Cancel,
        pool: Option<&Pool>,
    ) -> Result<Vec<(Name, Tensor)>> {
        if let Some(latest) = self.latest_for(inputs)
            && let Some((program, tensors)) = latest.direct(inputs)
        {
            return Ok(named_outputs(program, run_pooled(program, &tensors, cancel, pool)?));
        }
        let named: Named = inputs.iter().copied().collect();
        let mut progress = Progress::new(&named, cancel);
        match &self.reach_last_stage(inputs, &named, &mut progress)?.last {
            LastStage::Exact(stage) => {
                Ok(named_outputs(&stage.program, progress.values.finish(&stage.program, pool)?))
            }
            LastStage::InBlocks(blocks) => {
                blocks.run(&self.compiler, cancel, pool, |name| progress.values.tensor(name))
            }
        }
    }

    /// As [`run_until`](Model::run_until), for inputs and outputs that stay on the device.
    ///
    /// Inputs pass through the host where their values decide sizes, and on the first run with their
    /// types. If the model has several stages, they always do.
    pub fn run_on_device(
        &self,
        inputs: &[(&str, &DeviceArray)],
        cancel: &Cancel,
    ) -> Result<Vec<(Name, DeviceArray)>> {
        let by_name: HashMap<&str, &DeviceArray> = inputs.iter().copied().collect();
        let candidates = self.kept().clone();
        for candidate in candidates.iter().filter(|kept| kept.types.len() == inputs.len()) {
            let given =
                |(name, _): &(Name, _)| by_name.get_key_value(&**name).map(|(&n, &a)| (n, a));
            let ordered = Vec::from_iter(candidate.types.iter().filter_map(given));
            if candidate.is_direct_for(&ordered)
                && let Some((program, arrays)) = candidate.direct(&ordered)
            {
                self.keep(candidate.clone());
                return Ok(named_outputs(program, program.until(cancel).run_on_device(&arrays)?));
            }
        }
        let tensors = inputs.iter().map(|(_, array)| array.download());
        let tensors = tensors.collect::<rlx_runtime::Result<Vec<_>>>()?;
        let inputs = Vec::from_iter(inputs.iter().map(|pair| pair.0).zip(&tensors));
        let named: Named = inputs.iter().copied().collect();
        let mut progress = Progress::new(&named, cancel);
        let LastStage::Exact(stage) = &self.reach_last_stage(&inputs, &named, &mut progress)?.last
        else {
            let outputs = self.run_until(&inputs, cancel)?.into_iter();
            return Ok(outputs.map(|(name, tensor)| (name, tensor.into())).collect());
        };
        Ok(named_outputs(&stage.program, progress.values.finish_on_device(&stage.program)?))
    }

    /// The specialization of the last run, if these inputs are like that run's. A loop of calls finds
    /// its program this way, with no table of names.
    fn latest_for(&self, inputs: &[(&str, &Tensor)]) -> Option<Arc<Specialization>> {
        self.kept().front().filter(|latest| latest.is_direct_for(inputs)).cloned()
    }

    /// Keeps the model's state on its device, to be fed one step at a time. The stream may outlive it.
    pub fn stream(&self, options: &StreamOptions) -> Result<Stream> {
        Stream::new(self.file.clone(), self.compiler.clone(), options)
    }

    /// The model for exactly these inputs: one program, unless a size depends on data. Then
    /// there is one for each stage, and all but the last have been run to find them.
    pub fn prepare(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Prepared>> {
        self.prepare_until(inputs, Cancel::NEVER)
    }

    /// As [`prepare`](Model::prepare), but a stage that it runs ends early if `cancel` fires.
    pub fn prepare_until(
        &self,
        inputs: &[(&str, &Tensor)],
        cancel: &Cancel,
    ) -> Result<Vec<Prepared>> {
        let named: Named = inputs.iter().copied().collect();
        let mut progress = Progress::new(&named, cancel);
        let found = self.reach_last_stage(inputs, &named, &mut progress)?;
        let last = match &found.last {
            LastStage::Exact(stage) => stage.clone(),
            LastStage::InBlocks(blocks) => blocks.exact(&self.compiler)?,
        };
        let prepare = |stage: &Arc<Stage>| {
            let inputs = progress.values.tensors_for(&stage.program)?;
            Ok(Prepared { graph: stage.graph.clone(), program: stage.program.clone(), inputs })
        };
        let earlier = found.earlier.iter().map(|reading| &reading.stage);
        earlier.chain([&last]).map(prepare).collect()
    }

    /// The specialization for these inputs, with all of its stages but the last run.
    fn reach_last_stage(
        &self,
        inputs: &[(&str, &Tensor)],
        named: &Named,
        progress: &mut Progress,
    ) -> Result<Arc<Specialization>> {
        let has_repeats = named.len() < inputs.len();
        let suits = |kept: &&Arc<Specialization>| !has_repeats && kept.suits(named);
        let candidates: Vec<_> = self.kept().iter().filter(suits).cloned().collect();
        for candidate in candidates {
            if progress.follow(&candidate)? {
                return Ok(self.keep(candidate));
            }
        }
        Ok(self.keep(Arc::new(self.specialize(inputs, named, progress)?)))
    }

    fn specialize(
        &self,
        inputs: &[(&str, &Tensor)],
        named: &Named,
        progress: &mut Progress,
    ) -> Result<Specialization> {
        let mut position = 0;
        let specialized = self.file.specialize(inputs, &mut |graph, reads| {
            let read = progress.read(position, &self.stage(position, graph)?, reads)?;
            position += 1;
            Ok(read.to_vec())
        })?;
        let types = inputs.iter().map(|&(name, tensor)| (name.into(), tensor.ty().clone()));
        let with_value = |name: Name| Ok((name.clone(), named[&*name].owned()?));
        let pinned = specialized.pinned.into_iter().map(with_value).collect::<Result<_>>()?;
        let last = self.last_stage(position, specialized.graph)?;
        Ok(Specialization::new(types.collect(), pinned, progress.done[..position].to_vec(), last))
    }

    fn last_stage(&self, position: usize, graph: Graph) -> Result<LastStage> {
        let (signature, mut open) = (self.file.signature(), Vec::new());
        for port in graph.inputs().iter().filter(|_| self.compiler.allows_blocks()) {
            let axes =
                (0..graph.ty(port.value).rank()).filter(|&a| signature.is_open(&port.name, a));
            open.extend(axes.map(|axis| (port.value, axis)));
        }
        Ok(match self.lengths.family(&graph, &open) {
            Some((family, length)) => LastStage::InBlocks(Blocks::new(graph, family, length)),
            None => LastStage::Exact(self.stage(position, graph)?),
        })
    }

    /// Compiles the stage at this position, unless a kept specialization has the same one.
    fn stage(&self, position: usize, graph: Graph) -> Result<Arc<Stage>> {
        let kept = self.kept().clone();
        let mut stages = kept.iter().filter_map(|specialization| specialization.stage(position));
        if let Some(same) = stages.find(|stage| stage.graph == graph) {
            return Ok(same.clone());
        }
        Ok(Arc::new(Stage { program: Arc::new(self.compiler.compile(&graph)?), graph }))
    }

    /// Makes a specialization the latest.
    fn keep(&self, specialization: Arc<Specialization>) -> Arc<Specialization> {
        let mut kept = self.kept();
        kept.retain(|other| !Arc::ptr_eq(other, &specialization));
        kept.push_front(specialization.clone());
        // Lengths that run in blocks are cheap to add, and must not push out what was compiled.
        let kind = std::mem::discriminant(&specialization.last);
        let mut alike =
            (0..kept.len()).filter(|&at| std::mem::discriminant(&kept[at].last) == kind);
        if let Some(oldest) = alike.nth(KEPT_PROGRAMS) {
            kept.remove(oldest);
        }
        specialization
    }

    fn kept(&self) -> MutexGuard<'_, VecDeque<Arc<Specialization>>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn named_outputs<T>(program: &Program, outputs: Vec<T>) -> Vec<(Name, T)> {
    program.plan().outputs.iter().map(|slot| slot.name.clone()).zip(outputs).collect()
}

#[cfg(all(test, feature = "onnx"))]
mod tests {
    use super::*;

    /// A length-delimited protobuf field of under 128 bytes.
    fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
        let contents = parts.concat();
        [&[number << 3 | 2, contents.len() as u8][..], &contents].concat()
    }

    /// `y = Reshape(x, shape)`, where `x` has floats in any shape, and `shape` has i64s.
    fn reshape() -> Model {
        let port = |role, name, code| {
            field(role, &[&field(1, &[name]), &field(2, &[&field(1, &[&[8, code]])])])
        };
        let operands = [field(1, &[b"x"]), field(1, &[b"shape"])].concat();
        let node = field(1, &[&operands, &field(2, &[b"y"]), &field(4, &[b"Reshape"])]);
        let graph =
            field(7, &[&node, &port(11, b"x", 1), &port(11, b"shape", 7), &port(12, b"y", 1)]);
        let (ir_version, opset) = ([8, 8], field(8, &[&[16, 17]]));
        let file = tempfile::NamedTempFile::with_suffix(".onnx").unwrap();
        std::fs::write(&file, [&ir_version[..], &graph, &opset].concat()).unwrap();
        Model::load(&file).unwrap()
    }

    fn program(model: &Model, x: &[f32], shape: [i64; 2]) -> Arc<Program> {
        let (x, shape) = (Tensor::new([x.len()], x).unwrap(), Tensor::new([2], &shape).unwrap());
        model.prepare(&[("shape", &shape), ("x", &x)]).unwrap().remove(0).program
    }

    #[test]
    fn a_program_is_kept_for_each_set_of_types_and_pinned_values() {
        let model = reshape();
        let first = program(&model, &[0.0; 6], [2, -1]);
        let other_value = program(&model, &[0.0; 6], [3, -1]);
        let other_type = program(&model, &[0.0; 8], [2, -1]);
        assert_eq!(other_value.plan().outputs[0].ty.shape, [3, 2]);
        assert_eq!(other_type.plan().outputs[0].ty.shape, [2, 4]);
        assert!(Arc::ptr_eq(&first, &program(&model, &[1.0; 6], [2, -1])));
    }

    #[test]
    fn the_program_that_was_used_longest_ago_is_dropped() {
        let model = reshape();
        let of_length = |length| Arc::downgrade(&program(&model, &vec![0.0; length], [1, -1]));
        let programs: Vec<_> = (1..=KEPT_PROGRAMS).map(of_length).collect();
        of_length(1);
        of_length(KEPT_PROGRAMS + 1);
        let dropped = |position: &usize| programs[*position].strong_count() == 0;
        assert_eq!((0..KEPT_PROGRAMS).filter(dropped).collect::<Vec<_>>(), [1]);
    }

    #[test]
    fn a_graph_needs_the_inputs_whose_sizes_are_open() {
        let error = reshape().file.graph(&[]).unwrap_err().to_string();
        assert!(error.starts_with("input \"x\": it has to be supplied"), "{error}");
    }
}
