"""What is needed of JAX beyond its public API, in the one place to look when JAX changes.

`rlx-py/src/xla/jax.rs` takes some of these names, and reads the private attributes that it lists.
"""

from collections.abc import Hashable
from operator import attrgetter
from typing import Any

import jax
from jax._src.array import ArrayImpl
from jax._src.config import disable_jit, trace_context
from jax._src.core import NamedAxisEffect, physical_aval
from jax._src.interpreters.ad import jvp_jaxpr
from jax._src.interpreters.batching import batch_jaxpr
from jax._src.interpreters.partial_eval import convert_constvars_jaxpr, partial_eval_jaxpr_nounits
from jax._src.random.prng import PRNGKeyArray
from jax._src.util import weakref_lru_cache
from jax.sharding import Sharding, SingleDeviceSharding
from jaxlib._jax import batched_device_put

__all__ = [
    "ArrayImpl",
    "NamedAxisEffect",
    "SingleDeviceSharding",
    "batch_jaxpr",
    "batched_device_put",
    "convert_constvars_jaxpr",
    "describe",
    "disable_jit",
    "flatten",
    "jvp_jaxpr",
    "key_data",
    "on_first_device",
    "partial_eval_jaxpr_nounits",
    "physical_aval",
    "trace_context",
    "weakref_lru_cache",
    "wrap_key_data",
]

flatten = jax.tree_util.default_registry.flatten


def on_first_device(sharding: Sharding) -> SingleDeviceSharding:
    return SingleDeviceSharding(min(sharding.device_set, key=attrgetter("id")))


def describe(leaf: Any) -> Hashable:
    """Tells leaves apart as their abstract values do. A key's would take longer to make than a call."""
    return (leaf._impl, leaf._base_array.aval) if type(leaf) is PRNGKeyArray else jax.typeof(leaf)


def key_data(key: Any) -> jax.Array:
    """JAX's own function, like the next, is a primitive: it is slow, and in a trace it gives a tracer."""
    return key._base_array


def wrap_key_data(dtype: Any, data: Any) -> jax.Array:
    return PRNGKeyArray(dtype._impl, data)
