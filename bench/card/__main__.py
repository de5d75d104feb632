"""Check Tilewright on an NVIDIA card, and time it beside PyTorch's CUDA graph.

phases:
  export    write the models and their cases; the other phases do it when they need to
  answers   check each variant's error against PyTorch's f32 output, and that two runs give the same bits
  dynamic   the same for one BERT engine at three shapes
  tests     run the Rust tests that need a card
  sanitize  run compute-sanitizer on a sample of the engines
  refusals  check the errors for a missing NVRTC, a missing card, another architecture and too little memory
  builds    time the builds of ResNet-50 and BERT from an empty cache
  speed     time the f16 engines
  pytorch   time PyTorch
  schedules search, check and time the branching models under each schedule (not by default)
  tuned     time ResNet-50 and BERT after `--tune 60`, beside torch.compile (not by default)
  int8      time ResNet-50 in int8 beside f16, at the last batch size (not by default)
  profile   write the f16 engines' times per kernel to profiles.json (not by default)
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from card import checks, quantised, schedules, timings, tuned
from card.catalogue import (
    BERT,
    BRANCHING,
    CASES_OF_DYNAMIC_BERT,
    HEADLINE,
    MODELS,
    SCHEDULES,
    SEARCHED,
    VARIANTS,
    Build,
    Case,
)
from card.report import report
from card.session import Failure, Session

BENCH = Path(__file__).resolve().parent.parent
USUAL_PHASES = ["answers", "dynamic", "tests", "sanitize", "refusals", "builds", "speed", "pytorch"]
PHASES = ["export", *USUAL_PHASES, "schedules", "tuned", "int8", "profile"]
SANITIZED = ["squeezenet1_0", "mobilenet_v2", BERT]

# What is being done, for a failure's message, and the call that does it.
Job = tuple[str, Callable[[], object]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/gpu", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--phases", nargs="+", choices=PHASES, default=USUAL_PHASES, metavar="PHASE")
    add("--models", nargs="+", choices=MODELS, metavar="NAME", help=", ".join(MODELS))
    add("--batches", nargs="+", type=int, default=[1, 32], metavar="N", help="default: 1 32")
    add("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS), metavar="NAME", help=", ".join(VARIANTS))
    add("--schedules", nargs="+", choices=SCHEDULES, default=list(SCHEDULES), metavar="NAME", help=", ".join(SCHEDULES))
    add(
        "--search-seconds",
        type=float,
        default=40,
        metavar="SECONDS",
        help="for a search at batch 1 in f16, else a third; default: 40",
    )
    add("--build-options", type=shlex.split, default=[], metavar="TEXT", help="more for `tilewright build`")
    add("--binary", type=Path, help="the tilewright command; by default cargo builds it")
    add("--tests", nargs="+", type=Path, metavar="BINARY", help="test programs; by default cargo builds them")
    add("--work", type=Path, default=BENCH / "work" / "gpu", help="holds models and engines; its exports are reused")
    add("--out", type=Path, help="gets results.json and profiles.json; default: the work folder")
    add("--patience", type=float, default=300, metavar="SECONDS", help="the most that one program may take")
    return parser.parse_args()


def cargo_executables(*arguments: str) -> list[Path]:
    command = ["cargo", *arguments, "--message-format=json-render-diagnostics"]
    lines = subprocess.run(command, cwd=BENCH, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    built = [message for message in map(json.loads, lines) if message.get("executable")]
    return [Path(message["executable"]) for message in built if message["profile"]["test"] == (arguments[0] == "test")]


@dataclasses.dataclass
class Agenda:
    session: Session
    args: argparse.Namespace
    profiles: dict[str, object] = dataclasses.field(default_factory=dict)

    def wants(self, *phases: str) -> bool:
        return any(phase in self.args.phases for phase in phases)

    def cases(self, usual_models: list[str] = HEADLINE) -> list[Case]:
        return [Case(name, batch) for batch in self.args.batches for name in self.args.models or usual_models]

    def scheduled(self) -> list[Case]:
        return self.cases(BRANCHING) if self.wants("schedules") else []

    def models(self) -> list[str]:
        cases = self.cases() if self.wants("export", "answers", "speed", "pytorch", "profile") else []
        return list(dict.fromkeys(case.model for case in cases + self.scheduled()))

    def builds(self, cases: list[Case], variants: list[str]) -> list[Build]:
        return [Build(case, variant) for variant in variants for case in cases]

    def scheduled_builds(self) -> list[Build]:
        variants = ["f16", "f32"] if "f32" in self.args.variants else ["f16"]
        return schedules.builds(self.scheduled(), variants, self.args.schedules)

    def searches(self) -> list[list[Job]]:
        """Return waves of builds. An export, or a search that counts for less, would disturb the compared searches."""
        session, builds = self.session, self.scheduled_builds()
        # Searches then find the usual kernels in the cache, instead of each compiling them.
        untuned = dict.fromkeys(dataclasses.replace(build, schedule="untuned") for build in builds)
        waves: list[list[Job]] = [[(f"build of {one}", partial(session.engine, one)) for one in untuned], [], []]
        for build in (build for build in builds if build.schedule in SEARCHED):
            job = f"search of {build}", partial(schedules.search, session, build)
            waves[1 if build.is_compared() else 2].append(job)
        return waves

    def timed_builds(self) -> list[Build]:
        return self.builds(self.cases(), ["f16"] if self.wants("speed", "profile") else [])

    def checks(self) -> Iterator[Job]:
        session, args = self.session, self.args
        yield from ((f"export of {name}", partial(session.model, name)) for name in self.models())
        if self.wants("tests"):
            binaries = args.tests or cargo_executables("test", "--no-run")
            yield "tests", partial(checks.run_tests, session, [binary.resolve() for binary in binaries])
        if self.wants("refusals"):
            yield "refusals", partial(checks.check_refusals, session)
        # Whatever is timed is checked too.
        builds = self.timed_builds() + self.builds(self.cases(), args.variants if self.wants("answers") else [])
        for build in dict.fromkeys(builds + self.scheduled_builds()):
            yield str(build), partial(checks.check_answer, session, build, build.case)
        for variant in args.variants if self.wants("dynamic") else []:
            build = Build(Case(BERT, 1), variant, dynamic=True)
            for case in CASES_OF_DYNAMIC_BERT:
                yield f"{build} at {case}", partial(checks.check_answer, session, build, case)
        sample = [Case(name, args.batches[0]) for name in args.models or SANITIZED if self.wants("sanitize")]
        for build in self.builds(sample, args.variants[:1]):
            for tool in ("memcheck", "synccheck"):
                yield f"{tool} of {build}", partial(checks.sanitize, session, build, tool)

    def timings(self) -> Iterator[Job]:
        session = self.session
        # An engine that gave no answer, or hung, is not tried again.
        answered = [build for build in self.timed_builds() if str(build) in session.results.errors]
        for build in answered if self.wants("speed") else []:
            yield f"timing of {build}", partial(timings.time_engine, session, build)
        if halves := [
            one for one in self.scheduled_builds() if one.variant == "f16" and str(one) in session.results.errors
        ]:
            yield "timing of the schedules", partial(schedules.time_in_turns, session, halves)
        for build in answered if self.wants("profile") else []:
            yield f"profile of {build}", partial(timings.profile, session, build, self.profiles)
        for case in self.cases(tuned.MODELS) if self.wants("tuned") else []:
            yield f"{case} beside torch.compile", partial(tuned.compare, session, case)
        for name in self.args.models or ["resnet50"] if self.wants("int8") else []:
            case = Case(name, self.args.batches[-1])
            yield f"{case} in int8", partial(quantised.compare, session, case, self.profiles)
        for name in ("resnet50", BERT) if self.wants("builds") else ():
            build = Build(Case(name, self.args.batches[0]), "f16")
            yield f"cold build of {build}", partial(timings.time_build, session, build)
        for name in self.models() if self.wants("pytorch") else []:
            yield f"PyTorch's {name}", partial(timings.time_pytorch, session, name)

    def perform(self, job: Job) -> None:
        try:
            job[1]()
        except Failure as failure:
            self.session.results.check(job[0], False, str(failure))

    def save(self) -> None:
        out = self.args.out or self.session.work
        out.mkdir(parents=True, exist_ok=True)
        (out / "results.json").write_text(json.dumps(dataclasses.asdict(self.session.results), indent=1) + "\n")
        if self.profiles:
            (out / "profiles.json").write_text(json.dumps(self.profiles) + "\n")


def main() -> int:
    args = parse_arguments()
    binary = args.binary or cargo_executables("build", "--release", "-p", "tilewright-cli")[0]
    args.work.mkdir(parents=True, exist_ok=True)
    session = Session(
        binary.resolve(), args.work.resolve(), args.batches, args.patience, args.build_options, args.search_seconds
    )
    session.results.machine.append(session.run([session.binary, "devices"]).partition("cuda: ")[2].split("cache:")[0])
    agenda = Agenda(session, args)
    # Searches take turns on the card by themselves.
    for wave in filter(None, agenda.searches()):
        with ThreadPoolExecutor(len(wave)) as pool:
            list(pool.map(agenda.perform, wave))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(agenda.perform, list(agenda.checks())))
    # What has been found is saved at each step, since the machine's time may run out.
    for job in agenda.timings():
        agenda.save()
        agenda.perform(job)
    timings.check_speed(session.results)
    schedules.check_speed(session.results)
    agenda.save()
    print("\n" + report(session.results, agenda.cases(), agenda.scheduled(), args.schedules))
    return 0 if all(session.results.verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
