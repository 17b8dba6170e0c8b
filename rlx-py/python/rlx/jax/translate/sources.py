"""Finds the line of the user's source that an equation comes from, and refuses things by it."""

import functools
import linecache
import os
import site
import sysconfig
from types import CodeType
from typing import NamedTuple

import jax
from jax.extend.core import JaxprEqn

import rlx

_FRAMEWORKS = tuple(os.path.dirname(str(module.__file__)) + os.sep for module in (jax, rlx))
_INSTALLED = tuple(folder + os.sep for folder in (*site.getsitepackages(), site.getusersitepackages()))
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")


class Line(NamedTuple):
    file: str
    number: int
    is_installed: bool
    """Whether it is in a library, and not in the user's own code."""
    name: str


@functools.lru_cache(maxsize=1 << 14)
def _line(file: str, code: CodeType, offset: int) -> Line | None:
    """Code objects of different files can be equal, so the file is part of the key."""
    is_installed = file.startswith(_INSTALLED)
    if file.startswith(_FRAMEWORKS) or (file.startswith(_STANDARD) and not is_installed):
        return None
    number = next((line for start, end, line in code.co_lines() if start <= offset < end), 0) or 0
    return Line(file, number, is_installed, f"{os.path.basename(file)}:{number}")


def line_of(eqn: JaxprEqn) -> Line | None:
    """The innermost line of the user's own, or else of a library other than JAX."""
    traceback, found = eqn.source_info.traceback, None
    for code, offset in zip(*traceback.raw_frames(), strict=True) if traceback else ():
        line = _line(code.co_filename, code, offset)
        if line and not line.is_installed:
            return line
        found = found or line
    return found


def name_of(eqn: JaxprEqn, outer: str) -> str:
    """What the equation's nodes are called. Its traceback ends at the equation around it."""
    line = line_of(eqn)
    return line.name if line and not (line.is_installed and outer) else outer


class UnsupportedError(NotImplementedError):
    """A primitive, a type or a callback that RLX cannot compile."""

    def __init__(self, what: str, help: str = "") -> None:
        super().__init__(what, help)
        self.what, self.help = what, help
        self.lines: list[Line] = []

    def passes(self, eqn: JaxprEqn) -> None:
        """Notes an equation that it leaves, until one is the user's own."""
        line = line_of(eqn)
        if line and (not self.lines or (self.lines[-1].is_installed and not line.is_installed)):
            self.lines.append(line)

    def __str__(self) -> str:
        parts = [f"RLX does not support {self.what}"]
        for file, number, *_ in reversed(self.lines):
            parts.append(f"  at {file}:{number}")
            if source := linecache.getline(file, number).strip():
                parts.append(f"    {source}")
        return "\n".join(parts + [f"  help: {self.help}"] * bool(self.help))


class SharedGradientError(UnsupportedError):
    """Inside `shard_map`, the gradient of what devices share is a sum across them."""

    def __init__(self) -> None:
        super().__init__("a gradient that is summed across devices")
