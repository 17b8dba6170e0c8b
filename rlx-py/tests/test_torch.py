"""PyTorch's tensors, and a model as a module."""

import copy
import pickle

import models
import numpy as np
import pytest

import rlx

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def model():
    return rlx.load(models.rnn(np.float64).SerializeToString())


def inputs(steps=5):
    return [torch.tensor(x, requires_grad=True) for x in models.rnn_inputs(steps, np.float64).values()]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_tensors_go_in_and_out_with_any_strides(dtype):
    x = torch.arange(6).to(getattr(torch, dtype)).reshape(2, 3)
    model = rlx.load(models.text(f"input x: {models.SHORT_NAMES[dtype]}[3,2]", "y = add(x, x)", "output y"))
    for given in (x.T, x.T.contiguous(), x[0, :2].expand(3, 2)):
        torch.testing.assert_close(torch.from_dlpack(model.on_device(given)["y"]), 2 * given)


def test_a_tensor_that_needs_a_gradient_is_refused_by_a_plain_call():
    with pytest.raises(rlx.InputError, match="detach"):
        rlx.load(models.double([1]))(torch.ones(1, requires_grad=True))


def test_a_lazily_negated_tensor_keeps_its_sign():
    x = torch.tensor([1 + 2j]).conj().imag
    assert rlx.load(models.double([1]))(x)["y"] == [-4]


@pytest.mark.parametrize("loss", [lambda total, hs: total, lambda total, hs: hs[-1].square().sum() - total])
def test_gradients_of_any_output_agree_with_autograd(model, loss):
    module = rlx.torch.Module(model)
    variables = [*inputs(), *module.parameters()]
    hs = models.rnn_states(*variables, library=torch)
    expected = torch.autograd.grad(loss(hs.sum(), hs), variables)
    torch.testing.assert_close(torch.autograd.grad(loss(*module(*variables[:2])), variables), expected)


def test_weights_are_parameters_under_their_own_names(model):
    module, (x, h) = rlx.torch.Module(model), inputs()
    assert list(module.state_dict()) == ["cell.wx", "cell.wh"]
    plain = [p.detach().clone().requires_grad_() for p in module.parameters()]
    optimizer = torch.optim.SGD([*module.parameters(), *plain], lr=0.01)
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(module(x=x.detach(), h=h.detach().numpy())[0])
        (losses[-1] + models.rnn_states(x, h, *plain, library=torch).sum()).backward()
        optimizer.step()
    torch.testing.assert_close(list(module.parameters()), plain)
    assert losses[-1] < losses[0]
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        torch.testing.assert_close(twin(x, h), module(x, h))
    assert model(x.detach(), h.detach())["loss"] == pytest.approx(losses[0].item())


def test_only_the_chosen_weights_are_parameters(model):
    module = rlx.torch.Module(model, parameters=["cell.wh"])
    module(*inputs())[0].backward()
    assert [(name, p.grad.shape) for name, p in module.named_parameters()] == [("cell.wh", (4, 4))]
    assert torch.autograd.gradcheck(rlx.torch.Module(model, parameters=[]), inputs(2))
    with pytest.raises(rlx.ModelError, match="'x'"):
        rlx.torch.Module(model, parameters=["x"])


def test_constants_of_the_text_form_and_awkward_names():
    source = models.text(
        "input x: f32[2]",
        "training: f32[2] = constant(2, 3)",
        "y = mul(x, training)",
        "big = lt(x, y)",
        "output y, big",
    )
    module, x = rlx.torch.Module(rlx.load(source)), torch.tensor([5.0, -7.0], dtype=torch.float64)
    y, big = module(x.requires_grad_())
    y.sum().backward()
    assert (module.training_.grad.tolist(), x.grad.tolist(), big.tolist()) == ([5, -7], [2, 3], [True, False])


def test_an_input_that_was_written_after_the_call_is_noticed(model):
    x, h = (value.detach() for value in inputs())
    loss, _ = rlx.torch.Module(model)(x, h)
    x += 1
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_a_second_derivative_is_refused_and_never_taken_for_zero(model):
    module, (x, h) = rlx.torch.Module(model), inputs()
    loss, _ = module(x, h)
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(rlx.ModelError, match="second derivative"):
        (loss + slope.square().sum()).backward()
    with pytest.raises(rlx.ModelError, match="second derivative"):
        torch.autograd.functional.hessian(lambda h: module(x, h)[0], h)


def test_torch_func_differentiates_a_module(model):
    module, (x, h) = rlx.torch.Module(model), inputs()
    weights = dict(module.named_parameters())
    found = torch.func.grad(lambda given: torch.func.functional_call(module, given, (x, h))[0])(weights)
    loss = models.rnn_states(x, h, *weights.values(), library=torch).sum()
    torch.testing.assert_close(tuple(found.values()), torch.autograd.grad(loss, [*weights.values()]))


def test_running_statistics_are_not_trained():
    plain = torch.nn.BatchNorm1d(3).eval()
    plain.running_var.fill_(0.01)
    weights = {name: w.numpy() for name, w in plain.state_dict().items() if w.ndim}
    node = models.helper.make_node("BatchNormalization", ["x", *weights], ["y"])
    source = models.onnx_model([node], {"x": [2, 3]}, {"y": None}, weights).SerializeToString()
    module, x = rlx.torch.Module(rlx.load(source)), torch.arange(6.0).reshape(2, 3)
    for each in (plain, module):
        optimizer = torch.optim.Adam(each.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (-each(x).mean()).backward()
            optimizer.step()
    torch.testing.assert_close(module(x), plain(x))


def test_a_call_that_needs_no_gradient_gives_the_same_and_drops_no_tangent():
    module, x = rlx.torch.Module(rlx.load(models.double([2, 2]))), torch.tensor([[1.0, 2], [3, 4]])
    for given in [x, x.T, torch.complex(x, x).conj().imag, torch.nn.Parameter(x)]:
        with torch.no_grad():
            torch.testing.assert_close(module(given), 2 * given)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        module(torch.autograd.forward_ad.make_dual(x, x))
    torch.testing.assert_close(torch.func.grad(lambda x: (x * module(x.detach())).sum())(x), 2 * x)


def test_a_trace_that_would_freeze_the_results_is_refused():
    from torch.fx.experimental.proxy_tensor import make_fx

    module, x = rlx.torch.Module(rlx.load(models.double([2]))), torch.ones(2)
    with pytest.raises(rlx.ModelError, match="cannot be traced"):
        make_fx(module)(x)
    compiled = torch.compile(module, backend="eager")
    assert [compiled(n * x).tolist() for n in (1, 2)] == [[2, 2], [4, 4]]
