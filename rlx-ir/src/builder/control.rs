//! Builds loops and branches from closures. What a closure captures becomes an operand.

use std::sync::Arc;

use super::{Builder, Frame, Origin};
use crate::limits::check_nesting;
use crate::wording::counted;
use crate::{
    Direction, Error, If, Name, Op, Port, Result, Scan, ScanInputs, ScanOutputs, TensorType, Value,
    While,
};

impl Builder {
    /// Runs `body` on each index of the leading axis of `per_step`, from 0 up.
    ///
    /// The closure gets the carries and one slice of each per-step input.
    pub fn scan(
        &mut self,
        carries: &[Value],
        per_step: &[Value],
        body: impl FnOnce(&mut Builder, &[Value], &[Value]) -> Result<ScanOutputs<Value>>,
    ) -> Result<ScanOutputs<Value>> {
        let types = self.operand_types("scan", per_step)?;
        let Some(&length) = types.first().and_then(|ty| ty.shape.first()) else {
            let problem = "expected a per-step input with a leading axis, to count the steps\n  \
                           help: `scan_with` takes the number of steps";
            return Err(self.refusal("scan", problem.into()));
        };
        self.scan_with(length, Direction::Forward, carries, per_step, body)
    }

    /// As [`scan`](Builder::scan), with a stated length and direction. `per_step` may be empty.
    pub fn scan_with(
        &mut self,
        length: usize,
        direction: Direction,
        carries: &[Value],
        per_step: &[Value],
        body: impl FnOnce(&mut Builder, &[Value], &[Value]) -> Result<ScanOutputs<Value>>,
    ) -> Result<ScanOutputs<Value>> {
        self.try_scan(length, direction, carries, per_step, body)
    }

    /// As [`scan_with`](Builder::scan_with), for a closure with an error type of its own.
    pub fn try_scan<E: From<Error>>(
        &mut self,
        length: usize,
        direction: Direction,
        carries: &[Value],
        per_step: &[Value],
        body: impl FnOnce(&mut Builder, &[Value], &[Value]) -> Result<ScanOutputs<Value>, E>,
    ) -> Result<ScanOutputs<Value>, E> {
        let mut types = self.owned_types("scan", carries)?;
        types.extend(self.step_types(length, per_step)?);
        let mut given = 0;
        let frame = self.nested("scan", types, |builder, inputs| {
            let (carries, slices) = inputs.split_at(carries.len());
            let outputs = body(builder, carries, slices)?;
            given = outputs.carries.len();
            Ok::<_, E>(outputs.flatten())
        })?;
        if given != carries.len() {
            let problem =
                format!("the body takes {}, and gives {given}", counted(carries.len(), "carry"));
            return Err(self.refusal("scan", problem).into());
        }
        let constants = Frame::captures(&[&frame]);
        let body = Arc::new(frame.into_graph(self, &constants));
        let scan =
            Scan { body, length, direction, constants: constants.len(), carries: carries.len() };
        let operands = ScanInputs { constants, carries: carries.into(), per_step: per_step.into() };
        let results = self.push(Op::Scan(scan.clone()), &operands.flatten())?;
        Ok(scan.outputs(&results))
    }

    /// Replaces the carries with the results of `body` while `condition` gives true for them.
    pub fn while_loop(
        &mut self,
        carries: &[Value],
        condition: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
        body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        self.try_while(carries, condition, body)
    }

    /// As [`while_loop`](Builder::while_loop), for closures with an error type of their own.
    pub fn try_while<E: From<Error>>(
        &mut self,
        carries: &[Value],
        condition: impl FnOnce(&mut Builder, &[Value]) -> Result<Value, E>,
        body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let types = self.owned_types("while", carries)?;
        let condition = self.nested("while", types.clone(), |builder, carries| {
            condition(builder, carries).map(|answer| vec![answer])
        })?;
        let body = self.nested("while", types, body)?;
        let constants = Frame::captures(&[&condition, &body]);
        let repeat = While {
            condition: Arc::new(condition.into_graph(self, &constants)),
            body: Arc::new(body.into_graph(self, &constants)),
            constants: constants.len(),
        };
        Ok(self.push(Op::While(repeat), &[&constants, carries].concat())?)
    }

    /// The results of one branch, chosen by a bool scalar.
    pub fn if_else(
        &mut self,
        condition: Value,
        then_branch: impl FnOnce(&mut Builder) -> Result<Vec<Value>>,
        else_branch: impl FnOnce(&mut Builder) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        self.try_if(condition, then_branch, else_branch)
    }

    /// As [`if_else`](Builder::if_else), for closures with an error type of their own.
    pub fn try_if<E: From<Error>>(
        &mut self,
        condition: Value,
        then_branch: impl FnOnce(&mut Builder) -> Result<Vec<Value>, E>,
        else_branch: impl FnOnce(&mut Builder) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let then_frame = self.nested("if", Vec::new(), |builder, _| then_branch(builder))?;
        let else_frame = self.nested("if", Vec::new(), |builder, _| else_branch(builder))?;
        let arguments = Frame::captures(&[&then_frame, &else_frame]);
        let branch = If {
            then_branch: Arc::new(then_frame.into_graph(self, &arguments)),
            else_branch: Arc::new(else_frame.into_graph(self, &arguments)),
        };
        Ok(self.push(Op::If(branch), &[&[condition], &arguments[..]].concat())?)
    }

    /// Runs `build` in a new frame with inputs of these types, and closes the frame even if it fails.
    fn nested<E: From<Error>>(
        &mut self,
        op: &'static str,
        types: Vec<TensorType>,
        build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>, E>,
    ) -> Result<Frame, E> {
        self.placed(op, check_nesting(self.depth + 1))?;
        let (first_node, outer_size, outer_name) = (self.nodes.len(), self.size, self.name.clone());
        let inputs: Vec<Value> =
            types.into_iter().map(|ty| self.define(ty, Origin::Input)).collect();

        self.depth += 1;
        let built = build(self, &inputs);
        self.depth -= 1;
        (self.size, self.name) = (outer_size, outer_name);

        let outputs = built.and_then(|outputs| {
            self.operand_types(op, &outputs)?;
            Ok(outputs)
        });
        let nodes = self.nodes.split_off(first_node);
        for value in inputs.iter().chain(nodes.iter().flat_map(|node| &node.results)) {
            self.slots[value.index()].origin = Origin::Closed;
        }
        Ok(Frame::new(unnamed_ports(inputs), nodes, unnamed_ports(outputs?)))
    }

    fn owned_types(&self, op: &'static str, values: &[Value]) -> Result<Vec<TensorType>> {
        Ok(self.operand_types(op, values)?.into_iter().cloned().collect())
    }

    /// The type of one slice of each per-step input.
    fn step_types(&self, length: usize, per_step: &[Value]) -> Result<Vec<TensorType>> {
        let mut types = self.owned_types("scan", per_step)?;
        for (position, ty) in types.iter_mut().enumerate() {
            if ty.shape.first() != Some(&length) {
                let problem = format!(
                    "expected {} in per-step input {position}, found {ty}",
                    counted(length, "step")
                );
                return Err(self.refusal("scan", problem));
            }
            ty.shape.remove(0);
        }
        Ok(types)
    }
}

fn unnamed_ports(values: Vec<Value>) -> Vec<Port> {
    values.into_iter().map(|value| Port { name: Name::default(), value }).collect()
}
