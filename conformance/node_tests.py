"""Run the node tests of the ONNX standard, compiled, against the lists of those that are refused.

The tests are generated first if their folder is missing, which needs the packages in requirements.txt.
Running them needs only Python.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path

from runner import ROOT, Result, add_arguments, verify

HERE = Path(__file__).parent


def read_list(name: str) -> dict[str, str]:
    """Each line is a pattern of names, and then what else the list says of them."""
    lines = (HERE / name).read_text().splitlines()
    entries = (line.partition(" ") for line in lines if line and not line.startswith("#"))
    return {pattern: rest.strip() for pattern, _, rest in entries}


def look_up(entries: dict[str, str], test: str) -> str | None:
    return next((rest for pattern, rest in entries.items() if fnmatchcase(test, pattern)), None)


def surprise(result: Result, cause: str | None) -> str | None:
    """Say how a result differs from a pass, or from a refusal that names `cause`."""
    if cause is None:
        return None if result.verdict == "pass" else f"{result.verdict}: {result.detail}"
    if result.verdict == "refused" and cause in result.detail:
        return None
    return f"expected a refusal that names {cause}, but got {result.verdict}: {result.detail}"


def judge(title: str, outcomes: Iterator[Result], refused: dict[str, str], skipped: int) -> int:
    """Print each surprise as it comes and then the counts, and give the exit status."""
    began, counts = time.monotonic(), Counter[str]()
    for result in outcomes:
        found = surprise(result, look_up(refused, result.folder.name))
        counts["unexpected" if found else result.verdict] += 1
        if found:
            print(f"{result.folder.name}: {found}", flush=True)
    print(
        f"{title}: {counts['pass']} pass, {counts['refused']} refused as listed, {skipped} skipped, "
        f"{counts['unexpected']} unexpected, in {time.monotonic() - began:.0f} s"
    )
    return 1 if counts["unexpected"] else 0


def sample(names: list[str], most: int) -> list[str]:
    """Spread the choice over the sorted names that share their second word, which is the operator."""
    groups = [list(group) for _, group in groupby(names, lambda name: name.split("_")[1])]
    return [name for group in groups for name in group[:: -(-len(group) // most)]]


def results(folders: list[Path], refused: dict[str, str], args: argparse.Namespace) -> Iterator[Result]:
    joined = [folder for folder in folders if args.batch and look_up(refused, folder.name) is None]
    if joined:
        from batches import verify_in_batches

        yield from verify_in_batches(joined, args.batch, args)
    yield from verify(sorted(set(folders) - set(joined)), args)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="NAME", help="such as 'test_resize_*' (default: all)")
    parser.add_argument("--tests", type=Path, default=ROOT / "target/node-tests", help="the folder of the tests")
    parser.add_argument("--generate-only", action="store_true", help="write that folder and stop")
    parser.add_argument("--sample", type=int, metavar="N", help="run at most N of the tests of each operator")
    parser.add_argument("--batch", type=int, metavar="N", help="join up to N tests into one model (needs onnx)")
    add_arguments(parser)
    args = parser.parse_args()
    if not args.tests.exists():
        from generate import generate

        generate(args.tests)
    if args.generate_only:
        return 0

    skipped, refused = read_list("skipped.txt"), read_list("refused.txt")
    if args.target != "cpu":
        refused |= read_list(f"refused-{args.target}.txt")
    names = sorted(model.parent.name for model in args.tests.glob("*/model.onnx"))
    names = [name for name in names if any(fnmatchcase(name, pattern) for pattern in args.patterns or ["*"])]
    names = sample(names, args.sample) if args.sample else names
    folders = [args.tests / name for name in names if look_up(skipped, name) is None]
    if not folders:
        parser.error(f"{args.tests} holds no such test")

    return judge(args.target, results(folders, refused, args), refused, len(names) - len(folders))


if __name__ == "__main__":
    sys.exit(main())
