//! Makes one kernel of a loop or a branch, and launches it again where one launch would run too long.
//!
//!     scan(h; x[100000])   =>   repeat 6 { kernel: scan(state; x[16000]) }; kernel: scan(state; x[4000])
//!     while(h)             =>   while (kernel: up to 16000 steps, and whether it took them all) {}

use rlx_ir::{DType, Direction, Result, Scan, TensorType, While};
use rlx_opt::Lanes;

use super::kernel::{Outline, Planned};
use super::{PlacedNode, PlacedScan, title};
use crate::lowering::{Lowering, Scope};
use crate::memory::Place;
use crate::nest::Affine;
use crate::step::{Step, TYPICAL_STEPS};
use crate::tuning::LoopForm;

/// The longest that a bounded launch is estimated to take: 10 ms on a fast GPU, which leaves a slow
/// one far below the two seconds after which systems reset it.
const MOST_CYCLES: f64 = (1 << 24) as f64;
/// With no watchdog a scan may take about a second in one launch, which cannot be cancelled midway.
const MOST_UNWATCHED_CYCLES: f64 = (1u64 << 31) as f64;
/// A shorter kernel also has a start and an end, so it aims a little below what fits.
const HEADROOM: f64 = 0.95;

impl Lowering<'_> {
    pub(super) fn scan_kernels(
        &mut self,
        placed: PlacedScan<'_>,
        form: LoopForm,
    ) -> Result<Option<Vec<Step>>> {
        let Some(whole) = self.scan_kernel(placed, form)? else { return Ok(None) };
        let is_cancellable =
            !self.gpu().has_watchdog && whole.teams.cycles <= MOST_UNWATCHED_CYCLES;
        if is_cancellable || self.excess(&whole) <= 1.0 {
            return Ok(Some(vec![whole.into_step()]));
        }
        let (scan, name) = (placed.scan, placed.name);
        let carries = scan.inputs(placed.operands).carries;
        // Every team reads a carry that has no lane, so a launch cannot write where it reads.
        let (mut state, mut copies) = (Vec::new(), Vec::new());
        for (carry, first) in
            scan.inputs(&scan.body.input_values()).carries.into_iter().zip(carries)
        {
            let ty = scan.body.ty(carry);
            let both = TensorType::new(ty.dtype, [&[2], &ty.shape[..]].concat());
            if !self.can_hold(&both) {
                return Ok(None);
            }
            let place = self.memory.temporary(&both);
            copies.push((ty.clone(), first, place.row(Affine::default())));
            state.push(place);
        }

        let mut counter = self.vars.fresh(1);
        let first_try = self.shortened(scan.length, &whole);
        let longest = self.longest_that_fits(first_try, |lowering, steps| {
            counter = lowering.vars.fresh((scan.length - 1) / steps);
            lowering.block_kernel(
                placed,
                &state,
                Block { number: counter.into(), steps, len: steps },
                form,
            )
        })?;
        let Some((steps, repeated)) = longest else { return Ok(None) };
        let number = Affine::constant(counter.extent as i64);
        let last = Block { number, steps, len: scan.length - counter.extent * steps };
        let last = self.block_kernel(placed, &state, last, form)?;
        let Some(last) = last.filter(|last| self.excess(last) <= 1.0) else { return Ok(None) };

        let mut all = self.copy(&copies, Scope::Launches)?;
        all.push(Step::Repeat { name: name.clone(), counter, body: vec![repeated.into_step()] });
        all.push(last.into_step());
        Ok(Some(all))
    }

    /// The kernel for one block of a scan's steps. The last gives the scan's own carries.
    fn block_kernel(
        &mut self,
        placed: PlacedScan<'_>,
        state: &[Place],
        Block { number, steps, len }: Block,
        form: LoopForm,
    ) -> Result<Option<Planned>> {
        let (scan, done) = (placed.scan, number.clone() * steps as i64);
        let (mut operands, mut results) =
            (scan.inputs(placed.operands), scan.outputs(placed.results));
        let slots =
            |number: Affine| state.iter().map(|both| both.row(number.remainder(2))).collect();
        operands.carries = slots(number.clone());
        if done.as_constant() != Some((scan.length - len) as i64) {
            results.carries = slots(number + 1);
        }
        let first = match scan.direction {
            Direction::Forward => done,
            Direction::Reverse => done * -1 + (scan.length - len) as i64,
        };
        for place in operands.per_step.iter_mut().chain(&mut results.per_step) {
            *place = place.starting_at(0, first.clone());
        }
        let scan = &Scan { length: len, ..scan.clone() };
        let (operands, results) = (&operands.flatten(), &results.flatten());
        self.scan_kernel(PlacedScan { scan, operands, results, ..placed }, form)
    }

    fn scan_kernel(&mut self, placed: PlacedScan<'_>, form: LoopForm) -> Result<Option<Planned>> {
        let lanes = Lanes::of(placed.scan);
        let is_whole = form == LoopForm::Serial;
        let (axes, windows) =
            if is_whole { Default::default() } else { self.deal_lanes(placed, &lanes) };
        let outline =
            Outline { title: title("scan", placed.name), form, lanes: axes, while_steps: 0 };
        self.one_kernel(outline, |lowering, scope| {
            lowering.tile_steps(placed, &lanes, &windows, true, scope)
        })
    }

    /// The results hold the carries between launches, which is safe since there is one team.
    pub(super) fn while_kernels(
        &mut self,
        placed: PlacedNode<'_>,
        repeat: &While,

        form: LoopForm,
    ) -> Result<Option<Vec<Step>>> {
        let PlacedNode { node, operands, results } = placed;
        let operands = repeat.inputs(operands);
        let goes_on = self.memory.temporary(&TensorType::new(DType::Bool, []));
        let inputs = [&operands.constants, results].concat();
        let outputs = [results, std::slice::from_ref(&goes_on)].concat();
        let most = self.gpu().thread_iterations.min(MOST_CYCLES as usize);
        let longest = self.longest_that_fits(most, |lowering, while_steps| {
            let graph = rlx_opt::first_steps(repeat, while_steps)?;
            let title = format!("{}, up to {while_steps} steps", title("while", &node.name));
            lowering.one_kernel(
                Outline { title, form, lanes: Vec::new(), while_steps },
                |own, scope| own.in_place_of(&graph, &inputs, &outputs, scope),
            )
        })?;
        let Some((steps, mut kernel)) = longest else { return Ok(None) };
        let share = TYPICAL_STEPS / steps as f64;
        kernel.teams.cycles *= share;
        kernel.teams.effort = kernel.teams.effort.times(share);

        let types =
            repeat.body.output_values().into_iter().map(|next| repeat.body.ty(next).clone());
        let places = operands.carries.into_iter().zip(results.iter().cloned());
        let copies: Vec<_> = types.zip(places).map(|(ty, (from, to))| (ty, from, to)).collect();
        let mut all = self.copy(&copies, Scope::Launches)?;
        all.push(Step::While {
            name: node.name.clone(),
            counter: self.vars.fresh(1),
            test: vec![kernel.into_step()],
            condition: goes_on.buffer,
            body: Vec::new(),
        });
        Ok(Some(all))
    }

    pub(super) fn branch_kernel(
        &mut self,
        placed: PlacedNode<'_>,
        form: LoopForm,
    ) -> Result<Option<Vec<Step>>> {
        let outline = Outline {
            title: title("if", &placed.node.name),
            form,
            lanes: Vec::new(),
            while_steps: 0,
        };
        let kernel = self.one_kernel(outline, |own, scope| own.branch(placed, scope))?;
        Ok(kernel
            .filter(|kernel| self.excess(kernel) <= 1.0)
            .map(|kernel| vec![kernel.into_step()]))
    }

    /// The kernel of about the most steps that one launch may take, and their number.
    fn longest_that_fits(
        &mut self,
        mut steps: usize,
        mut kernel_of: impl FnMut(&mut Self, usize) -> Result<Option<Planned>>,
    ) -> Result<Option<(usize, Planned)>> {
        while steps > 0
            && let Some(kernel) = kernel_of(self, steps)?
        {
            if self.excess(&kernel) <= 1.0 {
                return Ok(Some((steps, kernel)));
            }
            steps = self.shortened(steps, &kernel);
        }
        Ok(None)
    }

    fn shortened(&self, steps: usize, too_long: &Planned) -> usize {
        (steps as f64 * HEADROOM / self.excess(too_long)) as usize
    }

    /// How many times over a kernel takes what one launch may.
    fn excess(&self, kernel: &Planned) -> f64 {
        let by_iterations = kernel.iterations / self.gpu().thread_iterations as f64;
        by_iterations.max(kernel.teams.cycles / MOST_CYCLES)
    }
}

/// The first `len` steps of the block with this number, where blocks have `steps` steps.
struct Block {
    number: Affine,
    steps: usize,
    len: usize,
}
