"""The tensors that stand for JAX's values."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlx._native import Builder, Value

from .sources import UnsupportedError

Aval = Any
Shape = tuple[int, ...]

_FLOATS = {np.dtype(np.float16): "f16", np.dtype(jnp.bfloat16): "bf16", np.dtype(np.float32): "f32",
           np.dtype(np.float64): "f64"}
_INTEGERS = {np.dtype(f"{kind}{size}"): f"{kind}{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)}
_NAMES = {np.dtype(bool): "bool", **_INTEGERS, **_FLOATS}
DTYPES = {name: dtype for dtype, name in _NAMES.items()}


def is_float(aval: Aval) -> bool:
    return getattr(aval, "dtype", None) in _FLOATS


def is_key(aval: Aval) -> bool:
    return aval.dtype not in _NAMES and jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)


def physical(aval: Aval) -> tuple[np.dtype, Shape]:
    """The array that stands for a value: for a typed key its data, and for float0 bools."""
    if not isinstance(aval, jax.core.ShapedArray | jax.ShapeDtypeStruct):
        raise UnsupportedError(f"the type {aval}")
    if aval.dtype in _NAMES:
        return aval.dtype, aval.shape
    if aval.dtype == jax.dtypes.float0:
        return np.dtype(bool), aval.shape
    if is_key(aval):
        return np.dtype(np.uint32), (*aval.shape, *aval.dtype._impl.key_shape)
    raise UnsupportedError(f"the type {aval.dtype}")


def tensor_type(aval: Aval) -> tuple[str, Shape]:
    """As `physical`, in the builder's terms."""
    dtype, shape = physical(aval)
    return _NAMES[dtype], shape


def constant(b: Builder, value: Any, aval: Aval) -> Value:
    dtype, shape = physical(aval)
    if aval.dtype == jax.dtypes.float0:
        return b.full("bool", shape, 0)
    if is_key(aval):
        # Inside a trace, even this would give a tracer.
        with jax.ensure_compile_time_eval():
            value = jax.random.key_data(value)
    return b.constant(_NAMES[dtype], shape, np.asarray(value).astype(dtype, copy=False).tobytes())
