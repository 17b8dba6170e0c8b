//! The values of a batch of threads: a column of words for each.

use std::ops::Range;

use super::formulas::Formula;

/// A value of a kernel. A result's number is above those of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Register(pub usize);

#[derive(Clone, Copy, PartialEq)]
enum Spread {
    /// Every thread has the same word, which only the first place of the column holds.
    Uniform,
    /// The same, but every place holds it.
    Filled,
    Varying,
}

#[derive(Default)]
pub(super) struct Registers {
    words: Vec<u64>,
    spreads: Vec<Spread>,
    /// The length of a column.
    width: usize,
}

impl Registers {
    /// Makes room for another kernel. The contents are stale, and a kernel reads none of those.
    pub fn reshape(&mut self, count: usize, width: usize) {
        self.width = width;
        self.words.resize(self.words.len().max(count * width), 0);
        self.spreads.resize(self.spreads.len().max(count), Spread::Varying);
    }

    /// The word that all threads are known to share.
    #[inline]
    pub fn uniform(&self, register: Register) -> Option<u64> {
        let is_uniform = self.spreads[register.0] != Spread::Varying;
        is_uniform.then(|| self.words[register.0 * self.width])
    }

    #[inline]
    pub fn set_uniform(&mut self, register: Register, word: u64) {
        self.words[register.0 * self.width] = word;
        self.spreads[register.0] = Spread::Uniform;
    }

    /// Each thread's word.
    #[inline]
    pub fn column(&mut self, register: Register) -> &[u64] {
        let column = &mut self.words[register.0 * self.width..][..self.width];
        if self.spreads[register.0] == Spread::Uniform {
            self.spreads[register.0] = Spread::Filled;
            column.fill(column[0]);
        }
        column
    }

    /// A column whose old contents do not matter.
    #[inline]
    pub fn overwrite(&mut self, register: Register) -> &mut [u64] {
        self.spreads[register.0] = Spread::Varying;
        &mut self.words[register.0 * self.width..][..self.width]
    }

    /// Computes a result for a range of threads, and only once if they would all agree.
    #[inline]
    pub fn compute(
        &mut self,
        formula: Formula,
        result: Register,
        operands: [Register; 3],
        mut threads: Range<usize>,
    ) {
        let [a, b, c] = operands;
        let varies = |operand: Register| self.spreads[operand.0] == Spread::Varying;
        if varies(a) || varies(b) || varies(c) {
            for operand in operands {
                self.column(operand);
            }
            self.spreads[result.0] = Spread::Varying;
        } else {
            threads = 0..1;
            self.spreads[result.0] = Spread::Uniform;
        }
        let (earlier, rest) = self.words.split_at_mut(result.0 * self.width);
        let read = |operand: Register| &earlier[operand.0 * self.width..][threads.clone()];
        formula(&mut rest[threads.clone()], [read(a), read(b), read(c)]);
    }

    /// Copies for a range of threads. The words of the others are lost.
    #[inline]
    pub fn copy(&mut self, to: Register, from: Register, threads: Range<usize>) {
        if let Some(word) = self.uniform(from) {
            return self.set_uniform(to, word);
        }
        let (source, target) = (from.0 * self.width, to.0 * self.width);
        self.words
            .copy_within(source + threads.start..source + threads.end, target + threads.start);
        self.spreads[to.0] = Spread::Varying;
    }

    /// Copies for the listed threads. The others keep their words.
    pub fn merge(&mut self, to: Register, from: Register, threads: &[usize]) {
        self.column(from);
        self.column(to);
        self.spreads[to.0] = Spread::Varying;
        for &thread in threads {
            self.words[to.0 * self.width + thread] = self.words[from.0 * self.width + thread];
        }
    }
}
