//! Fuses a graph into loop nests.
//!
//! Nodes are visited last first, so when a value's turn comes, every element that is wanted of it is
//! known. Its formula is then either put where it is wanted, or computed once and stored: by a nest
//! that is already there if the order allows, and otherwise by a new one.

mod control;
mod custom;
mod draft;
mod exports;
mod formula;
mod layout;
mod library;
mod policy;
mod updates;
mod views;

use draft::{Draft, Request};
use rlx_ir::{Graph, Node, Op, Result, Value};

use crate::bands::Work;
use crate::lowering::{Lowering, Scope};
use crate::memory::Place;
use crate::nest::{Affine, Term, TermId, TermKind};
use crate::step::Step;
use crate::target::Machine;

/// A value up to this size may live in registers.
pub(crate) const REGISTER_ELEMENTS: usize = 64;

impl Lowering<'_> {
    /// The steps that compute a graph from inputs at these places, and put its outputs at those.
    pub fn fuse(
        &mut self,
        graph: &Graph,
        inputs: &[Place],
        outputs: &[Option<Place>],
        scope: Scope,
    ) -> Result<Vec<Step>> {
        let demands = graph.values().map(|_| Demand::default()).collect();
        let innermost = match self.machine {
            Machine::Cpu(_) if scope.is_launches() => layout::innermost_axes(graph),
            _ => vec![None; graph.value_count()],
        };
        let (first_own, entries) = (self.memory.count(), Vec::new());
        let mut fuser = Fuser { lowering: self, graph, inputs, scope, innermost, demands, entries };
        for (port, place) in graph.outputs().iter().zip(outputs) {
            fuser.demands[port.value.index()].destinations.extend(place.clone());
        }
        fuser.keep_exports_private();
        for node in graph.nodes().iter().rev() {
            fuser.visit(node)?;
        }
        for (port, place) in graph.inputs().iter().zip(inputs) {
            fuser.supply(port.value, place);
        }
        let work = fuser.entries.into_iter().rev().map(|entry| match entry {
            Entry::Nest(draft) => Work::Nest(Box::new(draft.finish())),
            Entry::Done(done) => Work::Done(done),
        });
        let work: Vec<Work> = work.collect();
        match scope {
            Scope::Launches => self.in_bands(work, first_own),
            _ => Ok(work.into_iter().flat_map(|work| self.tile_work(work, scope)).collect()),
        }
    }
}

struct Fuser<'a, 'l> {
    lowering: &'a mut Lowering<'l>,
    graph: &'a Graph,
    inputs: &'a [Place],
    scope: Scope,
    /// For each value, the axis that is innermost where it is stored, unless that is its last.
    innermost: Vec<Option<usize>>,
    demands: Vec<Demand>,
    /// The work so far, in the reverse of the order in which it runs.
    entries: Vec<Entry>,
}

enum Entry {
    Nest(Box<Draft>),
    Done(Vec<Step>),
}

/// What the work so far wants of a value.
#[derive(Default)]
struct Demand {
    /// Single elements.
    requests: Vec<Request>,
    /// Whole copies. Readers use the first.
    destinations: Vec<Place>,
    /// The lowest position in `entries` that runs before everything that reads those copies.
    deadline: usize,
    /// The entry in which an update copies it, and the place of that copy.
    updated: Option<(usize, Place)>,
}

impl Fuser<'_, '_> {
    fn visit(&mut self, node: &Node) -> Result<()> {
        let is_wanted = |result: &Value| {
            let demand = &self.demands[result.index()];
            !demand.requests.is_empty() || !demand.destinations.is_empty()
        };
        if !node.results.iter().any(|r| is_wanted(r) && self.graph.ty(*r).elements() > 0) {
            return Ok(());
        }
        let value = node.results[0];
        match &node.op {
            Op::Constant(tensor) => {
                let place = self.lowering.memory.constant(tensor);
                self.supply(value, &place);
            }
            Op::Scan(_) | Op::While(_) | Op::If(_) => self.control(node)?,
            Op::Custom(op) => self.custom(node, op)?,
            Op::Dot { .. } if self.call_library(node)? => {}
            Op::DynamicUpdate | Op::Scatter { .. } => self.update(node),
            Op::Concat { axis } if !self.should_inline(node) => self.concatenate(node, *axis),
            _ => {
                self.read_before_update(node);
                self.pass_destinations_through(node);
                if self.should_inline(node) {
                    for request in std::mem::take(&mut self.demands[value.index()].requests) {
                        self.expand(node, &request)?;
                    }
                } else {
                    self.store(node)?;
                }
            }
        }
        Ok(())
    }

