#!/usr/bin/env python3
"""Checks and times each feature of RLX beside its peers, and lists the rows from worst to best.

    pip install -r benches/requirements.txt && pip install --no-deps silero-vad==6.3
    python benches/everything.py
    python benches/everything.py --only loops 'primitives:sort.*float32' --json times.json

It builds RLX from this checkout, and installs nothing. Each suite has a process of its own. The first run
downloads and exports models, and keeps them in ~/.cache/rlx-models. The status is 1 if a result is wrong
or something could not run.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from harness import Row, Settings
from report import Outcome, as_json, print_report

ROOT = Path(__file__).resolve().parents[1]

# Each suite, and the module that lists its trials.
SUITES = {
    "loops": "loops",
    "other_fields": "time_other_fields",
    "jax_libraries": "jax_libraries",
    "primitives": "primitives",
    "real_models": "real_models",
    "lengths": "lengths",
    "calls": "calls",
    "streams": "streams",
    "custom_ops": "custom_ops",
    "hashing": "hashing",
    "arrays": "arrays",
    "start_up": "start_up",
    "workers": "workers",
}

# A suite that reports nothing for this long has hung. A first run's downloads fit into it.
SILENT_SECONDS = 600


def build() -> Path:
    """Builds the programs and the Python package, puts that on the path, and gives the programs' folder."""
    packages = [f"--package={name}" for name in ["rlx", "rlx-py", "rlx-timings"]]
    command = ["cargo", "build", "--locked", "--release", "--message-format=json-render-diagnostics"]
    done = subprocess.run([*command, *packages], cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit("the build failed")
    messages = map(json.loads, done.stdout.splitlines())
    library = next(Path(message["filenames"][0]) for message in messages
                   if message["reason"] == "compiler-artifact" and message["target"]["name"] == "rlx_py")
    package = library.parent / "python" / "rlx"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "rlx-py/python/rlx", package, ignore=shutil.ignore_patterns("*.so"))
    shutil.copy(library, package / "_native.abi3.so")
    sys.path.insert(0, str(package.parent))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))
    return library.parent


def described(problem: Exception) -> str:
    """With the line that raised it, unless it is one that speaks for itself."""
    if isinstance(problem, ValueError | ImportError | OSError):
        return str(problem)
    frame = traceback.extract_tb(problem.__traceback__)[-1]
    return f"{problem!r} at {Path(frame.filename).name}:{frame.lineno}"


def run_trials(suite: str, patterns: list[str], settings: Settings, parent: Connection) -> None:
    """Sends each row, and a string for each problem."""
    os.setpgrp()  # So that whatever it starts can be ended with it.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What peers print is no part of the report.
    sys.path.append(str(ROOT / "benches/loopbench"))
    try:
        trials = importlib.import_module(SUITES[suite]).trials(settings)
    except Exception as problem:
        parent.send(f"it did not run: {described(problem)}")
        return
    names = [name for name in trials if any(re.search(pattern, name) for pattern in patterns)]
    if not names:
        parent.send(f"no trial matches; there are: {'; '.join(trials)}")
    for name in names:
        try:
            for row in trials[name]():
                parent.send(row)
        except Exception as problem:
            parent.send(f"{name}: {described(problem)}")


def run_suite(suite: str, patterns: list[str], settings: Settings) -> Outcome:
    outcome, start = Outcome(suite), time.perf_counter()
    receiving, sending = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("spawn").Process(
        target=run_trials, args=(suite, patterns, settings, sending))
    process.start()
    sending.close()
    try:
        while receiving.poll(SILENT_SECONDS * max(1, settings.effort)):
            found = receiving.recv()
            if isinstance(found, Row):
                outcome.rows.append(found)
            else:
                outcome.problems.append(found)
        outcome.problems.append("it hung, and the rest of it did not run")
    except EOFError:
        process.join(SILENT_SECONDS)
        if process.exitcode:
            outcome.problems.append(f"it ended with status {process.exitcode}, and the rest did not run")
    finally:
        if process.pid and process.is_alive():
            os.killpg(process.pid, signal.SIGKILL)
    outcome.seconds = time.perf_counter() - start
    return outcome


def selection(text: str) -> tuple[str, str]:
    suite, _, pattern = text.partition(":")
    if suite not in SUITES:
        raise argparse.ArgumentTypeError(f"there is no suite {suite!r}; there are {', '.join(SUITES)}")
    try:
        return suite, re.compile(pattern).pattern
    except re.error as problem:
        raise argparse.ArgumentTypeError(f"{pattern!r} is no regular expression: {problem}") from problem


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The suites: {', '.join(SUITES)}.",
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--only", nargs="+", type=selection, metavar="SUITE[:PATTERN]",
        default=[(suite, "") for suite in SUITES],
        help="these suites, or their trials whose names match a regular expression")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file, after each suite")
    add("--effort", type=float, default=1.0, help="multiplies the time for which each call is repeated")
    add("--seed", type=int, default=0, help="of the inputs")
    add("--scale", type=int, default=1, help="multiplies the steps of loops and other_fields")
    add("--resize", action="store_true", help="redraw the sizes of loops from the seed")
    add("--built", type=Path, metavar="FOLDER",
        help="build nothing: use the programs in this folder, and the `rlx` that Python finds")
    add("options", nargs="*", metavar="-- OPTION",
        help="for the command in loops, real_models and hashing, such as --device cuda")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    settings = Settings((arguments.built or build()).resolve(), arguments.effort, arguments.seed,
                        arguments.scale, arguments.resize, arguments.options)
    outcomes = []
    for suite in dict(arguments.only):
        patterns = [pattern for name, pattern in arguments.only if name == suite]
        outcomes.append(outcome := run_suite(suite, patterns, settings))
        print(f"{suite}: {len(outcome.rows)} rows in {outcome.seconds:.0f} s", *outcome.problems,
              sep="\n  ", file=sys.stderr)
        if arguments.json:
            arguments.json.write_text(json.dumps(as_json(outcomes), indent=1))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # The worst rows come first, for `head`.
    print_report(outcomes)
    return 1 if any(outcome.problems for outcome in outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
