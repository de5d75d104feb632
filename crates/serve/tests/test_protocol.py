"""The Open Inference Protocol, with the stock clients and with bad requests."""

import gzip
import json
import random
import re
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from numpy.testing import assert_array_equal
from servers import MODELS, Server, ids, model, serving, tensor
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

X, Y = np.random.default_rng(0).standard_normal((2, 3, 5), np.float32)
KINDS = {
    "a": np.array([True, False]),
    "b": np.array([-127, 5], np.int8),
    "c": np.array([2**64 - 1, 0], np.uint64),
    "d": np.array([0.1, -2], np.float16),
    "e": np.array([0.1, 1e-300]),
}
NEGATED = [~KINDS["a"], -KINDS["b"], KINDS["c"], -KINDS["d"], -KINDS["e"]]
LOOKUP = "/v2/models/lookup/infer"


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("protocol")
    with serving(folder, "--max-body=16M", "--max-workspace=1M", *(model(folder, name) for name in MODELS)) as server:
        yield server


@pytest.fixture(params=["http", "grpc"])
def client(request: pytest.FixtureRequest, server: Server) -> Iterator[Any]:
    with getattr(tritonclient, request.param).InferenceServerClient(getattr(server, request.param)) as client:
        yield client


def library(client: Any) -> Any:
    return tritonclient.http if isinstance(client, tritonclient.http.InferenceServerClient) else tritonclient.grpc


def inputs(client: Any, arrays: dict[str, Any], **how: Any) -> list[Any]:
    made = [library(client).InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in arrays.items()]
    return [own.set_data_from_numpy(x, **how) for own, x in zip(made, arrays.values(), strict=True)]


