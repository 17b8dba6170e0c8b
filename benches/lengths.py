"""A hundred calls at different sequence lengths, from before loading to after the last.

RLX and ONNX Runtime take turns, each in a new process with its default settings. A process does the whole
twice: cold, and then warm, when the runtime has set itself up. The models come from PyTorch's exporter.
"""

import multiprocessing
import statistics
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from harness import Row, Settings, Trials, check, once_ms
from in_ort import named_outputs, session
from real_models import kept

CALLS, TURNS, EXPORT_LENGTH, TOLERANCE = 100, 3, 5, 1e-5
# The calls whose outputs are compared. All of a batch's would take 400 MB.
CHECKED = np.arange(0, CALLS, 9)
WORDS, FEATURES, HIDDEN, TAGS = 5000, 64, 128, 17
SPANS = [range(1, 101), range(10, 501)]


@dataclass
class Case:
    """A plain LSTM, or two bidirectional layers between an embedding and a linear head."""

    name: str
    batch: int
    is_tagger: bool = False

    def shape(self, length: int) -> tuple[int, ...]:
        return (self.batch, length) if self.is_tagger else (length, self.batch, FEATURES)

    def draw(self, rng: np.random.Generator, length: int) -> np.ndarray:
        shape = self.shape(length)
        return rng.integers(0, WORDS, shape) if self.is_tagger else rng.standard_normal(shape, np.float32)


CASES = [Case("lstm", 1), Case("lstm_batch_32", 32), Case("tagger", 1, is_tagger=True)]


def export(case: Case, model: Path) -> None:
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
        torch.onnx.export(module.eval(), (torch.from_numpy(x),), model, input_names=["x"],
                          dynamic_shapes=({axis: torch.export.Dim("length")},), verbose=False)


def inputs_of(longest: np.ndarray, shapes: np.ndarray) -> list[np.ndarray]:
    """Each is the start of `longest`."""
    return [longest.ravel()[:shape.prod()].reshape(shape).copy() for shape in shapes]


def in_ort(model: Path, longest: np.ndarray, shapes: np.ndarray) -> dict[str, float]:
    def load_and_call() -> None:
        peer = session(model)
        for x in inputs:
            peer.run(None, {"x": x})

    inputs = inputs_of(longest, shapes)
    return {state: once_ms(load_and_call)[0] for state in ["cold", "warm"]}


def measure(settings: Settings, name: str, case: Case, span: range) -> Iterator[Row]:
    model, rng = kept(f"lengths_{case.name}", partial(export, case)), np.random.default_rng(settings.seed)
    lengths = span if len(span) == CALLS else rng.choice(span, CALLS, replace=False)
    longest, shapes = case.draw(rng, span[-1]), np.array([case.shape(length) for length in lengths])
    ours, theirs = [], []
    for _ in range(max(1, round(TURNS * settings.effort))):
        with multiprocessing.get_context("spawn").Pool(1) as process:
            theirs.append(process.apply(in_ort, (model, longest, shapes)))
        inputs = {"x": longest, "shapes": shapes, "checked": CHECKED}
        times, outputs = settings.in_rust(inputs, "lengths", model)
        ours.append(times)

    peer = session(model)
    for call, x in zip(CHECKED, inputs_of(longest, shapes[CHECKED]), strict=True):
        check(outputs, {f"{call}.{key}": y for key, y in named_outputs(peer, {"x": x}).items()}, TOLERANCE)
    for state in ["cold", "warm"]:
        our_ms, their_ms = (statistics.median(turn[state] for turn in turns) for turns in (ours, theirs))
        yield Row(f"{name}, {state}", "Rust", our_ms, {"ort": their_ms})


def trials(settings: Settings) -> Trials:
    rows = {f"{case.name}, {span[0]} to {span[-1]}": (case, span) for case in CASES for span in SPANS}
    return {name: partial(measure, settings, name, *row) for name, row in rows.items()}
