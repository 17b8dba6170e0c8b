"""What is needed of JAX beyond its public API, in the one place to look when JAX changes."""

from typing import Any

import jax
from jax._src.config import disable_jit, trace_context
from jax._src.core import NamedAxisEffect, physical_aval
from jax._src.interpreters.ad import jvp_jaxpr
from jax._src.interpreters.batching import batch_jaxpr
from jax._src.interpreters.partial_eval import convert_constvars_jaxpr, partial_eval_jaxpr_nounits
from jax._src.random.prng import PRNGKeyArray
from jaxlib._jax import batched_device_put

__all__ = [
    "NamedAxisEffect",
    "batch_jaxpr",
    "batched_device_put",
    "convert_constvars_jaxpr",
    "disable_jit",
    "jvp_jaxpr",
    "key_data",
    "partial_eval_jaxpr_nounits",
    "physical_aval",
    "trace_context",
    "wrap_key_data",
]


def key_data(key: Any) -> jax.Array:
    """JAX's own function, like the next, is a primitive: it is slow, and in a trace it gives a tracer."""
    return key._base_array


def wrap_key_data(dtype: Any, data: Any) -> jax.Array:
    return PRNGKeyArray(dtype._impl, data)
