"""The plain data that RLX takes and gives."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

import numpy as np

if TYPE_CHECKING:
    from rlx.custom import CustomOp


class Options(TypedDict, total=False):
    """Where and how a model runs. `None` stands for the default."""

    device: str | None
    placement: Literal["auto", "host", "device"] | None
    threads: int | None
    memory_budget: int | str | None
    expected_runs: int | None
    emitter: str | None
    library_path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    kernel_cache: str | os.PathLike[str] | bool | None
    ops: "Iterable[CustomOp] | None"
    workers: str | Sequence[str] | None
    token_file: str | os.PathLike[str] | None
    tls_ca: str | os.PathLike[str] | None
    insecure: bool | None


class Port(NamedTuple):
    """What a model states of an input or an output. `None` stands for what it leaves open."""

    shape: tuple[int | str | None, ...] | None
    """Each extent is a number, or a name that stands for the same number throughout the inputs."""
    dtype: str | None
    """As NumPy names it."""
    has_default: bool


class TensorType(NamedTuple):
    """The shape and the element type of a custom op's operand."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class DeviceStatus(NamedTuple):
    """Whether a device can run here."""

    name: str
    available: bool
    detail: str
    """What it runs on; or why it cannot, and how to mend that."""
