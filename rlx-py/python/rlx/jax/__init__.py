"""Runs JAX functions, their gradients and their loops with RLX."""

from rlx.jax._gradients import grad, value_and_grad
from rlx.jax._jit import Jitted, jit
from rlx.jax._scan import scan
from rlx.jax.translate import UnsupportedError

__all__ = ["Jitted", "UnsupportedError", "grad", "jit", "scan", "value_and_grad"]
