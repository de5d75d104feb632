"""Time Tilewright beside ONNX Runtime and OpenVINO, check every engine's answers and print the ratios."""

from __future__ import annotations

import argparse
import dataclasses
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from cases import Case
from chart import chart
from measure import Result, Settings, measure
from peers import PEERS
from prepare import HERE, build_binary, make_missing_models, positive, processor
from report import report, speed_row, speeds

MODELS = [
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3",
    "efficientnet_b0",
    "inception_v3",
    "squeezenet",
    "minilm",
    "bert_base",
    "vit_base",
    "minilm_opset23",
    "randwire",
    "nasnet_a",
    "detr_resnet50",
    "gpt2",
    "smollm2_135m",
    "whisper_tiny_encoder",
    "whisper_tiny_decoder",
    "piper",
    "convnext_tiny",
    "densenet121",
    "shufflenet_v2",
    "regnet_y",
    "swin_tiny",
    "unet",
    "deeplab_v3",
    "segformer_b0",
    "lstm_tagger",
    "gru_denoiser",
    "wav2vec2",
]
# Limits on the relative error for the models whose expected outputs are themselves less certain.
LOOSE_LIMITS = {
    **dict.fromkeys(["detr_resnet50", "whisper_tiny_encoder", "whisper_tiny_decoder", "piper", "minilm_fp16"], 1e-3),
    "resnet50_int8_qdq": 3e-2,
    "minilm_int8": 0.2,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", default=MODELS, help=f"default: {' '.join(MODELS)}")
    parser.add_argument("--zoo", type=Path, default=HERE / "work/zoo", help="the models' folder; missing ones are made")
    parser.add_argument("--binary", type=Path, help="default: a release build of this repository")
    parser.add_argument("--threads", type=positive, default=2, help="default: 2")
    parser.add_argument("--arch", help="the instruction set of Tilewright and of the peak; the peers use the best")
    parser.add_argument("--rounds", type=positive, default=20, help="default: 20")
    parser.add_argument("--seconds", type=positive, default=15, help="a slow model gets fewer rounds; default: 15")
    parser.add_argument("--peer", action="append", choices=PEERS, help="may be repeated; default: all")
    parser.add_argument("--l2", type=float, help="limit on the relative error; default: 1e-4 for most models")
    parser.add_argument("--no-dynamic", action="store_true", help="do not time engines with dynamic shapes")
    parser.add_argument("--no-footprint", action="store_true", help="do not measure load time and memory")
    parser.add_argument("--json", type=Path, help="also write every round's figures here")
    parser.add_argument("--chart", type=Path, help="also draw the speeds over the faster peer here, as SVG")
    parser.add_argument("--install", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    make_missing_models(args.zoo, args.names, args.install)
    settings = Settings(
        binary=args.binary.resolve() if args.binary else build_binary(),
        threads=args.threads,
        build_options=[f"--arch={args.arch}"] if args.arch else [],
        rounds=args.rounds,
        seconds=args.seconds,
        peers=args.peer or list(PEERS),
        dynamic=not args.no_dynamic,
        footprint=not args.no_footprint,
    )
    results: dict[str, Result] = {}
    faults = []
    for name in args.names:
        try:
            result = results[name] = measure(Case.read(args.zoo / name), settings)
        except subprocess.CalledProcessError as error:
            faults.append(f"{name}: not measured: a process ended with status {error.returncode}")
            continue
        except OSError as error:
            faults.append(f"{name}: not measured: {error}")
            continue
        limit = LOOSE_LIMITS.get(name, 1e-4) if args.l2 is None else args.l2
        faults += [f"{name}: {who} is WRONG by {error:.1e}" for who, error in result.errors.items() if error > limit]
        row = speed_row(name, result, settings.peers)
        print(", ".join(f"{title} {cell}" for title, cell in row.items() if cell), file=sys.stderr)

    versions = ", ".join(f"{peer} {import_module(peer).__version__.split('-')[0]}" for peer in settings.peers)
    conditions = f"{processor()}, {args.threads} threads, up to {args.rounds} rounds, fixed shapes; {versions}."
    print(conditions, end="\n\n")
    if results:
        print(report(results, settings.peers))
    for fault in faults:
        print(fault)
    if args.chart and (ratios := speeds(results, settings.peers)):
        args.chart.write_text(chart(ratios, "Tilewright's speed over that of the faster peer", conditions))
    if args.json:
        args.json.write_text(json.dumps({name: dataclasses.asdict(result) for name, result in results.items()}) + "\n")
    return 1 if faults else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, subprocess.CalledProcessError) as failure:
        sys.exit(f"error: {failure}")
