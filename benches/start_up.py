"""A new process, from its start to its end, beside the peers' own."""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Call, Interface, Row, Settings, Trials, compare, output_of, scratch
from in_ort import save_rectifier

SECONDS = 0.3

# Each runs the model `sys.argv[1]` on the array `sys.argv[2]`, and prints `y`.
PREAMBLE = "import sys, numpy; x = numpy.load(sys.argv[2])\n"
IN_RLX = "import rlx; y = rlx.load(sys.argv[1])(x=x)['y']"
IN_ORT = "import onnxruntime; [y] = onnxruntime.InferenceSession(sys.argv[1]).run(None, {'x': x})"
IN_JAX = "import {0}, jax.numpy as jnp; y = {0}.jit(lambda x: jnp.maximum(2 * x + 0.5, 0))(x)"
X, Y = [-1, 0, 1, 2], [0.0, 0.5, 2.5, 4.5]


def python(code: str, *arguments: object) -> partial[str]:
    return partial(output_of, sys.executable, "-c", code, *arguments)


def imports(settings: Settings) -> Iterator[Row]:
    peers = {name: python(f"import {name}") for name in ["onnxruntime", "tract"]}
    yield compare("import", "Python", python("import rlx"), peers, SECONDS * settings.effort)


def first_result(settings: Settings, interface: Interface) -> Iterator[Row]:
    with scratch() as folder:
        model = save_rectifier(folder, len(X))
        np.save(x := folder / "x.npy", np.array(X, np.float32))

        def script(code: str) -> partial[str]:
            return python(f"{PREAMBLE}{code}\nprint(y.tolist())", model, x)

        ours = {"command": partial(output_of, settings.rlx, "run", model, "--input", f"x={x}"),
                "Python": script(IN_RLX), "JAX": script(IN_JAX.format("rlx.jax"))}[interface]
        peers: dict[str, Call] = {"jax": script(IN_JAX.format("jax"))} if interface == "JAX" else {
            "ort": script(IN_ORT)}
        if str(Y) not in (printed := ours()):
            raise ValueError(f"wrong result: {printed}")
        yield compare("a tiny model's result", interface, ours, peers, SECONDS * settings.effort)


def trials(settings: Settings) -> Trials:
    interfaces: list[Interface] = ["command", "Python", "JAX"]
    results: Trials = {f"result, {it}": partial(first_result, settings, it) for it in interfaces}
    return results | {"import": partial(imports, settings)}
