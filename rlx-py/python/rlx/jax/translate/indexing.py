"""The rules for primitives that read or write at places known only at run time."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from rlx._native import Value

from .arrays import constant, physical
from .sources import UnsupportedError
from .walk import Site, rule

_COMBINERS = {"scatter": None, "scatter-add": "sum", "scatter-sub": "sum", "scatter-mul": "product",
              "scatter-min": "min", "scatter-max": "max"}


def _starts(site: Site, starts: Sequence[Value]) -> list[Value]:
    return [*starts, *(site.b.full("i32", (), 0) for _ in site.key_shape)]


@rule("dynamic_slice")
def dynamic_slice(site: Site, x: Value, *starts: Value, **_: Any) -> Value:
    return site.b.dynamic_slice(x, _starts(site, starts), site.shape)


@rule("dynamic_update_slice")
def dynamic_update_slice(site: Site, x: Value, update: Value, *starts: Value) -> Value:
    return site.b.dynamic_update(x, update, _starts(site, starts))


def _axes(site: Site, numbers: Sequence[Sequence[int]], rank: int) -> list[Sequence[int]]:
    """JAX's dimension numbers, for blocks of `rank` axes that also cover each key whole."""
    within, *rest = numbers
    return [[*within, *range(rank, rank + len(site.key_shape))], *rest]


@rule("gather")
def gather(site: Site, x: Value, starts: Value, *, dimension_numbers: lax.GatherDimensionNumbers,
           slice_sizes: Sequence[int], mode: lax.GatherScatterMode, fill_value: Any, **_: Any) -> Value:
    result, fill = site.eqn.outvars[0].aval, None
    if mode == lax.GatherScatterMode.FILL_OR_DROP:
        is_key = isinstance(fill_value, jax.Array) and site.key_shape
        aval = jax.typeof(fill_value) if is_key else jax.core.ShapedArray((), physical(result)[0])
        fill = constant(site.b, 0 if fill_value is None else fill_value, aval)
    axes = _axes(site, dimension_numbers, result.ndim)
    blocks = site.b.gather((x, starts), axes, [*slice_sizes, *site.key_shape], fill)
    if mode == lax.GatherScatterMode.PROMISE_IN_BOUNDS and site.varied[0]:
        # This is `x[i]`. JAX clamps an index that is out of range, but gives what it read no gradient.
        fits = _fits(site, starts, dimension_numbers, slice_sizes)
        return site.b.select_n(fits, [site.b.apply("stop_gradient", [blocks]), blocks])
    return blocks


def _fits(site: Site, starts: Value, numbers: lax.GatherDimensionNumbers, sizes: Sequence[int]) -> Value:
    """For each element of a gather's result, whether its block lies within the operand."""
    b, shape, index = site.b, site.aval(0).shape, site.aval(1)
    room = [min(shape[axis] - sizes[axis], np.iinfo(index.dtype).max) for axis in numbers.start_index_map]
    aval = jax.core.ShapedArray((len(room),), index.dtype)
    first, last = (constant(b, ends, aval) for ends in ([0] * len(room), room))
    within = b.apply("and", [b.apply("ge", [starts, first]), b.apply("le", [starts, last])])
    counting = [axis for axis in range(len(site.shape)) if axis not in numbers.offset_dims]
    return b.broadcast(b.reduce("and", within, [index.ndim - 1]), site.shape, counting)


@rule("scatter", "scatter-add", "scatter-sub")
@rule("scatter-mul", "scatter-min", "scatter-max", own_derivative=False)
def scatter(site: Site, x: Value, starts: Value, updates: Value, *, update_jaxpr: Any,
            dimension_numbers: lax.ScatterDimensionNumbers, mode: lax.GatherScatterMode, **_: Any) -> Value:
    if site.primitive == "scatter" and update_jaxpr is not None:
        raise UnsupportedError("a scatter that applies a function",
                               "if the indices differ, write `x.at[i].set(f(x[i]))`")
    if site.primitive == "scatter-sub":
        updates = site.b.apply("neg", [updates])
    axes, clamp = _axes(site, dimension_numbers, site.aval(2).ndim), mode == lax.GatherScatterMode.CLIP
    return site.b.scatter((x, starts, updates), axes, _COMBINERS[site.primitive], clamp)
