//! Runs a kernel of either form, slowly and obviously, as the reference for passes and emitters.

use std::ops::Range;

use rlx_ir::DType;

use super::races::{Races, Touch};
use super::word::Word;
use super::{Access, Array, Binary, Block, Carry, Expr, Kernel, Lanes, Stmt, Type, Val};

/// The byte that scratch arrays start with, so that reading one too early shows.
const UNWRITTEN: u8 = 0xDE;

/// Something that a kernel or its caller must never do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The caller gave the wrong number of arguments or parameters.
    #[error("the kernel takes {expected} {what}, but was given {found}")]
    Count {
        /// Which of the two.
        what: &'static str,
        /// The kernel's number.
        expected: usize,
        /// The caller's.
        found: usize,
    },
    /// An access that no mask turns off is outside its array.
    #[error("element {position} of {array} is accessed, but it has {len}")]
    OutOfRange {
        /// What is accessed.
        array: Array,
        /// Where, in elements.
        position: i128,
        /// The elements that it has.
        len: usize,
    },
    /// An integer is divided by 0, or by -1.
    #[error("an integer is divided by {value}, which is {divisor}")]
    Divisor {
        /// The second operand.
        value: Val,
        /// What it holds.
        divisor: i128,
    },
    /// With no barrier between them, one member of a team writes an element and another touches it.
    #[error("members {first} and {second} race on element {position} of {array}")]
    Race {
        /// A shared array.
        array: Array,
        /// The element.
        position: usize,
        /// The member that touched it earlier.
        first: usize,
        /// The other.
        second: usize,
    },
}

impl Kernel {
    /// Runs one piece of a kernel that [verifies](Kernel::verify), on little-endian buffers.
    ///
    /// A lane region runs one lane after another, and `Fma` rounds once. An unspecified value has
    /// the bits `0xDEADBEEF`. The members of a team take each statement in turn.
    pub fn evaluate(
        &self,
        arguments: &mut [&mut [u8]],
        params: &[i64],
        piece: usize,
    ) -> Result<(), Fault> {
        let counts = [
            ("arguments", self.arguments.len(), arguments.len()),
            ("parameters", self.params, params.len()),
        ];
        if let Some((what, expected, found)) = counts.into_iter().find(|count| count.1 != count.2) {
            return Err(Fault::Count { what, expected, found });
        }
        let scratch = self.scratch.iter().map(|array| {
            let copies = if array.shared { 1 } else { self.team };
            vec![vec![UNWRITTEN; array.len * array.dtype.size()]; copies]
        });
        let mut evaluator = Evaluator {
            kernel: self,
            arguments,
            scratch: scratch.collect(),
            params,
            piece,
            values: vec![vec![Vec::new(); self.types.len()]; self.team],
            active: 0..self.team,
            races: Races::default(),
        };
        evaluator.block(&self.body)?;
        Ok(())
    }
}

/// One word for each lane.
type Value = Vec<Word>;

struct Evaluator<'a, 'buffers> {
    kernel: &'a Kernel,
    arguments: &'a mut [&'buffers mut [u8]],
    /// For each array, the bytes of each of its copies.
    scratch: Vec<Vec<Vec<u8>>>,
    params: &'a [i64],
    piece: usize,
    /// For each member of the team, each value.
    values: Vec<Vec<Value>>,
    /// The members that run the current statement: all of them, or one.
    active: Range<usize>,
    races: Races,
}

impl Evaluator<'_, '_> {
    /// A value as the first active member has it.
    fn value(&self, value: Val) -> &Value {
        &self.values[self.active.start][value.index()]
    }

    fn word(&self, value: Val, lane: usize) -> Word {
        self.value(value)[lane]
    }

    fn set_index(&mut self, value: Val, number: i128) {
        for own in &mut self.values[self.active.clone()] {
            own[value.index()] = vec![Word::new(self.kernel.index, number as u64)];
        }
    }

    /// The first value for each active member, then the second, and so on.
    fn get_all(&self, values: impl Iterator<Item = Val>) -> Vec<Value> {
        let active = &self.values[self.active.clone()];
        values.flat_map(|value| active.iter().map(move |own| own[value.index()].clone())).collect()
    }

