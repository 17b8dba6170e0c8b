#!/usr/bin/env python3
"""Tests and times rlx on this machine's NVIDIA GPU in under ten minutes, and prints one table.

It runs from the folder that `cargo xtask gpu-bundle` builds. A check whose tool is missing is
skipped: compute-sanitizer, cuBLAS, or the packages of the benchmarks. The status is 1 if any fails.
"""

import argparse
import ctypes
import importlib.util
import json
import os
import random
import re
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_float, c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
DEADLINE = time.monotonic() + 570
BANDWIDTH_SHARE, CUBLAS_SHARE = 0.85, 0.95
ROUND_TRIP_US = 4
# The speed-ups over the best peer: at loopbench's own sizes, and at sizes that fill an H100.
GEOMEAN, FLOOR, FILLED_GEOMEAN = 10, 1, 3
FILLED = {"ema": "width=65536 steps=512", "gae": "envs=65536 steps=256",
          "rnn": "batch=2048 steps=200", "gru": "batch=256 steps=100",
          "lstm": "batch=1024 steps=100", "mamba": "batch=16 width=2048 steps=128",
          "oscillators": "count=262144 steps=100", "neural_ode": "batch=8192 steps=50",
          "wave": "side=1024 steps=100"}
SANITIZED = [("memcheck", "cuda::products"), ("racecheck", "cuda::large_products"),
             ("synccheck", "cuda::large_reductions"), ("racecheck", "cuda_rows::")]

CHAIN = """rlx 1
input x: f32[{count}]
half: f32[] = constant(0.5)
scaled = mul(x, half)
shifted = add(scaled, half)
clipped = max(shifted, half)
y = mul(clipped, x)
output y
"""
REDUCTION = "rlx 1\ninput x: f32[{count}]\ny = reduce(x) op=sum axes=[0]\noutput y\n"
PRODUCT = """rlx 1
input a: f32[{side},{side}]
input b: f32[{side},{side}]
c = dot(a, b) contract=[1:0]
output c
"""


class Row(NamedTuple):
    check: str
    # None where it was skipped.
    passed: bool | None
    detail: str


