"""What is needed of JAX beyond its public API, in the one place to look when JAX changes."""

from jax._src.config import trace_context
from jax._src.core import NamedAxisEffect
from jax._src.interpreters.ad import jvp_jaxpr
from jax._src.interpreters.batching import batch_jaxpr
from jax._src.interpreters.partial_eval import convert_constvars_jaxpr, partial_eval_jaxpr_nounits
from jax._src.interpreters.pxla import batched_device_put

__all__ = [
    "NamedAxisEffect",
    "batch_jaxpr",
    "batched_device_put",
    "convert_constvars_jaxpr",
    "jvp_jaxpr",
    "partial_eval_jaxpr_nounits",
    "trace_context",
]
