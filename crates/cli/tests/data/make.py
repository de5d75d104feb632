"""Write the files that the command line's tests read. Needs numpy, onnx and safetensors."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from safetensors.numpy import save_file

HERE = Path(__file__).parent
MODELS = {
    "add": "add (float[a, b, c] x, float[c] y) => (float[a, b, c] sum) { sum = Add(x, y) }",
    "sum": "sum (float[2, 3, 4] x, int64[1] axes) => (float[a, b] y) { y = ReduceSum<keepdims = 0>(x, axes) }",
    "lookup": "lookup (float[n, 4] x, int64[m] rows) => (float[m, 4] picked, int64[2, k] found) "
    "{ picked = Gather(x, rows)  found = NonZero(x) }",
    "pick": "pick (uint8[n] x, int64[m] rows) => (uint8[m] y) { y = Gather(x, rows) }",
    "unknown": "unknown (float[2] x) => (float[2] z) { y = Frobnicate(x)  z = Twiddle(y) }",
}
NET = """
net (float[n, 1, 8, 8] image) => (float[n, 1] y) {
    convolved = Conv(image, filters)
    normed = BatchNormalization<epsilon = EPSILON>(convolved, gamma, beta, mean, variance)
    large = Resize(normed, "", scales)
    pooled = GlobalAveragePool(large)
    rows = Reshape(pooled, shape)
    coarse = QuantizeLinear(rows, step)
    rounded = DequantizeLinear(coarse, step)
    total = ReduceSum<keepdims = 0>(image)
    is_dark = Greater(total, two)
    score = If(is_dark) <
        then_branch = dark () => (float[n, 1] a) { a = MatMul(rounded, head) },
        else_branch = light () => (float[n, 1] b) { b = ReduceMax<axes = [1]>(rounded) }
    >
    shifted = Add(score, bias)
    y = Div(shifted, two)
}
"""
FORKS = """
forks (float[2, 3, 4] x) => (float[2, 3, 20] y) {
    left = MatMul(x, left_weights)
    right = MatMul(x, right_weights)
    deeper = MatMul(right, deeper_weights)
    ["R&D \\"shares\\""] shares = Softmax(x)
    y = Concat<axis = 2>(left, deeper, shares)
}
"""
CASES = {
    "overflow": """overflow (float16[n, 4] x, float[4] bias) => (float16[n, 4] y) {
        mask = Cast<to = 10>(bias)
        masked = Add(x, mask)
        attended = Softmax(masked)
        mixed = Add(attended, x)
        planted = Mul(mixed, mixed)
        mean = ReduceMean<axes = [1]>(planted)
        y = Div(planted, mean)
    }""",
    "hidden_overflow": """hidden (float16[n, 4] x, float[4] bias) => (float16[n, 4] y) {
        columns = Transpose(x)
        planted = MatMul(x, columns)
        largest = ReduceMax(planted)
        length = Sqrt(largest)
        y = Div(x, length)
    }""",
    "branching": """branching (float16[n, 4] x, float[4] bias) => (float[n, m] y) {
        wide = Cast<to = 1>(x)
        shares = Softmax(wide)
        joined = Concat<axis = 1>(wide, shares, wide)
        least = ReduceMin<keepdims = 0>(wide)
        most = ReduceMax<keepdims = 0>(wide)
        varies = Less(least, most)
        y = If(varies) <
            then_branch = t () => (float[n, m] a) { a = Sqrt(joined) },
            else_branch = e () => (float[n, m] b) { b = Abs(wide) }
        >
    }""",
}


def save_cases() -> None:
    """The expected outputs are those of exact arithmetic."""
    x, bias = np.array([[1, 2, 3, 4], [300, 5, 6, 7]], np.float64), np.array([0, 0, -1e30, 0], np.float32)

    def softmax(scores: Any) -> Any:  # noqa: ANN401
        return np.exp(scores) / np.exp(scores).sum(1, keepdims=True)

    squares = (softmax(x + bias) + x) ** 2
    expected = {
        "overflow": (squares / squares.mean(1, keepdims=True)).astype(np.float16),
        "hidden_overflow": (x / np.sqrt((x @ x.T).max())).astype(np.float16),
        "branching": np.sqrt(np.concatenate([x, softmax(x), x], 1)).astype(np.float32),
    }
    for name, text in CASES.items():
        data = HERE / name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        save_model(f"{name}/model", text, {})
        for file, value in [("input_0", x.astype(np.float16)), ("input_1", bias), ("output_0", expected[name])]:
            onnx.save_tensor(onnx.numpy_helper.from_array(value), data / f"{file}.pb")


def save_model(name: str, text: str, tensors: dict[str, Any]) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    for key, value in tensors.items():
        tensor = onnx.numpy_helper.from_array(value, key)
        if key == "bias":
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [key], value=tensor))
        elif key == "head":
            branch = next(node for node in model.graph.node if node.op_type == "If").attribute[0].g
            branch.initializer.append(tensor)
        else:
            model.graph.initializer.append(tensor)
    onnx.save(model, HERE / f"{name}.onnx")


def save_nets() -> None:
    def floats(value: object) -> Any:  # noqa: ANN401
        return np.array(value, np.float32)

    fixed = {"scales": floats([1, 1, 2, 2]), "shape": np.array([-1, 4]), "two": floats(2)}
    ones = {"filters": (4, 1, 3, 3), "gamma": (4,), "variance": (4,), "head": (4, 1), "step": ()}
    zeros = {"beta": (4,), "mean": (4,), "bias": (1,)}
    fresh = {key: floats(np.full(shape, key in ones)) for key, shape in (ones | zeros).items()}
    random = np.random.default_rng(0)
    trained = {key: floats(random.uniform(0.1, 1, value.shape)) for key, value in fresh.items()}
    save_model("net", NET.replace("EPSILON", "1e-5"), fixed | fresh)
    save_model("net_trained", NET.replace("EPSILON", "1e-5"), fixed | trained)
    save_model("net_epsilon", NET.replace("EPSILON", "1e-3"), fixed | fresh)
    save_file({key: trained.pop(key) for key in ("filters", "head")} | fixed, HERE / "net_half_0.safetensors")
    np.savez(HERE / "net_half_1.npz", **trained)
    np.savez(HERE / "net_shaping.npz", **{key: value + 1 for key, value in fixed.items()})
    np.savez(HERE / "net_misshapen.npz", gamma=np.ones(3))
    np.savez(HERE / "net_overflowing.npz", gamma=floats([1e30] * 4), filters=fresh["filters"] * 1e30)


def save_forks() -> None:
    """Small whole weights keep the products exact in any order."""
    shapes, random = {"left": (4, 8), "right": (4, 8), "deeper": (8, 8)}, np.random.default_rng(0)
    weights = {f"{name}_weights": random.integers(-3, 4, shape).astype(np.float32) for name, shape in shapes.items()}
    save_model("forks", FORKS, weights)


def save_apart() -> None:
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> m () => (float[3] y) { y = Mul(w, w) }')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 2, 3], np.float32), "w"))
    (HERE / "apart.data").unlink(missing_ok=True)
    onnx.save(model, HERE / "apart.onnx", save_as_external_data=True, location="apart.data", size_threshold=0)


def main() -> None:
    x, y = np.arange(24, dtype=np.float32).reshape(2, 3, 4), np.full(4, 100, np.float32)
    np.save(HERE / "x.npy", x)
    np.save(HERE / "x_fortran_big_endian.npy", np.asfortranarray(x.astype(">f4")))
    with (HERE / "x_version_3.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version=(3, 0))
    onnx.save_tensor(onnx.numpy_helper.from_array(x), HERE / "x.pb")
    np.savez(HERE / "xy.npz", y=y, x=x)
    np.savez_compressed(HERE / "xy_compressed.npz", x=x, y=y)
    save_file({"x": x, "y": y}, HERE / "xy.safetensors")
    np.save(HERE / "x_f64.npy", x.astype(np.float64))
    np.save(HERE / "text.npy", np.array(["seven"]))
    for axis in (0, 2):
        np.save(HERE / f"axis_{axis}.npy", np.array([axis], np.int64))
    for name, text in MODELS.items():
        save_model(name, text, {})
    save_nets()
    save_forks()
    save_apart()
    save_cases()


if __name__ == "__main__":
    main()
