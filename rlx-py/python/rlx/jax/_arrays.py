"""Turns a call's leaves into the arrays that a program takes, and its outputs into the caller's kind."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from rlx import _native
from rlx.jax._functions import Aval
from rlx.jax._private import key_data, physical_aval, wrap_key_data
from rlx.jax.translate.arrays import is_key, physical

Conversion = Callable[[Any], Any]
Run = Callable[..., list[Any]]


def adapt(program: _native.Program, leaves: Sequence[Any], in_avals: Sequence[Aval],
          out_avals: Sequence[Aval]) -> Run:
    """`program`, for leaves like these. With plain arrays of the right types, it runs no Python."""
    run: Run = program
    if from_jax := [at for at, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]:
        avals = [None if aval.dtype == jax.float0 else physical_aval(aval) for aval in out_avals]
        run = _native.JaxProgram(program, from_jax, avals)
        if not jax.enable_x64.value and any(aval and aval.dtype.itemsize == 8 for aval in avals):
            run = partial(_with_wide_results, run)
    going_in = [(at, convert) for at, x in enumerate(leaves) if (convert := _conversion_in(x, in_avals[at]))]
    going_out = [(at, convert) for at, aval in enumerate(out_avals) if (convert := _conversion_out(aval))]

    def converting(*leaves: Any) -> list[Any]:
        inputs = list(leaves)
        for at, convert in going_in:
            inputs[at] = convert(inputs[at])
        outputs = run(*inputs)
        for at, convert in going_out:
            outputs[at] = convert(outputs[at])
        return outputs

    return converting if going_in or going_out else run


def _with_wide_results(run: Run, *leaves: Any) -> list[Any]:
    """Otherwise JAX would narrow the elements of a 64-bit result as it wraps it, and not its type."""
    with jax.enable_x64(True):
        return run(*leaves)


def _conversion_in(leaf: Any, aval: Aval) -> Conversion | None:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        raise TypeError(f"expected an array, found {leaf}")
    dtype, shape = physical(aval)
    if aval.dtype == jax.float0:
        return lambda _: np.zeros(shape, dtype)
    if isinstance(leaf, jax.Array):
        return key_data if is_key(aval) else None
    return None if type(leaf) is np.ndarray and leaf.dtype == dtype else partial(np.asarray, dtype=dtype)


def _conversion_out(aval: Aval) -> Conversion | None:
    """For the types that have one form, whoever the caller is."""
    if is_key(aval):
        return partial(wrap_key_data, aval.dtype)
    return (lambda _: np.zeros(aval.shape, jax.float0)) if aval.dtype == jax.float0 else None
