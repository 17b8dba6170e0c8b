"""Fits the polynomials of the math functions, and splits their constants.

Needs mpmath. The worst weighted error of each fit goes to standard error.

    python fit_math.py | rustfmt > src/math/coefficients.rs
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp

Real = Any
Function = Callable[[Real], Real]

NODES = 120
REWEIGHTINGS = 25
PRECISION_BITS = 256


@dataclass(frozen=True)
class Format:
    """A floating-point type."""

    name: str
    width: int
    digits: int

    def spell(self, values: list[Real]) -> str:
        """A Rust array whose decimal digits read back as `values`."""
        return str([float(mp.nstr(x, 9) if self.width == 32 else x) for x in values])


@dataclass(frozen=True)
class Fit:
    """A polynomial `p` that minimises the largest `|weight * (p - target)|`."""

    name: str
    terms: int
    interval: tuple[float, float]
    target: Function
    weight: Function


def rounded(value: Real, digits: int) -> Real:
    """The nearest number with this many binary digits."""
    with mp.workprec(digits):
        return +value


def split(value: Real, digits: list[int]) -> list[Real]:
    """Positive parts with these numbers of binary digits, whose sum is about `value`."""
    parts = []
    for count in digits:
        unit = mp.ldexp(1, mp.frexp(value)[1] - count)
        parts.append(mp.floor(value / unit) * unit)
        value -= parts[-1]
    return parts


def least_squares(columns: list[list[Real]], goal: list[Real], emphasis: list[Real]) -> list[Real]:
    """The mix of `columns` that is nearest to `goal`."""
    stressed = [[a * b for a, b in zip(column, emphasis, strict=True)] for column in columns]
    gram = mp.matrix([[mp.fdot(left, right) for right in columns] for left in stressed])
    return list(mp.lu_solve(gram, [mp.fdot(left, goal) for left in stressed]))


def solve(fit: Fit, digits: int) -> tuple[list[Real], Real]:
    """The coefficients from the constant term up, and the worst weighted error."""
    low, high = fit.interval
    nodes = [low + (high - low) * mp.sinpi((i + 0.5) / (2 * NODES)) ** 2 for i in range(NODES)]
    weights = [fit.weight(x) for x in nodes]
    goal = [w * fit.target(x) for w, x in zip(weights, nodes, strict=True)]
    columns = [[w * x**k for w, x in zip(weights, nodes, strict=True)] for k in range(fit.terms)]

    # Lawson's method: stressing the nodes with large errors turns least squares into minimax.
    emphasis = [mp.mpf(1)] * NODES
    for _ in range(REWEIGHTINGS):
        mix = least_squares(columns, goal, emphasis)
        fitted = [mp.fdot(mix, row) for row in zip(*columns, strict=True)]
        emphasis = [e * abs(a - b) for e, a, b in zip(emphasis, fitted, goal, strict=True)]

    # Each coefficient is rounded in turn, so that the later ones make up for it.
    coefficients = []
    for k in range(fit.terms):
        coefficients.append(rounded(least_squares(columns[k:], goal, emphasis)[0], digits))
        goal = [g - coefficients[-1] * c for g, c in zip(goal, columns[k], strict=True)]
    return coefficients, max(abs(g) for g in goal)


def of_square(function: Function) -> Function:
    """The same even function, taking the square of its argument."""
    return lambda z: function(mp.sqrt(z))


def sine(form: Format, lowered_by: float) -> Fit:
    """The fit for sin, with its peak lowered by this many units of `2^-digits`."""
    terms, half_pi = (4, 1.586) if form.width == 32 else (8, 1.572)
    drop = mp.ldexp(lowered_by, -form.digits)
    return Fit(
        "sin",
        terms,
        (0, half_pi**2),
        of_square(lambda r: ((mp.sin(r) - drop * mp.sin(r) ** 3) / r - 1) / r**2),
        of_square(lambda r: r**3 / mp.sin(r)),
    )


def fits(form: Format) -> list[Fit]:
    """Every polynomial. `Format` in src/math/format.rs says what each one stands for."""

    def by_type(single: int, double: int) -> int:
        return single if form.width == 32 else double

    # Each interval is a little wider than in theory, since the reductions round.
    half_ln2 = 0.3475
    atanh_limit = 0.1716
    # Where erfc is too small to matter, its logarithm must still not stray.
    least_weight = mp.ldexp(1, 2 - form.digits)
    return [
        Fit(
            "exp",
            by_type(5, 11),
            (-half_ln2, half_ln2),
            lambda r: mp.expm1(r) / r,
            lambda r: r / mp.exp(r),
        ),
        Fit(
            "expm1",
            by_type(5, 11),
            (-half_ln2, half_ln2),
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.expm1(r),
        ),
        Fit(
            "tanh",
            by_type(2, 6),
            (0, (half_ln2 / 2) ** 2),
            of_square(lambda r: (mp.tanh(r) / r - 1) / r**2),
            lambda z: z,
        ),
        Fit(
            "coth",
            by_type(2, 5),
            (0, half_ln2**2),
            of_square(lambda r: (r * mp.coth(r / 2) - 2) / r**2),
            of_square(lambda r: r**3 / 2),
        ),
        Fit(
            "log",
            by_type(3, 7),
            (0, atanh_limit**2),
            of_square(lambda s: (2 - 2 * mp.atanh(s) / s) / s**2),
            lambda z: z / 2,
        ),
        Fit(
            "precise_log",
            by_type(3, 8),
            (0, atanh_limit**2),
            of_square(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5),
            lambda z: z**2 / 2,
        ),
        sine(form, lowered_by=0),
        Fit(
            "erf",
            by_type(6, 12),
            (0, 1),
            of_square(lambda x: mp.erf(x) / x - 1),
            of_square(lambda x: x / mp.erf(x)),
        ),
        Fit(
            "log_erfc",
            by_type(6, 17),
            (0, by_type(3, 5)),
            lambda t: mp.log(mp.erfc(1 + t)),
            lambda t: max(mp.erfc(1 + t), least_weight),
        ),
    ]


def inverse_pi_words(form: Format) -> list[str]:
    """The words of 1/pi, from its integer part to three words past the largest exponent."""
    count = 8 if form.width == 32 else 20
    with mp.workprec(form.width * (count + 1)):
        bits = int(mp.ldexp(1 / mp.pi, form.width * (count - 1)))
    words = [bits >> (form.width * k) & (2**form.width - 1) for k in reversed(range(count))]
    return [f"{word:#x}" for word in words]


def print_format(form: Format) -> None:
    """Prints the Rust constant for one type."""
    print(f"\npub(super) const {form.name}: Format = Format {{")
    print(f"float: Scalar::F{form.width},")
    for fit in fits(form):
        coefficients, error = solve(fit, form.digits)
        print(f"{fit.name}: &{form.spell(coefficients)},")
        units = float(mp.ldexp(error, form.digits))
        print(f"f{form.width} {fit.name}: {units:.3f} * 2^-{form.digits}", file=sys.stderr)
    exponent_bits = form.width - form.digits
    print(f"ln2: {form.spell(split(mp.ln2, [form.digits - exponent_bits, form.digits]))},")
    print(f"two_thirds: {form.spell(split(mp.mpf(2) / 3, [form.digits] * 2))},")
    print(f"pi: {form.spell(split(mp.pi, [form.digits] * 3))},")
    print(f"inverse_pi: &[{', '.join(inverse_pi_words(form))}],")
    print("};")


def main() -> None:
    """Prints src/math/coefficients.rs."""
    mp.mp.prec = PRECISION_BITS
    single = Format("SINGLE", width=32, digits=24)
    print("//! The numbers behind the math functions. Generated by `fit_math.py`.\n")
    print("#![allow(clippy::approx_constant)]\n")
    print("use super::format::Format;\nuse crate::ir::Scalar;")
    print_format(single)
    print_format(Format("DOUBLE", width=64, digits=53))
    parts = single.spell(split(mp.pi, [11, 11, 11, 11, 24]))
    print("\n/// Parts of pi. All but the last have exact f32 products with 13-bit numbers.")
    print(f"pub(super) const SHORT_PI: [f64; 5] = {parts};")
    # From 0.6 to 0.8, rounding takes the peak to 1 but never past it.
    bounded, _ = solve(sine(single, lowered_by=0.7), single.digits)
    print("\n/// As `SINGLE.sin`, but no result is beyond 1 if every `Fma` rounds once.")
    print(f"pub(super) const BOUNDED_SIN: [f64; 4] = {single.spell(bounded)};")


if __name__ == "__main__":
    main()
