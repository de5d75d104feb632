"""Write the node tests, which the onnx package holds as Python code."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from onnx.backend.test.case.node import collect_testcases

from folders import whole, write_case

# These expect 1.9e-7, the rounding error of NumPy's float32 FFT, where the exact answer is 0.
INEXACT = {"test_dft_inverse", "test_dft_inverse_opset19"}


def exact_inverse_transform(signal: np.ndarray) -> np.ndarray:
    """Along axis 1, as those tests ask."""
    result = np.fft.ifft(signal.astype(np.float64) @ [1, 1j], axis=1)
    return np.stack([result.real, result.imag], axis=-1).astype(signal.dtype)


def corrected(case: Any) -> Any:
    """A test's data sets."""
    if case.name not in INEXACT:
        return case.data_sets
    return [(inputs, [exact_inverse_transform(np.asarray(inputs[0]))]) for inputs, _ in case.data_sets]


def generate(folder: Path) -> None:
    with warnings.catch_warnings():
        # Some tests overflow or divide by zero on purpose.
        warnings.simplefilter("ignore", RuntimeWarning)
        cases = collect_testcases()
    with whole(folder) as pending:
        for case in cases:
            write_case(pending / case.name, case.model, corrected(case), case.rtol, case.atol)
