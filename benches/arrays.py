"""The command's loading and saving of arrays, beside NumPy and safetensors. The files are in the page cache.

RLX's time is that of its whole process. For a large array the peer is a call in this one, and for a small
array a new Python process, since that is what a shell would start. To load is to read an array and find its
greatest element. To save is to count up to its size, and to write that to a new file.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Call, Row, Settings, Trials, check, compare, output_of, rlx_run, scratch
from safetensors.numpy import load_file, save_file

# The side of a square of 32-bit elements.
SIDES = {"4 KiB": 32, "64 MiB": 4096}
SECONDS = 0.1


@dataclass(frozen=True)
class Format:
    suffix: str
    library: str
    save: Callable[[Path, np.ndarray], object]
    load: Callable[[Path], Any]


NPY = partial(Format, ".npy", "numpy")
NPZ = partial(Format, ".npz", "numpy", load=lambda path: np.load(path)["x"])
FORMATS = {
    ".npy": NPY(np.save, np.load),
    ".npy, by columns": NPY(lambda path, x: np.save(path, np.asfortranarray(x)),
                            lambda path: np.ascontiguousarray(np.load(path))),
    ".npy, f64 as f32": NPY(lambda path, x: np.save(path, x.astype(np.float64)),
                            lambda path: np.load(path).astype(np.float32)),
    ".npz": NPZ(lambda path, x: np.savez(path, x=x)),
    ".npz, deflated": NPZ(lambda path, x: np.savez_compressed(path, x=x)),
    ".safetensors": Format(".safetensors", "safetensors", lambda path, x: save_file({"x": x}, path),
                           lambda path: load_file(path)["x"]),
}
WRITTEN = [".npz", ".safetensors"]

# What a small array's peer does. It is a new process, so it imports no more than it needs.
SCRIPTS = {
    "load .npy": "import numpy; numpy.load(sys.argv[1]).max()",
    "load .npz": "import numpy; numpy.load(sys.argv[1])['x'].max()",
    "load .safetensors": "import safetensors.numpy as s; s.load_file(sys.argv[1])['x'].max()",
    "save .npz": "import numpy; numpy.savez(sys.argv[1], x=numpy.arange(1024, dtype='i4'))",
}


def peer(action: str, size: str, path: Path, call: Call) -> Call:
    if size == "64 MiB":
        return call
    return partial(output_of, sys.executable, "-c", f"import sys; {SCRIPTS[action]}", path)


def load(settings: Settings, kind: str, size: str) -> Iterator[Row]:
    form, side = FORMATS[kind], SIDES[size]
    x = np.random.default_rng(settings.seed).standard_normal((side, side), np.float32)
    with scratch() as folder:
        form.save(path := folder / f"x{form.suffix}", x)
        job = [model := folder / "model.rlx", *(["--input", f"x={path}"] if form.suffix == ".npy" else
                                                ["--inputs", path])]
        model.write_text(f"rlx 1\ninput x: f32[{side},{side}]\noutput x")
        check(rlx_run(settings.rlx, *job), {"x": x})
        model.write_text(f"rlx 1\ninput x: f32[{side},{side}]\ny = reduce(x) op=max axes=[0,1]\noutput y")
        theirs = peer(f"load {kind}", size, path, lambda: form.load(path).max())
        yield compare(f"load {kind}, {size}", "command", partial(output_of, settings.rlx, "run", *job),
                      {form.library: theirs}, SECONDS * settings.effort)


def save(settings: Settings, kind: str, size: str) -> Iterator[Row]:
    form, count = FORMATS[kind], SIDES[size] ** 2
    with scratch() as folder:
        (model := folder / "model.rlx").write_text(f"rlx 1\nx: i32[{count}] = iota() axis=0\noutput x")
        path = folder / f"x{form.suffix}"

        def afresh(write: Call) -> None:
            path.unlink(missing_ok=True)
            write()

        (ours := partial(output_of, settings.rlx, "run", model, "--output", path))()
        check({"x": form.load(path)}, {"x": np.arange(count)})
        theirs = peer(f"save {kind}", size, path, lambda: form.save(path, np.arange(count, dtype=np.int32)))
        yield compare(f"save {kind}, {size}", "command", partial(afresh, ours),
                      {form.library: partial(afresh, theirs)}, SECONDS * settings.effort)


def trials(settings: Settings) -> Trials:
    actions = [(load, kind) for kind in FORMATS] + [(save, kind) for kind in WRITTEN]
    return {f"{action.__name__} {kind}, {size}": partial(action, settings, kind, size)
            for size in SIDES for action, kind in actions
            if size == "64 MiB" or f"{action.__name__} {kind}" in SCRIPTS}
