//! Walks an ONNX graph, and has each node's rule add its primitives to a builder.

mod affine;
mod call;
mod known;
mod sequence;
mod source;
mod stages;
mod windows;
mod work;

use std::collections::{HashMap, HashSet};

use rlx_ir::wording::counted;
use rlx_ir::{Builder, Name, Tensor, Value};

use crate::error::{ensure, invalid};
use crate::file::{Graph, Node};
use crate::{Error, Model, Result, Specialized};
pub use affine::Affine;
pub use call::Call;
pub use known::Known;
pub use sequence::{Carry, Item, Sequence};
pub use source::SMALL_ELEMENTS;
use stages::Runner;
pub use windows::Windows;
use work::Work;

/// What the import of one model keeps from node to node.
pub struct Importer<'r> {
    /// Whether loops get their trip counts as literals where they can, as reverse mode needs.
    pub is_differentiable: bool,
    pub known: Known<'r>,
    pub windows: Windows,
    /// The If nodes that failed to become a run-time branch. Trying them again at each level of
    /// nesting would take exponential time.
    pub unlike_branches: HashSet<*const Node>,
    /// The number of loops and run-time branches around the node that is being imported.
    pub nesting: usize,
    /// How many random nodes without a seed have been imported. Each gets other numbers.
    pub unseeded_nodes: u64,
    work: Work,
    /// The named values of each open graph, outermost first.
    scopes: Vec<HashMap<Name, Item>>,
}

/// Imports the outermost graph. An input that is not among `inputs` has an initializer.
pub fn specialize(
    model: &Model,
    inputs: Vec<(Name, Tensor)>,
    runner: Option<Runner>,
) -> Result<Specialized> {
    let &Model { ref graph, is_differentiable, .. } = model;
    let mut b = Builder::new();
    let mut known = Known::default();
    known.stages.runner = runner;
    let (mut arguments, mut work) = (Vec::new(), Work::default());
    for (name, tensor) in inputs {
        let value = b.input(&name, tensor.ty().clone())?;
        work.add_stored(&tensor);
        known.supply(value, name.clone(), tensor);
        arguments.push((name, Item::Tensor(value)));
    }
    let (windows, unlike_branches, scopes) = Default::default();
    let mut importer = Importer {
        is_differentiable,
        known,
        windows,
        unlike_branches,
        nesting: 0,
        unseeded_nodes: 0,
        work,
        scopes,
    };
    let outputs = importer.graph(&mut b, graph, arguments)?;
    let outputs = tensor_outputs(&graph.outputs, &outputs)?;
    importer.windows.check()?;
    let outputs: Vec<_> = graph.outputs.iter().cloned().zip(outputs).collect();
    let stages = &importer.known.stages;
    let graph = match stages.any() && !is_differentiable {
        true => stages.extract(&b, &outputs)?,
        false => b.finish(outputs)?,
    };
    Ok(Specialized { graph, pinned: importer.known.pinned() })
}

/// The outputs of a graph, which have these names, where none may be a sequence.
pub fn tensor_outputs(names: &[Name], outputs: &[Item]) -> Result<Vec<Value>> {
    let tensor =
        |(name, item): (_, &Item)| item.tensor().ok_or_else(|| not_a_tensor("output", name, item));
    names.iter().zip(outputs).map(tensor).collect()
}

fn not_a_tensor(role: &str, name: &Name, item: &Item) -> Error {
    invalid!("{role} {name:?}: expected a tensor, found {}", item.kind())
}

