"""Write models/: small ONNX models of situations that trip inference engines.

Usage: python make_cases.py

Expected values are worked out here with numpy, never taken from an engine.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from casekit import (
    BOOL,
    F16,
    F32,
    I8,
    I32,
    I64,
    INT64_MAX,
    INT64_MIN,
    U8,
    Array,
    Case,
    DataSet,
    Rng,
    const,
    conv2d,
    external,
    ints,
    model,
    node,
    normalize,
    pad2d,
    rand,
    softmax,
    value,
    windows,
    write_all,
)
from numpy.typing import ArrayLike
from onnx import GraphProto, NodeProto, helper


def pad_then_pool(rng: Rng) -> Case:
    """Zeros from an explicit Pad take part in pooling; a pool's own pads do not."""
    nodes = [
        node("Pad", "x pads", "a"),
        node("MaxPool", "a", "largest", kernel_shape=[3, 3], strides=[2, 2]),
        node("Pad", "x pads zero", "b"),
        node("AveragePool", "b", "mean", kernel_shape=[3, 3], strides=[2, 2]),
    ]
    outputs = [value(name, [1, 2, 3, 3]) for name in ("largest", "mean")]
    weights = [ints("pads", [0, 0, 1, 1, 0, 0, 1, 1]), const("zero", 0)]
    x = rand(rng, 1, 2, 5, 5) - 3
    view = windows(pad2d(x, [1] * 4), 3, 2)
    expected: list[Array] = [view.max(axis=(4, 5)), view.mean(axis=(4, 5))]
    built = model(nodes, [value("x", x.shape)], outputs, weights)
    return Case(built, [([x], expected)])


def cast_round_trips(_: Rng) -> Case:
    """A cast to a narrower type and back is not the identity."""
    nodes, outputs = [], []
    for name, elem in (("int", I32), ("half", F16), ("bool", BOOL)):
        nodes += [node("Cast", "x", name, to=elem)]
        nodes += [node("Cast", name, f"via_{name}", to=F32)]
        outputs += [value(f"via_{name}", [8])]
    x = np.array([-2.7, -0.4, 0, 0.1, 1e-9, 3.999, 2049, 1000.3], np.float32)
    expected: list[Array] = [x.astype(np.int32), x.astype(np.float16), x != 0]
    return Case(model(nodes, [value("x", [8])], outputs), [([x], expected)], 0, 0)


def resize_nearest_modes(rng: Rng) -> Case:
    """Doubling by nearest neighbour repeats pixels for only some attributes."""
    x = rand(rng, 1, 1, 3, 4)
    nodes, outputs, expected = [], [], []
    for coordinates, rounding in (
        ("asymmetric", "floor"),
        ("asymmetric", "round_prefer_ceil"),
        ("half_pixel", "floor"),
        ("half_pixel", "ceil"),
    ):
        name = f"{coordinates}_{rounding}"
        modes = {"coordinate_transformation_mode": coordinates}
        modes["nearest_mode"] = rounding
        nodes.append(node("Resize", "x - scales", name, mode="nearest", **modes))
        outputs.append(value(name, [1, 1, 6, 8]))
        y = x
        for axis in (2, 3):
            at = np.arange(2 * x.shape[axis]) / 2
            at -= 0.25 if coordinates == "half_pixel" else 0
            at += 0.5 if rounding == "round_prefer_ceil" else 0
            index = np.ceil(at) if rounding == "ceil" else np.floor(at)
            y = y.take(index.astype(int), axis, mode="clip")
        expected.append(y)
    weights = [const("scales", [1, 1, 2, 2])]
    return Case(model(nodes, [value("x", x.shape)], outputs, weights), [([x], expected)])


def maxpool_ceil_and_auto_pad(rng: Rng) -> Case:
    """ceil_mode drops a window that starts in the padding; SAME_* pick a side."""
    pool = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        node("MaxPool", "x", "ceil", pads=[1] * 4, ceil_mode=1, **pool),
        node("MaxPool", "x", "upper", auto_pad="SAME_UPPER", **pool),
        node("MaxPool", "x", "lower", auto_pad="SAME_LOWER", **pool),
    ]
    outputs = [value(name, [1, 2, 3, 3]) for name in ("ceil", "upper", "lower")]
    x = rand(rng, 1, 2, 5, 5) - 3
    expected = [
        windows(pad2d(x, pads, -np.inf), 2, 2).max((4, 5)) for pads in ([1, 1, 1, 1], [0, 0, 1, 1], [1, 1, 0, 0])
    ]
    return Case(model(nodes, [value("x", x.shape)], outputs, opset=22), [([x], expected)])


