//! Gives each carry a home, and hands it from one step to the next without copying it.
//!
//! The body is fused with two buffers for each carry: the one it reads, and the one it writes.
//! Then, in order of preference, the next value
//!
//! 1. is another carry as it stands, and takes over its buffer;
//! 2. overwrites a carry that nothing reads any more;
//! 3. is small, and is copied at the end of the step, which in registers costs nothing;
//! 4. keeps its own buffer, and a buffer that has become free takes its part in the next step.
//!
//! Buffers that trade places form a ring, and share one array: at step `t`, the buffer at position
//! `p` of a ring of `n` is slot `(t + p) % n`. A carry that is in no ring, and whose result is to
//! replace its operand, stays in that place throughout.

use rlx_ir::{Graph, Result, TensorType, Value};
use rustc_hash::FxHashMap;

use crate::lowering::{Lowering, Scope};
use crate::memory::{Place, staggered};
use crate::nest::{Affine, Nest, Var};
use crate::schedule::BufferId;
use crate::step::Step;
use crate::target::Machine;

/// Slots start on a cache line. One more line lies at each end of a ring, so that a stencil which
/// reads a little past a slot needs no mask.
const SLOT_ALIGNMENT: usize = 64;
/// More than the elements that a ring adds to each slot.
const RING_OVERHEAD: usize = 1024;

pub(super) struct Carries {
    all: Vec<Carry>,
    slots: FxHashMap<BufferId, Slot>,
}

struct Carry {
    ty: TensorType,
    current: Place,
    source: Source,
    /// Whether it is copied at the end of a step, if it cannot overwrite itself.
    is_copied: bool,
    /// The place of both its operand and its result, if that can stand for `current`.
    home: Option<Place>,
}

/// Where a carry's next value is at the end of a step.
enum Source {
    /// In the buffer that the body read this carry from.
    Carry(usize),
    /// In a buffer of its own.
    Fresh(Place),
}

/// A buffer's part in a ring.
struct Slot {
    ring: BufferId,
    position: usize,
    count: usize,
    elements: usize,
    margin: usize,
}

impl Slot {
    fn start(&self, step: &Affine) -> Affine {
        (step.clone() + self.position as i64).remainder(self.count as i64) * self.elements as i64
            + self.margin as i64
    }
}

