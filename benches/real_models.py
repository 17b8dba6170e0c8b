#!/usr/bin/env python3
"""Checks rlx's results on real pretrained models against ONNX Runtime's, and times both.

    pip install -r requirements.txt
    pip install --no-deps silero-vad==6.3

The first run downloads models from huggingface.co, and keeps them in ~/.cache/rlx-models.
ONNX Runtime always runs on the CPU, with its default settings.

Load time runs from the file's path to being ready to run. Memory is the peak resident set of a
process that loads the model and runs it, less, for ONNX Runtime, what Python holds beforehand.
"""

import argparse
import importlib.metadata
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download

CACHE = Path.home() / ".cache" / "rlx-models"
TOLERANCE = 1e-3

# Prints the milliseconds that loading takes, and the KiB that were resident before.
LOAD_IN_ORT = """
import resource, sys, time, numpy, onnxruntime
onnxruntime.set_default_logger_severity(3)
before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
print(1e3 * (time.perf_counter() - start), before)
session.run(None, dict(numpy.load(sys.argv[2])))
"""

# A child's peak counts its parent's, so a small process stands between. It prints the peak in KiB.
PEAK_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

Arrays = dict[str, np.ndarray]
Case = tuple[Path, Arrays]  # A model's file and its inputs.


def downloaded(repository: str, file: str) -> Path:
    return Path(hf_hub_download(repository, file, cache_dir=CACHE / "hub"))


def shipped(package: str, file: str) -> Path:
    """A file of an installed package, found without importing it or its dependencies."""
    return Path(str(importlib.metadata.distribution(package).locate_file(file)))


def exported(name: str, load: Callable, inputs: Arrays, output: str, dynamo: bool = True,
             **options: object) -> Case:
    """Exports the torch module once, with fixed shapes. `dynamo` puts the weights in a second file."""
    folder = CACHE / name
    if not folder.exists():
        import torch

        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:  # No half-written model is kept.
            (draft := Path(scratch) / name).mkdir()
            torch.onnx.export(load().eval(), tuple(map(torch.from_numpy, inputs.values())),
                              draft / "model.onnx", kwargs=options, input_names=list(inputs),
                              output_names=[output], dynamo=dynamo, verbose=False)
            draft.rename(folder)
    return folder / "model.onnx", inputs


def in_ort(model: Path) -> ort.InferenceSession:
    return ort.InferenceSession(model, providers=["CPUExecutionProvider"])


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
    detector = in_ort(model)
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


def check(results: Arrays, expected: Arrays) -> float:
    """Returns the worst relative error, in norm, or raises ValueError if any output is wrong."""
    worst = 0.0
    for name, want in expected.items():
        if (got := results.get(name)) is None:
            raise ValueError(f"no output {name!r}")
        if got.shape != want.shape or got.dtype != want.dtype:
            raise ValueError(f"{name!r} is {got.dtype} {got.shape}, not {want.dtype} {want.shape}")
        if np.array_equal(got, want):
            continue
        if want.dtype.kind != "f":
            raise ValueError(f"{name!r} is wrong in {np.sum(got != want)} of {want.size} places")
        want = want.astype(np.float64)
        error = float(np.linalg.norm(got - want) / np.linalg.norm(want))
        if not error <= TOLERANCE:  # True of NaN too.
            raise ValueError(f"{name!r} is wrong, relative error {error:.1e}")
        worst = max(worst, error)
    return worst


def time_ort(model: Path, inputs: Arrays, seconds: float = 1) -> tuple[Arrays, float]:
    """Returns the outputs and the median milliseconds. No spinning thread outlives the call."""
    runtime = in_ort(model)
    expected = dict(zip((o.name for o in runtime.get_outputs()), runtime.run(None, inputs), strict=True))
    times: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(times) < 5:
        start = time.perf_counter()
        runtime.run(None, inputs)
        times.append(time.perf_counter() - start)
    return expected, 1e3 * statistics.median(times)


