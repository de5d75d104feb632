"""Time models within ONNX Runtime through Tilewright's execution provider, beside Tilewright's own engines."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

import peers
from cases import Case
from contenders import Contender, Peer, Tilewright
from turns import paired_ratio, take_turns

PROVIDER = "TilewrightExecutionProvider"
MOST_OVERHEAD = 1.1
MOST_ERROR = 1e-4


def load_through_provider(case: Case, threads: int, cache: str) -> peers.Infer:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 3
    # The session fails unless the provider takes every node.
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for symbol, size in case.fixed.symbols.items():
        options.add_free_dimension_override_by_name(symbol, size)
    providers = [(PROVIDER, {"threads": str(threads), "cache_dir": cache})]
    session = ort.InferenceSession(case.model, options, providers, enable_fallback=False)
    return lambda feed: session.run(None, feed)


def compare(case: Case, args: argparse.Namespace, cache: str) -> bool:
    options = [f"--threads={args.threads}", f"--cache-dir={cache}", *case.shape_options()]
    with Tilewright.start(args.binary, case.model, case, options) as own:
        contenders: dict[str, Contender] = {
            "direct": own,
            "provider": Peer(load_through_provider(case, args.threads, cache), case),
            "onnxruntime": Peer(peers.load_onnxruntime(case.model, args.threads, case.fixed), case),
        }
        rounds = take_turns({name: contender.burst for name, contender in contenders.items()}, args.rounds)
        error = max(case.error(contender.outputs()) for contender in contenders.values())
    overhead = paired_ratio(rounds["provider"], rounds["direct"])
    gain = paired_ratio(rounds["onnxruntime"], rounds["provider"])
    cells = [case.model.parent.name, *(f"{value:.2f}" for value in [*map(median, rounds.values()), overhead, gain])]
    print(f"| {' | '.join(cells)} | {error:.0e} |", flush=True)
    return overhead <= MOST_OVERHEAD and error <= MOST_ERROR


def main() -> int:
    release = Path(__file__).parent.parent / "target/release"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="such as bench/work/zoo/resnet50")
    parser.add_argument("--binary", type=Path, default=release / "tilewright")
    parser.add_argument("--library", type=Path, default=release / "libtilewright_c.so")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()

    import onnxruntime as ort

    ort.register_execution_provider_library("Tilewright", str(args.library.absolute()))
    print("| model | tilewright ms | provider ms | onnxruntime ms | provider / tilewright | × onnxruntime | error |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as cache:
        passed = [compare(Case.read(folder), args, cache) for folder in args.folders]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