def slice_extreme_bounds(rng: Rng) -> Case:
    """Open-ended and backward slices as exporters write them, on a free axis."""
    bounds = {
        "tail": (1, INT64_MAX, 1),
        "odd": (1, INT64_MAX, 2),
        "last_three": (-3, INT64_MAX, 1),
        "flipped": (-1, INT64_MIN, -1),
        "back_by_two": (INT64_MAX, INT64_MIN + 1, -2),
        "nothing": (0, 4, -1),
    }
    nodes, weights = [], [ints("axes", [-1])]
    for name, (start, end, step) in bounds.items():
        names = f"x {name}_start {name}_end axes {name}_step"
        nodes.append(node("Slice", names, name))
        weights += [ints(f"{name}_start", [start]), ints(f"{name}_end", [end])]
        weights += [ints(f"{name}_step", [step])]
    outputs = [value(name, [2, None]) for name in bounds]
    data: list[DataSet] = [
        ([x], [x[:, slice(*bound)] for bound in bounds.values()]) for x in (rand(rng, 2, 7), rand(rng, 2, 2))
    ]
    return Case(model(nodes, [value("x", [2, "n"])], outputs, weights), data)


def empty_cache_concat(rng: Rng) -> Case:
    """A first decoding step has an empty cache; shapes may have empty parts."""
    nodes = [
        node("Concat", "past key", "present", axis=2),
        node("Transpose", "present", "keys", perm=[0, 1, 3, 2]),
        node("MatMul", "key keys", "scores"),
        node("Shape", "scores", "shape"),
        node("Concat", "shape no_dims", "same_shape", axis=0),
        node("Reshape", "scores same_shape", "y"),
    ]
    inputs = [value("past", [1, 2, "old", 4]), value("key", [1, 2, "new", 4])]
    outputs = [value("present", [1, 2, "all", 4]), value("y", [1, 2, "new", "all"])]
    data: list[DataSet] = []
    for old, new in ((0, 3), (3, 1)):
        past, key = rand(rng, 1, 2, old, 4), rand(rng, 1, 2, new, 4)
        present = np.concatenate([past, key], 2)
        data.append(([past, key], [present, key @ present.swapaxes(2, 3)]))
    return Case(model(nodes, inputs, outputs, [ints("no_dims", [])]), data)


def rank0_values(rng: Rng) -> Case:
    """Rank-0 tensors as inputs, indices, left operands and outputs."""
    nodes = [
        node("Gather", "x index", "row"),
        node("Gather", "row index", "item"),
        node("Div", "gain row", "ratio"),
        node("ReduceSum", "x", "total", keepdims=0),
        node("Shape", "total", "no_dims"),
        node("Unsqueeze", "total first", "boxed"),
    ]
    inputs = [value("x", [3, 4]), value("index", [], I64), value("gain", [])]
    outputs = [value("item", []), value("ratio", [4]), value("total", [])]
    outputs += [value("no_dims", [0], I64), value("boxed", [1])]
    x = rand(rng, 3, 4) + 3
    return Case(
        model(nodes, inputs, outputs, [ints("first", [0])]),
        [([x, 2, 1.5], [x[2, 2], 1.5 / x[2], x.sum(), [], [x.sum()]])],
    )


def nms_variable_count(_: Rng) -> Case:
    """The number of boxes kept depends on the data, and may be zero."""
    nodes = [
        node("NonMaxSuppression", "boxes scores most overlap least", "chosen"),
        node("Gather", "chosen column", "index", axis=1),
        node("Gather", "boxes index", "kept", axis=1),
    ]
    inputs = [value("boxes", [1, 4, 4]), value("scores", [1, 1, 4])]
    outputs = [value("index", ["count"], I64), value("kept", [1, "count", 4])]
    weights = [ints("most", [10]), const("overlap", [0.5]), const("least", [0.3])]
    weights += [ints("column", 2)]
    boxes = np.array([[[0, 0, 4, 4], [0, 1, 4, 5], [8, 8, 9, 9], [5, 0, 7, 2]]])
    data: list[DataSet] = [
        ([boxes, [[scores]]], [index, boxes[:, np.array(index, int)]])
        for scores, index in (
            ([0.6, 0.9, 0.4, 0.7], [1, 3, 2]),
            ([0.1, 0.2, 0.1, 0.0], []),
            ([0.8, 0.5, 0.1, 0.2], [0]),
        )
    ]
    return Case(model(nodes, inputs, outputs, weights), data)


