"""Convolutions, pools and resampling."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphs.draft import Draft, Value, filled


def image(d: Draft, ranks: tuple[int, ...] = (3, 4, 4, 4, 5), *, exact: bool = False) -> Value:
    return filled(d.pick(ranks, "f", exact=exact))


def window(d: Draft, x: Value, *, dilated: bool = True) -> dict[str, Any]:
    """One that fits within `x`."""
    rank, auto_pad = x.rank - 2, d.maybe(d.one("SAME_UPPER", "SAME_LOWER", "VALID"), 0.25)
    kernel = [d.between(1, min(4, x.least(2 + axis))) for axis in range(rank)]
    dilations = [d.one(1, 2) if 2 * size - 1 <= x.least(2 + axis) else 1 for axis, size in enumerate(kernel)]
    # ONNX Runtime mishandles automatic padding with dilations, or with strides past the kernel.
    strides = [d.between(1, min(3, size) if auto_pad else 3) for size in kernel]
    pads = None if auto_pad else d.maybe([d.between(0, size - 1) for size in kernel * 2], 0.7)
    dilations_given = d.maybe(dilations) if dilated and not auto_pad else None
    return {
        "kernel_shape": kernel,
        "strides": d.maybe(strides),
        "dilations": dilations_given,
        "pads": pads,
        "auto_pad": auto_pad,
    }


def convolution(d: Draft) -> None:
    x = image(d)
    channels, settings = x.fixed(1), window(d, x)
    group = d.one(1, channels, *(count for count in (1, 2, 3) if channels % count == 0))
    filters = group * d.one(1, 1, 2, 5, 16)
    operands = [
        x,
        d.new([filters, channels // group, *settings["kernel_shape"]], x.dtype),
        d.maybe(d.new([filters], x.dtype)),
    ]
    if d.maybe(True, 0.15):
        activation, parameters = d.one(
            ("Relu", None), ("Tanh", None), ("LeakyRelu", [0.3]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])
        )
        d.node(
            "com.microsoft.FusedConv",
            *operands,
            group=group,
            activation=activation,
            activation_params=parameters,
            **settings,
        )
    else:
        d.node("Conv", *operands, group=group, **settings)


def integer_convolution(d: Draft) -> None:
    x, filters = d.new([d.dim(), d.one(1, 3, 4), d.dim(), d.dim()], np.uint8, 0, 20, is_input=True), d.one(1, 4, 9)
    settings, zeros = window(d, x), [d.new([], np.uint8, 0, 20) for _ in range(3)]
    weights = d.new([filters, x.dims[1], *settings["kernel_shape"]], np.uint8, 0, 20)
    scales = [
        d.given(0.25, dtype=np.float32),
        d.new(d.one([], [filters]), np.float32, 1 / 16, 1),
        d.given(2, dtype=np.float32),
    ]
    if d.maybe(True):
        d.node("ConvInteger", x, weights, d.maybe(zeros[0]), d.maybe(zeros[1]), **settings)
    else:
        bias = d.maybe(d.new([filters], np.int32, -99, 99))
        d.node(
            "QLinearConv", x, scales[0], zeros[0], weights, scales[1], zeros[1], scales[2], zeros[2], bias, **settings
        )


def transposed_convolution(d: Draft) -> None:
    x = image(d)
    channels, settings, filters = x.fixed(1), window(d, x), d.between(1, 4)
    group = d.one(*(count for count in (1, 2, channels) if channels % count == 0))
    extra = [d.between(0, stride - 1) for stride in settings["strides"] or [1] * (x.rank - 2)]
    weights, bias = (
        d.new([channels, filters, *settings["kernel_shape"]], x.dtype),
        d.maybe(d.new([filters * group], x.dtype)),
    )
    d.node("ConvTranspose", x, weights, bias, group=group, output_padding=d.maybe(extra), **settings)


def pool(d: Draft) -> None:
    name = d.one(
        "MaxPool",
        "MaxPool",
        "AveragePool",
        "AveragePool",
        "LpPool",
        "GlobalAveragePool",
        "GlobalMaxPool",
        "GlobalLpPool",
    )
    x = image(d)
    if name.startswith("Global"):
        d.node(name, x)
        return
    settings = window(d, x, dilated=name == "MaxPool" or d.opset >= 19)
    settings["ceil_mode"] = None if settings["auto_pad"] else d.maybe(1)
    if name == "AveragePool" and not (settings["ceil_mode"] and settings["dilations"]):
        settings["count_include_pad"] = d.maybe(1)
    if settings["dilations"] and settings["pads"]:
        # No window may lie wholly in the padding.
        settings["ceil_mode"] = None
    with_indices = name == "MaxPool" and x.exact and d.one(False, True)
    d.node(name, x, outputs=1 + with_indices, storage_order=d.maybe(1) if with_indices else None, **settings)


def resize(d: Draft) -> None:
    x, mode = image(d, (4,)), d.one("nearest", "nearest", "linear", "linear", "cubic")
    scales = [1, 1, *(d.one(1, 2, 2, 3, 1.5, 0.5, 0.75) for _ in range(2))]
    if d.opset < 11:
        name, given = (
            "Resize" if d.opset == 10 else "Upsample",
            d.given(scales, dtype=np.float32) if d.opset > 8 else None,
        )
        d.node(name, x, given, mode=mode, scales=None if given else list(map(float, scales)))
        return
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": d.one(
            None, "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"
        ),
        "nearest_mode": d.one(None, "floor", "ceil", "round_prefer_ceil"),
        "cubic_coeff_a": d.maybe(-0.5),
        "exclude_outside": d.maybe(1) if mode == "cubic" else None,
        "antialias": d.maybe(1, 0.2) if mode != "nearest" else None,
    }
    nothing = d.given([], dtype=np.float32, is_input=False) if d.opset < 13 else None
    if d.maybe(True):
        d.node("Resize", filled(x), nothing, d.given(scales, dtype=np.float32), outputs=1, exact=False, **settings)
    elif d.opset >= 18 and d.maybe(True):
        policy = d.one("stretch", "not_larger", "not_smaller")
        # ONNX Runtime rounds such a scale, and so sometimes takes the other neighbour.
        settings["keep_aspect_ratio_policy"] = "stretch" if mode == "nearest" else policy
        d.node("Resize", x, None, None, d.given(d.several(2, 2, 12)), axes=[2, 3], outputs=1, exact=False, **settings)
    else:
        [front] = d.node("Gather", d.node("Shape", x)[0], d.given([0, 1], is_input=False))
        [sizes] = d.node("Concat", front, d.given(d.several(2, 1, 12)), axis=0)
        d.node("Resize", x, nothing, nothing, sizes, outputs=1, exact=False, **settings)


def blocks(d: Draft) -> None:
    x = d.maybe(image(d, (4,))) or d.new([d.dim(), d.one(4, 12), d.one(6, (6, 12)), 6], is_input=True)
    if d.maybe(True):
        d.node("DepthToSpace", x, blocksize=2, mode=d.maybe(d.one("DCR", "CRD")), exact=True)
    else:
        d.node("SpaceToDepth", x, blocksize=d.one(2, 3), exact=True)


def experimental(d: Draft) -> None:
    x = image(d, (4,))
    match d.between(0, 2):
        case 0:
            d.node("Affine", x, alpha=0.5, beta=-1.5)
        case 1:
            d.node("ImageScaler", x, scale=d.maybe(0.5), bias=[float(k) for k in range(x.fixed(1))])
        case _:
            d.node("Crop", x, border=d.several(4, 0, 2), scale=d.maybe(d.several(2, 1, 3)), exact=True)


def sample(d: Draft) -> None:
    x, count = image(d, (4,)), d.dim()
    if d.maybe(True):
        mode = d.one("nearest", *(("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")))
        grid = d.new([x.dims[0], count, d.dim(), 2], x.dtype, -1.5, 1.5)
        d.node(
            "GridSample",
            x,
            grid,
            mode=mode,
            padding_mode=d.one("zeros", "border", "reflection"),
            align_corners=d.one(0, 1),
        )
        return
    corner, extent = (d.new([count, 2], x.dtype, low, 4) for low in (-1, 0))
    regions = d.given(
        *(np.hstack([a, a + b]) for a, b in zip(corner.arrays, extent.arrays, strict=True)), dtype=x.dtype
    )
    transform = d.one("half_pixel", "output_half_pixel") if d.opset >= 16 else None
    d.node(
        "RoiAlign",
        x,
        regions,
        d.new([count], np.int64, 0, x.least(0) - 1),
        output_height=d.one(1, 2, 4),
        output_width=d.one(1, 2),
        sampling_ratio=d.one(0, 1, 2),
        spatial_scale=d.maybe(0.5),
        coordinate_transformation_mode=transform,
    )


def suppression(d: Draft) -> None:
    batch, count, centered = d.one(1, 2, (1, 3)), d.dim(), d.one(0, 1)
    boxes, scores = (
        d.new([batch, count, 4], np.float32, 0.5, 4, is_input=True),
        d.new([batch, d.between(1, 3), count], is_input=True),
    )
    limits = [
        d.given([d.one(0, 1, 3, 2**63 - 1)]),
        d.given([d.one(0.0, 0.21, 0.53)], dtype=np.float32),
        d.maybe(d.new([1])),
    ]
    d.node("NonMaxSuppression", boxes, scores, *limits, center_point_box=centered)


RECIPES = [
    convolution,
    convolution,
    convolution,
    integer_convolution,
    transposed_convolution,
    pool,
    pool,
    resize,
    resize,
    blocks,
    experimental,
    sample,
    suppression,
]
