"""Test the execution provider within stock ONNX Runtime, against ONNX Runtime's own results."""

from __future__ import annotations

import argparse
import json
import os
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper, parser

from node_tests import look_up, read_list, sample

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

NAME = "TilewrightExecutionProvider"
HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "local": 1]>'
RANDOM = np.random.default_rng(0)
Feed = dict[str, Any]


def session(model: bytes | Path, with_provider: bool = True, **options: str) -> Any:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if with_provider:
        settings.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == NAME], options)
    return ort.InferenceSession(model, settings, enable_fallback=False)


def assignment(of: Any) -> tuple[int, list[str]]:
    """Count the provider's partitions, and list the operators that are left to ONNX Runtime."""
    parts = of.get_provider_graph_assignment_info()
    left = [node.op_type for part in parts if part.ep_name != NAME for node in part.get_nodes()]
    return sum(part.ep_name == NAME for part in parts), sorted(left)


def model_of(text: str, **weights: Any) -> bytes:
    model = parser.parse_model(HEADER + text)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return bytes(model.SerializeToString())


def floats(*shape: int) -> Any:
    return RANDOM.normal(size=shape).astype(np.float32)


def require_close(got: Any, expected: Any, rtol: float = 1e-3, atol: float = 1e-5) -> None:
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            require_close(*pair, rtol=rtol, atol=atol)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol, atol, strict=True)
    else:
        np.testing.assert_equal(got, expected)