def sorts_and_selections(_: Rng) -> Case:
    """One node for each operator that is made of the parallel primitives, but for NonMaxSuppression."""
    nodes = [
        node("TopK", "x k", "top places"),
        node("CumSum", "x axis", "sums"),
        node("NonZero", "x", "nonzero"),
        node("Unique", "x", "unique"),
        node("Compress", "x keep", "compressed"),
    ]
    inputs = [value("x", [5]), value("keep", [5], BOOL)]
    outputs = [value("top", [2]), value("sums", [5]), value("nonzero", [1, "a"], I64)]
    outputs += [value("unique", ["b"]), value("compressed", ["c"])]
    given: list[ArrayLike] = [[3, 0, 4, 3, 1], [True, True, False, False, True]]
    wanted: list[ArrayLike] = [[4, 3], [3, 3, 7, 10, 11], [[0, 2, 3, 4]], [0, 1, 3, 4], [3, 0, 1]]
    return Case(model(nodes, inputs, outputs, [ints("k", [2]), ints("axis", 0)]), [(given, wanted)])


def opset9_attributes(rng: Rng) -> Case:
    """Old operators take as attributes what newer ones take as inputs."""
    nodes = [
        node("Squeeze", "x", "a", axes=[2]),
        node("Clip", "a", "b", min=-1.0, max=1.25),
        node("Pad", "b", "c", pads=[0, 0, 1, 0, 0, 2], value=0.5),
        node("Slice", "c", "d", starts=[0], ends=[-1], axes=[2]),
        node("Split", "d", "e f", axis=2, split=[2, 4]),
        node("ReduceSum", "e", "g", axes=[1], keepdims=0),
        node("Unsqueeze", "g", "sums", axes=[0, 3]),
        node("ReduceMax", "f", "peaks", axes=[2]),
    ]
    outputs = [value("sums", [1, 1, 2, 1]), value("peaks", [1, 3, 1])]
    x = rand(rng, 1, 3, 1, 4)
    d = pad2d(x.clip(-1, 1.25), [0, 1, 0, 1], 0.5)[:, :, 0]
    expected = [d[..., :2].sum(1)[None, ..., None], d[..., 2:].max(2, keepdims=True)]
    return Case(model(nodes, [value("x", x.shape)], outputs, opset=9), [([x], expected)])


def initializers_as_inputs(rng: Rng) -> Case:
    """IR version 3 lists weights among the inputs, here before the real one."""
    w, b, x = rand(rng, 5, 6), rand(rng, 5), rand(rng, 1, 2, 3)
    nodes = [node("Reshape", "x shape", "flat")]
    nodes += [node("Gemm", "flat w b", "y", transB=1)]
    inputs = [value("w", w.shape), value("shape", [2], I64), value("x", x.shape)]
    inputs += [value("b", b.shape)]
    weights = [
        helper.make_tensor("b", F32, b.shape, b.tolist()),
        helper.make_tensor("w", F32, w.shape, w.ravel().tolist()),
        helper.make_tensor("shape", I64, [2], [0, -1]),
    ]
    return Case(
        model(nodes, inputs, [value("y", [1, 5])], weights, opset=8),
        [([x], [x.reshape(1, 6) @ w.T + b])],
    )


def outputs_without_nodes(rng: Rng) -> Case:
    """Outputs that are an input, an initializer and a constant; an unused input."""
    anchors = rand(rng, 2, 3)
    nodes = [
        node("Constant", "", "version", value=const("", 7)),
        node("Add", "x anchors", "y"),
    ]
    inputs = [value("x", [2, 3]), value("unused", [1]), value("state", [3])]
    outputs = [value("version", []), value("state", [3]), value("y", [2, 3])]
    outputs += [value("anchors", [2, 3]), value("x", [2, 3])]
    data: list[DataSet] = []
    for _ in range(2):
        x, state = rand(rng, 2, 3), rand(rng, 3)
        data.append(([x, [0], state], [7, state, x + anchors, anchors, x]))
    return Case(model(nodes, inputs, outputs, [const("anchors", anchors)]), data)


