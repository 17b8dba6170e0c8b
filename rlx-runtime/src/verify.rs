//! Checks a plan against what its thunks declare.
//!
//! - No segment is larger than the target allows. Each slot is aligned, and within its segment.
//! - A slot that is used in place has the type of the tensor that it names.
//! - A launch matches its kernel's arguments and parameters, and names no slot twice.
//! - On a GPU, a launch names no more segments than there are bindings, and no function is called.
//! - On a CPU, no input, constant or output is in the arena, and there is no host op or library.
//! - The matrices of a library call lie within its slots, which are in the arena.
//! - A function's slots have the sizes in its signature, and it names a result only once.
//! - Nothing writes an input or a constant, and they are intact at the end, as are the outputs.
//! - A slot is written before it is read. In a loop, an earlier step may have written it.
//! - Once another slot has taken any of its bytes, a slot is never named again: not later, and not
//!   by the next step of a loop that began while it was alive.
//! - Host ops are not nested, and only they use what the host holds.

use std::collections::BTreeMap;
use std::ops::Range;

use rlx_ir::TensorType;
use rlx_kernel::{Counter, FunctionCall, Machine};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Address, Error, HostOpDesc, Launch, LibraryCall, Location, Plan, Result, Slot, Thunk};

impl Plan {
    /// Checks that slots are in bounds and never overlap while alive, that what is read has been
    /// written, and that launches match their kernels.
    pub fn verify(&self) -> Result<()> {
        let fits = |&bytes: &usize| (1..=self.target.largest_buffer).contains(&bytes);
        require(self.segments.iter().all(fits), || "a segment is empty or too large".into())?;

        let mut verifier = Verifier::new(self);
        let constants = self.constants.iter().map(|constant| &constant.slot);
        let given: Vec<&Slot> = self.inputs.iter().chain(constants).collect();
        let is_staged = given.iter().copied().chain(&self.outputs).any(|s| s.address().is_some());
        require(!(verifier.is_cpu() && is_staged), || "a CPU would stage a tensor".into())?;
        given.iter().try_for_each(|slot| verifier.write(slot))?;
        verifier.read_only = given.iter().map(|slot| slot.id).collect();
        verifier.list(&self.thunks)?;
        given.into_iter().chain(&self.outputs).try_for_each(|slot| verifier.read(slot))
    }
}

struct Verifier<'a> {
    plan: &'a Plan,
    /// By the start of each intact slot, its end and its id.
    occupants: BTreeMap<Address, (Address, usize)>,
    /// By id, the length of `mentions` when the slot was first named.
    first_named: FxHashMap<usize, usize>,
    mentions: Vec<&'a Slot>,
    overwritten: FxHashSet<usize>,
    read_only: FxHashSet<usize>,
    host_ops: Vec<&'a HostOpDesc>,
    open_loops: usize,
}

