"""`InferenceSession` beside ONNX Runtime's own, and ONNX's backend interface."""

import os
import queue
from typing import Any

import numpy as np
import pytest
import tilewright
import tilewright.backend
from numpy.testing import assert_array_equal, assert_equal
from onnx import helper

from samples import ADD, SUM, floats, parse

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

FEED = {"x": floats(3, 4), "y": floats(4)}


def described(ort: Any) -> Any:
    model = parse("""main (float[?, n, 4] x, seq(int64[2]) parts, string[1] text, optional(float16[2]) extra)
        => (float[?, n, 4] y) { y = Relu(x) }""")
    model.producer_name, model.model_version, model.doc_string, model.domain = "maker", 7, "About it", "org.example"
    helper.set_model_props(model, {"names": "cat, dog"})
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    meta = session.get_modelmeta()
    fields = ["producer_name", "graph_name", "domain", "description", "version", "custom_metadata_map"]
    ports = [(port.name, port.type, port.shape) for port in session.get_inputs()[:3] + session.get_outputs()]
    return ports, session.get_inputs()[3].type, [getattr(meta, name) for name in fields], session.get_providers()


def plain_runs(ort: Any) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("n", 3)
    session = ort.InferenceSession(parse(ADD).SerializeToString(), sess_options=options)
    lists = {name: value.tolist() for name, value in FEED.items()}
    return session.run(None, FEED), session.run(["product", "sum"], lists, ort.RunOptions()), session.run([], FEED)


def values(ort: Any) -> Any:
    session = ort.InferenceSession(parse(ADD).SerializeToString())
    feed = {name: ort.OrtValue.ortvalue_from_numpy(value.copy()) for name, value in FEED.items()}
    feed["y"].update_inplace(floats(4, seed=1))
    [y] = session.run_with_ort_values(["product"], feed)
    return y.numpy(), y.shape(), y.data_type(), y.element_type(), y.device_name(), y.is_tensor()


def bindings(ort: Any) -> Any:
    session, room = ort.InferenceSession(parse(ADD).SerializeToString()), np.zeros((3, 4), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", FEED["x"])
    binding.bind_input("y", "cpu", 0, np.float32, [4], FEED["y"].ctypes.data)
    binding.bind_output("product")
    binding.bind_output("sum", "cpu", 0, np.float32, room.shape, room.ctypes.data)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu(), room, binding.get_outputs()[1].data_ptr() == room.ctypes.data


def asynchronous_runs(ort: Any) -> Any:
    options, answers = ort.SessionOptions(), queue.Queue[Any]()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(parse(ADD).SerializeToString(), options)
    session.run_async(["sum"], FEED, lambda *answer: answers.put(answer), "mine")
    return answers.get(timeout=60)


def axes_from_an_input(ort: Any) -> Any:
    session = ort.InferenceSession(parse(SUM).SerializeToString())
    return [session.run(None, {"x": floats(2, 3, 4).round(), "axes": np.array([axis])}) for axis in (0, 2, 0)]


def sequences_of_any_length(ort: Any) -> Any:
    text = """join (seq(float[m]) parts, optional(float[1]) extra) => (float[k] y, bool has) {
        y = ConcatFromSequence<axis = 0>(parts)  has = OptionalHasElement(extra) }"""
    session = ort.InferenceSession(parse(text).SerializeToString())
    feeds = [{"parts": [floats(2)]}, {"parts": [floats(1), floats(3)], "extra": floats(1)}, {"parts": [floats(5)]}]
    return [session.run(None, feed) for feed in feeds]


def one_name_for_two_sizes(ort: Any) -> Any:
    text = "join (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis = 0>(a, b) }"
    session = ort.InferenceSession(parse(text).SerializeToString())
    return [session.run(None, {"a": floats(a), "b": floats(b)}) for a, b in [(2, 2), (2, 3), (4, 1), (5, 5)]]


@pytest.mark.parametrize(
    "use",
    [
        described,
        plain_runs,
        values,
        bindings,
        asynchronous_runs,
        axes_from_an_input,
        sequences_of_any_length,
        one_name_for_two_sizes,
    ],
)
def test_a_session_answers_as_onnx_runtimes_does(use: Any) -> None:
    assert_equal(use(tilewright), use(onnxruntime))


def test_a_session_says_what_it_does_not_do() -> None:
    with pytest.warns(UserWarning, match="not available: QNNExecutionProvider"):
        session = tilewright.InferenceSession(parse(ADD), providers=["QNNExecutionProvider", "CPUExecutionProvider"])
    with pytest.raises(tilewright.MachineError, match="none of these providers"):
        session.set_providers(["QNNExecutionProvider"])
    with pytest.raises(tilewright.InvalidError, match="no output named 'total'"):
        session.run(["total"], FEED)
    with pytest.raises(tilewright.InputError, match="axis 1"):
        session.run(None, {**FEED, "x": floats(3, 5)})
    with pytest.raises(tilewright.UnsupportedError, match="element type 14"):
        session.io_binding().bind_input("y", "cpu", 0, 14, [2], FEED["y"].ctypes.data)
    with pytest.raises(tilewright.InputError, match="'axes' is missing"):
        tilewright.InferenceSession(parse(SUM)).run(None, {"x": floats(2, 3, 4)})
    with pytest.raises(tilewright.UnsupportedError, match="Frobnicate"):
        tilewright.InferenceSession(parse("odd (float[2] x) => (float[2] y) { y = Frobnicate(x) }"))


def test_the_backend_runs_models_and_nodes() -> None:
    backend, (x, y) = tilewright.backend, FEED.values()
    assert_array_equal(backend.run_model(parse(ADD), [x, y])["product"], x * y)
    assert_array_equal(
        backend.run_node(helper.make_node("Clip", ["x", "", "top"], ["y"]), [x, y[0]])[0], x.clip(None, y[0])
    )
    assert backend.is_compatible(parse(SUM))
    assert not backend.is_compatible(parse("odd (float[2] x) => (float[2] y) { y = Frobnicate(x) }"))
    assert not any(map(backend.supports_device, ["TPU", "CUDA:x", "CUDA:99"]))


def test_the_package_is_onnx_runtimes_plugin_too() -> None:
    onnxruntime.register_execution_provider_library("Tilewright", tilewright.PROVIDER_LIBRARY)
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = ["TilewrightExecutionProvider"]
    session = onnxruntime.InferenceSession(parse(ADD).SerializeToString(), settings, providers, enable_fallback=False)
    assert_array_equal(session.run(None, FEED)[1], FEED["x"] * FEED["y"])
