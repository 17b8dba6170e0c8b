"""Functions of each element, at awkward values and in every type."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from agreement import compare
from jax import lax
from primitives import check, normal

import rlx.jax

INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float16, jnp.bfloat16, np.float32, np.float64]
# There is no subnormal among them: XLA flushes those on a CPU.
EDGES = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.0,
    -1.0,
    1.5,
    2.0,
    2.5,
    -2.5,
    -3.0,
    0.499,
    1e-3,
    7.25,
    -30.5,
    6e4,
    np.inf,
    -np.inf,
    np.nan,
]


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64():
        yield


def floats(dtype):
    return np.concatenate([np.array(EDGES, dtype), normal(13, dtype=dtype)])


def integers(dtype):
    limits = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, 8, 31, 32, 33, 63, 64, 100, -1, -2, -7]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max, limits.max // 3], dtype)])


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def each(names):
    return lambda *arguments: {name: getattr(lax, name)(*arguments) for name in names.split()}


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_one_float(dtype):
    check(each("neg abs sign floor ceil round is_finite square"), floats(dtype), exact=True)
    check(
        each(
            "sqrt rsqrt cbrt exp expm1 log log1p tanh logistic sin cos tan asin acos atan sinh cosh "
            "asinh acosh atanh erf erfc erf_inv lgamma digamma bessel_i0e bessel_i1e"
        ),
        floats(dtype),
    )
    # In 16 bits JAX rounds the exponent, and is several ULP off.
    with np.errstate(over="ignore"):
        compare(rlx.jax.jit(lax.exp2)(floats(dtype)), np.exp2(floats(dtype)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_two_floats(dtype):
    check(each("add sub mul div rem pow atan2"), *pairs(floats(dtype)), floor=1e-3)
    check(each("max min eq ne lt le gt ge"), *pairs(floats(dtype)), exact=True)
    check(
        lambda x, y: lax.bitcast_convert_type(jnp.nan_to_num(lax.nextafter(x + 3, y)), f"u{x.itemsize}"),
        *pairs(floats(dtype)[:2]),
    )
    check(lax.nextafter, *pairs(floats(dtype)[2:]), exact=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_and_divides_as_in_xla(dtype):
    check(
        each(
            "add sub mul div rem max min bitwise_and bitwise_or bitwise_xor shift_left mulhi lt ge "
            "shift_right_logical shift_right_arithmetic"
        ),
        *pairs(integers(dtype)),
    )
    check(
        lambda x, y: (x // y, x % y, x ** (y % 9), each("neg sign bitwise_not clz population_count")(x)),
        *pairs(integers(dtype)),
    )


def test_bools():
    check(
        each("max min bitwise_and bitwise_or bitwise_xor eq ne lt le gt ge"), *pairs(np.array([False, True]))
    )


@pytest.mark.parametrize("dtype", [bool, np.int32, np.uint64, np.float16, np.float32, np.float64])
def test_conversions_truncate_and_saturate(dtype):
    x = integers(dtype) if dtype in INTEGERS else np.array([*EDGES, 300.7, -3e4]).astype(dtype)
    check(lambda x: [lax.convert_element_type(x, to) for to in [bool, *INTEGERS, *FLOATS]], x, exact=True)


def test_bitcasts_between_sizes():
    def casts(words):
        sized = [lax.bitcast_convert_type(words, to) for to in [np.int8, np.uint16, np.float32, np.int64]]
        return sized, [lax.bitcast_convert_type(x, np.uint64) for x in sized]

    check(casts, normal(3, 2, dtype=np.float64).view(np.uint64), exact=True)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_every_half_precision_number_keeps_its_bits(dtype):
    bits = np.arange(1 << 16, dtype=np.uint16)
    bits = bits[bits & 0x7FFF <= np.array(np.inf, dtype).view(np.uint16)]
    np.testing.assert_array_equal(rlx.jax.jit(lambda x: x.view(np.uint16))(bits.view(dtype)), bits)
    np.testing.assert_array_equal(
        np.asarray(rlx.jax.jit(lambda x: x.view(dtype))(bits)).view(np.uint16), bits
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reduced_precision(dtype):
    x = np.concatenate([floats(dtype), np.array([1 + 2**-8, 1 + 3 * 2**-8, 65520, 3e-5, 6.1e-5], dtype)])
    check(
        lambda x: [lax.reduce_precision(x, *bits) for bits in [(5, 10), (8, 7), (4, 3), (11, 52), (8, 0)]],
        x,
        exact=True,
    )


def test_powers_and_rounding():
    check(lambda x: [x**y for y in (-3, -1, 0, 1, 2, 5, 6)] + [lax.pow(x, jnp.int32(3))], floats(np.float32))
    x = np.array([0.49999997, 0.5, 1.5, 2.5, -0.5, -2.5, 8388607.5, 8388609, 3e9], np.float32)
    check(lambda x: [lax.round(x, method) for method in lax.RoundingMethod], x, exact=True)


def test_selects_clamps_and_weak_types():
    def choose(x, index):
        return (
            lax.select_n(index, x, -x, x * 2, x + 1, x - 5),
            lax.select(True, x, -x),
            lax.clamp(-1.0, x, 1.0),
            lax.clamp(x, jnp.zeros_like(x), -x),
            lax.select_n(index[3], x, -x, 2 * x),
            x.astype("f2") * 2.5,
            index + 1,
            lax.mul(index.astype("i1"), jnp.int8(100), out_dtype=np.int32),
        )

    check(choose, floats(np.float64), np.arange(32, dtype=np.int32) % 5, exact=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 2e-14)])
def test_special_functions_are_accurate(dtype, tolerance):
    positive, special = np.geomspace(1e-6, 1e6, 2000), scipy.special
    cases = [
        (lax.lgamma, special.gammaln, positive, 0),
        (lax.lgamma, special.gammaln, np.linspace(-20.01, -0.01, 777), 10),
        (lax.digamma, special.digamma, positive, 1),
        (lax.erfc, special.erfc, np.linspace(-4, 9, 2000), 0),
        (lax.erf_inv, special.erfinv, np.linspace(-0.99, 0.99, 2000), 0),
        (lax.bessel_i1e, special.i1e, positive, 0),
        (lambda x: lax.polygamma(x.dtype.type(2), x), lambda x: special.polygamma(2, x), positive, 0),
        (lambda x: lax.zeta(x.dtype.type(3.5), x), lambda x: special.zeta(3.5, x), positive, 0),
    ]
    for function, reference, x, floor in cases:
        x = x.astype(dtype)
        np.testing.assert_allclose(
            rlx.jax.jit(function)(x),
            reference(x.astype(np.float64)),
            rtol=tolerance,
            atol=tolerance * floor,
            err_msg=reference.__name__,
        )


def test_special_functions_at_their_poles():
    order, x = np.meshgrid([0.0, 1.0, 2.0, 3.0, 0.5, -1.0], [0.0, -1.0, -1.5, 0.5, 40.0, np.nan])
    check(each("polygamma zeta"), order, x)
    check(each("lgamma erf_inv"), np.array([-3e38, -2, -1, 0, 1, 1.5, np.inf, np.nan], np.float32))


def test_functions_that_jax_writes_with_loops():
    a, x = np.abs(normal(9, dtype=np.float64)) * 3, np.linspace(0.05, 0.95, 9)
    check(lambda a, x: (lax.igamma(a, x), lax.igammac(a, 9 * x), lax.betainc(a, a + 1, x)), a, x)


@pytest.mark.parametrize(("dtype", "large", "tolerance"), [(np.float32, 1e4, 1e-5), (np.float64, 1e6, 1e-11)])
def test_incomplete_gamma_ends_and_is_accurate_for_any_large_order(dtype, large, tolerance):
    """At `x = a = 1e30`, JAX's own series would take 2^52 steps in float64."""
    a, deviations = np.meshgrid([large, 1e9, 1e30], [-4.0, -1.0, 0.0, 0.5, 4.0])
    a, x = a.astype(dtype), (a + deviations * np.sqrt(a)).astype(dtype)
    with jax.enable_x64():
        functions = rlx.jax.jit(lambda a, x: [f(a, x) for f in (lax.igamma, lax.igammac, lax.igamma_grad_a)])
        lower, upper, slope = map(np.asarray, functions(a, x))
    a, x = a.astype(np.float64), x.astype(np.float64)
    np.testing.assert_allclose(lower, scipy.special.gammainc(a, x), rtol=tolerance)
    np.testing.assert_allclose(upper, scipy.special.gammaincc(a, x), rtol=tolerance)
    step = np.sqrt(a) / 1e4
    rise = scipy.special.gammainc(a + step, x) - scipy.special.gammainc(a - step, x)
    np.testing.assert_allclose(slope[:, :2], (rise / (2 * step))[:, :2], rtol=1e-4)
    # At 1e30 no step is small enough for a difference, and the distribution is normal.
    density = np.exp(-((x - a) ** 2) / (2 * a)) / np.sqrt(2 * np.pi * a)
    np.testing.assert_allclose(slope[:, 2], -density[:, 2], rtol=tolerance)


def test_incomplete_gamma_at_the_ends_of_its_domain():
    a, x = np.meshgrid([np.inf, np.nan, -1.0, 0.0, 1e-30, 3.5, 1e30], [np.inf, np.nan, -1.0, 0.0, 1e-30, 2.0])
    check(lambda a, x: (lax.igamma(a, x), lax.igammac(a, x)), a, x)
