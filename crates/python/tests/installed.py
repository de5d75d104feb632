"""Run MiniLM with a package that has just been installed, with nothing beside it but its own dependencies.

`installed.py MINILM write FILE` stores the first data set as arrays, which needs `onnx`. `check` then reads it.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np


def write(minilm: Path, file: str) -> None:
    import onnx

    tensors = [onnx.load_tensor(path) for path in (minilm / "test_data_set_0").glob("*.pb")]
    np.savez(file, **{tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors})


def check(minilm: Path, file: str) -> None:
    import tilewright

    assert Path(tilewright.__file__).is_relative_to(sys.prefix)
    arrays, session = np.load(file), tilewright.InferenceSession(minilm / "model.onnx")
    [states] = session.run(None, {port.name: arrays[port.name] for port in session.get_inputs()})
    np.testing.assert_allclose(states, arrays[session.get_outputs()[0].name], rtol=1e-3, atol=1e-4, strict=True)
    subprocess.run([Path(sys.prefix, "bin/tilewright"), "verify", "-q", minilm], check=True)


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[2]](Path(sys.argv[1]), sys.argv[3])