impl<'a> Verifier<'a> {
    fn new(plan: &'a Plan) -> Verifier<'a> {
        Verifier {
            plan,
            occupants: BTreeMap::new(),
            first_named: FxHashMap::default(),
            mentions: Vec::new(),
            overwritten: FxHashSet::default(),
            read_only: FxHashSet::default(),
            host_ops: Vec::new(),
            open_loops: 0,
        }
    }

    fn is_cpu(&self) -> bool {
        matches!(self.plan.target.machine, Machine::Cpu(_))
    }

    fn list(&mut self, thunks: &'a [Thunk]) -> Result<()> {
        thunks.iter().try_for_each(|thunk| self.thunk(thunk))
    }

    fn thunk(&mut self, thunk: &'a Thunk) -> Result<()> {
        let nests_host_op = |(_, nested): &(&str, &[Thunk])| {
            nested.iter().any(|inner| matches!(inner, Thunk::HostOp(_)))
        };
        require(!thunk.nested().iter().any(nests_host_op), || "a host op is nested".into())?;
        match thunk {
            Thunk::Launch(launch) => {
                self.signature(launch)?;
                self.bindings(launch)?;
                self.accesses(thunk)
            }
            Thunk::Library(call) => {
                require(!self.is_cpu(), || "a CPU would call a library".into())?;
                check_matrices(call)?;
                self.accesses(thunk)
            }
            Thunk::Function(call) => {
                require(self.is_cpu(), || "a GPU would call a function".into())?;
                check_function(call)?;
                self.accesses(thunk)
            }
            Thunk::HostOp(op) => {
                require(!self.is_cpu(), || "a CPU would have a host op".into())?;
                self.host_ops.push(op);
                self.accesses(thunk)
            }
            Thunk::Repeat { counter, body, .. } => self.repeated(*counter, |this| this.list(body)),
            Thunk::While { counter, test, condition, body, .. } => {
                self.repeated(*counter, |this| {
                    this.list(test)?;
                    this.condition(condition)?;
                    this.list(body)
                })
            }
            Thunk::Branch { condition, then_thunks, else_thunks, .. } => {
                self.condition(condition)?;
                self.list(then_thunks)?;
                self.list(else_thunks)
            }
        }
    }

    fn signature(&self, launch: &Launch) -> Result<()> {
        let (kernel, slots) = (&launch.kernel, &launch.slots);
        let ids: FxHashSet<usize> = slots.iter().map(|slot| slot.id).collect();
        let dtypes = kernel.arguments.iter().map(|argument| argument.dtype);
        let matches = dtypes.eq(slots.iter().map(|slot| slot.ty.dtype))
            && ids.len() == slots.len()
            && !slots.iter().any(|slot| matches!(slot.location, Location::Host { .. }))
            && launch.params.len() == kernel.params
            && launch.params.iter().all(|counter| counter.0 < self.plan.counters);
        require(matches, || format!("the launch of {} does not match its kernel", launch.label))
    }

    fn bindings(&self, launch: &Launch) -> Result<()> {
        let Machine::Gpu(gpu) = self.plan.target.machine else { return Ok(()) };
        let addresses = launch.slots.iter().filter_map(Slot::address);
        let segments: FxHashSet<_> = addresses.map(|address| address.segment).collect();
        require(segments.len() <= gpu.bindings, || {
            format!("{} needs {} of {} bindings", launch.label, segments.len(), gpu.bindings)
        })
    }

    /// Writes come first, so that one which takes the bytes of the same thunk's operand is caught.
    fn accesses(&mut self, thunk: &'a Thunk) -> Result<()> {
        let writes = thunk.writes();
        writes.iter().try_for_each(|slot| self.write(slot))?;
        thunk.reads().into_iter().chain(writes).try_for_each(|slot| self.read(slot))
    }

    fn condition(&mut self, slot: &'a Slot) -> Result<()> {
        let is_bool = slot.ty.dtype == rlx_ir::DType::Bool && slot.ty.elements() == 1;
        let is_held = matches!(slot.location, Location::Host { .. });
        require(is_bool && !is_held, || format!("{slot} cannot be a condition"))?;
        self.read(slot)
    }

    fn repeated(
        &mut self,
        counter: Counter,
        step: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        require(counter.0 < self.plan.counters, || "a loop has no counter".into())?;
        let start = self.mentions.len();
        self.open_loops += 1;
        step(self)?;
        self.open_loops -= 1;
        let from_outside = |slot: &&&Slot| self.first_named[&slot.id] < start;
        self.mentions[start..].iter().filter(from_outside).try_for_each(|slot| self.intact(slot))
    }

    fn write(&mut self, slot: &'a Slot) -> Result<()> {
        require(!self.read_only.contains(&slot.id), || format!("{slot} is read-only"))?;
        self.mention(slot)
    }

    fn read(&mut self, slot: &'a Slot) -> Result<()> {
        let is_written = self.first_named.contains_key(&slot.id)
            || self.open_loops > 0
            || slot.ty.bytes() == 0
            || matches!(slot.location, Location::Host { .. });
        require(is_written, || format!("{slot} is read before it is written"))?;
        self.mention(slot)
    }

    fn mention(&mut self, slot: &'a Slot) -> Result<()> {
        self.check_place(slot)?;
        self.intact(slot)?;
        let position = self.mentions.len();
        self.mentions.push(slot);
        if *self.first_named.entry(slot.id).or_insert(position) == position
            && let Some(range) = slot.range()
        {
            self.occupy(range, slot.id);
        }
        Ok(())
    }

    fn check_place(&self, slot: &Slot) -> Result<()> {
        let plan = self.plan;
        let actual = match slot.location {
            Location::Arena(_) => return slot.check_bounds(&plan.segments),
            Location::Input(position) => plan.inputs.get(position).map(|port| &port.ty),
            Location::Output(position) => plan.outputs.get(position).map(|port| &port.ty),
            Location::Constant(position) => {
                plan.constants.get(position).map(|constant| constant.tensor.ty())
            }
            Location::Host { op, result } => {
                self.host_ops.get(op).and_then(|op| op.results().get(result)).map(|held| &held.ty)
            }
        };
        let agrees =
            actual.is_some_and(|ty| ty.dtype == slot.ty.dtype && ty.bytes() == slot.ty.bytes());
        require(agrees, || format!("{slot} names no tensor of its type"))
    }

    fn intact(&self, slot: &Slot) -> Result<()> {
        require(!self.overwritten.contains(&slot.id), || {
            format!("{slot} is overwritten while alive")
        })
    }

    fn occupy(&mut self, range: Range<Address>, id: usize) {
        while let Some((&start, &(end, other))) = self.occupants.range(..range.end).next_back()
            && end > range.start
        {
            self.occupants.remove(&start);
            self.overwritten.insert(other);
        }
        self.occupants.insert(range.start, (range.end, id));
    }
}

fn check_matrices(call: &LibraryCall) -> Result<()> {
    let holds = |(slot, end): (&Slot, usize)| {
        slot.address().is_some() && slot.ty.dtype == call.product.dtype && end <= slot.ty.elements()
    };
    let slots = [&call.left, &call.right, &call.result];
    require(slots.into_iter().zip(call.product.ends()).all(holds), || {
        format!("the call to {} does not match its slots", call.library)
    })
}

fn check_function(call: &FunctionCall<Slot>) -> Result<()> {
    let size = |ty: &TensorType| (ty.dtype, ty.bytes());
    let agree = |slots: &[Slot], types: &[TensorType]| {
        slots.iter().map(|slot| size(&slot.ty)).eq(types.iter().map(size))
            && !slots.iter().any(|slot| matches!(slot.location, Location::Host { .. }))
    };
    let mut ids: FxHashSet<usize> = call.operands.iter().map(|slot| slot.id).collect();
    let matches = agree(&call.operands, &call.signature.operands)
        && agree(&call.results, &call.signature.results)
        && call.results.iter().all(|slot| ids.insert(slot.id));
    require(matches, || format!("the call of {:?} does not match its slots", call.op.name()))
}

fn require(condition: bool, problem: impl FnOnce() -> String) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::InvalidPlan(problem())) }
}