    /// Computes a node once, into its destinations.
    fn store(&mut self, node: &Node) -> Result<()> {
        let value = node.results[0];
        let (ty, demand) = (self.graph.ty(value), &self.demands[value.index()]);
        let is_streamed =
            demand.destinations.first().is_some_and(|place| place.start.as_constant().is_none());
        if is_streamed
            && !demand.requests.is_empty()
            && !self.scope.is_launches()
            && ty.elements() <= REGISTER_ELEMENTS
        {
            // Its readers take it from a buffer of its own, which can live in registers.
            self.demands[value.index()].destinations.insert(0, self.lowering.memory.temporary(ty));
        }
        let home = self.home(value);
        let roots = self.reader_to_join(value, Some(node)).unwrap_or_else(|| {
            let readers =
                self.demands[value.index()].requests.iter().map(|request| request.entry + 1);
            vec![self.root(value, Some(node), readers.max().unwrap_or(0))]
        });
        self.demands[value.index()].requests.retain(|request| request.entry != roots[0].entry);
        self.write_destinations(value, &roots);
        self.answer_requests(value, &home);
        roots.iter().try_for_each(|root| self.expand(node, root))
    }

    /// Meets the demand for a value that is at `place` before any nest that is open now runs.
    fn supply(&mut self, value: Value, place: &Place) {
        let demand = &self.demands[value.index()];
        if !demand.destinations.is_empty() && self.graph.ty(value).elements() > 0 {
            let roots =
                self.reader_to_join(value, None).unwrap_or_else(|| vec![self.root(value, None, 0)]);
            self.write_destinations(value, &roots);
        }
        self.answer_requests(value, place);
    }

    /// Picks the place where a node with steps of its own puts a result, and meets the demand.
    fn result_place(&mut self, value: Value) -> Place {
        let home = self.home(value);
        self.demands[value.index()].destinations.remove(0);
        self.supply(value, &home);
        home
    }

    /// Has each part computed straight into the whole.
    fn concatenate(&mut self, node: &Node, axis: usize) {
        let home = self.result_place(node.results[0]);
        let mut first = 0;
        for &part in &node.operands {
            let demand = &mut self.demands[part.index()];
            demand.destinations.push(home.starting_at(axis, Affine::constant(first)));
            demand.deadline = self.entries.len();
            first += self.graph.shape(part)[axis] as i64;
        }
    }

    /// Where a computed value is read from.
    fn home(&mut self, value: Value) -> Place {
        let destinations = &mut self.demands[value.index()].destinations;
        if destinations.is_empty() {
            let (ty, memory) = (self.graph.ty(value), &mut self.lowering.memory);
            destinations.push(match self.innermost[value.index()] {
                Some(axis) => memory.temporary_with_innermost(ty, axis),
                None => memory.temporary(ty),
            });
        }
        destinations[0].clone()
    }

    /// A request for the whole of a value, in a nest at `first_entry` or beyond that may write it.
    /// `node` computes it there.
    fn root(&mut self, value: Value, node: Option<&Node>, first_entry: usize) -> Request {
        let shape = self.graph.shape(value);
        let (entry, index) = self
            .sibling_to_join(value, node, first_entry)
            .unwrap_or_else(|| self.new_nest(shape, true));
        let term = self.request(entry, value, index.clone(), 0);
        Request { entry, term, index }
    }

    /// Adds a nest that runs before all the others, and gives the index of its current point.
    fn new_nest(&mut self, shape: &[usize], is_open: bool) -> (usize, Vec<Affine>) {
        let draft = Draft::new(self.lowering.vars.for_shape(shape), is_open);
        let point = draft.point(shape);
        self.entries.push(Entry::Nest(Box::new(draft)));
        (self.entries.len() - 1, point)
    }

    fn write_destinations(&mut self, value: Value, roots: &[Request]) {
        for place in std::mem::take(&mut self.demands[value.index()].destinations) {
            for root in roots {
                self.draft_mut(root.entry).write(&place, &root.index, root.term, None);
            }
        }
    }

    fn answer_requests(&mut self, value: Value, place: &Place) {
        let dtype = self.graph.ty(value).dtype;
        for request in std::mem::take(&mut self.demands[value.index()].requests) {
            let kind = TermKind::Read(place.buffer, place.at(&request.index));
            self.draft_mut(request.entry).define(request.term, Term { dtype, kind });
        }
    }

    /// The term that will be one element of a value.
    fn request(&mut self, entry: usize, value: Value, index: Vec<Affine>, depth: usize) -> TermId {
        // Along an axis of one element, any other index is in a part that a `Choose` discards.
        let along = |(index, &extent)| if extent == 1 { Affine::default() } else { index };
        let index: Vec<Affine> =
            index.into_iter().zip(self.graph.shape(value)).map(along).collect();
        let (term, is_new) = self.draft_mut(entry).pending(value, &index, depth);
        if is_new {
            self.demands[value.index()].requests.push(Request { entry, term, index });
        }
        term
    }

    fn draft(&self, entry: usize) -> Option<&Draft> {
        match &self.entries[entry] {
            Entry::Nest(draft) => Some(draft),
            Entry::Done(_) => None,
        }
    }

    fn draft_of(&self, request: &Request) -> &Draft {
        self.draft(request.entry).expect("only nests make requests")
    }

    fn draft_mut(&mut self, entry: usize) -> &mut Draft {
        match &mut self.entries[entry] {
            Entry::Nest(draft) => draft,
            Entry::Done(_) => unreachable!("only nests make requests"),
        }
    }
}
