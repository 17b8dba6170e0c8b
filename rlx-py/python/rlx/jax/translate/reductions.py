"""The rules for reductions, sorts, products and windows."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun

from rlx._native import Value

from .walk import Site, rule

Axes = Sequence[int]
Padding = Sequence[tuple[int, int]]

_RENAMED = {"prod": "product"}


def _op(site: Site, prefix: str) -> str:
    name = site.primitive.removeprefix(prefix)
    return _RENAMED.get(name, name)


@rule("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "reduce_xor")
def reduce(site: Site, x: Value, *, axes: Axes, **_: Any) -> Value:
    return site.b.reduce(_op(site, "reduce_"), x, axes)


@rule("cumsum", "cumprod")
@rule("cummax", "cummin", own_derivative=False)
def cumulative(site: Site, x: Value, *, axis: int, reverse: bool) -> Value:
    return site.b.cumulative(_op(site, "cum"), x, axis, reverse)


@rule("cumlogsumexp", own_derivative=False)
def cumlogsumexp(site: Site, x: Value, *, axis: int, reverse: bool) -> list[Value]:
    return site.expand(lambda x: lax.associative_scan(jnp.logaddexp, x, reverse, axis), [x])


@rule("argmax", "argmin")
def index_of_extreme(site: Site, x: Value, *, axes: Axes, **_: Any) -> Value:
    search = site.b.argmax if site.primitive == "argmax" else site.b.argmin
    return site.b.convert(search(x, *axes), site.dtype)


@rule("sort")
def sort(site: Site, *operands: Value, dimension: int, num_keys: int, **_: Any) -> list[Value]:
    return site.b.sort(operands, num_keys, dimension)


@rule("top_k")
def top_k(site: Site, x: Value, *, k: int, axis: int = -1, **_: Any) -> list[Value]:
    return site.b.top_k(x, k, axis % len(site.shape))


@rule("dot_general")
def dot_general(site: Site, left: Value, right: Value, *, dimension_numbers: Sequence[tuple[Axes, Axes]],
                **_: Any) -> Value:
    contract, batch = (list(zip(*sides, strict=True)) for sides in dimension_numbers)
    return site.b.dot((left, right), batch, contract, site.dtype)


def _steps(padding: Padding, spread: Axes, strides: Axes, dilations: Axes) -> list[Any]:
    """How a window moves along each axis, once the elements are `spread` apart."""
    return [((before, after, distance - 1), stride, dilation) for (before, after), distance, stride, dilation
            in zip(padding, spread, strides, dilations, strict=True)]


@rule("conv_general_dilated")
def convolution(site: Site, x: Value, weights: Value, *, window_strides: Axes, padding: Padding,
                lhs_dilation: Axes, rhs_dilation: Axes, dimension_numbers: lax.ConvDimensionNumbers,
                feature_group_count: int, batch_group_count: int, **_: Any) -> Value:
    if 0 in site.shape or site.aval(0).size == 0 or site.aval(1).size == 0:
        return site.b.full(site.dtype, site.shape, 0)
    steps = _steps(padding, lhs_dilation, window_strides, rhs_dilation)
    groups = feature_group_count, batch_group_count
    return site.b.convolve((x, weights), dimension_numbers, steps, groups, site.dtype)


def _windows(*, window_dimensions: Axes, window_strides: Axes, padding: Padding, base_dilation: Axes = (),
             window_dilation: Axes = ()) -> tuple[Axes, list[Any]]:
    ones = [1] * len(window_dimensions)
    return window_dimensions, _steps(padding, base_dilation or ones, window_strides, window_dilation or ones)


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def reduce_window(site: Site, x: Value, **windows: Any) -> Value:
    return site.b.reduce_windows(_op(site, "reduce_window_"), x, *_windows(**windows))


@rule("select_and_scatter_add", "select_and_gather_add")
def pooling_derivative(site: Site, derivative: Value, x: Value, *, select_prim: Primitive,
                       **windows: Any) -> Value:
    op, reverse = {"ge": "max", "le": "min"}[select_prim.name], site.primitive == "select_and_scatter_add"
    return site.b.pooling_derivative(op, (x, derivative), *_windows(**windows), reverse)


def _fold(combiner: ClosedJaxpr, items: Sequence[jax.Array], first: Sequence[jax.Array]) -> list[jax.Array]:
    """Combines neighbours along the first axis, and then their results, until one is left."""
    combine = jaxpr_as_fun(combiner)
    for _ in items[0].shape:
        combine = jax.vmap(combine)
    items = [jnp.concatenate([jnp.broadcast_to(start, (1, *x.shape[1:])), x])
             for start, x in zip(first, items, strict=True)]
    while (count := len(items[0])) > 1:
        pairs = combine(*(x[:count - 1:2] for x in items), *(x[1::2] for x in items))
        items = [jnp.concatenate([pair, x[count - count % 2:]]) for pair, x in zip(pairs, items, strict=True)]
    return [x[0] for x in items]


@rule("reduce", own_derivative=False)
def reduce_by_function(site: Site, *operands: Value, jaxpr: ClosedJaxpr, dimensions: Axes,
                       **_: Any) -> list[Value]:
    count, length = len(operands) // 2, math.prod(site.aval(0).shape[axis] for axis in dimensions)

    def folded(*arrays: jax.Array) -> list[jax.Array]:
        moved = [jnp.moveaxis(x, sorted(dimensions), range(len(dimensions))) for x in arrays[:count]]
        return _fold(jaxpr, [x.reshape(length, *site.shape) for x in moved], arrays[count:])

    return site.expand(folded, operands)


@rule("reduce_window", own_derivative=False)
def reduce_window_by_function(site: Site, *operands: Value, jaxpr: Any, consts: Sequence[Any],
                              **windows: Any) -> list[Value]:
    (window, steps), count = _windows(**windows), len(operands) // 2

    def taps(x: jax.Array, fill: jax.Array) -> jax.Array:
        x = lax.pad(x, fill, [margins for margins, _, _ in steps])
        # Each axis in turn becomes two: one within a window, and one that counts windows.
        for axis, (_, stride, dilation) in enumerate(steps):
            places = jnp.arange(window[axis])[:, None] * dilation + jnp.arange(site.shape[axis]) * stride
            x = jnp.moveaxis(jnp.take(x, places, 2 * axis, mode="clip"), 2 * axis, axis)
        return x.reshape(math.prod(window), *site.shape)

    def folded(*arrays: jax.Array) -> list[jax.Array]:
        return _fold(ClosedJaxpr(jaxpr, consts), list(map(taps, arrays[:count], arrays[count:])),
                     arrays[count:])

    return site.expand(folded, operands)
