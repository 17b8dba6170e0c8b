"""SHAKE256 of many messages, beside hashlib and the `shake` crate, which also runs under rayon; and of a
file, beside OpenSSL's command. Every digest is compared.
"""

import hashlib
import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import (
    Arrays,
    Row,
    Settings,
    Trials,
    check,
    compare,
    medians,
    output_of,
    rlx_bench,
    rlx_run,
    scratch,
)

import rlx

# The bytes of a message, and the number of messages.
BATCHES = [(32, 100), (32, 100_000), (1 << 10, 10_000), (256 << 10, 100)]
FILE_BYTES = [1 << 10, 64 << 20]
LENGTH, SECONDS = 32, 0.1


def batch(settings: Settings, name: str, size: int, count: int, is_ragged: bool) -> Iterator[Row]:
    """Ragged sizes are uniform from 0 to twice `size`."""
    rng, seconds = np.random.default_rng(settings.seed), SECONDS * settings.effort
    sizes = rng.integers(0, 2 * size + 1, count) if is_ragged else np.full(count, size)
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.uint32)
    joined = np.frombuffer(rng.bytes(int(offsets[-1])), np.uint8)
    messages = [joined[start:end].tobytes() for start, end in itertools.pairwise(offsets.tolist())]
    ragged: Arrays = {"messages": joined, "offsets": offsets}
    inputs = ragged if is_ragged else {"messages": joined.reshape(count, size)}

    def in_hashlib() -> list[bytes]:
        return [hashlib.shake_256(message).digest(LENGTH) for message in messages]

    expected = {"digests": np.frombuffer(b"".join(in_hashlib()), np.uint8).reshape(count, LENGTH)}
    in_python = partial(rlx.hash.Hasher("shake256", LENGTH), messages if is_ragged else inputs["messages"])
    check({"digests": in_python()}, expected)
    in_crate, outputs = settings.in_rust(ragged, "shake")
    check(outputs, expected)
    times = medians({"rlx": in_python, "hashlib": in_hashlib}, seconds)
    python_ms, peers = times.pop("rlx"), times | in_crate
    yield Row(name, "Python", python_ms, peers)

    lines = ["rlx 1", *(f"input {key}: u{8 * x.itemsize}{list(x.shape)}" for key, x in inputs.items()),
             f"digests = custom rlx.Shake256({', '.join(inputs)}) length={LENGTH}", "output digests"]
    with scratch() as folder:
        (model := folder / "model.rlx").write_text("\n".join(lines))
        np.savez(arrays := folder / "inputs.npz", allow_pickle=False, **inputs)
        job = [model, "--inputs", arrays, *settings.options]
        check(rlx_run(settings.rlx, *job), expected)
        yield Row(name, "command", rlx_bench(settings.rlx, *job)["median_ms"], peers)


def file(settings: Settings, name: str, size: int) -> Iterator[Row]:
    with scratch() as folder:
        (path := folder / "file").write_bytes(data := np.random.default_rng(settings.seed).bytes(size))
        ours = partial(output_of, settings.rlx, "hash", "--algorithm", "sha3-256", path)
        theirs = partial(output_of, "openssl", "dgst", "-sha3-256", "-r", path)
        for command in [ours, theirs]:
            if not command().startswith(hashlib.sha3_256(data).hexdigest()):
                raise ValueError(f"wrong digest from {command.args[0]}")
        yield compare(name, "command", ours, {"openssl": theirs}, SECONDS * settings.effort)


def trials(settings: Settings) -> Trials:
    found: Trials = {}
    for is_ragged, (size, count) in itertools.product([False, True], BATCHES):
        name = f"{count:,} {'ragged ' * is_ragged}messages of {size:,} bytes"
        found[name] = partial(batch, settings, name, size, count, is_ragged)
    for size in FILE_BYTES:
        name = f"a file of {size:,} bytes"
        found[name] = partial(file, settings, name, size)
    return found
