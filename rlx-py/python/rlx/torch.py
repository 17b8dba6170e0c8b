"""A loaded model as a differentiable PyTorch module."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from rlx._native import Model
from rlx.errors import InputError, ModelError

# PyTorch's names for what a normalisation measures. A variance that is trained can turn negative.
_STATISTICS = ("running_mean", "running_var")

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_RECORDING = torch._C._TorchDispatchModeKey.PROXY


class Module(torch.nn.Module):
    """Runs a model on tensors, and differentiates any of its outputs for its inputs and its weights.

    The weights that `parameters` names become parameters, under their names in the model: by default
    all float tensors that have an axis, but for running statistics. The others stay constants, which
    compile to faster code.
    """

    def __init__(self, model: Model, parameters: Iterable[str] | None = None) -> None:
        super().__init__()
        weights = {name: torch.from_dlpack(array) for name, array in model._weights()}
        if parameters is None:
            floats = [name for name, w in weights.items() if w.is_floating_point() and w.ndim > 0]
            parameters = [name for name in floats if not name.endswith(_STATISTICS)]
        names = [parameters] if isinstance(parameters, str) else list(parameters)
        self._rlx = _Programs(model, names)
        self._rlx_paths: list[str] = []
        for name in names:
            if name not in weights or not weights[name].is_floating_point():
                raise ModelError(f"expected the name of a float weight, found {name!r}")
            self._rlx_paths.append(self._register(name, torch.nn.Parameter(weights[name])))

    def _register(self, name: str, parameter: torch.nn.Parameter) -> str:
        """Registers `a.b` as `b` of a submodule `a`, so that `state_dict` has the model's own names.

        A part that a module cannot have as an attribute gets a `_` after it.
        """
        *parents, last = name.split(".")
        owner: torch.nn.Module = self
        path = []
        for part in parents:
            while part not in owner._modules and (not part or hasattr(owner, part)):
                part += "_"
            if part not in owner._modules:
                owner.add_module(part, torch.nn.Module())
            owner = owner.get_submodule(part)
            path.append(part)
        while not last or hasattr(owner, last):
            last += "_"
        owner.register_parameter(last, parameter)
        return ".".join([*path, last])

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The model's output, or a tuple of several in its order. Inputs come as a model takes them."""
        if _is_traced():
            raise ModelError("an rlx.torch.Module cannot be traced: the trace would take its results for "
                             "constants. Call it outside the traced code, or under torch.compile")
        inputs = self._rlx.bind(args, kwargs)
        for name, path in zip(self._rlx.weights, self._rlx_paths, strict=True):
            # By attribute, since `functional_call` and parametrizations put plain tensors there.
            owner, _, last = path.rpartition(".")
            inputs.setdefault(name, getattr(self.get_submodule(owner), last))
        run = _Run.apply if _is_differentiated(inputs.values()) else _Run.forward
        outputs = run(self._rlx, tuple(inputs), *inputs.values())
        return outputs[0] if len(outputs) == 1 else outputs

    def extra_repr(self) -> str:
        return repr(self._rlx.model)


class _Programs:
    """A model with its weights as inputs, and its derivatives, which are made as they are needed."""

    def __init__(self, model: Model, weights: list[str]) -> None:
        self.model, self.weights = model, weights
        self.forward = model._with_weights(weights)
        self.required = [name for name, port in model.inputs.items() if not port.has_default]
        self.outputs = tuple(model.outputs)
        self._backward: dict[tuple[tuple[str, ...], tuple[str, ...]], Model] = {}

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) == 1 and type(args[0]) not in _PLAIN and isinstance(args[0], Mapping):
            inputs = dict(args[0])
        elif len(args) > len(self.required):
            raise InputError(f"expected at most {self.required} by position, found {len(args)} inputs")
        else:
            inputs = dict(zip(self.required, args, strict=False))
        for name, x in kwargs.items():
            if name in inputs:
                raise InputError(f'input "{name}": it is supplied twice')
            inputs[name] = x
        return inputs

    def backward(self, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Model:
        if (inputs, outputs) not in self._backward:
            self._backward[inputs, outputs] = self.forward._vjp(inputs, outputs)
        return self._backward[inputs, outputs]


def _run(model: Model, names: tuple[str, ...], values: tuple[Any, ...]) -> tuple[torch.Tensor, ...]:
    """The outputs, on a GPU if some input is there."""
    inputs, device = dict(zip(names, values, strict=True)), None
    for name, x in inputs.items():
        # A bare capsule is several times as fast as the protocol, either way.
        if type(x) in _PLAIN and x.is_cpu and x.layout is torch.strided:
            inputs[name] = to_dlpack(x.resolve_neg())
        elif isinstance(x, torch.Tensor):
            inputs[name], device = x.detach(), device or (None if x.is_cpu else x.device)
    outputs = [torch.from_dlpack(y.__dlpack__()) for y in model.on_device(inputs).values()]
    return tuple([y if device is None and y.is_cpu else y.to(device or "cpu") for y in outputs])


def _is_traced() -> bool:
    """Whether `make_fx` or `torch.jit.trace` records the call, and would not see into it."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return torch._C._is_tracing() or torch._C._get_dispatch_mode(_RECORDING) is not None


def _is_differentiated(values: Iterable[Any]) -> bool:
    """Whether autograd, in either mode, or a transformation of `torch.func` has to see a call."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    return torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in values)


class _Run(torch.autograd.Function):
    """Saves only the inputs. The backward pass is one program, which computes again what it needs."""

    @staticmethod
    def forward(programs: _Programs, names: tuple[str, ...], *values: Any) -> Any:
        return _run(programs.forward, names, values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.programs, ctx.names, *values = inputs
        named = dict(zip(ctx.names, values, strict=True))
        ctx.tensors = [name for name, x in named.items() if isinstance(x, torch.Tensor)]
        ctx.save_for_backward(*map(named.pop, ctx.tensors))
        # PyTorch notices a later write to a tensor, but not to anything else.
        ctx.others = copy.deepcopy(named) if any(ctx.needs_input_grad) else {}
        ctx.mark_non_differentiable(*(y for y in output if not y.is_floating_point()))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        saved = dict(zip(ctx.tensors, ctx.saved_tensors, strict=True))
        wanted = tuple(name for name, needs in zip(ctx.names, ctx.needs_input_grad[2:], strict=True) if needs)
        seeds = {name: c for name, c in zip(ctx.programs.outputs, cotangents, strict=True) if c is not None}
        if not seeds:
            return (None,) * (2 + len(ctx.names))
        inputs = ctx.others | saved | {f"cotangent_{name}": c for name, c in seeds.items()}
        model = ctx.programs.backward(wanted, tuple(seeds))
        results = _RunBackward.apply(model, tuple(inputs), *inputs.values())
        gradients = {name: result.to(saved[name]) for name, result in zip(wanted, results, strict=True)}
        return None, None, *map(gradients.get, ctx.names)


class _RunBackward(torch.autograd.Function):
    """Refuses a second derivative. `once_differentiable` takes it for zero if the cotangents are constant."""

    @staticmethod
    def forward(model: Model, names: tuple[str, ...], *values: Any) -> Any:
        return _run(model, names, values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        raise ModelError("an rlx.torch.Module can be differentiated once, and this needs a second derivative")
