"""Turns a call's leaves into the arrays that a program takes, and its outputs into the caller's kind."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from rlx.jax._functions import Aval
from rlx.jax._private import batched_device_put
from rlx.jax.translate import physical

Conversion = Callable[[Any], Any]
Run = Callable[..., Sequence[Any]]


def adapt(program: Run, leaves: Sequence[Any], in_avals: Sequence[Aval], out_avals: Sequence[Aval]) -> Run:
    """`program`, for leaves like these. With NumPy arrays of the right types, that is the program itself."""
    going_in = [_conversion_in(leaf, aval) for leaf, aval in zip(leaves, in_avals, strict=True)]
    going_out = [(position, conversion) for position, aval in enumerate(out_avals)
                 if (conversion := _conversion_out(aval))]
    from_jax = [position for position, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]
    if not any(going_in) and not going_out:
        return program
    plain = [(position, aval) for position, aval in enumerate(out_avals) if not _conversion_out(aval)]

    def run(*leaves: Any) -> list[Any]:
        outputs = list(program(*[convert(x) if convert else x
                                 for convert, x in zip(going_in, leaves, strict=True)]))
        for position, convert in going_out:
            outputs[position] = convert(outputs[position])
        if from_jax:
            sharding, committed = _placement(leaves, from_jax)
            devices = list(sharding.device_set)
            for position, aval in plain:
                # On the CPU, JAX adopts the memory.
                outputs[position] = batched_device_put(aval, sharding, [outputs[position]], devices, committed)
        return outputs

    return run


def _is_key(aval: Aval) -> bool:
    return bool(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))


def _conversion_in(leaf: Any, aval: Aval) -> Conversion | None:
    if _is_key(aval):
        return lambda key: np.asarray(jax.random.key_data(key))
    dtype, shape = physical(aval)
    if aval.dtype == jax.float0:
        return lambda _: np.zeros(shape, dtype)
    return None if type(leaf) is np.ndarray and leaf.dtype == dtype else partial(np.asarray, dtype=dtype)


def _conversion_out(aval: Aval) -> Conversion | None:
    """For the types that have one form, whoever the caller is."""
    if _is_key(aval):
        return partial(jax.random.wrap_key_data, dtype=aval.dtype)
    return (lambda _: np.zeros(aval.shape, jax.float0)) if aval.dtype == jax.float0 else None


def _placement(leaves: Sequence[Any], from_jax: Sequence[int]) -> tuple[jax.sharding.Sharding, bool]:
    """Where results go, and whether they are committed there: beside the first leaf that is, as in JAX."""
    array = next((x for position in from_jax if (x := leaves[position]).committed), leaves[from_jax[0]])
    if isinstance(array.sharding, jax.sharding.SingleDeviceSharding):
        return array.sharding, array.committed
    return jax.sharding.SingleDeviceSharding(min(array.devices(), key=lambda device: device.id)), False
