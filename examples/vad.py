"""Prints when someone speaks in a WAV file, by streaming it through Silero VAD 32 ms at a time.

    pip install soundfile soxr && pip install --no-deps silero-vad==6.3
    python examples/vad.py speech.wav

It takes any rate, any number of channels, and samples of any type. The file is never held whole.
"""

import argparse
import importlib.metadata
import sys
from collections.abc import Iterable, Iterator

import numpy as np
import soundfile
import soxr

import rlx

RATE = 16_000
CHUNK = 512
# The model sees each chunk after this many samples of the one before.
CONTEXT = 64
# Speech begins above the first probability, and ends after this many seconds below the second.
BEGINS, ENDS, PAUSE = 0.5, 0.35, 0.2
# Below this, too little of a voice is left.
LOWEST_RATE = 4_000


def windows(sound: soundfile.SoundFile) -> Iterator[np.ndarray]:
    """What the model takes at each step: one channel at its rate. The last is filled with silence."""
    resampler = soxr.ResampleStream(sound.samplerate, RATE, 1)
    waiting, is_last = np.zeros(CONTEXT, np.float32), False
    while not is_last:
        block = sound.read(8192, "float32", always_2d=True)
        if not np.isfinite(block).all():
            raise ValueError("it has samples that are not finite")
        is_last = len(block) == 0
        waiting = np.concatenate([waiting, resampler.resample_chunk(block.mean(axis=1), is_last)])
        if is_last:
            waiting = np.pad(waiting, (0, (CONTEXT - len(waiting)) % CHUNK))
        while len(waiting) >= CONTEXT + CHUNK:
            yield waiting[None, : CONTEXT + CHUNK]
            waiting = waiting[CHUNK:]


def probabilities(model: rlx.Model, sound: soundfile.SoundFile) -> Iterator[float]:
    """For each chunk, how likely it is to be speech."""
    initial = {"state": np.zeros((2, 1, 128), np.float32)}
    with model.stream(state={"state": "stateN"}, initial=initial, constants={"sr": RATE}) as stream:
        for window in windows(sound):
            yield stream.step(input=window)["output"].item()


def segments(chances: Iterable[float]) -> Iterator[tuple[float, float]]:
    """The start and the end of each stretch of speech, in seconds."""
    start, end = None, 0.0
    for step, chance in enumerate(chances):
        now = step * CHUNK / RATE
        if start is None and chance > BEGINS:
            start = now
        if chance > ENDS:
            end = now + CHUNK / RATE
        elif start is not None and now - end > PAUSE:
            yield start, end
            start = None
    if start is not None:
        yield start, end


def shipped_model() -> str:
    """The file in the silero-vad package, found without importing that and PyTorch."""
    try:
        package = importlib.metadata.distribution("silero-vad")
    except importlib.metadata.PackageNotFoundError:
        sys.exit("error: no model: pass --model, or run `pip install --no-deps silero-vad==6.3`")
    return str(package.locate_file("silero_vad/data/silero_vad.onnx"))


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints when someone speaks in a WAV file.")
    parser.add_argument("wav")
    parser.add_argument("--model", help="silero_vad.onnx; by default, that of the silero-vad package")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    try:
        model = rlx.load(arguments.model or shipped_model(), device=arguments.device)
        with open(arguments.wav, "rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
            if sound.samplerate < LOWEST_RATE:
                raise ValueError(f"expected at least {LOWEST_RATE} Hz, found {sound.samplerate}")
            for start, end in segments(probabilities(model, sound)):
                print(f"{start:8.2f} s to {end:8.2f} s")
    except (OSError, rlx.Error) as error:
        sys.exit(f"error: {error}")
    except soundfile.LibsndfileError as error:
        sys.exit(f"error: {arguments.wav}: {error.error_string}")
    except ValueError as error:
        sys.exit(f"error: {arguments.wav}: {error}")


if __name__ == "__main__":
    main()
