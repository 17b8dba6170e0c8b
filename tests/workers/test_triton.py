"""NVIDIA's client, unchanged, against a worker."""

import hashlib
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ENDLESS = Path(__file__).parents[1] / "endless.rlx"
TOKEN = {"authorization": "Bearer correct-horse-battery"}
# 8 MiB, which is twice gRPC's usual limit.
LARGE = (2048, 1024)


def negation(shape):
    extents = ",".join(map(str, shape))
    return f"rlx 1\ninput x: f32[{extents}]\ny = neg(x)\ntop = reduce(x) op=max axes=[0]\noutput y, top"


@pytest.fixture
def models(tmp_path):
    for name, shape in [("small", (2, 3)), ("large", LARGE)]:
        (tmp_path / f"{name}.rlx").write_text(negation(shape))
    return [tmp_path / "small.rlx", tmp_path / "large.rlx", ENDLESS]


def infer(client, model, x, name="x", **keywords):
    tensor = triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
    return client.infer(model, [tensor], **keywords)


def serves(client, **keywords):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(infer(client, "small", x, **keywords).as_numpy("y"), -x)


def upload(client, contents, file="file:1/model.rlx", name=None):
    parts = {"config": b"{}", file: contents}
    listing = "".join(f"{hashlib.sha256(parts[key]).hexdigest()}  {key}\n" for key in sorted(parts))
    name = name or hashlib.sha256(listing.encode()).hexdigest()
    client.load_model(name, config="{}", files={file: contents})
    return name


def refusal(call, *arguments, **keywords):
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, **keywords)
    return f"{caught.value.status()}: {caught.value.message()}"


def test_health_metadata_and_inference(serve, models):
    client = triton.InferenceServerClient(serve(*models))
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("small")
    assert not client.is_model_ready("absent") and not client.is_model_ready("small", "2")
    server = client.get_server_metadata()
    assert (server.name, list(server.extensions)) == ("rlx", ["model_repository"])
    index = client.get_model_repository_index().models
    assert [model.name for model in index] == ["endless", "large", "small"]
    model = client.get_model_metadata("small")
    assert [(port.name, port.datatype, list(port.shape)) for port in [*model.inputs, *model.outputs]] == [
        ("x", "FP32", [2, 3]),
        ("y", "FP32", [2, 3]),
        ("top", "FP32", [3]),
    ]
    serves(client)

    x = np.random.default_rng(0).random(LARGE, np.float32)
    np.testing.assert_array_equal(infer(client, "large", x).as_numpy("y"), -x)
    result = infer(client, "large", x, outputs=[triton.InferRequestedOutput("top")], request_id="7")
    np.testing.assert_array_equal(result.as_numpy("top"), x.max(axis=0))
    assert result.as_numpy("y") is None and result.get_response().id == "7"


def test_an_onnx_model_states_its_open_sizes_and_takes_any(serve, tmp_path):
    def field(number, *parts):
        return bytes([number << 3 | 2, sum(map(len, parts))]) + b"".join(parts)

    def port(role, name):
        shape = field(2, field(1, field(2, b"n")), field(1, b"\x08\x02"))
        return field(role, field(1, name), field(2, field(1, b"\x08\x01", shape)))

    node = field(1, field(1, b"x"), field(2, b"y"), field(4, b"Neg"))
    path = tmp_path / "open.v2.onnx"
    path.write_bytes(b"\x08\x08" + field(7, node, port(11, b"x"), port(12, b"y")) + field(8, b"\x10\x11"))
    client = triton.InferenceServerClient(serve(path))
    assert list(client.get_model_metadata("open.v2").inputs[0].shape) == [-1, 2]
    for rows in [1, 5, 0]:
        x = np.ones((rows, 2), np.float32)
        np.testing.assert_array_equal(infer(client, "open.v2", x).as_numpy("y"), -x)


def test_standard_health_typed_contents_and_free_memory(serve, models, tmp_path):
    (tmp_path / "token").write_text("correct-horse-battery")
    with grpc.insecure_channel(serve(*models, "--token-file", tmp_path / "token")) as channel:
        # An empty request asks after the whole server, and status 1 is SERVING.
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
        request = service_pb2.ModelInferRequest(model_name="small")
        request.inputs.add(name="x", datatype="FP32", shape=[2, 3]).contents.fp32_contents.extend(range(6))
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        response, call = stub.ModelInfer.with_call(request, metadata=list(TOKEN.items()))
    assert np.frombuffer(response.raw_output_contents[1], np.float32).tolist() == [3, 4, 5]
    assert int(dict(call.initial_metadata())["rlx-free-memory"]) > 0


