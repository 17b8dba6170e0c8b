//! Turns loops and branches into basic blocks.
//!
//! A loop is a header, which ends in the test, and a latch, which jumps back to it. In memory the
//! latch comes first and falls into the header, so that each step takes one jump:
//!
//! ```text
//!         jmp header          left out if the latch is empty, as a For's usually is
//! latch:  a While's body, and any moves of the carries
//! header: a For's body, or a While's test
//!         jcc latch
//! ```
//!
//! An innermost loop works on copies of its carries and invariants. The allocator then weighs and
//! places them by the loop alone, whatever the pressure before and after it.

use std::ops::Range;

use regalloc2::{Block as Label, Operand, VReg};
use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Binary, Block, Carry, Scalar, Val};

use super::{Selector, Source, Value, table_entry};
use crate::x86::function::{Instruction, SINK_BYTES};
use crate::x86::invariants::{Home, Name};
use crate::x86::operation::{Address, Base, Condition};
use crate::x86::registers::View;

struct OpenLoop {
    header: Label,
    /// If the loop works on copies, the invariants as they were before it.
    originals: Option<Vec<(Name, Value)>>,
}

impl Selector<'_> {
    pub fn for_loop(&mut self, counter: Val, bounds: Range<Val>, carries: &[Carry], body: &Block) {
        let (start, end) = (self.get(bounds.start), self.get(bounds.end));
        let initial: Vec<Value> = carries.iter().map(|carry| self.get(carry.initial)).collect();
        let constant_bounds = start.signed_bits().zip(end.signed_bits());
        let skip = constant_bounds.is_none_or(|(start, end)| start >= end).then(|| {
            let is_empty = self.compare_scalars(CompareOp::Ge, start, end);
            let guard = self.branch(is_empty);
            self.function.begin(&[guard], true);
            let skip = self.jump(&initial);
            self.begin(guard);
            skip
        });

        let variables = carries.iter().map(|carry| carry.current).chain([counter]);
        let open = self.open_loop(&[&initial[..], &[start]].concat(), variables);
        let next = self.block_results(body);
        let count = self.get(counter);
        let count = self.binary(Binary::Add, count, Value::constant(Scalar::I64, 1));
        let end = self.get(bounds.end);
        let goes_on = self.compare_scalars(CompareOp::Lt, count, end);
        let test = self.branch(goes_on);
        let latch = self.begin(test);
        let last = self.close_loop(open, test, latch, &[&next[..], &[count]].concat(), &next);

        let results = carries.iter().map(|carry| carry.last);
        match skip {
            Some(skip) => {
                let done = self.jump(&last);
                self.join(&[skip, done], results);
            }
            None => self.values.extend(results.map(Name::Value).zip(last)),
        }
    }

    pub fn while_loop(&mut self, carries: &[Carry], test: &Block, body: &Block) {
        let initial: Vec<Value> = carries.iter().map(|carry| self.get(carry.initial)).collect();
        let open = self.open_loop(&initial, carries.iter().map(|carry| carry.current));
        let current: Vec<Value> = carries.iter().map(|carry| self.get(carry.current)).collect();
        self.statements(test);
        let goes_on = self.test(test.yields[0]);
        let test = self.branch(goes_on);
        let latch = self.begin(test);
        let next = self.block_results(body);
        let last = self.close_loop(open, test, latch, &next, &current);
        self.values.extend(carries.iter().map(|carry| Name::Value(carry.last)).zip(last));
    }

    pub fn if_else(&mut self, condition: Val, results: &[Val], then: &Block, otherwise: &Block) {
        let holds = self.test(condition);
        let test = self.branch(holds);
        let was_cold = self.cold;
        self.cold |= self.usage.is_rare(condition, otherwise);
        self.begin(test);
        if self.cold && !was_cold {
            // The allocator splits a value at the edges of cold code only if it finds no register
            // that is free there. After that, the cold block's needs cannot spill the hot part.
            self.function.push(Instruction::Clobber, &[]);
        }
        let yields = self.block_results(then);
        let then_end = self.jump(&yields);
        self.cold = was_cold;
        self.begin(test);
        let yields = self.block_results(otherwise);
        let else_end = self.jump(&yields);
        self.join(&[then_end, else_end], results.iter().copied());
    }

    pub fn poll(&mut self) {
        let address = self.register(table_entry(self.params, self.kernel.params));
        let flag = Source::Memory(Address::new(Base::Register(address), 0), 1);
        let flag = self.widen(Value::new(Scalar::U32, flag), DType::U8, Scalar::U32.into());
        let is_set = self.compare_scalars(CompareOp::Ne, flag, Value::constant(Scalar::U32, 0));
        let test = self.branch(is_set);
        self.function.begin(&[test], true);
        self.function.push(Instruction::Return, &[]);
        self.begin(test);
    }

    /// Enters the header, where the variables start from their `initial` values.
    fn open_loop(&mut self, initial: &[Value], variables: impl Iterator<Item = Val>) -> OpenLoop {
        let homes = self.usage.loops[self.loops_entered].take();
        self.loops_entered += 1;
        let originals = homes.map(|homes| self.move_invariants(&homes));
        let enter = |&value: &Value| if originals.is_some() { self.copy_in(value) } else { value };
        let initial: Vec<Value> = initial.iter().map(enter).collect();
        let entry = self.jump(&initial);
        OpenLoop { header: self.join(&[entry], variables), originals }
    }

    /// Ends the latch with the `next` values of the variables, and leaves the loop with `results`.
    fn close_loop(
        &mut self,
        OpenLoop { header, originals }: OpenLoop,
        test: Label,
        latch: Label,
        next: &[Value],
        results: &[Value],
    ) -> Vec<Value> {
        let back = self.jump(next);
        self.function.link(back, header);
        self.function.layout[header.index()..].rotate_left(latch.index() - header.index());
        self.function.blocks[latch.index()].aligned = originals.is_some();
        self.begin(test);
        let Some(originals) = originals else { return results.to_vec() };
        self.values.extend(originals);
        results.iter().map(|&result| self.copy_out(result)).collect()
    }

    /// Copies each invariant to its home, and returns the originals.
    fn move_invariants(&mut self, homes: &[(Name, Home)]) -> Vec<(Name, Value)> {
        let mut frame_bytes = SINK_BYTES;
        let mut originals = Vec::new();
        for &(name, home) in homes {
            let original = self.values[&name];
            let moved = match home {
                Home::Register => self.copy_in(original),
                Home::Frame => {
                    let bytes = original.view(self.isa).bytes();
                    let offset = frame_bytes.next_multiple_of(bytes);
                    frame_bytes = offset + bytes;
                    let address = Address::new(Base::Frame, offset);
                    self.write(address, bytes, original);
                    Value::new(original.ty, Source::Memory(address, bytes))
                }
            };
            self.values.insert(name, moved);
            originals.push((name, original));
        }
        self.function.local_bytes = self.function.local_bytes.max(frame_bytes);
        originals
    }

    /// The same value in a register of its own, from wherever it is.
    fn copy_in(&mut self, value: Value) -> Value {
        let Source::Register(source) = value.source else { return self.in_register(value) };
        let result = self.function.fresh(source.class());
        self.function
            .push(Instruction::Copy, &[Operand::reg_def(result), Operand::any_use(source)]);
        Value::register(value.ty, result)
    }

    /// The same value in a register or a spill slot of its own.
    fn copy_out(&mut self, value: Value) -> Value {
        let source = self.register(value);
        let result = self.function.fresh(source.class());
        self.function
            .push(Instruction::Copy, &[Operand::any_def(result), Operand::reg_use(source)]);
        Value::register(value.ty, result)
    }

    /// Selects a block, and returns its yields in registers.
    fn block_results(&mut self, block: &Block) -> Vec<Value> {
        self.statements(block);
        let yields: Vec<Value> = block.yields.iter().map(|&value| self.get(value)).collect();
        yields.into_iter().map(|value| self.in_register(value)).collect()
    }

    fn begin(&mut self, predecessor: Label) -> Label {
        self.function.begin(&[predecessor], self.cold)
    }

    /// Starts a block whose predecessors jump to it with a value for each variable.
    fn join(&mut self, predecessors: &[Label], variables: impl Iterator<Item = Val>) -> Label {
        let label = self.function.begin(predecessors, self.cold);
        for variable in variables {
            let ty = self.kernel.ty(variable);
            let register = self.function.fresh(View::of(ty, self.isa).class());
            self.function.blocks[label.index()].parameters.push(register);
            self.values.insert(Name::Value(variable), Value::register(ty, register));
        }
        label
    }

    fn jump(&mut self, values: &[Value]) -> Label {
        let arguments: Vec<VReg> = values.iter().map(|&value| self.register(value)).collect();
        self.function.push(Instruction::Jump(arguments), &[])
    }

    fn branch(&mut self, condition: Condition) -> Label {
        self.function.push(Instruction::Branch(condition), &[])
    }
}