impl Carries {
    /// `now` and `next` are the carries among the inputs and the outputs of `body`. Those of up to
    /// `most_copied` elements count as small.
    pub fn new(
        lowering: &mut Lowering<'_>,
        body: &Graph,
        now: &[Value],
        next: &[Value],
        most_copied: usize,
    ) -> Carries {
        let may_have_no_ring = |lowering: &Lowering<'_>, ty: &TensorType| {
            let ring = (ty.elements() + RING_OVERHEAD).saturating_mul(now.len() + 1);
            matches!(lowering.machine, Machine::Gpu(_))
                && !lowering.can_hold(&TensorType::new(ty.dtype, [ring]))
        };
        let mut all: Vec<Carry> = Vec::new();
        let mut unclaimed: FxHashMap<Value, usize> = now.iter().copied().zip(0..).collect();
        for (&own, value) in now.iter().zip(next) {
            let ty = body.ty(own).clone();
            let is_copied = ty.elements() <= most_copied || may_have_no_ring(lowering, &ty);
            let may_pass = *value == own || !is_copied;
            let source = match may_pass.then(|| unclaimed.remove(value)).flatten() {
                Some(other) => Source::Carry(other),
                None => Source::Fresh(lowering.memory.temporary(&ty)),
            };
            all.push(Carry {
                current: lowering.memory.temporary(&ty),
                ty,
                source,
                is_copied,
                home: None,
            });
        }
        let carries = Carries { all, slots: FxHashMap::default() };
        let places = carries.next().into_iter().flatten().chain(carries.current());
        lowering.carried.extend(places.map(|place| place.buffer));
        carries
    }

    /// Notes which carries come from the very place that they go to.
    pub fn between(mut self, from: &[Place], to: &[Place]) -> Carries {
        for (carry, (from, to)) in self.all.iter_mut().zip(from.iter().zip(to)) {
            carry.home = (from == to && to.is_contiguous(&carry.ty.shape)).then(|| to.clone());
        }
        self
    }

    /// Where the body reads the carries.
    pub fn current(&self) -> Vec<Place> {
        self.all.iter().map(|carry| carry.current.clone()).collect()
    }

    /// Where the body writes those that it has to.
    pub fn next(&self) -> Vec<Option<Place>> {
        let place = |carry: &Carry| {
            if let Source::Fresh(place) = &carry.source { Some(place.clone()) } else { None }
        };
        self.all.iter().map(place).collect()
    }

    /// Rewrites the fused `body`, and the `test` that also reads the carries, so that each step
    /// reads what the step before it wrote.
    pub fn hand_over(
        &mut self,
        lowering: &mut Lowering<'_>,
        body: &mut Vec<Step>,
        test: &mut [Step],
        counter: Var,
        scope: Scope,
    ) -> Result<()> {
        let renamed = self.overwrite_in_place(body);
        let mut copies = Vec::new();
        for (position, carry) in self.all.iter_mut().enumerate().filter(|(_, c)| c.is_copied) {
            if let Source::Fresh(next) =
                std::mem::replace(&mut carry.source, Source::Carry(position))
            {
                copies.push((carry.ty.clone(), next, carry.current.clone()));
            }
        }
        body.extend(lowering.copy(&copies, scope)?);
        self.form_rings(lowering);
        let mut homes = FxHashMap::default();
        // A GPU's kernel cannot read back what it has stored for its caller.
        let is_cpu = matches!(lowering.machine, Machine::Cpu(_));
        for carry in self.all.iter_mut().filter(|c| !self.slots.contains_key(&c.current.buffer)) {
            if let Some(home) = carry.home.take().filter(|_| is_cpu) {
                homes.insert(std::mem::replace(&mut carry.current, home.clone()).buffer, home);
            }
        }

        for step in body.iter_mut().chain(test) {
            for (buffer, index) in step.accesses_mut() {
                *buffer = renamed.get(buffer).copied().unwrap_or(*buffer);
                if let Some(slot) = self.slots.get(buffer) {
                    (*buffer, *index) = (slot.ring, index.clone() + slot.start(&counter.into()));
                } else if let Some(home) = homes.get(buffer) {
                    (*buffer, *index) = (home.buffer, index.clone() + home.start.clone());
                }
            }
            step.nests_mut().into_iter().for_each(Nest::drop_copies_onto_themselves);
        }
        body.retain(|step| !matches!(step, Step::Nest(nest, _) if nest.writes.is_empty()));
        Ok(())
    }

    /// Puts the carries where the first step reads them.
    pub fn load(
        &self,
        lowering: &mut Lowering<'_>,
        from: &[Place],
        scope: Scope,
    ) -> Result<Vec<Step>> {
        let copy = |(c, from): (&Carry, &Place)| {
            (c.ty.clone(), from.clone(), self.place(c, &Affine::default()))
        };
        lowering.copy(&self.all.iter().zip(from).map(copy).collect::<Vec<_>>(), scope)
    }

    /// Takes the carries from where so many steps left them.
    pub fn unload(
        &self,
        lowering: &mut Lowering<'_>,
        steps: Affine,
        to: &[Place],
        scope: Scope,
    ) -> Result<Vec<Step>> {
        let copy = |(c, to): (&Carry, &Place)| (c.ty.clone(), self.place(c, &steps), to.clone());
        lowering.copy(&self.all.iter().zip(to).map(copy).collect::<Vec<_>>(), scope)
    }

    fn place(&self, carry: &Carry, step: &Affine) -> Place {
        match self.slots.get(&carry.current.buffer) {
            Some(slot) => {
                Place { buffer: slot.ring, start: slot.start(step), ..carry.current.clone() }
            }
            None => carry.current.clone(),
        }
    }

    /// Which carries have a buffer that some next value is already in.
    fn claimed(&self) -> Vec<bool> {
        let mut claimed = vec![false; self.all.len()];
        for carry in &self.all {
            if let Source::Carry(other) = carry.source {
                claimed[other] = true;
            }
        }
        claimed
    }

    /// Gives the buffers that stand for others.
    fn overwrite_in_place(&mut self, body: &[Step]) -> FxHashMap<BufferId, BufferId> {
        let (mut first_write, mut last_read) = (FxHashMap::default(), FxHashMap::default());
        for (position, step) in body.iter().enumerate() {
            last_read.extend(step.reads().into_iter().map(|buffer| (buffer, position)));
            for buffer in step.written() {
                first_write.entry(buffer).or_insert(position);
            }
        }
        let can_overwrite =
            |new: BufferId, old: BufferId| match (first_write.get(&new), last_read.get(&old)) {
                (Some(write), Some(read)) if read == write => match &body[*write] {
                    Step::Nest(nest, _) => {
                        nest.written().filter(|write| write.0 == new).all(|write| {
                            nest.reads().filter(|read| read.0 == old).all(|read| read.1 == write.1)
                        })
                    }
                    _ => false,
                },
                (Some(write), Some(read)) => read < write,
                _ => true,
            };
        let (mut claimed, mut renamed) = (self.claimed(), FxHashMap::default());
        for own in 0..self.all.len() {
            let Source::Fresh(next) = &self.all[own].source else { continue };
            let ty = &self.all[own].ty;
            let others = if self.all[own].is_copied { 0..0 } else { 0..self.all.len() };
            let is_free = |&other: &usize| {
                !claimed[other]
                    && self.all[other].ty == *ty
                    && can_overwrite(next.buffer, self.all[other].current.buffer)
            };
            if let Some(other) = [own].into_iter().chain(others).find(is_free) {
                renamed.insert(next.buffer, self.all[other].current.buffer);
                (claimed[other], self.all[own].source) = (true, Source::Carry(other));
            }
        }
        renamed
    }

    /// Following sources from a carry leads back to it, or ends at a fresh buffer. A chain of the
    /// second kind starts at a carry whose buffer nothing claims, which closes it to a ring.
    fn form_rings(&mut self, lowering: &mut Lowering<'_>) {
        let claimed = self.claimed();
        let mut starts: Vec<usize> = (0..self.all.len()).collect();
        starts.sort_by_key(|&carry| claimed[carry]);
        let mut visited = vec![false; self.all.len()];
        for start in starts {
            let (mut members, mut carry) = (Vec::new(), start);
            while !std::mem::replace(&mut visited[carry], true) {
                members.push(self.all[carry].current.buffer);
                match &self.all[carry].source {
                    Source::Carry(other) => carry = *other,
                    Source::Fresh(place) => members.push(place.buffer),
                }
            }
            if members.len() > 1 {
                let (ty, count) = (&self.all[start].ty, members.len());
                let elements =
                    staggered(ty.bytes()).next_multiple_of(SLOT_ALIGNMENT) / ty.dtype.size();
                let margin = SLOT_ALIGNMENT / ty.dtype.size();
                let ring = lowering
                    .memory
                    .temporary(&TensorType::new(ty.dtype, [count * elements + 2 * margin]))
                    .buffer;
                let slot =
                    |(position, member)| (member, Slot { ring, position, count, elements, margin });
                self.slots.extend(members.into_iter().enumerate().map(slot));
            }
        }
    }
}
