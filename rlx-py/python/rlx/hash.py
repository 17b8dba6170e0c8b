"""SHAKE, SHA-3 and Keccak-256, for many messages at once."""

import functools
from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from rlx import _native
from rlx.records import Options

Message = bytes | bytearray | memoryview | NDArray[Any]


class Hasher:
    """A hash function on a device.

    `algorithm` is shake128, shake256, sha3-224, sha3-256, sha3-384, sha3-512 or keccak-256. `length`
    is the bytes of a digest, which only SHAKE leaves open.
    """

    def __init__(self, algorithm: str, length: int | None = None, **options: Unpack[Options]) -> None:
        self._arguments = (algorithm, length), options
        self._function = _native.HashFunction(algorithm, length)
        compile = functools.partial(self._function.compile, _native.Compiler(**options))
        self._program = functools.lru_cache(maxsize=16)(compile)

    @property
    def length(self) -> int:
        """The bytes of a digest."""
        return self._function.length

    def __call__(self, messages: Any) -> NDArray[np.uint8]:
        """The digests of an array of bytes along its last axis, or of a sequence of any messages.

        An array of shape `(..., L)` gives `(..., length)`, and `N` messages give `(N, length)`.
        """
        if isinstance(messages, str | bytes | bytearray | memoryview):
            raise TypeError("expected several messages, found one\n  help: `digest` takes one message")
        dtype = str(getattr(messages, "dtype", "object"))
        if dtype == "object":
            return self._ragged(messages)
        if not dtype.endswith("uint8"):
            raise TypeError(
                f"expected an array of uint8, found {dtype}\n"
                "  help: `.view(np.uint8)` gives its bytes, with any zeros that pad a string"
            )
        return self._program(tuple(messages.shape), None)(messages)[0]

    def digest(self, message: Message) -> bytes:
        """The digest of one message's bytes. One message has no parallel work, so the CPU hashes it."""
        return self._function.digest(_bytes_of(message)).tobytes()

    def _ragged(self, messages: Iterable[Message]) -> NDArray[np.uint8]:
        parts = [part if type(part) is bytes else _bytes_of(part) for part in messages]
        ends = np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)))
        size = int(ends[-1]) if parts else 0
        # Sizes are rounded up with empty messages and spare bytes, so that batches share their programs.
        offsets = np.full(_rounded(len(parts)) + 1, size, np.int64)
        offsets[0], offsets[1 : len(parts) + 1] = 0, ends
        joined = b"".join([*parts, bytes(_rounded(size) - size)])
        return self._program((len(joined),), len(offsets))(joined, offsets)[0][: len(parts)]

    def __reduce__(self) -> tuple[Any, ...]:
        arguments, options = self._arguments
        return functools.partial(Hasher, **options), arguments


def _bytes_of(message: Any) -> memoryview:
    if isinstance(message, str):
        raise TypeError("expected bytes, found a str\n  help: encode it first")
    view = memoryview(message)
    # The buffer of such an array holds addresses.
    if isinstance(message, np.ndarray | np.generic) and message.dtype.hasobject:
        raise TypeError("expected bytes, found an array of Python objects")
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def _rounded(size: int) -> int:
    """Up to a number with three significant bits, which is at most a quarter more."""
    step = 1 << max(size.bit_length() - 3, 3)
    return -(-size // step) * step
