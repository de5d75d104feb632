"""What is measured, and where its files lie."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

# The side of the square input image, for every model but BERT.
IMAGE_SIDE = {
    "resnet50": 224,
    "mobilenet_v2": 224,
    "inception_v3": 299,
    "squeezenet1_0": 224,
    "nasnet": 331,
    "vit_base": 224,
    "randwire": 224,
}
BERT = "bert_base"
TOKENS = 128
# The models of the geometric mean.
HEADLINE = [name for name in [*IMAGE_SIDE, BERT] if name != "randwire"]
BRANCHING = ["inception_v3", "randwire", "nasnet", "squeezenet1_0"]
MODELS = [*HEADLINE, "randwire"]

PORTABLE = ["--arch", "sm_80", "--ptx"]
VARIANTS = {
    "f16": ["--precision", "f16"],
    "f32": [],
    "sm_80-f16": ["--precision", "f16", *PORTABLE],
    "sm_80-f32": PORTABLE,
}
SCHEDULES = {
    "sequential": ["--schedule", "sequential"],
    "greedy": ["--schedule", "greedy"],
    "untuned": [],
    "merge-only": ["--merge-only"],
    "concurrent-only": ["--concurrent-only"],
    "both": [],
}
# Those that are searched for on the card.
SEARCHED = ["merge-only", "concurrent-only", "both"]


@dataclass(frozen=True)
class Case:
    """A model at one size of its inputs."""

    model: str
    batch: int
    tokens: int = TOKENS

    def __str__(self) -> str:
        return f"{self.model}-{self.batch}" + (f"x{self.tokens}" if self.model == BERT else "")

    def shapes(self) -> dict[str, list[int]]:
        if self.model == BERT:
            return {name: [self.batch, self.tokens] for name in ("input_ids", "attention_mask")}
        return {"input": [self.batch, 3, IMAGE_SIDE[self.model], IMAGE_SIDE[self.model]]}

    def folder(self, work: Path) -> Path:
        """Return a folder that `tilewright verify` takes."""
        return work / "cases" / str(self)

    def data(self, work: Path) -> Path:
        return self.folder(work) / "test_data_set_0"


CASES_OF_DYNAMIC_BERT = [Case(BERT, 1), Case(BERT, 3, 37), Case(BERT, 32)]


@dataclass(frozen=True)
class Build:
    """An engine: for the shapes of a case, or with dynamic ones."""

    case: Case
    variant: str
    dynamic: bool = False
    schedule: str | None = None
    is_tuned: bool = False

    def __str__(self) -> str:
        subject = f"{self.case.model}-dynamic" if self.dynamic else str(self.case)
        return "-".join(filter(None, [subject, self.variant, self.schedule, "tuned" * self.is_tuned]))

    def is_compared(self) -> bool:
        """Return whether it belongs to the comparison of all schedules."""
        return self.variant == "f16" and self.case.batch == 1

    def options(self) -> list[str]:
        shapes = [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in self.case.shapes().items()]
        usual = [f"--dim=batch=1:{self.case.batch}:256", f"--dim=tokens=1:{self.case.tokens}:512"]
        schedule = SCHEDULES[self.schedule] if self.schedule else []
        return ["--target", "cuda", *VARIANTS[self.variant], *(usual if self.dynamic else shapes), *schedule]


def model_file(work: Path, model: str) -> Path:
    return work / "models" / f"{model}.onnx"


def half_model_file(work: Path, model: str) -> Path:
    """Return the file of PyTorch's f16 model, with its batch norms folded."""
    return work / "models" / f"{model}.pt"