def odd_names(rng: Rng) -> Case:
    """Names that are not identifiers, and that collide once they are made so."""
    sources = ["net/in:0", "net_in_0", "net.in.0"]
    chain = ["417", "fn", "float", 'say "hi"', "it's", "a\\b", "/* note */", "// end"]
    chain += ["</script><img src=x>", "<!--<script>", "&lt;"]
    chain += ["size {0} %d", "größe", "特征", "Out", "out", "/head/Add_output_0"]
    nodes = [
        helper.make_node("Sub", sources[:2], ["a-b"], name="twin"),
        helper.make_node("Mul", ["a-b", sources[2]], ["a b"], name="*/ twin"),
    ]
    weights, previous = [], "a b"
    for step, name in enumerate(chain, 1):
        weights.append(const(f"{name}.bias", [step]))
        nodes.append(helper.make_node("Add", [previous, f"{name}.bias"], [name], name))
        previous = name
    shown = ["特征", "Out", "out", "/head/Add_output_0"]
    a, b, c = (rand(rng, 2, 3) for _ in sources)
    expected = [(a - b) * c + sum(range(chain.index(name) + 2)) for name in shown]
    inputs = [value(name, ["batch size", 3]) for name in sources]
    outputs = [value(name, ["batch size", 3]) for name in shown]
    return Case(model(nodes, inputs, outputs, weights), [([a, b, c], expected)])


def unsorted_nodes(rng: Rng) -> Case:
    """Nodes are listed before the nodes that feed them."""
    w, x = rand(rng, 4, 4), rand(rng, 2, 4)
    nodes = [
        node("Add", "active x", "y"),
        node("MatMul", "x w", "product"),
        node("Relu", "scaled", "active"),
        node("Mul", "product half", "scaled"),
        node("Constant", "", "half", value=const("", 0.5)),
    ]
    return Case(
        model(nodes, [value("x", [2, 4])], [value("y", [2, 4])], [const("w", w)]),
        [([x], [np.maximum(x @ w / 2, 0) + x])],
        conforms=False,
    )


def dim_expressions(rng: Rng) -> Case:
    """Dimensions written as -1, as dotted names and as arithmetic."""
    w = rand(rng, 2, 1, 3, 3)
    nodes = [node("Conv", "x w", "a", pads=[1] * 4, strides=[2, 2])]
    nodes += [node("Relu", "a", "y")]
    half = "floor(Dim.1/2 - 1/2) + 1"
    inputs = [value("x", [-1, 1, 4, "Dim.1"])]
    outputs = [value("y", [-1, 2, 2, half])]
    built = model(nodes, inputs, outputs, [const("w", w)])
    built.graph.value_info.append(value("a", ["unk__3", 2, 2, "(Dim.1 + 1)//2"]))
    data: list[DataSet] = [
        ([x], [np.maximum(conv2d(x, w, 1, 2), 0)]) for x in (rand(rng, 1, 1, 4, 6), rand(rng, 2, 1, 4, 9))
    ]
    return Case(built, data)


def if_outer_scope(rng: Rng) -> Case:
    """Nested branches read outer values, reuse names and differ in shape."""

    def branch(*nodes: NodeProto) -> GraphProto:
        result = value(nodes[-1].output[0], [None, 3])
        return helper.make_graph(nodes, "branch", [], [result])

    inner = node(
        "If",
        "second",
        "picked",
        then_branch=branch(node("Add", "local bias", "t")),
        else_branch=branch(node("Sub", "local x", "t")),
    )
    outer = node(
        "If",
        "first",
        "y",
        then_branch=branch(node("Mul", "active active", "local"), inner),
        else_branch=branch(node("Concat", "active x", "local", axis=0)),
    )
    bias, x = rand(rng, 3), rand(rng, 2, 3)
    active = np.maximum(x, 0)
    inputs = [value("x", [2, 3]), value("first", [], BOOL), value("second", [], BOOL)]
    nodes = [node("Relu", "x", "active"), outer]
    return Case(
        model(nodes, inputs, [value("y", ["rows", 3])], [const("bias", bias)]),
        [
            ([x, True, True], [active**2 + bias]),
            ([x, False, True], [np.concatenate([active, x])]),
            ([x, True, False], [active**2 - x]),
        ],
    )


