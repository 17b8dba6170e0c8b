"""`y = -x` on a worker over loopback, beside a bare gRPC echo of as many bytes from Rust."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from harness import Row, Settings, Trials, check, median_ms, scratch

import rlx

SIZES = {"16 B": 16, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "5 MiB": 5 << 20, "64 MiB": 64 << 20}
SECONDS = 0.2


@contextmanager
def worker(settings: Settings) -> Iterator[str]:
    """Gives its address."""
    command = [str(settings.rlx), "serve", "--listen", "127.0.0.1:0", "--log", "warn"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (line := next(process.stdout or iter([]), "")):
                raise ValueError("the worker did not start")
            yield line.strip().removeprefix("listening on ")
        finally:
            process.kill()


def measure(settings: Settings, name: str) -> Iterator[Row]:
    x = np.random.default_rng(settings.seed).standard_normal(SIZES[name] // 4, np.float32)
    with scratch() as folder, worker(settings) as address:
        (path := folder / "model.rlx").write_text(f"rlx 1\ninput x: f32[{x.size}]\ny = neg(x)\noutput y")
        times, outputs = settings.in_rust({"x": x}, "worker", path, address)
        check(outputs, {"y": -x})
        yield Row(name, "Rust", times.pop("rlx"), times)
        model = rlx.load(path, device="remote", workers=address)
        check(model(x=x), {"y": -x})
        yield Row(name, "Python", median_ms(lambda: model(x=x), SECONDS * settings.effort), times)


def trials(settings: Settings) -> Trials:
    for variable in [name for name in os.environ if name.startswith("RLX_WORKER")]:
        del os.environ[variable]  # They are for the user's own workers.
    return {name: partial(measure, settings, name) for name in SIZES}