class Provider(unittest.TestCase):
    DENSE = model_of("m (float[n, 8] x) => (float[n, 4] y) { p = MatMul(x, w)  y = Relu(p) }", w=floats(8, 4))

    def agrees(self, model: bytes, feeds: list[Feed], partitions: int, left: list[str]) -> None:
        ours, theirs = session(model), session(model, with_provider=False)
        self.assertEqual(assignment(ours), (partitions, left))
        for feed in feeds:
            require_close(ours.run(None, feed), theirs.run(None, feed))

    def test_one_node_is_left_between_two_partitions(self) -> None:
        text = """m (float[n, 8] x) => (float[n, 8] y, float[n, 8] a) <float[n, 8] s> {
            p = MatMul(x, w)  a = Tanh(p)
            s = ai.onnx.ml.Scaler<offset: floats = [1.0], scale: floats = [3.0]>(a)
            q = MatMul(s, w)  y = Add(q, a)
        }"""
        feeds = [{"x": floats(n, 8)} for n in (3, 1, 40)]
        self.agrees(model_of(text, w=floats(8, 8)), feeds, 2, ["Scaler"])
        # ONNX Runtime infers no rank for a Scaler's result.
        self.agrees(
            model_of(text.replace("<float[n, 8] s>", ""), w=floats(8, 8)), feeds, 1, ["Add", "MatMul", "Scaler"]
        )

    def test_subgraphs_come_with_their_node(self) -> None:
        text = """m (float[4] x, int64 count, bool up) => (float[4] y) {
            step = Abs(x)
            y = Loop(count, "", x) <body = b (int64 i, bool go, float[4] sum) => (bool on, float[4] next) {
                on = Identity(go)
                next = If(up) <
                    then_branch = t () => (float[4] a) <float[1] k = {2}> { s = Mul(step, k)  a = Add(sum, s) },
                    else_branch = e () => (float[4] d) <float[1] k = {3}> { s = Mul(w, k)  d = Sub(sum, s) }
                >
            }>
        }"""
        feeds = [{"x": floats(4), "count": np.array(3), "up": np.array(up)} for up in (True, False)]
        model = model_of(text, w=floats(4))
        if int(ort.__version__.split(".")[1]) >= 28:
            self.agrees(model, feeds, 1, [])
        else:
            self.agrees(model, feeds, 1, ["Add", "Identity", "If", "Loop", "Mul", "Sub"])

    def test_a_node_whose_subgraph_is_unsupported_is_left(self) -> None:
        text = """m (float[4] x, bool up) => (float[4] y) {
            a = Abs(x)
            y = If(up) <then_branch = t () => (float[4] b) { b = ai.onnx.ml.Binarizer<threshold = 0.5>(a) },
                        else_branch = e () => (float[4] c) { c = Neg(a) }>
        }"""
        feeds = [{"x": floats(4), "up": np.array(up)} for up in (True, False)]
        self.agrees(model_of(text), feeds, 1, ["Binarizer", "If", "Neg"])

    def test_functions_are_inlined(self) -> None:
        text = "m (float[4] x) => (float[4] y) { y = local.Twice(x) }"
        text += '<domain: "local", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }'
        self.agrees(model_of(text), [{"x": floats(4)}], 1, [])

    def test_what_needs_a_value_to_compile_is_left(self) -> None:
        text = """m (float[2, 3] x, int64[k] shape) => (float[?] y) <float[1, ?] d> {
            a = Exp(x)  b = Reshape(a, shape)  c = Neg(b)
            d = Flatten<axis = 0>(c)  y = ReduceSum<keepdims = 0>(d, zero)
        }"""
        feeds = [{"x": floats(2, 3), "shape": np.array(shape)} for shape in ([6], [3, 1, 2])]
        self.agrees(model_of(text, zero=np.array([0])), feeds, 2, ["Flatten", "Neg", "Reshape"])

    def test_strings_and_sequences_stay_outside(self) -> None:
        text = """m (string[2] x) => (seq(float[?]) y) {
            a = Cast<to = 1>(x)  b = Sqrt(a)  y = SequenceConstruct(b, a)
        }"""
        self.agrees(model_of(text), [{"x": np.array(["4", "9"])}], 1, ["Cast", "SequenceConstruct"])

    def test_a_weight_that_is_an_input_can_be_overridden(self) -> None:
        model = model_of("m (float[4] x, float[4] w) => (float[4] y) { y = Mul(x, w) }", w=floats(4))
        self.agrees(model, [{"x": floats(4)}, {"x": floats(4), "w": floats(4)}], 1, [])

    def test_threads_share_a_session(self) -> None:
        ours, theirs = session(self.DENSE), session(self.DENSE, with_provider=False)
        feeds = [{"x": floats(n % 50, 8)} for n in range(400)]
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda feed: ours.run(None, feed), feeds))
        require_close(results, [theirs.run(None, feed) for feed in feeds])

    def test_the_provider_can_be_named(self) -> None:
        named = ort.InferenceSession(self.DENSE, providers=[(NAME, {"dim": "n=2"})], enable_fallback=False)
        with self.assertRaisesRegex(Exception, "Tilewright: input"):
            named.run(None, {"x": floats(3, 8)})

    def test_options_reach_the_build(self) -> None:
        bounded = session(self.DENSE, dim="n=1:2:4", no_variants="true", threads="1")
        with self.assertRaisesRegex(Exception, "n must be from 1 to 4"):
            bounded.run(None, {"x": floats(5, 8)})
        self.assertEqual(bounded.run(None, {"x": floats(4, 8)})[0].shape, (4, 4))
        for name, value, complaint in [
            ("thread", "1", 'no option "thread"'),
            ("precision", "f17", "expected one of f32"),
            ("dim", "n=1;m=2", 'no dynamic dimension "m"'),
            ("shape", "z=1x8", 'no input "z"'),
            ("shape", "x=1x9", r"\[1, 9\] does not fit"),
        ]:
            with self.assertRaisesRegex(Exception, complaint):
                session(self.DENSE, True, **{name: value})

    def test_a_failure_is_an_error(self) -> None:
        lookup = session(
            model_of("m (int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=np.array([5, 6], np.float32))
        )
        with self.assertRaisesRegex(Exception, "Tilewright: .*70"):
            lookup.run(None, {"i": np.array([70])})
        self.assertEqual(lookup.run(None, {"i": np.array([1])})[0], 6)
        with mock.patch.dict(os.environ, CC="/absent/cc"), self.assertRaisesRegex(Exception, "/absent/cc"):
            session(model_of("m (float[1] x) => (float[1] y) { y = Add(x, w) }", w=floats(1)))


def read_data(folder: Path, stem: str, count: int) -> list[Any]:
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{stem}_{k}.pb")) for k in range(count)]


def run_case(folder: Path) -> str:
    """Say how much of a `tilewright verify` folder the provider takes. It raises if the outputs are wrong."""
    try:
        theirs = session(folder / "model.onnx", with_provider=False)
        names, data = [port.name for port in theirs.get_inputs()], folder / "test_data_set_0"
        feed = dict(zip(names, read_data(data, "input", len(names)), strict=True))
        expected = read_data(data, "output", len(theirs.get_outputs()))
        limits = json.loads((folder / "data.json").read_text())
        require_close(theirs.run(None, feed), expected, limits["rtol"], limits["atol"])
    except Exception:
        return "beyond ONNX Runtime"
    ours = session(folder / "model.onnx")
    require_close(ours.run(None, feed), expected, limits["rtol"], limits["atol"])
    partitions, left = assignment(ours)
    return "claimed whole" if not left else "claimed in part" if partitions else "left"


def main() -> int:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("library", help="libtilewright.so, or Python's extension module")
    options.add_argument("folders", nargs="*", type=Path, help="of `tilewright verify`; each must be claimed whole")
    options.add_argument("--node-tests", type=Path, metavar="DIR", help="the folder that node_tests.py writes")
    options.add_argument("--sample", type=int, metavar="N", help="run at most N node tests of each operator")
    options.add_argument("-v", action="store_true", help="name each node test that is not claimed whole")
    args = options.parse_args()
    ort.set_default_logger_severity(4)
    ort.register_execution_provider_library("Tilewright", os.path.abspath(args.library))
    suite = unittest.defaultTestLoader.loadTestsFromTestCase(Provider)
    passed = unittest.TextTestRunner().run(suite).wasSuccessful()
    for folder in args.folders:
        print(f"{folder}: {(verdict := run_case(folder))}")
        passed &= verdict == "claimed whole"
    if args.node_tests:
        skipped, counts = read_list("skipped.txt"), dict[str, int]()
        names = sorted(path.name for path in args.node_tests.glob("test_*") if look_up(skipped, path.name) is None)
        for name in sample(names, args.sample) if args.sample else names:
            try:
                verdict = run_case(args.node_tests / name)
            except Exception as error:
                verdict, passed = "wrong", False
                print(f"{name}: {error}", flush=True)
            if args.v and verdict in ("left", "claimed in part"):
                print(f"{name}: {verdict}", flush=True)
            counts[verdict] = counts.get(verdict, 0) + 1
        print(f"node tests: {counts}")
        passed &= "claimed whole" in counts
    ort.unregister_execution_provider_library("Tilewright")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
