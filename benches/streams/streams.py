"""Times single steps on the CPU, beside ONNX Runtime: a moving average, and Silero VAD.

    apt-get install espeak-ng
    pip install -r benches/requirements.txt && pip install --no-deps silero-vad==6.3
    cargo build --release --example stream_steps
    python benches/streams/streams.py

ONNX Runtime runs with its default threads and with one, and the faster counts. The exit status is 1 if
a result differs or a target is missed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import soundfile
from onnx import helper, numpy_helper

import rlx

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "examples"))
import vad  # noqa: E402

ROUNDS, EMA_STEPS, EMA_WIDTH = 5, 20_000, 64
EMA_TARGET, VAD_TARGET, TOLERANCE = 0.1, 0.5, 1e-4
SECONDS = 60
SPEECH = """<speak>The kettle had only just boiled when the telephone rang. <break time="1500ms"/>
Nobody had expected the ferry to leave on time, least of all its captain. <break time="700ms"/>
Turn left at the mill, and ask again. <break time="3s"/></speak>"""

# Takes the input of one step, and gives its result.
Stepper = Callable[[np.ndarray], np.ndarray]


def sessions(model: Path | str) -> list[ort.InferenceSession]:
    single = ort.SessionOptions()
    single.intra_op_num_threads = single.inter_op_num_threads = 1
    return [ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            for options in (None, single)]


def ema_model(path: Path) -> None:
    """One step of loopbench's `ema`: `next = a * h + (1 - a) * x`."""
    a = np.random.default_rng(0).uniform(0.5, 0.99, EMA_WIDTH).astype(np.float32)
    nodes = [helper.make_node("Mul", ["a", "h"], ["kept"]), helper.make_node("Mul", ["b", "x"], ["new"]),
             helper.make_node("Add", ["kept", "new"], ["next"])]
    h, x, following = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [EMA_WIDTH])
                       for name in ("h", "x", "next"))
    weights = [numpy_helper.from_array(a, "a"), numpy_helper.from_array(1 - a, "b")]
    graph = helper.make_graph(nodes, "ema", [h, x], [following], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)


def ema(folder: Path, program: Path) -> bool:
    ema_model(path := folder / "ema.onnx")
    rows = list(np.random.default_rng(1).standard_normal((EMA_STEPS, EMA_WIDTH), np.float32))
    stream = rlx.load(path).stream(state={"h": "next"}, outputs="next")

    def in_rlx() -> np.ndarray:
        stream.reset()
        for x in rows:
            h = stream.step(x=x)["next"]
        return h

    def in_ort(session: ort.InferenceSession) -> np.ndarray:
        h = np.zeros(EMA_WIDTH, np.float32)
        for x in rows:
            (h,) = session.run(None, {"h": h, "x": x})
        return h

    def bound(session: ort.InferenceSession) -> Callable[[], None]:
        """The least that a call costs it: inputs and outputs stay bound, and nothing is fed."""
        binding = session.io_binding()
        h, x, following = (ort.OrtValue.ortvalue_from_numpy(row.copy()) for row in rows[:3])
        binding.bind_ortvalue_input("h", h)
        binding.bind_ortvalue_input("x", x)
        binding.bind_ortvalue_output("next", following)

        def run(_kept: object = (h, x, following)) -> None:
            for _ in rows:
                session.run_with_iobinding(binding)

        return run

    def microseconds(run: Callable, *arguments: object) -> float:
        times = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            run(*arguments)
            times.append(1e6 * (time.perf_counter() - start) / EMA_STEPS)
        return statistics.median(times)

    peers = sessions(path)
    error = abs(in_rlx() - in_ort(peers[0])).max()
    printed = subprocess.check_output([program, path, "h", "next", str(ROUNDS), str(10 * EMA_STEPS)])
    rust, python = statistics.median(map(float, printed.split())) / 1e3, microseconds(in_rlx)
    called = min(microseconds(in_ort, session) for session in peers)
    least = min(microseconds(bound(session)) for session in peers)
    print(f"ema, µs a step: Rust {rust:.3f}, Python {python:.2f}; ONNX Runtime {called:.2f}, "
          f"or {least:.2f} with bound buffers; largest difference {error:.1e}")
    print(f"  Rust takes {rust / min(called, least):.3f} of the faster (target {EMA_TARGET}), "
          f"Python {python / called:.2f} of a call")
    return error < TOLERANCE and rust < EMA_TARGET * min(called, least)


def speech(folder: Path) -> list[np.ndarray]:
    """The windows of a minute of synthetic speech and pauses, over faint noise."""
    path, parts = folder / "speech.wav", []
    for voice in ("en-us", "en-gb+f3", "en-gb-scotland+m3", "en-us+f2", "en-029"):
        subprocess.run(["espeak-ng", "-m", "-v", voice, "-w", path, SPEECH], check=True)
        samples, rate = soundfile.read(path)
        parts.append(samples)
    samples = np.resize(np.concatenate(parts), SECONDS * rate)
    soundfile.write(path, 0.7 * samples + np.random.default_rng(2).normal(0, 0.002, len(samples)), rate)
    with soundfile.SoundFile(path) as sound:
        return [window.copy() for window in vad.windows(sound)]


def silero(folder: Path) -> bool:
    windows, path = speech(folder), vad.shipped_model()
    zeros, rate = np.zeros((2, 1, 128), np.float32), np.array(vad.RATE, np.int64)
    stream = rlx.load(path).stream(state={"state": "stateN"}, initial={"state": zeros})
    stream.prepare(input=windows[0], sr=rate)

    def in_rlx() -> Stepper:
        stream.reset()
        return lambda window: stream.step(input=window, sr=rate)["output"]

    def in_ort(session: ort.InferenceSession) -> Callable[[], Stepper]:
        feed: dict[str, np.ndarray] = {"sr": rate}

        def step(window: np.ndarray) -> np.ndarray:
            feed["input"] = window
            chance, feed["state"] = session.run(None, feed)
            return chance

        def start() -> Stepper:
            feed["state"] = zeros
            return step

        return start

    runners = [in_rlx, *map(in_ort, sessions(path))]
    times, chances = np.zeros((3, ROUNDS, len(windows))), np.zeros((3, len(windows)))
    for turn in range(ROUNDS):
        for runner, start in enumerate(runners):
            step = start()
            for position, window in enumerate(windows):
                before = time.perf_counter()
                chance = step(window)
                times[runner, turn, position] = 1e6 * (time.perf_counter() - before)
                chances[runner, position] = chance.item()
            # ONNX Runtime's threads spin for a while after its last call.
            time.sleep(0.3)
    medians, tails = np.percentile(times, [50, 99], axis=(1, 2))
    error, share = abs(chances[0] - chances[1]).max(), medians[0] / medians[1:].min()
    print(f"Silero VAD, {len(windows)} steps, {(chances[1] > 0.5).mean():.0%} of them speech; "
          f"largest difference {error:.1e}")
    for name, median, tail in zip(["RLX", "ONNX Runtime", "ONNX Runtime, one thread"], medians, tails,
                                  strict=True):
        print(f"  {name}: median {median:.1f} µs, 99th percentile {tail:.1f} µs")
    print(f"  RLX takes {share:.2f} of the faster (target {VAD_TARGET})")
    return error < TOLERANCE and share <= VAD_TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", type=Path, default=ROOT / "target/release/examples/stream_steps")
    program = parser.parse_args().program
    ort.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as folder:
        return 0 if all([ema(Path(folder), program), silero(Path(folder))]) else 1


if __name__ == "__main__":
    sys.exit(main())