def test_an_upload_is_named_by_its_contents(serve):
    client = triton.InferenceServerClient(serve())
    name = upload(client, negation([2]).encode())
    x = np.float32([1, 2])
    other = negation([2]).replace("neg", "abs").encode()
    assert "named by its contents" in refusal(upload, client, other, name=name)
    np.testing.assert_array_equal(infer(client, name, x).as_numpy("y"), -x)
    assert not client.get_model_repository_index().models
    client.unload_model(name)
    assert "NOT_FOUND" in refusal(infer, client, name, x)


def test_a_wrong_token_is_refused(serve, models, tmp_path):
    (tmp_path / "token").write_text("correct-horse-battery\n")
    client = triton.InferenceServerClient(serve(*models, "--token-file", tmp_path / "token"))
    for headers in [None, {"authorization": "Bearer correct-horse-batterY"}]:
        assert "UNAUTHENTICATED" in refusal(serves, client, headers=headers)
        assert "UNAUTHENTICATED" in refusal(client.get_model_metadata, "small", headers=headers)
        serves(client, headers=TOKEN)


def test_bad_requests_are_refused_and_the_next_succeeds(serve, models):
    client = triton.InferenceServerClient(serve(*models, "--max-message", "1MiB", "--deadline", "2s"))
    x = np.ones((2, 3), np.float32)
    classes = [triton.InferRequestedOutput("y", class_count=1)]
    for request, problem in [
        (lambda: infer(client, "large", np.ones(LARGE, np.float32)), "OUT_OF_RANGE: the message has"),
        (lambda: upload(client, b"rlx 1\ny = neg(x)\noutput y"), "INVALID_ARGUMENT: line 2"),
        (lambda: upload(client, b"\xff"), "INVALID_ARGUMENT: file:1/model.rlx"),
        (lambda: upload(client, b"rlx 1\ninput x: f32[9999999999,9999999999]\noutput x"), "too large"),
        (lambda: upload(client, b"", file="file:1/model.onnx"), "expected the parameters"),
        (lambda: upload(client, b"", file="file:../model.rlx"), "expected the parameters"),
        (lambda: upload(client, negation([2]).encode(), name="small"), "named by its contents"),
        (lambda: client.load_model(str(models[0])), "NOT_FOUND"),
        (lambda: client.unload_model("small"), "only an uploaded graph"),
        (lambda: infer(client, "endless", np.float32([2, 2, 2, 2])), "DEADLINE_EXCEEDED"),
        (lambda: infer(client, "small", x.astype(np.float64)), "expected f32[2,3], found f64[2,3]"),
        (lambda: infer(client, "small", x, name="\N{SNOWMAN}" * 10_000), "INVALID_ARGUMENT"),
        (lambda: infer(client, "small", x, outputs=classes), '"classification" is not supported'),
        (lambda: client.get_inference_statistics(), "UNIMPLEMENTED"),
    ]:
        assert problem in refusal(request)
        serves(client)


def test_a_message_that_is_malformed_or_would_swell_is_refused(serve, models):
    address = serve(*models)
    with grpc.insecure_channel(address) as channel:
        call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        # Each pair of bytes in the second is an input with no fields.
        for message, code in [(b"\x0a\x7f", "INVALID_ARGUMENT"), (b"\x2a\x00" * 1_000_000, "OUT_OF_RANGE")]:
            with pytest.raises(grpc.RpcError) as caught:
                call(message)
            assert caught.value.code().name == code
            serves(triton.InferenceServerClient(address))


def test_a_clients_own_deadline_ends_its_run(serve, models):
    client = triton.InferenceServerClient(serve(*models, "--concurrency", "1", "--deadline", "1h"))
    start = time.monotonic()
    refusal(infer, client, "endless", np.float32([2, 2, 2, 2]), client_timeout=0.5)
    assert time.monotonic() - start >= 0.4
    serves(client, client_timeout=60)


def test_the_example_in_the_manual(serve):
    page = (Path(__file__).parents[2] / "docs/workers.md").read_text()
    example = page.split("```python triton\n")[1].split("```")[0]
    assert example.count("localhost:8001") == 1
    exec(example.replace("localhost:8001", serve()), {})