    fn set_all(&mut self, values: impl Iterator<Item = Val>, contents: Vec<Value>) {
        let places = values.flat_map(|value| self.active.clone().map(move |own| (own, value)));
        for ((member, value), content) in places.zip(contents) {
            self.values[member][value.index()] = content;
        }
    }

    /// Runs a block, and gives its yields.
    fn block(&mut self, block: &Block) -> Result<Vec<Value>, Fault> {
        block.stmts.iter().try_for_each(|stmt| self.stmt(stmt))?;
        Ok(self.get_all(block.yields.iter().copied()))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<(), Fault> {
        if self.active.len() > 1 && !meets(stmt) {
            for member in 0..self.kernel.team {
                self.active = member..member + 1;
                self.stmt(stmt)?;
            }
            self.active = 0..self.kernel.team;
            return Ok(());
        }
        match stmt {
            Stmt::Barrier => self.races.barrier(),
            &Stmt::Let(total, Expr::TeamFold(op, value, width)) => {
                for group in self.values.chunks_mut(width) {
                    let words: Value = group.iter().map(|own| own[value.index()][0]).collect();
                    let word = fold(op, &words);
                    group.iter_mut().for_each(|own| own[total.index()] = vec![word]);
                }
            }
            Stmt::Let(value, expr) => {
                let ty = self.kernel.ty(*value);
                let lanes = (0..ty.lanes).map(|lane| self.expr(expr, ty, lane));
                let words = lanes.collect::<Result<_, _>>()?;
                self.values[self.active.start][value.index()] = words;
            }
            Stmt::Store(access, value) => {
                let dtype = self.kernel.moved(access.array, self.kernel.ty(*value).scalar);
                for (lane, word) in self.value(*value).clone().into_iter().enumerate() {
                    if let Some(element) = self.element(access, dtype, lane, Touch::Write)? {
                        word.store(dtype, element);
                    }
                }
            }
            Stmt::Prefetch(..) | Stmt::Poll => {}
            Stmt::For { counter, start, end, carries, body } => {
                let mut steps = self.word(*start, 0).integer()..self.word(*end, 0).integer();
                self.repeat(carries, body, |this| {
                    Ok(steps.next().map(|step| this.set_index(*counter, step)).is_some())
                })?;
            }
            Stmt::While { carries, test, body } => {
                self.repeat(carries, body, |this| Ok(this.block(test)?[0][0].is_true()))?;
            }
            Stmt::If { condition, results, then_block, else_block } => {
                let taken =
                    if self.word(*condition, 0).is_true() { then_block } else { else_block };
                let yields = self.block(taken)?;
                self.set_all(results.iter().copied(), yields);
            }
            Stmt::Lanes(region) => self.region(region)?,
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        carries: &[Carry],
        body: &Block,
        mut goes_on: impl FnMut(&mut Self) -> Result<bool, Fault>,
    ) -> Result<(), Fault> {
        let mut state = self.get_all(carries.iter().map(|carry| carry.initial));
        loop {
            self.set_all(carries.iter().map(|carry| carry.current), state.clone());
            if !goes_on(self)? {
                self.set_all(carries.iter().map(|carry| carry.last), state);
                return Ok(());
            }
            state = self.block(body)?;
        }
    }

    fn region(&mut self, region: &Lanes) -> Result<(), Fault> {
        let mut columns = vec![Value::new(); region.folds.len() * self.active.len()];
        for lane in 0..region.count {
            self.set_index(region.lane, lane as i128);
            for (column, yielded) in columns.iter_mut().zip(self.block(&region.body)?) {
                column.extend(yielded);
            }
        }
        let ops = region.folds.iter().flat_map(|&(op, _)| self.active.clone().map(move |_| op));
        let totals = ops.zip(columns).map(|(op, column)| vec![fold(op, &column)]).collect();
        self.set_all(region.folds.iter().map(|fold| fold.1), totals);
        Ok(())
    }

    /// One lane of an expression.
    fn expr(&mut self, expr: &Expr, ty: Type, lane: usize) -> Result<Word, Fault> {
        let word = |value| self.word(value, lane);
        Ok(match *expr {
            Expr::Const(bits) => Word::new(ty.scalar, bits),
            Expr::Param(position) => Word::new(ty.scalar, self.params[position] as u64),
            Expr::Piece => Word::new(ty.scalar, self.piece as u64),
            Expr::Member => Word::new(ty.scalar, self.active.start as u64),
            Expr::TeamFold(..) => unreachable!("the whole team takes it at once"),
            Expr::Unary(op, x) => word(x).unary(op),
            Expr::Binary(op, a, b) => {
                let fault = || Fault::Divisor { value: b, divisor: word(b).integer() };
                word(a).binary(op, word(b)).ok_or_else(fault)?
            }
            Expr::Compare(op, a, b) => word(a).compare(op, word(b)).into(),
            Expr::Select(condition, a, b) => word(if word(condition).is_true() { a } else { b }),
            Expr::Fma(a, b, c) => word(a).fma(word(b), word(c)),
            Expr::DotBytes(a, b, c) => word(a).dot_bytes(word(b), word(c)),
            Expr::Scale(x, exponent) => word(x).scale(word(exponent)),
            Expr::Packed(dtype, op, a, b) => word(a).packed(dtype, op, word(b)),
            Expr::Shuffle(a, b, ref lanes) => {
                let chosen = usize::from(lanes[lane]);
                self.word(if chosen < ty.lanes { a } else { b }, chosen % ty.lanes)
            }
            Expr::Convert(x) => word(x).convert(ty.scalar),
            Expr::Bitcast(x) => Word::new(ty.scalar, word(x).bits),
            Expr::Narrow(dtype, x) => word(x).narrow(dtype),
            Expr::Load(ref access) => {
                let dtype = self.kernel.moved(access.array, ty.scalar);
                let element = self.element(access, dtype, lane, Touch::Read)?;
                element.map_or(Word::unspecified(ty.scalar), |bytes| Word::load(dtype, bytes))
            }
            Expr::Splat(x) => self.word(x, 0),
            Expr::Pack(ref lanes) => self.word(lanes[lane], 0),
            Expr::Extract(vector, chosen) => self.word(vector, chosen),
            Expr::LanesBelow(bound) => ((lane as i128) < self.word(bound, 0).integer()).into(),
            Expr::Fold(op, vector) => fold(op, self.value(vector)),
        })
    }

    /// The bytes that one lane of an access touches, unless its mask is false.
    fn element(
        &mut self,
        access: &Access,
        moved: DType,
        lane: usize,
        touch: Touch,
    ) -> Result<Option<&mut [u8]>, Fault> {
        let Access { array, ref index, mask } = *access;
        if mask.is_some_and(|mask| !self.word(mask, lane).is_true()) {
            return Ok(None);
        }
        let term =
            |&(value, stride): &(Val, i64)| self.word(value, 0).integer() * i128::from(stride);
        let start = index.terms.iter().map(term).fold(index.offset.into(), i128::saturating_add);
        let size = self.kernel.dtype(array).size();
        let position = start.saturating_add((lane * moved.size() / size) as i128);
        let bytes: &mut [u8] = match array {
            Array::Argument(number) => self.arguments[number],
            Array::Scratch(number) if self.kernel.scratch[number].shared => {
                self.races.note(array, position as usize, self.active.start, touch)?;
                &mut self.scratch[number][0]
            }
            Array::Scratch(number) => &mut self.scratch[number][self.active.start],
        };
        let len = bytes.len() / size;
        let first = usize::try_from(position).ok().filter(|&position| position < len);
        let element = first.and_then(|first| bytes[first * size..].get_mut(..moved.size()));
        element.map(Some).ok_or(Fault::OutOfRange { array, position, len })
    }
}

/// Whether the members of a team meet in a statement.
fn meets(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Barrier | Stmt::Let(_, Expr::TeamFold(..)))
        || stmt.blocks().into_iter().any(|block| block.stmts.iter().any(meets))
}

fn fold(op: Binary, words: &[Word]) -> Word {
    let combine = |total: Word, &word| total.binary(op, word).expect("no fold divides");
    words[1..].iter().fold(words[0], combine)
}
