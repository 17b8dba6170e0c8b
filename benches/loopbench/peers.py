"""What a user would run instead: each function yields (label, call), and call() gives the results."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
from case import Arrays, Carry, Case, Stepped, Tensor, Tensors
from to_onnx import cell_model, scan_model

jax.config.update("jax_enable_x64", True)
Runs = Iterator[tuple[str, Callable[[], dict]]]
XP = SimpleNamespace(sigmoid=jax.nn.sigmoid, **{name: getattr(jnp, name) for name in
                     ["exp", "log", "sin", "cos", "tanh", "sqrt", "maximum", "where",
                      "sum", "max", "concatenate"]})


def jax_function(case: Case, grad: bool, scan: Callable = jax.lax.scan, remat: bool = False,
                 jit: Callable = jax.jit, value_and_grad: Callable | None = None) -> Callable:
    """A row as a compiled function of the parameters, the first carries and the steps' inputs."""

    def forward(params: Tensors, init: Carry, xs: Tensors) -> Tensor:
        def step(carry: Carry, x: Tensors) -> Stepped:
            return case.step(XP, params, carry, x)

        carry, ys = scan(jax.checkpoint(step, prevent_cse=False) if remat else step,
                         init, xs, reverse=case.reverse)
        return carry[0] if ys is None else ys

    def loss(params: Tensors, init: Carry, xs: Tensors) -> Tensor:
        return jnp.mean(forward(params, init, xs) ** 2)

    if not grad:
        return jit(lambda *args: {"y": forward(*args)})
    with_gradient = value_and_grad(loss) if value_and_grad else jit(jax.value_and_grad(loss))

    def by_name(*args: Tensors | Carry) -> Tensors:
        value, grads = with_gradient(*args)
        return {"loss": value} | {f"grad_{name}": g for name, g in grads.items()}

    return by_name


def reference(case: Case, grad: bool) -> Arrays:
    """The results in f64."""
    args = jax.tree.map(np.float64, (case.params, tuple(case.init.values()), case.xs))
    return jax.tree.map(np.asarray, jax_function(case, grad)(*args))


def jax_runs(case: Case, grad: bool, gpu: bool) -> Runs:
    args = jax.device_put((case.params, tuple(case.init.values()), case.xs),
                          jax.devices("gpu" if gpu else "cpu")[0])
    settings: dict[str, dict] = {"jax": {}, "jax unroll=8": {"scan": partial(jax.lax.scan, unroll=8)}}
    if grad:
        settings["jax remat"] = {"remat": True}
    for label, options in settings.items():
        function = jax_function(case, grad, **options)
        yield label, partial(lambda f: jax.block_until_ready(f(*args)), function)


def _onnx_models(case: Case) -> dict[str, onnx.ModelProto]:
    scan = {"Scan": scan_model(case, loss=False)}
    return scan | {case.cell: cell_model(case)} if case.cell else scan


def onnxruntime_runs(case: Case, grad: bool, gpu: bool) -> Runs:
    if grad or gpu:
        return
    for label, model in _onnx_models(case).items():
        session = onnxruntime.InferenceSession(model.SerializeToString(),
                                               providers=["CPUExecutionProvider"])
        yield f"ort {label}", partial(lambda s: {"y": s.run(None, case.init | case.xs)[0]}, session)


def tract_runs(case: Case, grad: bool, gpu: bool) -> Runs:
    if grad or gpu:
        return
    import tract

    for label, model in _onnx_models(case).items():
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            onnx.save(model, file.name)
            try:
                plan = tract.onnx().load(file.name).into_model().into_runnable()
            except tract.TractError:
                print(f"  tract {label} is left out: it refuses the model", file=sys.stderr)
                continue
        inputs = [tract.Tensor.from_numpy(a) for a in (case.init | case.xs).values()]
        yield f"tract {label}", partial(lambda p, i: {"y": p.run(i)[0].to_numpy()}, plan, inputs)


def torch_runs(case: Case, grad: bool, gpu: bool) -> Runs:
    """The oneDNN or cuDNN cells."""
    if not case.cell:
        return
    import torch

    device = "cuda" if gpu else "cpu"
    p, init, x = jax.tree.map(lambda a: torch.tensor(a, device=device),
                              (case.params, [a[None] for a in case.init.values()], case.xs["x"]))
    cell = getattr(torch.nn, case.cell)(x.shape[2], p["wh"].shape[0], device=device)
    cell.load_state_dict({"weight_ih_l0": p["wx"].T, "weight_hh_l0": p["wh"].T,
                          "bias_ih_l0": p["b"], "bias_hh_l0": 0 * p["b"]})

    def call() -> dict:
        with torch.set_grad_enabled(grad):
            y = cell(x, tuple(init) if case.cell == "LSTM" else init[0])[0]
            results = {"y": y}
            if grad:
                loss = y.square().mean()
                wx, wh, b = torch.autograd.grad(loss, list(cell.parameters())[:3])
                results = {"loss": loss.detach(), "grad_wx": wx.T, "grad_wh": wh.T, "grad_b": b}
        if gpu:
            torch.cuda.synchronize()
        return results

    yield f"torch {case.cell}", call


PEERS = [jax_runs, onnxruntime_runs, tract_runs, torch_runs]
