"""Pretrained models through the command, beside ONNX Runtime on the CPU with its default settings.

Compiling runs from the file's path to being ready to run. Memory is the peak resident set of a process
that loads the model and runs it, less, for ONNX Runtime, what Python holds beforehand.
"""

import importlib.metadata
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Arrays, Row, Settings, Trials, check, median_ms, output_of, rlx_bench, rlx_run, scratch
from huggingface_hub import hf_hub_download
from in_ort import named_outputs, session

CACHE = Path.home() / ".cache" / "rlx-models"
TOLERANCE = 1e-3

# Prints the time that loading takes, and what was resident before.
LOAD_IN_ORT = """
import json, resource, sys, time, numpy, onnxruntime
onnxruntime.set_default_logger_severity(3)
before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
print(json.dumps({"load_ms": 1e3 * (time.perf_counter() - start), "before_mib": before / 1024}))
session.run(None, dict(numpy.load(sys.argv[2])))
"""

# Adds the peak to a command's report. A child's peak counts its parent's, so this small process starts it.
WITH_PEAK = """
import json, resource, subprocess, sys
report = json.loads(subprocess.check_output(sys.argv[1:]))
print(json.dumps(report | {"peak_mib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024}))
"""

Case = tuple[Path, Arrays]  # A model's file and its inputs.


def downloaded(repository: str, file: str) -> Path:
    return Path(hf_hub_download(repository, file, cache_dir=CACHE / "hub"))


def shipped(package: str, file: str) -> Path:
    """A file of an installed package, found without importing it or its dependencies."""
    return Path(str(importlib.metadata.distribution(package).locate_file(file)))


def kept(name: str, export: Callable[[Path], object]) -> Path:
    """The file that `export` writes, which it is asked for only once. It may write others beside it."""
    folder = CACHE / name
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as drafts:  # No half-written model is kept.
            (draft := Path(drafts, name)).mkdir()
            export(draft / "model.onnx")
            draft.rename(folder)
    return folder / "model.onnx"


def exported(name: str, load: Callable, inputs: Arrays, output: str, dynamo: bool = True,
             **options: object) -> Case:
    """A torch module, with fixed shapes. `dynamo` puts the weights in a second file."""
    def export(path: Path) -> None:
        import torch

        torch.onnx.export(load().eval(), tuple(map(torch.from_numpy, inputs.values())), path, kwargs=options,
                          input_names=list(inputs), output_names=[output], dynamo=dynamo, verbose=False)

    return kept(name, export), inputs


def voice(rng: np.random.Generator, samples: int) -> np.ndarray:
    """Speech-like sound at 16 kHz: a vowel every quarter of a second, over faint noise."""
    t, harmonics, syllables = np.arange(4000) / 16000, np.arange(1, 25)[:, None], []
    for _ in range(samples // len(t) + 1):
        pitch = rng.uniform(100, 220) + rng.uniform(-150, 150) * t
        formants = rng.uniform([300, 900, 2300], [800, 2200, 3000])
        gains = sum(1 / (1 + ((harmonics * pitch - f) / 90) ** 2) for f in formants) / harmonics
        wave = (gains * np.sin(2 * np.pi * harmonics * pitch.cumsum() / 16000)).sum(0)
        syllables.append(0.3 * np.hanning(len(t)) * wave / abs(wave).max())
    return (np.concatenate(syllables)[:samples] + rng.normal(0, 0.003, samples)).astype(np.float32)


def minilm(rng: np.random.Generator) -> Case:
    """A sentence encoder, on four sequences padded to 128 tokens."""
    lengths = np.array([128, *rng.integers(16, 112, 3)])
    mask = (np.arange(128) < lengths[:, None]).astype(np.int64)
    ids = rng.integers(2000, 12000, mask.shape) * mask  # Common words.
    ids[:, 0], ids[np.arange(4), lengths - 1] = 101, 102  # [CLS] and [SEP].
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs


def silero_vad(rng: np.random.Generator) -> Case:
    """A recurrent speech detector, on one chunk, with the state that the chunks before it left."""
    model = shipped("silero-vad", "silero_vad/data/silero_vad.onnx")
    *before, chunk = np.lib.stride_tricks.sliding_window_view(voice(rng, 2200), 64 + 512)[::512]
    inputs = {"state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000, np.int64)}
    detector = session(model)
    for earlier in before:
        _, inputs["state"] = detector.run(None, {"input": earlier[None], **inputs})
    return model, {"input": chunk[None].copy(), **inputs}


def resnet18(rng: np.random.Generator) -> Case:
    """An image classifier, on one normalised image with a photograph's 1/f spectrum."""
    def load() -> object:
        import timm

        return timm.create_model("resnet18.a1_in1k", pretrained=True, cache_dir=CACHE / "hub")

    frequency = np.hypot(np.fft.fftfreq(224)[:, None], np.fft.rfftfreq(224)) + 1 / 224
    image = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(1, 3, 224, 224))) / frequency)
    return exported("resnet18", load, {"image": (image / image.std()).astype(np.float32)}, "logits")