class Runner:
    """Runs programs within the time that is left, and keeps what they print."""

    def __init__(self, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self.logs = logs
        roots = [os.environ.get("RLX_LIBRARY_PATH", ""), sys.prefix, str(Path.home() / ".local")]
        self.environment = os.environ | {"RLX_LIBRARY_PATH": os.pathsep.join(filter(None, roots)),
                                         "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def run(self, name: str, seconds: float, *command: str | Path) -> tuple[bool, str]:
        log = self.logs / f"{name.replace(' ', '_')}.log"
        limit = max(1.0, min(seconds, DEADLINE - time.monotonic()))
        with log.open("w") as file:
            try:
                passed = subprocess.run(command, stdout=file, stderr=subprocess.STDOUT, check=False,
                                        env=self.environment, timeout=limit).returncode == 0
            except subprocess.TimeoutExpired:
                return False, f"{log.read_text(errors='replace')}\nstopped after {limit:.0f} s"
        return passed, log.read_text(errors="replace")

    def tests(self, name: str, seconds: float, pattern: str, *tool: str) -> Row:
        """The device tests whose names have this in them. It is a failure if there are none."""
        passed, output = self.run(name, seconds, *tool, HERE / "backends", pattern)
        counts = re.search(r"(\d+) passed; \d+ failed; \d+ ignored", output)
        if not counts:
            return Row(name, False, last_line(output))
        return Row(name, passed and counts[1] != "0", counts[0])

    def median_ms(self, name: str, model: str, inputs: str, shape: tuple[int, ...],
                  data: bytes) -> float:
        """Times a model whose inputs have one letter each, and all have the same contents."""
        header = repr({"descr": "<f4", "fortran_order": False, "shape": shape}).encode() + b"\n"
        with tempfile.TemporaryDirectory() as folder:
            source, array = Path(folder, "model.rlx"), Path(folder, "input.npy")
            source.write_text(model)
            array.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data)
            named = [f"--input={letter}={array}" for letter in inputs]
            passed, output = self.run(name, 60, HERE / "rlx", "bench", source, *named, "--json",
                                      "--device=cuda", "--placement=device")
        if not passed:
            raise OSError(last_line(output))
        return json.loads(last_line(output))["median_ms"]


def last_line(output: str) -> str:
    return output.strip().rsplit("\n", 1)[-1]


def random_floats(count: int) -> bytes:
    """Not zeros, on which a GPU draws less power and so runs faster."""
    draw = random.Random(0).uniform
    block = struct.pack("<4099f", *(draw(-1, 1) for _ in range(4099)))
    return (block * (count // 4099 + 1))[:4 * count]


def call(library: ctypes.CDLL, function: str, *arguments: object) -> None:
    if status := getattr(library, function)(*arguments):
        raise OSError(f"{function} failed with {status}")


class Reference:
    """The driver's own copy and cuBLAS's own product, timed as `rlx bench` times a run."""

    def __init__(self) -> None:
        self.driver, self.stream, context = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_void_p()
        call(self.driver, "cuInit", 0)
        call(self.driver, "cuDevicePrimaryCtxRetain", byref(context), 0)
        call(self.driver, "cuCtxPushCurrent_v2", context)
        call(self.driver, "cuStreamCreate", byref(self.stream), 1)

    def upload(self, data: bytes) -> c_void_p:
        memory, pinned, size = c_void_p(), c_void_p(), c_size_t(len(data))
        call(self.driver, "cuMemAlloc_v2", byref(memory), size)
        call(self.driver, "cuMemHostAlloc", byref(pinned), size, 0)
        ctypes.memmove(pinned, data, len(data))
        call(self.driver, "cuMemcpyHtoDAsync_v2", memory, pinned, size, self.stream)
        call(self.driver, "cuStreamSynchronize", self.stream)
        call(self.driver, "cuMemFreeHost", pinned)
        return memory

    def median_ms(self, queue: Callable[[], None]) -> float:
        times: list[float] = []
        end = time.perf_counter() + 0.6
        while time.perf_counter() < end or len(times) < 5:
            start = time.perf_counter()
            queue()
            call(self.driver, "cuStreamSynchronize", self.stream)
            times.append(time.perf_counter() - start)
        return 1e3 * statistics.median(times)

    def copy_ms(self, data: bytes) -> float:
        arguments = self.upload(data), self.upload(data), c_size_t(len(data)), self.stream
        return self.median_ms(lambda: call(self.driver, "cuMemcpyDtoDAsync_v2", *arguments))

    def product_ms(self, cublas: ctypes.CDLL, side: int, data: bytes) -> float:
        handle, (a, b, c) = c_void_p(), [self.upload(data) for _ in "abc"]
        call(cublas, "cublasCreate_v2", byref(handle))
        call(cublas, "cublasSetStream_v2", handle, self.stream)
        one, zero = byref(c_float(1)), byref(c_float(0))
        arguments = handle, 0, 0, side, side, side, one, a, side, b, side, zero, c, side
        return self.median_ms(lambda: call(cublas, "cublasSgemm_v2", *arguments))


def find_cublas() -> ctypes.CDLL | None:
    names = ["libcublas.so.13", "libcublas.so.12"]
    folders = [folder for root in sys.path for folder in Path(root).glob("nvidia/*/lib")]
    folders.append(Path("/usr/local/cuda/lib64"))
    for path in [*names, *(str(folder / name) for folder in folders for name in names)]:
        try:
            return ctypes.CDLL(path)
        except OSError:
            continue
    return None


def check_tests(runner: Runner, _: argparse.Namespace) -> Iterator[Row]:
    yield runner.tests("tests on cuda", 120, "cuda")
    yield runner.tests("tests on wgpu", 90, "wgpu")


def check_streams(runner: Runner, _args: argparse.Namespace) -> Iterator[Row]:
    yield runner.tests("streams", 60, "cuda_streams::")
    passed, output = runner.run("round trip", 30, HERE / "backends", "round_trip::cuda",
                                "--ignored", "--nocapture")
    found = re.findall(r"^(resident|launched): (median ([\d.]+) us.*)$", output, re.MULTILINE)
    if not passed or len(found) != 2:
        yield Row("round trip of rnn", False, last_line(output))
        return
    (_, resident, median), (_, launched, _) = found
    yield Row("round trip of rnn", float(median) < ROUND_TRIP_US, resident)
    yield Row("  launch and wait", True, launched)


def check_sanitizer(runner: Runner, _: argparse.Namespace) -> Iterator[Row]:
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    if not (sanitizer := shutil.which("compute-sanitizer", path=search)):
        yield Row("compute-sanitizer", None, "it was not found")
        return
    for tool, pattern in SANITIZED:
        yield runner.tests(f"{tool} {pattern.strip(':')}", 35, pattern, sanitizer, f"--tool={tool}",
                           "--error-exitcode=1")


def check_bandwidth(runner: Runner, args: argparse.Namespace) -> Iterator[Row]:
    data = random_floats(args.elements)
    copy_rate = 2 * len(data) / Reference().copy_ms(data) / 1e6
    for name, model, passes in [("elementwise chain", CHAIN, 2), ("reduction", REDUCTION, 1)]:
        ms = runner.median_ms(name, model.format(count=args.elements), "x", (args.elements,), data)
        rate = passes * len(data) / ms / 1e6
        yield Row(name, rate >= BANDWIDTH_SHARE * copy_rate,
                  f"{rate:.0f} GB/s, {rate / copy_rate:.0%} of a copy's {copy_rate:.0f} GB/s")


def check_product(runner: Runner, args: argparse.Namespace) -> Iterator[Row]:
    if not (cublas := find_cublas()):
        yield Row("product", None, "cuBLAS was not found")
        return
    side, data = args.side, random_floats(args.side**2)
    theirs = Reference().product_ms(cublas, side, data)
    ours = runner.median_ms("product", PRODUCT.format(side=side), "ab", (side, side), data)
    yield Row("product", theirs >= CUBLAS_SHARE * ours,
              f"f32, {side} cubed: {ours:.3f} ms, and cuBLAS {theirs:.3f} ms")


def lacking_packages() -> str:
    packages = ["jax", "onnx", "onnxruntime", "torch"]
    return ", ".join(name for name in packages if not importlib.util.find_spec(name))


def loopbench(runner: Runner, name: str, *arguments: str) -> tuple[list[Row], Row]:
    """Its rows, and its verdict."""
    passed, output = runner.run(name, 570, sys.executable, HERE / "loopbench/loopbench.py",
                                "--rlx", HERE / "rlx", "--device=cuda", "--placement=device",
                                "--gpu-peers", *arguments)
    found = re.findall(r"^(\w+) +(forward|grad) +(.*)$", output, re.MULTILINE)
    rows = [Row(f"  {workload} {mode}", "FAILED" not in figures, figures)
            for workload, mode, figures in found]
    return rows, Row(name, passed, last_line(output))


def check_loopbench(runner: Runner, _: argparse.Namespace) -> Iterator[Row]:
    if missing := lacking_packages():
        yield Row("loopbench", None, f"Python lacks {missing}")
        return
    rows, verdict = loopbench(runner, "loopbench", f"--geomean={GEOMEAN}", f"--floor={FLOOR}")
    yield from [*rows, verdict]


def check_filled(runner: Runner, _: argparse.Namespace) -> Iterator[Row]:
    if missing := lacking_packages():
        yield Row("filled loopbench", None, f"Python lacks {missing}")
        return
    ratios: list[float] = []
    for workload, sizes in FILLED.items():
        settings = [f"--set={size}" for size in sizes.split()]
        rows, verdict = loopbench(runner, f"filled {workload}", f"--only={workload}", *settings)
        yield from rows if verdict.passed else [*rows, verdict]
        ratios += [float(ratio) for row in rows for ratio in re.findall(r"([\d.]+)x \|", row.detail)]
    mean = statistics.geometric_mean(ratios) if ratios and min(ratios) > 0 else 0.0
    yield Row("filled loopbench", len(ratios) == 2 * len(FILLED) and mean >= FILLED_GEOMEAN,
              f"geomean {mean:.2f}x over {len(ratios)} rows")


CHECKS = {"tests": check_tests, "streams": check_streams, "bandwidth": check_bandwidth,
          "product": check_product, "sanitizer": check_sanitizer, "loopbench": check_loopbench,
          "filled": check_filled}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=list(CHECKS), default=list(CHECKS)[:-1],
        help="by default all but `filled`, which needs ten minutes to itself")
    add("--logs", type=Path, default=HERE / "logs", help="where each program's output is kept")
    add("--elements", type=int, default=1 << 27, help="the size of the chain and the reduction")
    add("--side", type=int, default=4096, help="the size of the product")
    args = parser.parse_args()
    runner = Runner(args.logs)
    print(runner.run("devices", 30, HERE / "rlx", "devices")[1])

    rows: list[Row] = []
    for name in args.only:
        try:
            rows.extend(CHECKS[name](runner, args))
        except OSError as problem:
            rows.append(Row(name, False, str(problem)))
    verdicts = {True: "ok", False: "FAILED", None: "skipped"}
    for row in rows:
        print(f"{row.check:28} {verdicts[row.passed]:8} {row.detail}")
    return int(any(row.passed is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
