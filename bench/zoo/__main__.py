"""python -m zoo OUT_DIR [NAME...]

Every model becomes OUT_DIR/NAME/{model.onnx, info.json, test_data_set_N/}.
A folder appears only once it is complete, and existing folders are skipped.
"""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

from zoo import images, recurrent, segmentation, speech, text
from zoo.export import Builder
from zoo.store import make


def main(models: Mapping[str, Builder]) -> int:
    parser = argparse.ArgumentParser(
        description="Export models to ONNX with reference data.",
        epilog=f"models: {' '.join(models)}",
    )
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help="default: all")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in models]:
        parser.error(f"unknown model {' '.join(unknown)}; --help lists them")
    failed = []
    for name in args.names or models:
        try:
            make(args.out_dir, name, models[name])
        except Exception:  # One bad model must not stop the rest
            traceback.print_exc()
            failed.append(name)
    if failed:
        print(f"failed: {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(images.MODELS | text.MODELS | speech.MODELS | segmentation.MODELS | recurrent.MODELS))