def rlx(binary: str, *arguments: str) -> str:
    run = subprocess.run([binary, *arguments], check=False, capture_output=True, text=True,
                         timeout=600)
    if run.returncode:
        verdict = "refused" if run.returncode == 1 else f"crashed, status {run.returncode}"
        raise ValueError(f"{verdict}: {run.stderr}")
    return run.stdout


def time_rlx(binary: str, device: str, model: Path, inputs: Arrays, expected: Arrays) -> dict:
    """Returns the report of `rlx bench`, with the error of what `rlx run` writes."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/in.npz", allow_pickle=False, **inputs)
        arguments = [str(model), "--inputs", f"{folder}/in.npz", "--device", device]
        rlx(binary, "run", *arguments, "--output", f"{folder}/out.npz")
        error = check(dict(np.load(f"{folder}/out.npz")), expected)
        return {**json.loads(rlx(binary, "bench", *arguments, "--json")), "error": error}


def with_peak(*command: str) -> tuple[str, float]:
    """Returns what a command prints, and its peak resident set in MiB."""
    run = subprocess.run([sys.executable, "-S", "-c", PEAK_OF, *command], check=True, capture_output=True,
                         text=True, timeout=600)
    printed, peak = run.stdout.rstrip().rsplit("\n", 1)
    return printed, int(peak) / 1024


def compare_loading(binary: str, device: str, model: Path, inputs: Arrays) -> str:
    """Describes the load time and the peak memory of both runtimes."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(arrays := f"{folder}/in.npz", allow_pickle=False, **inputs)
        printed, ort_peak = with_peak(sys.executable, "-c", LOAD_IN_ORT, str(model), arrays)
        ort_ms, before = map(float, printed.split())
        printed, peak = with_peak(binary, "bench", str(model), "--inputs", arrays, "--device", device,
                                  "--runs", "1", "--json")
    report = json.loads(printed)
    ready_ms = report["load_ms"] + report["compile_ms"]
    return (f"{'':16} loads in {ort_ms:6.0f} ms, {ort_peak - before / 1024:4.0f} MiB"
            f" | ready in {ready_ms:5.0f} ms ({ready_ms / ort_ms:.2f} of that), {peak:4.0f} MiB")


def main(models: list[Callable[[np.random.Generator], Case]]) -> int:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rlx", help="the rlx binary; without it only ONNX Runtime is timed")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", help="model names, with commas")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--geomean", type=float, default=0, help="fail below this mean speed-up")
    parser.add_argument("--floor", type=float, default=0, help="fail where any speed-up is below")
    args = parser.parse_args()

    known = {make.__name__: make for make in models}
    names, ratios = args.only.split(",") if args.only else list(known), []
    if set(names) - set(known):
        parser.error(f"the models are {', '.join(known)}")
    ort.set_default_logger_severity(3)
    for name in names:
        model, inputs = known[name](np.random.default_rng(args.seed))
        expected, ort_ms = time_ort(model, inputs)
        row = f"{name:16} ONNX Runtime {ort_ms:8.3f} ms"
        if args.rlx:
            try:
                report = time_rlx(args.rlx, args.device, model, inputs, expected)
                row += f" | rlx {report['median_ms']:8.3f} ms, {ort_ms / report['median_ms']:5.2f}x"
                row += f", error {report['error']:.0e}\n"
                row += compare_loading(args.rlx, args.device, model, inputs)
                ratios.append(ort_ms / report["median_ms"])
            except (OSError, KeyError, ValueError, subprocess.SubprocessError) as problem:
                row += f" | FAILED: {str(problem).strip()[:200]}"
        print(row, flush=True)

    if not args.rlx:
        return 0
    mean, worst = (statistics.geometric_mean(ratios), min(ratios)) if ratios else (0, 0)
    print(f"{len(ratios)} of {len(names)} right; "
          f"speed-up over ONNX Runtime: geomean {mean:.2f}x, worst {worst:.2f}x")
    return 0 if len(ratios) == len(names) and mean >= args.geomean and worst >= args.floor else 1


if __name__ == "__main__":
    sys.exit(main([minilm, silero_vad, resnet18, distilgpt2, piper, whisper_encoder]))
