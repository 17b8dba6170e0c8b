"""Single steps of a stream on the CPU, beside ONNX Runtime: a moving average, and Silero VAD."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnxruntime as ort
from harness import Call, Row, Settings, Trials, check, compare, scratch
from in_ort import save_model, sessions
from real_models import silero_vad, voice

import rlx

WIDTHS = [64, 1 << 16]
SECONDS, TOLERANCE = 0.2, 1e-4
RATE, CHUNK, CONTEXT, SPEECH_SECONDS = 16_000, 512, 64, 10


def bound_steps(peer: ort.InferenceSession, x: np.ndarray) -> Call:
    """The least that a step costs it: inputs and outputs stay bound, and nothing is fed."""
    binding, values = peer.io_binding(), [ort.OrtValue.ortvalue_from_numpy(x.copy()) for _ in range(3)]
    binding.bind_ortvalue_input("h", values[0])
    binding.bind_ortvalue_input("x", values[1])
    binding.bind_ortvalue_output("next", values[2])
    return lambda _kept=values: peer.run_with_iobinding(binding)  # type: ignore[misc]


def moving_average(settings: Settings, name: str, width: int) -> Iterator[Row]:
    rng = np.random.default_rng(settings.seed)
    a, x = rng.uniform(0.5, 0.99, width).astype(np.float32), rng.standard_normal(width, np.float32)
    nodes = "kept = Mul(a, h)  new = Mul(b, x)  next = Add(kept, new)"
    graph = f"ema (float[{width}] h, float[{width}] x) => (float[{width}] next) {{ {nodes} }}"
    with scratch() as folder:
        path = save_model(folder, graph, a=a, b=1 - a)
        stream, peers = rlx.load(path).stream(state={"h": "next"}, outputs="next"), sessions(path)
        in_rust, outputs = settings.in_rust({"x": x}, "stream", path)
    stream.step(x=x)
    for second in [outputs, stream.step(x=x)]:
        check(second, {"next": (1 + a) * (1 - a) * x}, TOLERANCE)

    calls: dict[str, Call] = {label: partial(it.run, None, {"h": x, "x": x}) for label, it in peers.items()}
    calls |= {f"{label}, bound": bound_steps(peer, x) for label, peer in peers.items()}
    row = compare(name, "Python", lambda: stream.step(x=x), calls, SECONDS * settings.effort)
    yield from [row, Row(name, "Rust", in_rust["rlx"], row.peers)]


def detector(settings: Settings) -> Iterator[Row]:
    rng = np.random.default_rng(settings.seed)
    (path, inputs), sound = silero_vad(rng), voice(rng, SPEECH_SECONDS * RATE)
    windows = [window[None].copy()
               for window in np.lib.stride_tricks.sliding_window_view(sound, CONTEXT + CHUNK)[::CHUNK]]
    stream = rlx.load(path).stream(state={"state": "stateN"}, initial={"state": inputs["state"]})

    def in_rlx(upcoming: Iterator[np.ndarray]) -> np.ndarray:
        return stream.step(input=next(upcoming), sr=inputs["sr"])["output"]

    def in_ort(peer: ort.InferenceSession, feed: dict, upcoming: Iterator[np.ndarray]) -> np.ndarray:
        feed["input"] = next(upcoming)
        chance, feed["state"] = peer.run(None, feed)
        return chance

    def one_pass(step: Callable[[], np.ndarray]) -> dict[str, np.ndarray]:
        return {"output": np.array([step() for _ in windows])}

    ours = partial(in_rlx, itertools.cycle(windows))
    theirs = {label: partial(in_ort, peer, dict(inputs), itertools.cycle(windows))
              for label, peer in sessions(path).items()}
    check(one_pass(ours), one_pass(theirs["ort"]), TOLERANCE)
    yield compare("silero_vad", "Python", ours, theirs, SECONDS * settings.effort)


def trials(settings: Settings) -> Trials:
    names = {f"average of {width:,} floats": width for width in WIDTHS}
    averages: Trials = {name: partial(moving_average, settings, name, width) for name, width in names.items()}
    return averages | {"silero_vad": partial(detector, settings)}
