"""Fits the polynomials of the special functions: `python fit_special.py`. Needs mpmath."""

from collections.abc import Callable
from pathlib import Path

from mpmath import mp, mpf

mp.dps = 60
# Chosen for short polynomials whose terms do not cancel.
MIDDLES = {"ERFC": 4.0, "BESSEL": 8.0}
Function = Callable[[mpf], mpf]


def squeezed(name: str, function: Function) -> Function:
    """The same function, of (x - middle) / (x + middle)."""
    return lambda q: function(MIDDLES[name] * (1 + q) / (1 - q))


FITS: list[tuple[str, str, Function, float]] = [
    ("ERFC", "`(1 + 2 x) exp(x^2) erfc(x)`, in `(x - ERFC_MIDDLE) / (x + ERFC_MIDDLE)`.",
     squeezed("ERFC", lambda x: (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)), 1),
    ("BESSEL", "`(1 + x)^1.5 exp(-x) I1(x) / x`, in `(x - BESSEL_MIDDLE) / (x + BESSEL_MIDDLE)`.",
     squeezed("BESSEL", lambda x: (1 + x) ** 1.5 * mp.exp(-x) * mp.besseli(1, x) / x), 1),
    ("LGAMMA", "`lgamma(2 + x) / x`, for `x` from -0.5 to 0.5.", lambda x: mp.loggamma(2 + x) / x, 0.5),
]


def fit(function: Function, radius: float, bits: int) -> list[float]:
    """The shortest polynomial with an even count of terms that is good to so many bits."""
    for terms in range(4, 64, 2):
        # The ends themselves are limits.
        ends = [radius * (mpf(10) ** -20 - 1), radius * (1 - mpf(10) ** -21)]
        coefficients, error = mp.chebyfit(function, ends, terms, error=True)
        if error < mpf(2) ** -bits:
            return [float(c) for c in reversed(coefficients)]
    raise ValueError("no polynomial is good enough")


def main() -> None:
    lines = ["//! Polynomials, from the constant term up. `fit_special.py` writes this file.", "",
             *(f"pub const {name}_MIDDLE: f64 = {middle};" for name, middle in MIDDLES.items())]
    for name, meaning, function, radius in FITS:
        lines += ["", f"/// {meaning}"]
        for suffix, bits in [("F32", 25), ("F64", 53)]:
            lines += ["#[rustfmt::skip]", f"pub const {name}_{suffix}: &[f64] = &["]
            numbers = [f"{c!r}," for c in fit(function, radius, bits)]
            lines += ["    " + " ".join(numbers[i:i + 4]) for i in range(0, len(numbers), 4)] + ["];"]
    (Path(__file__).parent / "src/special/coefficients.rs").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