def integer_div_mod(_: Rng) -> Case:
    """Integer Div truncates, Mod has two sign rules, and neither uses floats."""
    a = np.array([7, -7, 7, -7, -1, 2**24 + 7, 2**31 - 1, -(2**53) - 3])
    b = np.array([2, 2, -2, -2, 5, 32, 32, 10])
    nodes = [
        node("Div", "a b", "quotient"),
        node("Mod", "a b", "floored"),
        node("Mod", "a b", "truncated", fmod=1),
        node("Div", "a eight", "eighths"),
        node("Div", "fixed_a fixed_b", "folded"),
    ]
    outputs = [value(n.output[0], [8], I64) for n in nodes]
    weights = [ints("eight", 8), ints("fixed_a", a), ints("fixed_b", b)]
    quotient = (a - np.fmod(a, b)) // b
    expected = [quotient, a % b, np.fmod(a, b), (a - np.fmod(a, 8)) // 8, quotient]
    inputs = [value("a", [8], I64), value("b", [8], I64)]
    return Case(model(nodes, inputs, outputs, weights), [([a, b], expected)], 0, 0)


def quantize_ties(_: Rng) -> Case:
    """Quantizing rounds ties to even before adding the zero point, and saturates."""
    x = np.array([-900, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 3.5, 0.49, 0.51, 900]) / 4
    nodes = [
        node("QuantizeLinear", "x scale odd_i8", "signed"),
        node("QuantizeLinear", "x scale odd_u8", "unsigned"),
        node("QuantizeLinear", "x scale", "hidden"),
        node("DequantizeLinear", "hidden scale", "restored"),
    ]
    outputs = [value("signed", [11], I8), value("unsigned", [11], U8)]
    outputs += [value("restored", [11])]
    weights = [const("scale", 0.25), const("odd_i8", -3, "i1")]
    weights += [const("odd_u8", 127, "u1")]
    steps = np.rint(x * 4)
    expected = [(steps - 3).clip(-128, 127), (steps + 127).clip(0, 255)]
    expected += [steps.clip(0, 255) / 4]
    built = model(nodes, [value("x", [11])], outputs, weights)
    return Case(built, [([x], expected)], 0, 0)


def fp16_layernorm_range(rng: Rng) -> Case:
    """Squares exceed float16, and a large mean defeats E[x^2] - E[x]^2 in it."""
    x = rand(rng, 3, 32) * [[1], [400], [4]] + [[0], [0], [1000]]
    x, scale, bias = (a.astype(np.float16) for a in (x, rand(rng, 32), rand(rng, 32)))
    nodes = [node("LayerNormalization", "x scale bias", "y")]
    weights = [const("scale", scale, "f2"), const("bias", bias, "f2")]
    return Case(
        model(nodes, [value("x", x.shape, F16)], [value("y", x.shape, F16)], weights),
        [([x], [normalize(x) * scale + bias])],
        rtol=4e-3,
        atol=4e-3,
    )


def fully_masked_softmax(rng: Rng) -> Case:
    """A row of -inf gives NaN, which the graph then zeroes; a finite mask does not."""
    lowest = np.finfo(np.float32).min
    nodes = [
        node("Where", "keep scores minus_inf", "hard"),
        node("Softmax", "hard", "raw"),
        node("IsNaN", "raw", "undefined"),
        node("Where", "undefined zero raw", "guarded"),
        node("MatMul", "guarded values", "zeroed"),
        node("Where", "keep zero lowest", "penalty"),
        node("Add", "scores penalty", "soft"),
        node("Softmax", "soft", "spread"),
        node("MatMul", "spread values", "averaged"),
    ]
    inputs = [value("scores", [3, 20]), value("keep", [3, 20], BOOL)]
    inputs += [value("values", [20, 4])]
    outputs = [value("zeroed", [3, 4]), value("averaged", [3, 4])]
    weights = [const("minus_inf", -np.inf), const("zero", 0), const("lowest", lowest)]
    scores, values = rand(rng, 3, 20), rand(rng, 20, 4)
    keep = np.arange(20) >= np.array([[0], [17], [20]])
    averaged = softmax(np.where(keep, scores, lowest)) @ values
    zeroed = averaged * keep.any(1, keepdims=True)
    return Case(
        model(nodes, inputs, outputs, weights),
        [([scores, keep, values], [zeroed, averaged])],
    )


def external_data(rng: Rng) -> Case:
    """Weights of mixed types share one side file, at unaligned offsets."""
    w, bias, x = rand(rng, 6, 5), rand(rng, 5), rand(rng, 2, 6)
    keep: Array = np.array([True, False, True, True, True])
    blob, weights = b"", []
    for tensor in (const("keep", keep, bool), const("w", w), const("bias", bias, "f2")):
        weights.append(external(tensor, "model.onnx.data", len(blob)))
        blob += tensor.raw_data
    nodes = [
        node("MatMul", "x w", "product"),
        node("Cast", "bias", "wide_bias", to=F32),
        node("Where", "keep product wide_bias", "y"),
    ]
    return Case(
        model(nodes, [value("x", [2, 6])], [value("y", [2, 5])], weights[::-1]),
        [([x], [np.where(keep, x @ w, bias)])],
        files={"model.onnx.data": blob},
    )


def small_transformer(rng: Rng) -> Case:
    """A layer with fused projections and past keys, whose 6 heads and 101 tokens four ranks share unevenly."""
    shapes = {"table": (101, 48), "qkv": (48, 144), "bias": (144,), "out": (48, 48), "up": (48, 64), "down": (64, 48)}
    w = {name: rand(rng, *shape) / 4 for name, shape in shapes.items()}
    nodes = [
        node("Gather", "table tokens", "x"),
        node("LayerNormalization", "x ones", "n"),
        node("MatMul", "n qkv", "product"),
        node("Add", "product bias", "fused"),
        node("Split", "fused", "q k v", axis=2),
        *(node("Reshape", f"{name} heads", f"{name}_heads") for name in "qkv"),
        *(node("Transpose", f"{name}_heads", f"{name}_new", perm=[0, 2, 1, 3]) for name in "qkv"),
        node("Concat", "past k_new", "keys", axis=2),
        node("Concat", "past v_new", "values", axis=2),
        node("Transpose", "keys", "keys_t", perm=[0, 1, 3, 2]),
        node("MatMul", "q_new keys_t", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights values", "attended"),
        node("Transpose", "attended", "by_token", perm=[0, 2, 1, 3]),
        node("Reshape", "by_token rows", "joined"),
        node("MatMul", "joined out", "mixed"),
        node("Add", "x mixed", "y"),
        node("LayerNormalization", "y ones", "m"),
        node("MatMul", "m up", "wide"),
        node("Relu", "wide", "active"),
        node("MatMul", "active down", "narrow"),
        node("Add", "y narrow", "z"),
        node("LayerNormalization", "z ones", "last"),
        node("Transpose", "table", "table_t"),
        node("MatMul", "last table_t", "logits"),
    ]
    weights = [const(name, array) for name, array in w.items()]
    weights += [const("ones", np.ones(48)), ints("heads", [0, 0, 6, 8]), ints("rows", [0, 0, 48])]
    inputs = [value("tokens", [2, "new"], I64), value("past", [2, 6, "old", 8])]
    outputs = [value("logits", [2, "new", 101]), value("keys", [2, 6, None, 8])]
    data: list[DataSet] = []
    for new, old in ((3, 0), (1, 3)):
        tokens, past = rng.integers(0, 101, (2, new)), rand(rng, 2, 6, old, 8)
        x = w["table"][tokens]
        q, k, v = (normalize(x) @ w["qkv"] + w["bias"]).reshape(2, new, 3, 6, 8).transpose(2, 0, 3, 1, 4)
        keys, values = np.concatenate([past, k], 2), np.concatenate([past, v], 2)
        attended = softmax(q @ keys.swapaxes(2, 3)) @ values
        y = x + attended.swapaxes(1, 2).reshape(2, new, 48) @ w["out"]
        z = y + np.maximum(normalize(y) @ w["up"], 0) @ w["down"]
        data.append(([tokens, past], [normalize(z) @ w["table"].T, keys]))
    return Case(model(nodes, inputs, outputs, weights), data, atol=1e-4)


CASES = (
    pad_then_pool,
    cast_round_trips,
    resize_nearest_modes,
    maxpool_ceil_and_auto_pad,
    slice_extreme_bounds,
    empty_cache_concat,
    rank0_values,
    nms_variable_count,
    opset9_attributes,
    initializers_as_inputs,
    outputs_without_nodes,
    odd_names,
    unsorted_nodes,
    dim_expressions,
    if_outer_scope,
    integer_div_mod,
    quantize_ties,
    fp16_layernorm_range,
    fully_masked_softmax,
    external_data,
    sorts_and_selections,
    small_transformer,
)

if __name__ == "__main__":
    write_all(CASES, Path(__file__).parent / "models")
