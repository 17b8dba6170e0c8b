"""The rules for primitives that make or move elements. A typed key moves with its last axes."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from rlx._native import Value

from .walk import Site, rule


def _and_key_axes(site: Site, axes: Sequence[int], rank: int) -> list[int]:
    """`axes`, and then those of a key in a tensor that has `rank` others."""
    return [*axes, *range(rank, rank + len(site.key_shape))]


@rule("iota")
def iota(site: Site, *, dimension: int, **_: Any) -> Value:
    return site.b.iota(site.dtype, site.shape, dimension)


@rule("empty", "empty2", "zeros_like")
def zeros(site: Site, *_operands: Value, **_: Any) -> Value:
    return site.b.full(site.dtype, site.shape, 0)


@rule("broadcast_in_dim")
def broadcast(site: Site, x: Value, *, shape: Sequence[int], broadcast_dimensions: Sequence[int],
              **_: Any) -> Value:
    axes = _and_key_axes(site, broadcast_dimensions, len(shape))
    x = site.b.transpose(x, sorted(range(len(axes)), key=axes.__getitem__))
    return site.b.broadcast(x, site.shape, sorted(axes))


@rule("reshape")
def reshape(site: Site, x: Value, *, dimensions: Sequence[int] | None, **_: Any) -> Value:
    if dimensions is not None:
        x = site.b.transpose(x, dimensions)
    return site.b.reshape(x, site.shape)


@rule("squeeze")
def squeeze(site: Site, x: Value, **_: Any) -> Value:
    return site.b.reshape(x, site.shape)


@rule("transpose")
def transpose(site: Site, x: Value, *, permutation: Sequence[int]) -> Value:
    return site.b.transpose(x, _and_key_axes(site, permutation, len(permutation)))


@rule("slice")
def static_slice(site: Site, x: Value, *, start_indices: Sequence[int], strides: Sequence[int] | None,
                 **_: Any) -> Value:
    shape = site.shape
    starts, steps = [*start_indices] + [0] * len(shape), [*(strides or ())] + [1] * len(shape)
    return site.b.slice(x, list(zip(starts, shape, steps, strict=False)))


@rule("rev")
def reverse(site: Site, x: Value, *, dimensions: Sequence[int]) -> Value:
    return site.b.reverse(x, dimensions)


@rule("pad")
def pad(site: Site, x: Value, fill: Value, *, padding_config: Sequence[tuple[int, int, int]]) -> Value:
    return site.b.pad(x, fill, [(before, after, between) for before, after, between in padding_config])


@rule("concatenate")
def concatenate(site: Site, *parts: Value, dimension: int) -> Value:
    return site.b.concat(parts, dimension)


@rule("split")
def split(site: Site, x: Value, *, sizes: Sequence[int], axis: int) -> list[Value]:
    return [site.b.slice_axis(x, axis, *ends) for ends in pairwise(accumulate(sizes, initial=0))]


@rule("stack")
def stack(site: Site, *parts: Value, axis: int) -> Value:
    return site.b.stack(parts, axis)


@rule("unstack")
def unstack(site: Site, x: Value, *, axis: int) -> list[Value]:
    return [site.b.at_index(x, axis, index) for index in range(len(site.eqn.outvars))]


@rule("tile")
def tile(site: Site, x: Value, *, reps: Sequence[int]) -> Value:
    return site.b.tile(x, [*reps] + [1] * len(site.key_shape))
