//! A loop or branch as written: the steps of its body, inside the control flow that it names.

use rlx_ir::{DType, Direction, Graph, Op, Result, TensorType, While};

use super::carries::Carries;
use super::{PlacedNode, PlacedScan};
use crate::fuse::REGISTER_ELEMENTS;
use crate::lowering::{Lowering, Scope};
use crate::memory::Place;
use crate::nest::{Affine, Var};
use crate::step::Step;
use crate::target::Machine;

/// The extent of a `While`'s counter, which is more steps than can ever run.
const UNBOUNDED: usize = 1 << 62;

impl Lowering<'_> {
    pub(super) fn step_by_step(
        &mut self,
        placed: PlacedNode<'_>,
        scope: Scope,
    ) -> Result<Vec<Step>> {
        match &placed.node.op {
            Op::Scan(scan) => self.scan_steps(placed.as_scan(scan), scope),
            Op::While(repeat) => self.while_steps(placed, repeat, scope),
            other => unreachable!("{} is not a loop", other.name()),
        }
    }

    pub(super) fn scan_steps(&mut self, placed: PlacedScan<'_>, scope: Scope) -> Result<Vec<Step>> {
        let (scan, body) = (placed.scan, &*placed.scan.body);
        let (operands, results) = (scan.inputs(placed.operands), scan.outputs(placed.results));
        let counter = self.vars.fresh(scan.length);
        let row = match scan.direction {
            Direction::Forward => Affine::from(counter),
            Direction::Reverse => Affine::from(counter) * -1 + (scan.length as i64 - 1),
        };
        let now = scan.inputs(&body.input_values()).carries;
        let next = scan.outputs(&body.output_values()).carries;
        // On a GPU a copy takes a launch or a barrier, unless it is between one thread's registers.
        let most_copied = match (self.machine, scope) {
            (Machine::Cpu(_), _) | (_, Scope::Lane) => REGISTER_ELEMENTS,
            (_, Scope::Kernel) => 1,
            _ => 0,
        };
        let mut carries = Carries::new(self, body, &now, &next, most_copied)
            .between(&operands.carries, &results.carries);

        let mut inputs = operands.constants;
        inputs.extend(carries.current());
        inputs.extend(operands.per_step.iter().map(|place| place.row(row.clone())));
        let mut outputs = carries.next();
        outputs.extend(results.per_step.iter().map(|place| Some(place.row(row.clone()))));
        let mut steps =
            if scan.length == 0 { Vec::new() } else { self.fuse(body, &inputs, &outputs, scope)? };
        carries.hand_over(self, &mut steps, &mut [], counter, scope)?;

        let mut all = carries.load(self, &operands.carries, scope)?;
        if scan.length > 0 {
            all.push(Step::Repeat { name: placed.name.clone(), counter, body: steps });
        }
        all.extend(carries.unload(
            self,
            Affine::constant(scan.length as i64),
            &results.carries,
            scope,
        )?);
        Ok(all)
    }

    fn while_steps(
        &mut self,
        placed: PlacedNode<'_>,
        repeat: &While,
        scope: Scope,
    ) -> Result<Vec<Step>> {
        let PlacedNode { node, operands, results } = placed;
        let (operands, graph) = (repeat.inputs(operands), &*repeat.body);
        let counter = self.vars.fresh(UNBOUNDED);
        let now = repeat.inputs(&graph.input_values()).carries;
        // A ring follows the counter, which on a GPU could wrap around.
        let is_cpu = matches!(self.machine, Machine::Cpu(_));
        let most_copied = if is_cpu { REGISTER_ELEMENTS } else { usize::MAX };
        let mut carries = Carries::new(self, graph, &now, &graph.output_values(), most_copied)
            .between(&operands.carries, results);
        let condition = self.memory.temporary(&TensorType::new(DType::Bool, []));

        let inputs = [operands.constants, carries.current()].concat();
        let mut test = self.fuse(&repeat.condition, &inputs, &[Some(condition.clone())], scope)?;
        let mut body = self.fuse(graph, &inputs, &carries.next(), scope)?;
        carries.hand_over(self, &mut body, &mut test, counter, scope)?;

        let mut all = carries.load(self, &operands.carries, scope)?;
        all.push(Step::While {
            name: node.name.clone(),
            counter,
            test,
            condition: condition.buffer,
            body,
        });
        all.extend(carries.unload(self, counter.into(), results, scope)?);
        Ok(all)
    }

    pub(super) fn branch(&mut self, placed: PlacedNode<'_>, scope: Scope) -> Result<Vec<Step>> {
        let PlacedNode { node, operands, results } = placed;
        let ty = TensorType::new(DType::Bool, []);
        let condition = self.memory.temporary(&ty);
        let mut steps = self.copy(&[(ty, operands[0].clone(), condition.clone())], scope)?;
        let mut side = |graph: &Graph| self.side(graph, &operands[1..], results, scope);
        let (then_steps, else_steps) = (side(node.op.graphs()[0])?, side(node.op.graphs()[1])?);
        steps.push(Step::Branch {
            name: node.name.clone(),
            condition: condition.buffer,
            then_steps,
            else_steps,
        });
        Ok(steps)
    }

    /// One side of a branch. A result that replaces an operand is like a carry, for one step.
    fn side(
        &mut self,
        graph: &Graph,
        operands: &[Place],
        results: &[Place],
        scope: Scope,
    ) -> Result<Vec<Step>> {
        let replaces = |(result, place)| Some((operands.iter().position(|x| x == place)?, result));
        let pairs: Vec<(usize, usize)> = results.iter().enumerate().filter_map(replaces).collect();
        let values = |&(x, y): &(usize, usize)| (graph.inputs()[x].value, graph.outputs()[y].value);
        let (now, next): (Vec<_>, Vec<_>) = pairs.iter().map(values).unzip();
        let places: Vec<Place> = pairs.iter().map(|pair| results[pair.1].clone()).collect();
        let mut carries =
            Carries::new(self, graph, &now, &next, usize::MAX).between(&places, &places);

        let (mut inputs, mut outputs) =
            (operands.to_vec(), Vec::from_iter(results.iter().cloned().map(Some)));
        for (&(x, y), places) in pairs.iter().zip(carries.current().into_iter().zip(carries.next()))
        {
            (inputs[x], outputs[y]) = places;
        }
        let mut body = self.fuse(graph, &inputs, &outputs, scope)?;
        carries.hand_over(self, &mut body, &mut [], Var::default(), scope)?;
        let before = carries.load(self, &places, scope)?;
        Ok([before, body, carries.unload(self, Affine::default(), &places, scope)?].concat())
    }

    /// The steps that copy each value of a type from one place to another.
    pub(crate) fn copy(
        &mut self,
        copies: &[(TensorType, Place, Place)],
        scope: Scope,
    ) -> Result<Vec<Step>> {
        let mut builder = rlx_ir::Builder::new();
        let copies: Vec<_> = copies.iter().filter(|copy| copy.1 != copy.2).collect();
        let values = copies.iter().map(|copy| Ok(("", builder.input("", copy.0.clone())?)));
        let values = values.collect::<Result<Vec<_>>>()?;
        let (from, to): (Vec<_>, Vec<_>) =
            copies.iter().map(|copy| (copy.1.clone(), Some(copy.2.clone()))).unzip();
        self.fuse(&builder.finish(values)?, &from, &to, scope)
    }
}
