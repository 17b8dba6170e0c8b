"""What every suite of `everything.py` shares: the row, the clock, the check, and calls of the programs.

A suite is a module with `trials(settings) -> Trials`. That only lists the work. Each trial checks its
results, and then yields its rows.
"""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

Arrays = dict[str, np.ndarray]
Call = Callable[[], object]
Interface = Literal["Rust", "command", "Python", "JAX", "JAX scan", "PyTorch"]

# Longer than a tick of the scheduler, at which Linux counts the time of other threads.
IDLE_SECONDS = 0.01
# ONNX Runtime's threads spin for the longest, and have stopped by then.
SPIN_SECONDS = 0.3


@dataclass(frozen=True)
class Row:
    """RLX's figure beside those of its peers, by their names: MiB for memory, and otherwise ms."""

    name: str
    interface: Interface
    rlx: float
    peers: dict[str, float]
    measure: Literal["run", "compile", "first call", "memory"] = "run"

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        """Above 1, RLX wins."""
        return self.peers[self.best_peer] / self.rlx


Trials = dict[str, Callable[[], Iterable[Row]]]


@dataclass(frozen=True)
class Settings:
    """The command line of `everything.py`, which describes each of these."""

    built: Path
    effort: float = 1.0
    seed: int = 0
    scale: int = 1
    resize: bool = False
    options: Sequence[str] = ()

    @property
    def rlx(self) -> Path:
        return self.built / "rlx"

    def in_rust(self, inputs: Arrays, *arguments: object) -> tuple[dict[str, float], Arrays]:
        """The times and the outputs that the program in `benches/rust` gives."""
        from safetensors.numpy import load_file, save_file

        with scratch() as folder:
            save_file(inputs, folder / "inputs.safetensors")
            program = self.built / "rlx-timings"
            times = json.loads(output_of(program, "--effort", self.effort, "--folder", folder, *arguments))
            return times, load_file(folder / "outputs.safetensors")


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def median_ms(call: Call, seconds: float = 0.4) -> float:
    """Call it once before, to warm it up."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or (len(times) < 3 and sum(times) < 2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def once_ms(call: Callable[[], Any]) -> tuple[float, Any]:
    """The time of one call, and its result."""
    start = time.perf_counter()
    result = call()
    return 1e3 * (time.perf_counter() - start), result


def settle() -> None:
    """Waits for the threads that still spin for a runtime, or for the BLAS of a check, to sleep."""
    for _ in range(round(SPIN_SECONDS / IDLE_SECONDS)):
        before = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - before < IDLE_SECONDS / 10:
            return


def medians(calls: Mapping[str, Call], seconds: float) -> dict[str, float]:
    """Warms up and times each call, one after another."""
    times = {}
    for label, call in calls.items():
        settle()
        call()
        times[label] = median_ms(call, seconds)
    return times


def compare(name: str, interface: Interface, ours: Call, peers: Mapping[str, Call], seconds: float) -> Row:
    """Times each call for `seconds`."""
    times = medians({"rlx": ours, **peers}, seconds)
    return Row(name, interface, times.pop("rlx"), times)


def error(results: Mapping[str, Any], expected: Mapping[str, Any]) -> float:
    """The worst relative error, in norm, of any result.

    It is infinite for NaN, for a wrong shape, and for unequal integers.
    """
    errors = [0.0]
    for name, wanted in expected.items():
        got = np.asarray(results[name].cpu() if hasattr(results[name], "cpu") else results[name])
        want = np.asarray(wanted)
        if np.array_equal(got, want):
            continue
        if got.shape != want.shape or want.dtype.kind in "biu" or not want.any():
            return np.inf
        want = want.astype(np.float64)
        errors.append(float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want)))
    return max(errors) if np.isfinite(errors).all() else np.inf


def check(results: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float = 0.0) -> float:
    """Returns the error, or raises ValueError if that is above `tolerance`."""
    if (worst := error(results, expected)) > tolerance:
        raise ValueError(f"wrong result, relative error {worst:.1e}")
    return worst


def output_of(*command: object) -> str:
    """Raises ValueError, with the program's own message, if it fails."""
    words = list(map(str, command))
    done = subprocess.run(words, check=False, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise ValueError(f"{Path(words[0]).name} ended with status {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def rlx_run(binary: Path | str, *arguments: object) -> Arrays:
    """The outputs of `rlx run`."""
    with scratch() as folder:
        output_of(binary, "run", *arguments, "--output", outputs := folder / "outputs.npz")
        with np.load(outputs) as arrays:
            return dict(arrays)


def rlx_bench(binary: Path | str, *arguments: object) -> dict[str, Any]:
    """The report of `rlx bench`."""
    settle()
    return json.loads(output_of(binary, "bench", *arguments, "--json"))
