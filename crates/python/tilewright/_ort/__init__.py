"""The calls that users of ONNX Runtime make."""
