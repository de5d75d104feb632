"""Writes the models of the custom operators' tutorial and tests, beside this file."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

DOMAIN = "com.example"
SIZE = 1024
OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid(DOMAIN, 1)]


def floats(name: str, shape: list[str | int] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def external(name: str, shape: list[int]) -> TensorProto:
    tensor = TensorProto(name=name, dims=shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=f"{name}.data")
    return tensor


def layer() -> onnx.ModelProto:
    """y = Relu(Product(x, w) + bias). Product is a function of the model, and the caller supplies the weights."""
    body = [helper.make_node("MatMul", ["a", "b"], ["c"])]
    product = helper.make_function(DOMAIN, "Product", ["a", "b"], ["c"], body, OPSETS[:1])
    nodes = [
        helper.make_node("Product", ["x", "w"], ["product"], domain=DOMAIN),
        helper.make_node("Add", ["product", "bias"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["y"]),
    ]
    weights = [external("w", [SIZE, SIZE]), external("bias", [SIZE])]
    graph = helper.make_graph(nodes, "layer", [floats("x", ["rows", SIZE])], [floats("y", None)], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=OPSETS, functions=[product])


def window() -> onnx.ModelProto:
    """An operator with attributes and two outputs, which only a custom operator can supply."""
    node = helper.make_node("Window", ["x"], ["sums", "peaks"], "window", domain=DOMAIN, taps=[1.0, 2.0, 4.0], count=3)
    graph = helper.make_graph([node], "window", [floats("x", ["length"])], [floats(y, None) for y in node.output])
    return helper.make_model(graph, ir_version=8, opset_imports=OPSETS)


def weighted() -> onnx.ModelProto:
    """The same operator before a product with weights, which can be quantised."""
    model = window()
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, [3, 2], range(6)))
    model.graph.node.append(helper.make_node("MatMul", ["sums", "w"], ["y"]))
    model.graph.output[0].name = "y"
    return model


if __name__ == "__main__":
    for make in (layer, window, weighted):
        onnx.save(make(), Path(__file__).with_name(f"{make.__name__}.onnx"))
