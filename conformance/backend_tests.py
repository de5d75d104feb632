"""Run the node tests of ONNX's own `onnx.backend.test` through `tilewright.backend`, against the command's lists.

It needs the Python package installed, and those in requirements.txt.
"""

from __future__ import annotations

import argparse
import sys
import unittest
import warnings
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import onnx.backend.test
import tilewright.backend
from onnx.backend.test.loader import load_model_tests

from generate import corrected
from node_tests import judge, look_up, read_list, sample
from runner import Result


class Suite(onnx.backend.test.BackendTest):  # type: ignore[misc]
    """ONNX's own comparison takes the length of each element of a sequence, which a scalar does not have."""

    @classmethod
    def assert_similar_outputs(cls, ref_outputs: Any, outputs: Any, *others: Any, **named: Any) -> None:
        if isinstance(ref_outputs, np.ndarray) and ref_outputs.ndim == 0:
            ref_outputs, outputs = [ref_outputs], [outputs]
        super().assert_similar_outputs(ref_outputs, outputs, *others, **named)


def run(test: unittest.TestCase, name: str) -> Result:
    try:
        test.debug()
    except tilewright.UnsupportedError as error:
        return Result(Path(name), "refused", " ".join(str(error).split()))
    except Exception as error:
        return Result(Path(name), "wrong", " ".join(f"{type(error).__name__}: {error}".split())[:400])
    return Result(Path(name), "pass", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="NAME", help="such as 'test_resize_*' (default: all)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--sample", type=int, metavar="N", help="run at most N of the tests of each operator")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="of those, run every Nth")
    args = parser.parse_args()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        suite = Suite(tilewright.backend).test_cases["OnnxBackendNodeModelTest"]
    cases = load_model_tests(kind="node")
    for case in cases:
        case.data_sets = corrected(case)
    names = sorted(case.name for case in cases if any(fnmatchcase(case.name, own) for own in args.patterns or ["*"]))
    names = (sample(names, args.sample) if args.sample else names)[:: args.every]
    if not names:
        parser.error("there is no such test")

    skipped, refused = read_list("skipped.txt"), read_list("refused.txt")
    kept = [name for name in names if look_up(skipped, name) is None]
    results = (run(suite(f"{name}_{args.device}"), name) for name in kept)
    return judge(args.device, results, refused, len(names) - len(kept))


if __name__ == "__main__":
    sys.exit(main())
