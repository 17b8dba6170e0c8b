//! Bands on a GPU: a team for each row, which keeps the row in its registers or its shared memory.

use rlx_ir::Result;

use super::find::Run;
use super::{Band, Homes};
use crate::launch::ops_label;
use crate::loops::{Outline, gpu_launch_cycles};
use crate::lowering::{Lowering, Scope};
use crate::nest::{Nest, Write, points};
use crate::schedule::BufferId;
use crate::step::Step;
use crate::tuning::LoopForm;

impl Lowering<'_> {
    /// One kernel for a run, if a team has room for a row and that beats a launch for each nest.
    pub(super) fn team_for_each_row(&mut self, run: &Run, nests: &[&Nest]) -> Result<Option<Step>> {
        let Some(mirrored) = self.mirrored(run, nests) else { return Ok(None) };
        let (outer, row) = (self.outer_axes(run), self.vars.fresh(run.radices[1]));
        let outline = Outline {
            title: ops_label(nests.iter().flat_map(|nest| nest.ops.iter().copied())),
            form: LoopForm::Rows,
            lanes: [&outer[..], &[row]].concat(),
            while_steps: 0,
        };
        let band = Band { outer: &outer, first: row.into(), len: 1 };
        let build = |this: &mut Self, _| Ok(this.row_steps(run, nests, &band, &mirrored));
        let most_iterations = self.gpu().thread_iterations as f64;
        let planned = self.one_kernel(outline, build)?;
        let Some(planned) = planned.filter(|planned| planned.iterations <= most_iterations) else {
            return Ok(None);
        };
        let together = [planned.into_step()];
        let apart: Vec<Step> =
            nests.iter().flat_map(|&nest| self.tile(nest.clone(), Scope::Launches)).collect();
        let cycles =
            |&is_one: &bool| gpu_launch_cycles(if is_one { &together } else { &apart }, self.gpu());
        let is_one = self.dice.choose([true, false], cycles) == Some(true);
        Ok(together.into_iter().find(|_| is_one))
    }

    /// The buffers that pass from nest to nest and are also wanted afterwards. A team cannot read back
    /// what it has stored, so it keeps a copy of those, which one nest must write in full.
    fn mirrored(&self, run: &Run, nests: &[&Nest]) -> Option<Vec<BufferId>> {
        let mut mirrored = Vec::new();
        for (position, nest) in nests.iter().enumerate() {
            for (buffer, _) in nest.written().filter(|write| !run.private.contains(&write.0)) {
                let is_read_by =
                    |nests: &[&Nest]| nests.iter().flat_map(|n| n.reads()).any(|r| r.0 == buffer);
                let writes = nests.iter().flat_map(|nest| nest.written()).filter(|w| w.0 == buffer);
                let is_whole =
                    writes.count() == 1 && points(&nest.axes) == self.memory.elements(buffer);
                let is_passed_on = is_read_by(&nests[position + 1..]);
                if is_read_by(&nests[..=position]) || (is_passed_on && !is_whole) {
                    return None;
                }
                mirrored.extend(is_passed_on.then_some(buffer));
            }
        }
        Some(mirrored)
    }

    fn row_steps(
        &mut self,
        run: &Run,
        nests: &[&Nest],
        band: &Band<'_>,
        mirrored: &[BufferId],
    ) -> Vec<Step> {
        let mut homes: Homes =
            run.private.iter().map(|&buffer| (buffer, self.band_of(buffer, run, band))).collect();
        let mut steps = Vec::new();
        for (position, &whole) in nests.iter().enumerate() {
            let (mut nest, mut copies) = (whole.clone(), Homes::default());
            for write in whole.writes.iter().filter(|write| mirrored.contains(&write.buffer)) {
                let (buffer, index) = (
                    self.band_of(write.buffer, run, band),
                    write.index.without(&run.axes[position]),
                );
                nest.writes.push(Write { buffer, index, ..write.clone() });
                copies.insert(write.buffer, buffer);
            }
            steps.extend(self.band_steps(nest, (run, position), band, &homes));
            homes.extend(copies);
        }
        steps
    }
}
