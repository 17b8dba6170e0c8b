"""Turns a call's leaves into the arrays that a program takes, and its outputs into the caller's kind."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import SingleDeviceSharding

from rlx.jax._functions import Aval
from rlx.jax._private import batched_device_put, key_data, physical_aval, wrap_key_data
from rlx.jax.translate.arrays import is_key, physical

Conversion = Callable[[Any], Any]
Run = Callable[..., Sequence[Any]]


def adapt(program: Run, leaves: Sequence[Any], in_avals: Sequence[Aval], out_avals: Sequence[Aval]) -> Run:
    """`program`, for leaves like these. With NumPy arrays of the right types, that is the program itself."""
    going_in = [(at, convert) for at, x in enumerate(leaves) if (convert := _conversion_in(x, in_avals[at]))]
    going_out = [(at, convert) for at, aval in enumerate(out_avals) if (convert := _conversion_out(aval))]
    if not going_in and not going_out:
        return program
    from_jax = [at for at, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]
    keys = [at for at in from_jax if is_key(in_avals[at])]
    to_jax = [(at, physical_aval(aval)) for at, aval in enumerate(out_avals) if aval.dtype != jax.float0]

    def run(*leaves: Any) -> list[Any]:
        inputs = list(leaves)
        for at in keys:
            inputs[at] = key_data(inputs[at])
        placement = _placement([inputs[at] for at in from_jax]) if from_jax else None
        for at, convert in going_in:
            inputs[at] = convert(inputs[at])
        outputs = list(program(*inputs))
        if placement:
            sharding, devices, committed = placement
            for at, aval in to_jax:
                # On the CPU, JAX adopts the memory.
                outputs[at] = batched_device_put(aval, sharding, [outputs[at]], devices, committed)
        for at, convert in going_out:
            outputs[at] = convert(outputs[at])
        return outputs

    return run


def _conversion_in(leaf: Any, aval: Aval) -> Conversion | None:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        raise TypeError(f"expected an array, found {leaf}")
    dtype, shape = physical(aval)
    if aval.dtype == jax.float0:
        return lambda _: np.zeros(shape, dtype)
    return None if type(leaf) is np.ndarray and leaf.dtype == dtype else partial(np.asarray, dtype=dtype)


def _conversion_out(aval: Aval) -> Conversion | None:
    """For the types that have one form, whoever the caller is."""
    if is_key(aval):
        return partial(wrap_key_data, aval.dtype)
    return (lambda _: np.zeros(aval.shape, jax.float0)) if aval.dtype == jax.float0 else None


def _placement(arrays: Sequence[jax.Array]) -> tuple[SingleDeviceSharding, list[Any], bool]:
    """Where results go, and whether they are committed there: beside the first array that is, as in JAX."""
    for array in arrays:
        if committed := array.committed:
            break
    sharding = array.sharding
    if isinstance(sharding, SingleDeviceSharding):
        return sharding, [*sharding.device_set], committed
    first = min(sharding.device_set, key=attrgetter("id"))
    return SingleDeviceSharding(first), [first], False
