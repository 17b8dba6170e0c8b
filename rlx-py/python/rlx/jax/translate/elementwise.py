"""The rules for functions of each element."""

from typing import Any

from jax import lax

from rlx._native import Value

from .arrays import is_key, physical
from .walk import Site, rule

_RENAMED = {"add_any": "add", "div": "divide"}


@rule("neg", "abs", "sign", "not", "floor", "ceil", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log1p",
      "tanh", "logistic", "sin", "cos", "erf", "is_finite", "clz", "population_count",
      "add", "add_any", "sub", "div", "max", "min", "and", "or", "xor", "lt", "le", "gt", "ge", "mulhi",
      "shift_left", "shift_right_arithmetic", "shift_right_logical")
@rule("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh", "cbrt", "rem",
      "nextafter", "erfc", "erf_inv", "lgamma", "digamma", "polygamma", "zeta", "bessel_i1e",
      own_derivative=False)
def by_name(site: Site, *operands: Value, **_: Any) -> Value:
    return site.b.apply(_RENAMED.get(site.primitive, site.primitive), operands)


@rule("mul")
@rule("pow", own_derivative=False)
def in_result_type(site: Site, *operands: Value, **_: Any) -> Value:
    dtype = site.dtype
    return site.b.apply(site.primitive, [site.b.convert(x, dtype) for x in operands])


@rule("eq", "ne")
def equality(site: Site, *operands: Value) -> Value:
    words = site.b.apply(site.primitive, operands)
    if not is_key(site.aval(0)):
        return words
    rank, count = len(site.shape), len(physical(site.aval(0))[1]) - site.aval(0).ndim
    return site.b.reduce("and" if site.primitive == "eq" else "or", words, range(rank, rank + count))


@rule("eq_to", "le_to", "lt_to")
def total_order(site: Site, *operands: Value) -> Value:
    return site.b.apply(site.primitive[:2], [site.b.apply("total_order", [x]) for x in operands])


@rule("square")
def square(site: Site, x: Value) -> Value:
    return site.b.integer_power(x, 2)


@rule("integer_pow")
def integer_pow(site: Site, x: Value, *, y: int) -> Value:
    if y < 0 and site.varied[0]:
        # The slope of `1 / (x * x)` at 0 would be NaN, and JAX's is infinite.
        x = site.b.apply("divide", [site.b.full(site.dtype, (), 1), x])
        y = -y
    return site.b.integer_power(x, y)


@rule("round")
def round_to_integer(site: Site, x: Value, *, rounding_method: lax.RoundingMethod) -> Value:
    to_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
    return site.b.apply("round" if to_even else "round_away", [x])


@rule("clamp", own_derivative=False)
def clamp(site: Site, least: Value, x: Value, most: Value) -> Value:
    return site.b.apply("min", [site.b.apply("max", [x, least]), most])


@rule("select_n")
def select_n(site: Site, index: Value, *cases: Value) -> Value:
    if site.key_shape:
        index = site.b.broadcast(index, site.shape, range(site.aval(0).ndim))
    return site.b.select_n(index, cases)


@rule("convert_element_type")
def convert(site: Site, x: Value, **_: Any) -> Value:
    return site.b.convert(x, site.dtype)


@rule("bitcast_convert_type")
def bitcast(site: Site, x: Value, **_: Any) -> Value:
    # JAX gives it no derivative even where the type stays the same.
    return site.b.bitcast(site.b.apply("stop_gradient", [x]) if site.varied[0] else x, site.dtype)


@rule("reduce_precision", own_derivative=False)
def reduce_precision(site: Site, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    return site.b.reduce_precision(x, exponent_bits, mantissa_bits)