def distilgpt2(rng: np.random.Generator) -> Case:
    """A language model, on 64 common tokens, without a key-value cache."""
    def load() -> object:
        from transformers import GPT2LMHeadModel

        return GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", cache_dir=CACHE / "hub")

    inputs = {"input_ids": rng.integers(256, 5000, (1, 64))}
    return exported("distilgpt2", load, inputs, "logits", use_cache=False, return_dict=False)


def piper(rng: np.random.Generator) -> Case:
    """A voice, on 40 phonemes and without noise. The length of its sound depends on the data."""
    ids = np.zeros((1, 83), np.int64)  # A blank follows each phoneme.
    ids[0, 0], ids[0, 2:-1:2], ids[0, -1] = 1, rng.integers(14, 39, 40), 2
    inputs = {"input": ids, "input_lengths": np.array([83]), "scales": np.array([0, 1, 0], np.float32)}
    return downloaded("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), inputs


def whisper_encoder(rng: np.random.Generator) -> Case:
    """A speech encoder, on the spectrogram of 30 seconds, from PyTorch's TorchScript exporter."""
    def load() -> object:
        from transformers import WhisperModel

        return WhisperModel.from_pretrained("openai/whisper-tiny", cache_dir=CACHE / "hub").encoder

    inputs = {"spectrogram": rng.normal(0, 0.5, (1, 80, 3000)).astype(np.float32)}
    return exported("whisper_encoder", load, inputs, "features", dynamo=False)


MODELS = [minilm, silero_vad, resnet18, distilgpt2, piper, whisper_encoder]


def with_peak(*command: object) -> dict[str, Any]:
    return json.loads(output_of(sys.executable, "-S", "-c", WITH_PEAK, *command))


def measure(settings: Settings, make: Callable[[np.random.Generator], Case]) -> Iterator[Row]:
    name, (model, inputs) = make.__name__, make(np.random.default_rng(settings.seed))
    peer = session(model)
    expected = named_outputs(peer, inputs)
    peer_ms = median_ms(partial(peer.run, None, inputs), settings.effort)
    del peer
    with scratch() as folder:
        np.savez(arrays := folder / "inputs.npz", allow_pickle=False, **inputs)
        job = [model, "--inputs", arrays, *settings.options]
        check(rlx_run(settings.rlx, *job), expected, TOLERANCE)
        yield Row(name, "command", rlx_bench(settings.rlx, *job)["median_ms"], {"ort": peer_ms})
        theirs = with_peak(sys.executable, "-c", LOAD_IN_ORT, model, arrays)
        ours = with_peak(settings.rlx, "bench", *job, "--runs", 1, "--json")
    yield Row(name, "command", ours["load_ms"] + ours["compile_ms"], {"ort": theirs["load_ms"]}, "compile")
    yield Row(name, "command", ours["peak_mib"], {"ort": theirs["peak_mib"] - theirs["before_mib"]}, "memory")


def trials(settings: Settings) -> Trials:
    return {make.__name__: partial(measure, settings, make) for make in MODELS}
