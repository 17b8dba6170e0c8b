//! A model that runs on named inputs, and compiles itself for each new kind of them.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rlx_ir::{Name, Tensor};
use rlx_runtime::Program;

use crate::{Compiler, ModelFile, Options, Result};

/// The programs that a model keeps. Each holds an arena, while their kernels are cached apart from
/// them, so one that was dropped is cheap to make again.
const KEPT_PROGRAMS: usize = 16;

/// A model on a device. Any number of threads may run it at once.
///
/// It compiles on the first run with each set of input types, and again where the value of a small
/// input decides a shape. It keeps the programs that it has used most lately.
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
    file: ModelFile,
    compiler: Compiler,
    /// The latest first.
    kept: Mutex<VecDeque<Specialization>>,
}

#[derive(Debug)]
struct Specialization {
    program: Arc<Program>,
    /// The values that the program was made for.
    pinned: Vec<(Name, Tensor)>,
}

type Named<'a> = HashMap<&'a str, &'a Tensor>;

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
        Ok(Model { file, compiler: Compiler::new(options)?, kept: Mutex::default() })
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
        let (program, inputs) = self.prepare(inputs)?;
        let names = program.plan().outputs.iter().map(|slot| slot.name.clone());
        Ok(names.zip(program.run(&inputs)?).collect())
    }

    /// The program for these inputs, and the inputs in the order in which it takes them.
    pub fn prepare(&self, inputs: &[(&str, &Tensor)]) -> Result<(Arc<Program>, Vec<Tensor>)> {
        let named: Named = inputs.iter().copied().collect();
        let has_repeats = named.len() < inputs.len();
        let program = match self.find(&named).filter(|_| !has_repeats) {
            Some(program) => program,
            None => self.compile(inputs, &named)?,
        };
        let ordered = program.plan().inputs.iter().map(|slot| named[&*slot.name].clone()).collect();
        Ok((program, ordered))
    }

    fn find(&self, inputs: &Named) -> Option<Arc<Program>> {
        let mut kept = self.kept();
        let position = kept.iter().position(|specialization| specialization.suits(inputs))?;
        kept.make_contiguous()[..=position].rotate_right(1);
        Some(kept[0].program.clone())
    }

    fn compile(&self, inputs: &[(&str, &Tensor)], named: &Named) -> Result<Arc<Program>> {
        let specialized = self.file.specialize(inputs)?;
        let program = Arc::new(self.compiler.compile(&specialized.graph)?);
        let with_value = |name: Name| (name.clone(), named[&*name].clone());
        let pinned = specialized.pinned.into_iter().map(with_value).collect();
        let mut kept = self.kept();
        kept.push_front(Specialization { program: program.clone(), pinned });
        kept.truncate(KEPT_PROGRAMS);
        Ok(program)
    }

    fn kept(&self) -> MutexGuard<'_, VecDeque<Specialization>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Specialization {
    fn suits(&self, inputs: &Named) -> bool {
        let slots = &self.program.plan().inputs;
        let given = |name: &Name| inputs.get(&**name).copied();
        slots.len() == inputs.len()
            && slots.iter().all(|slot| given(&slot.name).map(Tensor::ty) == Some(&slot.ty))
            && self.pinned.iter().all(|(name, value)| given(name) == Some(value))
    }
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
        model.prepare(&[("shape", &shape), ("x", &x)]).unwrap().0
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
