"""Times SHAKE256 through `rlx bench`, beside hashlib on one thread and the `shake` crate under rayon.

    cargo build --release --bin rlx --example hash_rayon
    python benches/hash/hashbench.py [--threads 2] [--ragged] [-- OPTIONS FOR RLX]

Every digest of all three is compared. It needs NumPy.
"""

import argparse
import hashlib
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

GRID = {
    32: [10_000, 100_000, 1_000_000, 3_000_000],
    1 << 10: [1_000, 10_000, 100_000],
    16 << 10: [1_000, 10_000],
    256 << 10: [100, 1_000],
}
LENGTH = 32


def output_of(*command: object) -> bytes:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout


def write_batch(folder: Path, size: int, count: int, ragged: bool) -> list[bytes]:
    """Writes the model and its inputs. Ragged sizes are uniform from 0 to twice `size`."""
    rng = np.random.default_rng(size + count)
    sizes = rng.integers(0, 2 * size + 1, count) if ragged else np.full(count, size)
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype("<u4")
    data = rng.bytes(int(offsets[-1]))
    inputs: dict[str, Any] = {"messages": np.frombuffer(data, np.uint8)}
    if ragged:
        inputs["offsets"] = offsets
    else:
        inputs["messages"] = inputs["messages"].reshape(count, size)
    lines = ["rlx 1"]
    lines += [f"input {name}: u{8 * x.itemsize}{list(x.shape)}" for name, x in inputs.items()]
    lines += [f"digests = custom rlx.Shake256({', '.join(inputs)}) length={LENGTH}"]
    (folder / "model.rlx").write_text("\n".join([*lines, "output digests\n"]))
    np.savez(folder / "inputs.npz", **inputs)
    (folder / "bytes").write_bytes(data)
    offsets.tofile(folder / "offsets")
    return [data[start:end] for start, end in itertools.pairwise(offsets.tolist())]


def time_hashlib(messages: list[bytes]) -> tuple[float, bytes]:
    """The best of up to five passes, within about half a second."""
    shake = hashlib.shake_256
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.5:
        start = time.perf_counter()
        digests = [shake(message).digest(LENGTH) for message in messages]
        times.append(time.perf_counter() - start)
    return 1e3 * min(times), b"".join(digests)


def time_rayon(folder: Path, arguments: argparse.Namespace) -> tuple[float, bytes]:
    program = arguments.build / "examples" / "hash_rayon"
    milliseconds = float(output_of(program, folder, arguments.threads))
    return milliseconds, (folder / "digests").read_bytes()


def time_rlx(folder: Path, arguments: argparse.Namespace) -> tuple[float, bytes]:
    job = [folder / "model.rlx", "--inputs", folder / "inputs.npz", "--threads", arguments.threads]
    job += arguments.options
    report = json.loads(output_of(arguments.build / "rlx", "bench", *job, "--json"))
    output_of(arguments.build / "rlx", "run", *job, "--output", folder / "outputs.npz")
    with np.load(folder / "outputs.npz") as outputs:
        return report["median_ms"], outputs["digests"].tobytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "target/release")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--ragged", action="store_true", help="vary the sizes about each mean")
    parser.add_argument("options", nargs="*", help="for rlx, such as --device cuda")
    arguments = parser.parse_args()

    print("| Bytes | Messages | RLX, ms | GB/s | hashlib, ms | Ratio | rayon, ms | Ratio |")
    print("|---:" * 8 + "|")
    over_hashlib, over_rayon = [], []
    for size, count in [(size, count) for size, counts in GRID.items() for count in counts]:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            messages = write_batch(folder, size, count, arguments.ragged)
            python_ms, expected = time_hashlib(messages)
            rayon_ms, rayon_digests = time_rayon(folder, arguments)
            rlx_ms, rlx_digests = time_rlx(folder, arguments)
        if not expected == rayon_digests == rlx_digests:
            raise SystemExit(f"the digests of {count} messages of {size} bytes differ")
        over_hashlib.append(python_ms / rlx_ms)
        over_rayon.append(rayon_ms / rlx_ms)
        speed = sum(map(len, messages)) / rlx_ms / 1e6
        print(
            f"| {size:,} | {count:,} | {rlx_ms:.2f} | {speed:.1f} | {python_ms:.1f} "
            f"| {over_hashlib[-1]:.1f} | {rayon_ms:.2f} | {over_rayon[-1]:.1f} |",
            flush=True,
        )
    print(f"\nleast over hashlib: {min(over_hashlib):.1f}")
    print(f"geomean over rayon: {statistics.geometric_mean(over_rayon):.1f}")


if __name__ == "__main__":
    main()