def test_health_and_metadata(client: Any) -> None:
    how = {"as_json": True} if library(client) is tritonclient.grpc else {}
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("add", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("add", "2")
    assert client.get_server_metadata(**how)["name"] == "tilewright"
    [port] = client.get_model_metadata("across", **how)["inputs"]
    assert (port["name"], port["datatype"], list(map(int, port["shape"]))) == ("x", "FP32", [-1, 2])
    config = client.get_model_config("twice", **how)
    for [port] in (config.get("config", config)[side] for side in ("input", "output")):
        assert (port["data_type"], list(map(int, port["dims"]))) == ("TYPE_STRING", [-1])
    index = client.get_model_repository_index(**how)
    assert [own["name"] for own in (index["models"] if how else index)] == sorted(MODELS)
    with pytest.raises(InferenceServerException, match="never loaded"):
        client.load_model("add", config="{}", files={"file:1/model.onnx": b"native code"})


def test_tensors_of_every_kind_and_size(client: Any) -> None:
    result = client.infer("kinds", inputs(client, KINDS))
    for name, expected in zip("vwxyz", NEGATED, strict=True):
        assert_array_equal(result.as_numpy(name), expected, strict=True)
    texts = np.array(["é猫".encode(), b"", b'"]'], object)
    assert_array_equal(client.infer("twice", inputs(client, {"text": texts})).as_numpy("y"), texts + texts)
    for x in (X[:0], np.resize(X, (3, 500_000))):
        assert_array_equal(client.infer("add", inputs(client, {"y": x, "x": x})).as_numpy("sum"), x + x)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_chosen_outputs_and_compression(client: Any, compression: str | None) -> None:
    key = "compression_algorithm" if library(client) is tritonclient.grpc else "request_compression_algorithm"
    x, wanted = np.resize(X, (300, 5)), [library(client).InferRequestedOutput("ratio")]
    result = client.infer("add", inputs(client, {"x": x, "y": x + 9}), "1", wanted, 'my "id"', **{key: compression})
    assert_array_equal(result.as_numpy("ratio"), x / (x + 9))
    response = result.get_response()
    assert result.as_numpy("sum") is None and (response["id"] if key[0] == "r" else response.id) == 'my "id"'


def test_errors_reach_the_client(client: Any) -> None:
    classes = [library(client).InferRequestedOutput("sum", class_count=2)]
    for name, arrays, outputs, text in [
        ("absent", {"x": X}, None, "no such model"),
        ("add", {"x": X}, None, '"y" is missing'),
        ("add", {"x": X, "y": Y[:2]}, None, "must have size 3"),
        ("add", {"x": X, "y": Y.astype(np.float64)}, None, "must be FP32"),
        ("add", {"x": X, "y": Y}, classes, "classification"),
        ("lookup", {"ids": np.array([4])}, None, "out of range"),
        ("square", {"x": np.ones((600, 600), np.float32)}, None, "the server allows 1048576"),
        ("add", {"x": np.ones((5, 1 << 20), np.float32)}, None, "more than 16777216 bytes"),
    ]:
        with pytest.raises(InferenceServerException, match=text):
            client.infer(name, inputs(client, arrays), outputs=outputs)


def test_tensors_as_json(server: Server) -> None:
    request = [tensor(name, np_to_triton_dtype(x.dtype), [2], x.tolist()) for name, x in KINDS.items()]
    outputs = server.ask("/v2/models/kinds/versions/1/infer", {"inputs": request})[1]["outputs"]
    assert [np.array(own["data"], x.dtype).tolist() for own, x in zip(outputs, NEGATED, strict=True)] == [
        x.tolist() for x in NEGATED
    ]
    request = [tensor("x", "FP32", [2, 2], [[1, -1.5], [0, 3]]), tensor("y", "FP32", [2, 2], [0, 0, 0, 2])]
    assert (
        str(server.ask("/v2/models/add/infer", {"inputs": request})[1]["outputs"][1]["data"]) == "[inf, -inf, nan, 1.5]"
    )
    reply = server.ask("/v2/models/twice/infer", {"inputs": [tensor("text", "BYTES", [2], ['a", [', "猫"])]})[1]
    assert reply["outputs"] == [tensor("y", "BYTES", [2], ['a", [a", [', "猫猫"])]
    with tritonclient.http.InferenceServerClient(server.http) as client:
        wanted = [
            tritonclient.http.InferRequestedOutput(name, binary_data=name == "ratio") for name in ("ratio", "sum")
        ]
        mixed = inputs(client, {"x": X}, binary_data=False) + inputs(client, {"y": Y})
        result = client.infer("add", mixed, outputs=wanted)
        assert_array_equal([result.as_numpy("sum"), result.as_numpy("ratio")], [X + Y, X / Y])


def binary(size: int, shape: int = 1) -> dict[str, Any]:
    return {
        "inputs": [{"name": "ids", "datatype": "INT64", "shape": [shape], "parameters": {"binary_data_size": size}}]
    }


@pytest.mark.parametrize(
    ("body", "status", "text"),
    [
        (b"", 400, "cannot be read"),
        (b"[" * 100_000, 400, "cannot be read"),
        ({"inputs": [tensor("idz", "INT64", [1], [0])]}, 400, 'none is named "idz"'),
        ({"inputs": [tensor("ids", "INT64", [1], [0])] * 2}, 400, "twice"),
        ({"inputs": [tensor("ids", "INT64", [-1], [0])]}, 400, "must have the shape"),
        ({"inputs": [tensor("ids", "INT64", [2], [0])]}, 400, "but 1 are given"),
        ({"inputs": [tensor("ids", "INT64", [1], [0, 1])]}, 400, "but more are given"),
        ({"inputs": [tensor("ids", "INT64", [1], [0.5])]}, 400, "no value of INT64"),
        ({"inputs": [tensor("ids", "INT64", [1], [2**63])]}, 400, "no value of INT64"),
        ({"inputs": [tensor("ids", "INT64", [1], ["1"])]}, 400, "not a number"),
        ({"inputs": [tensor("ids", "INT64", [1], None)]}, 400, "either `data`"),
        ({"inputs": [tensor("ids", "INT64", [2**62], [])]}, 413, "send less"),
        ({**ids(1), "outputs": [{"name": "y"}] * 2}, 400, "twice"),
        (binary(8), 400, "past the end"),
        (binary(0, 2**62), 400, "too large"),
        (b" " * (17 << 20), 413, "more than 16777216"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused(server: Server, body: Any, status: int, text: str) -> None:
    got, reply = server.ask(LOOKUP, body)
    assert got == status and text in reply["error"]


def test_bad_framing_is_refused(server: Server) -> None:
    head = json.dumps(binary(8)).encode()
    for length, tail, status in [(len(head), 8, 200), (len(head), 9, 400), (999, 8, 400), ("x", 8, 400)]:
        connection = server.connect()
        connection.request("POST", LOOKUP, head + bytes(tail), {"Inference-Header-Content-Length": str(length)})
        assert connection.getresponse().status == status
    connection = server.connect()
    connection.request("POST", LOOKUP, iter([b" " * (1 << 20)] * 17))
    assert connection.getresponse().status == 413
    assert server.ask(LOOKUP, gzip.compress(b" " * (17 << 20), 1), Content_Encoding="gzip")[0] == 413
    assert [server.ask(LOOKUP, b"{}", Content_Encoding=name)[0] for name in ("gzip", "br")] == [400, 415]
    assert [server.ask(path)[0] for path in (LOOKUP, "/", "/v2/models/add/stats")] == [405, 404, 404]
    padded = tensor("text", "BYTES", [10_000], ["x" * 10_000] + [""] * 9_999)
    assert server.ask("/v2/models/twice/infer", {"inputs": [padded]})[0] == 413


def test_typed_contents_and_grpcs_statuses(server: Server) -> None:
    with grpc.insecure_channel(server.grpc) as channel:
        stub, request = (
            service_pb2_grpc.GRPCInferenceServiceStub(channel),
            service_pb2.ModelInferRequest(model_name="lookup"),
        )
        request.inputs.add(name="ids", datatype="INT64", shape=[2]).contents.int64_contents.extend([3, -4])
        assert np.frombuffer(stub.ModelInfer(request).raw_output_contents[0], np.float32).tolist() == [13, 10]
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
        for method, message, code in [
            ("ModelInfer", b"\xff", "INVALID_ARGUMENT"),
            ("ModelInfer", b"\x0a\x03add" + b"\x2a\x00" * 100_000, "INVALID_ARGUMENT"),
            ("ModelInfer", b"\x0a\x01?", "NOT_FOUND"),
            ("ModelInfer", bytes(17 << 20), "RESOURCE_EXHAUSTED"),
            ("ModelStreamInfer", b"", "UNIMPLEMENTED"),
        ]:
            with pytest.raises(grpc.RpcError) as raised:
                channel.unary_unary(f"/inference.GRPCInferenceService/{method}")(message)
            assert raised.value.code().name == code


def test_mutated_requests_get_answers(server: Server) -> None:
    request = service_pb2.ModelInferRequest(model_name="twice", raw_input_contents=[b"\x02\0\0\0hi"])
    request.inputs.add(name="text", datatype="BYTES", shape=[1])
    chance = random.Random(0)

    def mutated(message: bytes) -> bytes:
        at = chance.randrange(len(message))
        return message[:at] + bytes(chance.choices(message + b"\xff9", k=chance.randrange(3))) + message[at + 1 :]

    with grpc.insecure_channel(server.grpc) as channel:
        for _ in range(300):
            assert server.ask(LOOKUP, mutated(json.dumps(ids(1, 2)).encode()))[0] in (200, 400)
            try:
                channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(mutated(request.SerializeToString()))
            except grpc.RpcError as error:
                assert error.code().name in ("INVALID_ARGUMENT", "NOT_FOUND")
    assert server.ask(LOOKUP, ids(1))[1]["outputs"][0]["data"] == [11]


def test_only_independent_rows_are_joined(server: Server) -> None:
    remarks = dict(re.findall(r"^(\w+): requests (.*)", server.log.read_text(), re.M))
    assert {name for name, remark in remarks.items() if "joined up to 32" in remark} == {"add", "lookup", "kinds"}
    assert all("depend on the other rows" in remarks[name] for name in ("across", "running"))
