"""Silero VAD as a stream, and the example that runs it on WAV files."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

import rlx

EXAMPLE = Path(__file__).parents[2] / "examples/vad.py"
vad = runpy.run_path(str(EXAMPLE))


@pytest.fixture(scope="module")
def model():
    return rlx.load(vad["shipped_model"]())


@pytest.fixture(scope="module")
def voice():
    """At 48 kHz: a second of faint noise, two of vowels, and a second of noise."""
    random, t = np.random.default_rng(0), np.arange(12000) / 48000
    harmonics, vowels = np.arange(1, 25)[:, None], []
    for _ in range(8):
        pitch = random.uniform(100, 220) + random.uniform(-150, 150) * t
        formants = random.uniform([300, 900, 2300], [800, 2200, 3000])
        gains = sum(1 / (1 + ((harmonics * pitch - f) / 90) ** 2) for f in formants) / harmonics
        wave = (gains * np.sin(2 * np.pi * harmonics * pitch.cumsum() / 48000)).sum(0)
        vowels.append(0.5 * np.hanning(len(t)) * wave / abs(wave).max())
    return np.pad(np.concatenate(vowels), 48000) + random.normal(0, 0.003, 4 * 48000)


def test_the_rate_may_change_between_steps(model, voice):
    state = np.zeros((2, 1, 128), np.float32)
    stream, chances = model.stream(state={"state": "stateN"}, initial={"state": state}), []
    for step, rate in enumerate([16000] * 6 + [8000] * 3 + [16000, 8000]):
        window = voice[48000 + 1536 * step :: 48000 // rate][None, : rate * 576 // 16000]
        expected = model(input=window, state=state, sr=rate)
        state = expected["stateN"]
        chances.append(stream.step(input=window, sr=rate)["output"].item())
        assert chances[-1] == pytest.approx(expected["output"].item(), abs=1e-5)
    assert max(chances) > 0.5


@pytest.mark.parametrize(
    ("rate", "channels", "kind", "samples"),
    [
        (16000, 1, "WAV", "PCM_16"),
        (44100, 2, "WAV", "PCM_24"),
        (48000, 6, "WAVEX", "FLOAT"),
        (96000, 1, "RF64", "DOUBLE"),
        (22050, 1, "WAV", "PCM_U8"),
        (8000, 1, "WAV", "ULAW"),
    ],
)
def test_speech_is_found_in_any_kind_of_file(model, voice, tmp_path, rate, channels, kind, samples):
    sound = np.repeat(soxr.resample(voice, 48000, rate)[:, None], channels, 1)
    soundfile.write(tmp_path / "a.wav", sound, rate, samples, format=kind)
    with soundfile.SoundFile(tmp_path / "a.wav") as file:
        chances = list(vad["probabilities"](model, file))
    assert len(chances) == 125
    found = list(vad["segments"](chances))
    assert found[0][0] == pytest.approx(1, abs=0.25)
    assert found[-1][1] == pytest.approx(3, abs=0.25)


def test_the_command_prints_speech_or_says_why_not(voice, tmp_path):
    def run(name):
        command = [sys.executable, EXAMPLE, tmp_path / name]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout + done.stderr

    soundfile.write(tmp_path / "voice.wav", voice, 48000)
    soundfile.write(tmp_path / "empty.wav", [], 48000)
    soundfile.write(tmp_path / "nan.wav", [np.nan], 48000, "FLOAT")
    (tmp_path / "text.wav").write_text("no sound")
    status, printed = run("voice.wav")
    assert (status, float(printed.split()[0])) == (0, pytest.approx(1, abs=0.25))
    assert run("empty.wav") == (0, "")
    for name, words in [("nan", "not finite"), ("text", "not recognised"), ("absent", "No such file")]:
        status, printed = run(f"{name}.wav")
        assert status == 1 and words in printed
