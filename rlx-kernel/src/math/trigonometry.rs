//! sin and cos, as plus or minus the sine of an angle between `-pi/2` and `pi/2`.

use std::f64::consts::{FRAC_1_PI, FRAC_PI_2, PI};

use rlx_ir::CompareOp;

use super::Math;
use super::coefficients::{BOUNDED_SIN, SHORT_PI};
use super::format::power_of_two;
use crate::arithmetic::Arithmetic;
use crate::ir::{Scalar, Unary, Val};

/// The words of 1/pi that the exact reduction reads. Three shifted words span four.
const WORDS_READ: i64 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Wave {
    Sine,
    Cosine,
}

impl Math<'_> {
    pub fn sin(&mut self, x: Val) -> Val {
        self.wave(x, Wave::Sine)
    }

    pub fn cos(&mut self, x: Val) -> Val {
        self.wave(x, Wave::Cosine)
    }

    fn wave(&mut self, x: Val, wave: Wave) -> Val {
        let format = self.format;
        // Up to 2^`reach`, the count of half turns is near enough, and the parts leave no error.
        let (pi, reach): (&[f64], _) = match format.float {
            Scalar::F32 if self.on_cpu() => (&format.pi, 17),
            Scalar::F32 => (&SHORT_PI, 13),
            _ => (&format.pi, 40),
        };
        let advanced = if wave == Wave::Cosine { self.add(x, FRAC_PI_2) } else { x };
        let n = self.nearest(advanced, FRAC_1_PI, 0);
        let half_turns = if wave == Wave::Cosine { self.sub(n.float, 0.5) } else { n.float };
        let rest = self.reduce(x, half_turns, pi);
        let parity = self.shift_left(n.bits, format.width() - 1);
        let usual = self.flip(rest, parity);

        let magnitude = self.unary(Unary::Abs, x);
        let is_large = self.compare(CompareOp::Gt, magnitude, power_of_two(reach));
        let angle = self.rarely(is_large, |this| this.reduce_exactly(x, wave), usual);
        self.sine_of_small(angle)
    }

    /// Never beyond 1 in magnitude, so that `sqrt(1 - sin(x)^2)` is not NaN.
    fn sine_of_small(&mut self, angle: Val) -> Val {
        let is_bounded = self.on_cpu() && self.format.float == Scalar::F32;
        let coefficients = if is_bounded { &BOUNDED_SIN } else { self.format.sin };
        let square = self.mul(angle, angle);
        let ratio = self.polynomial_after(1.0, square, coefficients);
        let sine = self.mul(angle, ratio);
        if is_bounded { sine } else { self.clamp(sine, -1.0, 1.0) }
    }

    /// The small angle whose sine is the wave's value at a large `x`.
    fn reduce_exactly(&mut self, x: Val, wave: Wave) -> Val {
        let format = self.format;
        let half = 1 << (format.width() - 2);
        let magnitude = self.unary(Unary::Abs, x);
        let [high, low] = self.half_turns(magnitude);

        // Both words become signed, so that a small angle is not a difference of large ones.
        let borrow = self.shift_right(low, format.width() - 1);
        let high = self.add(high, borrow);
        let high = self.add(high, if wave == Wave::Cosine { half } else { 0 });
        let rounded = self.add(high, half);
        let parity = self.and(rounded, format.sign_mask());
        let high = self.sub(high, parity);
        let [high, low] = [high, low].map(|word| self.bitcast(word, format.signed()));

        let leading = self.convert(high, format.float);
        let taken = self.convert(leading, format.signed());
        let left = self.sub(high, taken);
        let [left, low] = [left, low].map(|word| self.convert(word, format.float));
        let trailing = self.fma(low, power_of_two(-format.width()), left);

        let unit = power_of_two(1 - format.width());
        let angle = self.mul(trailing, PI * unit);
        let angle = self.fma(leading, format.pi[1] * unit, angle);
        let angle = self.fma(leading, format.pi[0] * unit, angle);
        let mut angle = self.flip(angle, parity);
        if wave == Wave::Sine {
            let sign = self.sign(x);
            angle = self.flip(angle, sign);
        }
        let is_infinite = self.compare(CompareOp::Eq, magnitude, f64::INFINITY);
        self.select(is_infinite, f64::NAN, angle)
    }

    /// `x / pi` modulo 2, as a high and a low word whose top bit is worth 1 (Payne and Hanek).
    ///
    /// `x` is an integer times `2^e`. The bits of 1/pi above `2^-e` add only multiples of 2, so that
    /// integer is multiplied by the words from there on, lowest first.
    fn half_turns(&mut self, x: Val) -> [Val; 2] {
        let format = self.format;
        let last_bit = format.width() - 1;
        let bits = self.bits(x);
        let fraction = self.and(bits, format.fraction_mask());
        let integer = self.or(fraction, 1 << format.fraction_bits());
        let field = self.shift_right(bits, format.fraction_bits());
        let first_bit = self.add(field, last_bit - format.bias() - format.fraction_bits());
        let first_word = self.shift_right(first_bit, i64::from(format.width().ilog2()));
        let offset = self.and(first_bit, last_bit);
        let complement = self.xor(offset, last_bit);

        let zero = self.like(bits, 0);
        let initial = [self.add(first_word, WORDS_READ - 1), zero, zero, zero, zero];
        let [.., high, low] = self.repeat(WORDS_READ, initial, |this, state| {
            let [position, following, carry, high, _] = state;
            let word = this.inverse_pi_word(position);
            let upper = this.shift_left(word, offset);
            // Two shifts, since one by the whole width is not defined.
            let lower = this.shift_right(following, 1);
            let lower = this.shift_right(lower, complement);
            let aligned = this.or(upper, lower);
            let [carry, product] = this.long_multiply_add(integer, aligned, carry);
            [this.sub(position, 1), word, carry, product, high]
        });
        [high, low]
    }

    fn inverse_pi_word(&mut self, position: Val) -> Val {
        let integer_part = self.like(position, 0);
        self.format.inverse_pi.iter().enumerate().skip(1).fold(
            integer_part,
            |found, (number, &word)| {
                let is_this = self.compare(CompareOp::Eq, position, number as i64);
                self.select(is_this, word as i64, found)
            },
        )
    }

    /// The high and the low word of `a * b + c`.
    fn long_multiply_add(&mut self, a: Val, b: Val, c: Val) -> [Val; 2] {
        let half_width = self.format.width() / 2;
        let halves = |this: &mut Self, word| {
            [this.shift_right(word, half_width), this.and(word, (1 << half_width) - 1)]
        };
        let multiply_add = |this: &mut Self, a, b, addends: &[Val]| {
            let product = this.mul(a, b);
            addends.iter().fold(product, |sum, &addend| this.add(sum, addend))
        };
        let [[a_high, a_low], [b_high, b_low], [c_high, c_low]] =
            [a, b, c].map(|word| halves(self, word));
        // A product of two halves, plus two more halves, still fits a word.
        let bottom = multiply_add(self, a_low, b_low, &[c_low]);
        let [bottom_carry, _] = halves(self, bottom);
        let first_cross = multiply_add(self, a_low, b_high, &[bottom_carry, c_high]);
        let [first_carry, middle] = halves(self, first_cross);
        let second_cross = multiply_add(self, a_high, b_low, &[middle]);
        let [second_carry, _] = halves(self, second_cross);
        let high = multiply_add(self, a_high, b_high, &[first_carry, second_carry]);
        [high, multiply_add(self, a, b, &[c])]
    }
}