impl Importer<'_> {
    /// Runs `import`, which gets to run no stage. If it fails, forgets the inputs that it pinned and
    /// the windows that it opened.
    pub fn attempt<T>(&mut self, import: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (pins, windows) = (self.known.mark(), self.windows.mark());
        let runner = self.known.stages.runner.take();
        let outcome = import(self);
        self.known.stages.runner = runner;
        outcome.inspect_err(|_| {
            self.known.forget_since(pins);
            self.windows.forget_since(windows);
        })
    }

    /// Adds the nodes of a loop's body or of a run-time branch, and gives its outputs.
    pub fn body(
        &mut self,
        b: &mut Builder,
        graph: &Graph,
        arguments: &[Item],
    ) -> Result<Vec<Item>> {
        self.nesting += 1;
        let outputs = self.subgraph(b, graph, arguments);
        self.nesting -= 1;
        outputs
    }

    /// Adds the nodes of a nested graph, and gives its outputs.
    pub fn subgraph(
        &mut self,
        b: &mut Builder,
        graph: &Graph,
        arguments: &[Item],
    ) -> Result<Vec<Item>> {
        let (expected, found) = (arguments.len(), graph.inputs.len());
        ensure!(
            expected == found,
            "expected a nested graph with {}, found {found}",
            counted(expected, "input")
        );
        self.graph(b, graph, graph.inputs.iter().cloned().zip(arguments.iter().cloned()).collect())
    }

    fn graph(
        &mut self,
        b: &mut Builder,
        graph: &Graph,
        arguments: Vec<(Name, Item)>,
    ) -> Result<Vec<Item>> {
        self.scopes.push(HashMap::new());
        self.known.stages.open_graph();
        let outputs = self.graph_in_scope(b, graph, arguments);
        self.known.stages.close_graph();
        self.scopes.pop();
        outputs
    }

    fn graph_in_scope(
        &mut self,
        b: &mut Builder,
        graph: &Graph,
        arguments: Vec<(Name, Item)>,
    ) -> Result<Vec<Item>> {
        let supplied: HashSet<&Name> = arguments.iter().map(|(name, _)| name).collect();
        for (name, tensor) in graph.initializers.iter().filter(|(name, _)| !supplied.contains(name))
        {
            b.set_name(name.clone());
            self.work.add_stored(tensor);
            self.define(name, Item::Tensor(b.constant(tensor.clone())))?;
        }
        for (name, item) in &arguments {
            self.define(name, item.clone())?;
        }
        for node in &graph.nodes {
            self.node(b, node).map_err(|error| error.at_node(&node.op, &node.name))?;
            self.hold_results(graph, node);
            self.known.stages.advance();
        }
        graph.outputs.iter().map(|name| self.lookup("output", name)).collect()
    }

    fn node(&mut self, b: &mut Builder, node: &Node) -> Result<()> {
        self.work.add_node(b, node)?;
        let lookup =
            |name: &Name| (!name.is_empty()).then(|| self.lookup("input", name)).transpose();
        let inputs = node.inputs.iter().map(lookup).collect::<Result<_>>()?;
        b.set_name(node.name.clone());
        let mut call = Call::new(self, node, inputs);
        let results = node.rule.apply(b, &mut call)?;
        call.check_all_was_read()?;

        for (position, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty())
        {
            let count = results.len();
            ensure!(position < count, "output {name:?} is not supported: expected at most {count}");
            let result = match &results[position] {
                Item::Tensor(value) => Item::Tensor(self.known.fold_shape_arithmetic(b, *value)?),
                sequence => sequence.clone(),
            };
            self.define(name, result)?;
        }
        Ok(())
    }

    /// Has the next stage compute those of a node's results that are still to be read then.
    fn hold_results(&mut self, graph: &Graph, node: &Node) {
        // A value in a body is computed there, whatever a stage does.
        let Some(scope) = self.scopes.last().filter(|_| self.nesting == 0) else { return };
        for name in &node.outputs {
            if let (Some(item), Some(&last_use)) = (scope.get(name), graph.last_uses.get(name)) {
                self.known.stages.hold(item.clone(), last_use);
            }
        }
    }

    fn define(&mut self, name: &Name, item: Item) -> Result<()> {
        let scope = self.scopes.last_mut().expect("a graph is open");
        ensure!(scope.insert(name.clone(), item).is_none(), "{name:?} is defined twice");
        Ok(())
    }

    fn lookup(&self, role: &str, name: &Name) -> Result<Item> {
        let found = self.scopes.iter().rev().find_map(|scope| scope.get(name).cloned());
        found.ok_or_else(|| invalid!("{role} {name:?} is no input, initializer or earlier result"))
    }
}
