"""An ML compiler that is fast on loops.

`rlx.jax`, `rlx.ray` and `rlx.torch` are imported when they are first used, so `rlx` needs only NumPy.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Unpack

from rlx import _native
from rlx import hash as hash
from rlx._native import (
    DeviceArray,
    Model,
    SharedState,
    Stream,
    Ticket,
    __version__,
    explain,
    load,
    release_memory,
)
from rlx.custom import CustomOp
from rlx.errors import (
    DeviceError,
    Error,
    FallbackWarning,
    InputError,
    InternalError,
    ModelError,
    OutOfMemoryError,
    RingFullError,
)
from rlx.records import DeviceStatus, Options, Port, TensorType

__all__ = [
    "CustomOp",
    "DeviceArray",
    "DeviceError",
    "DeviceStatus",
    "Error",
    "FallbackWarning",
    "InputError",
    "InternalError",
    "Model",
    "ModelError",
    "Options",
    "OutOfMemoryError",
    "Port",
    "RingFullError",
    "SharedState",
    "Stream",
    "TensorType",
    "Ticket",
    "__version__",
    "devices",
    "explain",
    "load",
    "release_memory",
]


def devices(**options: Unpack[Options]) -> list[DeviceStatus]:
    """Each device of each backend, with what it runs on or why it is unavailable."""
    return [DeviceStatus(*status) for status in _native.devices(**options)]


if TYPE_CHECKING:
    from rlx import jax as jax
    from rlx import ray as ray
    from rlx import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        if name in ("jax", "ray", "torch"):
            return importlib.import_module(f"rlx.{name}")
        raise AttributeError(f"module 'rlx' has no attribute {name!r}")
