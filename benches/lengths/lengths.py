#!/usr/bin/env python3
"""Times a hundred calls at different sequence lengths, from before loading to after the last.

The runtimes take turns, each in a new process with its default settings, and medians are shown. A
process does the whole twice: cold, and then warm, when the runtime has set itself up.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime as ort

CALLS, ROUNDS, EXPORT_LENGTH, TOLERANCE = 100, 2, 5, 1e-4
WORDS, FEATURES, HIDDEN, TAGS = 5000, 64, 128, 17


@dataclass
class Case:
    """A plain LSTM, or two bidirectional layers between an embedding and a linear head."""

    name: str
    batch: int
    is_tagger: bool = False

    def draw(self, rng: np.random.Generator, length: int) -> np.ndarray:
        if self.is_tagger:
            return rng.integers(0, WORDS, (self.batch, length))
        return rng.standard_normal((length, self.batch, FEATURES), dtype=np.float32)


CASES = [Case("lstm", 1), Case("lstm_batch_32", 32), Case("tagger", 1, is_tagger=True)]


def export(case: Case, model: Path, dynamo: bool) -> None:
    import torch

    class Tagger(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embedding = torch.nn.Embedding(WORDS, FEATURES)
            self.lstm = torch.nn.LSTM(FEATURES, HIDDEN, 2, bidirectional=True, batch_first=True)
            self.head = torch.nn.Linear(2 * HIDDEN, TAGS)

        def forward(self, words: torch.Tensor) -> torch.Tensor:
            return self.head(self.lstm(self.embedding(words))[0]).log_softmax(-1)

    torch.manual_seed(0)
    module = Tagger() if case.is_tagger else torch.nn.LSTM(FEATURES, HIDDEN)
    x, axis = case.draw(np.random.default_rng(0), EXPORT_LENGTH), int(case.is_tagger)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), (torch.from_numpy(x),), model, input_names=["x"], dynamo=dynamo,
            dynamic_shapes=({axis: torch.export.Dim("length")},) if dynamo else None,
            dynamic_axes=None if dynamo else {"x": {axis: "length"}}, verbose=False)


def in_ort(model: Path, inputs: list[np.ndarray]) -> list[float]:
    ort.set_default_logger_severity(3)
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        session = ort.InferenceSession(model)
        for x in inputs:
            session.run(None, {"x": x})
        times.append((time.perf_counter() - start) * 1e3)
        del session
    return times


def in_rlx(binary: str, model: Path, inputs: list[np.ndarray]) -> list[float]:
    for call, x in enumerate(inputs):
        x.tofile(model.with_name(f"{call}.in"))
    dtype = "f32" if inputs[0].dtype == np.float32 else "i64"
    shapes = [",".join(map(str, x.shape)) for x in inputs]
    command = [binary, str(model), str(model.parent), str(ROUNDS), dtype, *shapes]
    return [float(line) for line in subprocess.check_output(command, timeout=600).split()]


def worst_error(model: Path, inputs: list[np.ndarray]) -> float:
    """The greatest difference of any element that `in_rlx` left from ONNX Runtime's."""
    session, errors = ort.InferenceSession(model), []
    for call, x in enumerate(inputs):
        want = np.concatenate([y.ravel() for y in session.run(None, {"x": x})])
        got = np.fromfile(model.with_name(f"{call}.out"), np.float32)
        errors.append(np.abs(got - want).max() if got.shape == want.shape else np.inf)
    return float(np.max(errors))


def compare(binary: str, model: Path, inputs: list[np.ndarray], turns: int) -> str:
    """Both times and their ratio, for each round."""
    ours, theirs = [], []
    for _ in range(turns):
        with multiprocessing.get_context("spawn").Pool(1) as process:
            theirs.append(process.apply(in_ort, (model, inputs)))
        ours.append(in_rlx(binary, model, inputs))
    medians = zip(np.median(ours, axis=0), np.median(theirs, axis=0), strict=True)
    return " ".join(f"{rlx:8.1f} {peer:8.1f} {peer / rlx:5.2f}" for rlx, peer in medians)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", required=True, help="the binary of the example `lengths`")
    parser.add_argument("--only", nargs="+", choices=[case.name for case in CASES])
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--old-exporter", action="store_true", help="torch's tracing exporter")
    args = parser.parse_args()

    ort.set_default_logger_severity(3)
    rng, all_right = np.random.default_rng(args.seed), True
    spans = {"1 to 100": np.arange(1, CALLS + 1),
             "10 to 500": rng.choice(np.arange(10, 501), CALLS, replace=False)}
    print(f"{'ms':24} {'cold rlx':>8} {'ort':>8} ratio {'warm rlx':>8} {'ort':>8} ratio  error")
    for case in (case for case in CASES if not args.only or case.name in args.only):
        with tempfile.TemporaryDirectory() as folder:
            export(case, model := Path(folder) / "model.onnx", not args.old_exporter)
            for span, lengths in spans.items():
                inputs = [case.draw(rng, length) for length in lengths]
                times = compare(args.calls, model, inputs, args.turns)
                error = worst_error(model, inputs)
                all_right &= error <= TOLERANCE
                print(f"{case.name:14}{span:10} {times}  {error:.0e}")
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
