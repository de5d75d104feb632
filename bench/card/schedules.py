"""The comparison of schedules on the branching models."""

from __future__ import annotations

import re
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from statistics import geometric_mean, median

from card.catalogue import BRANCHING, Build, Case
from card.results import Results, Search, Timed
from card.session import Failure, Session
from paced import Paced, launch

ROUNDS = 3
BURST_MS = 15
SEARCH_LIMIT_S = 60
# The least geometric mean of the speed over PyTorch's, at batch 1 with both strategies.
SPEED_GOAL = 2.0
# The comment that a search leaves in its records.
NOTE = re.compile(r"^# A search of ([\d.]+) s kept (\w+)\. Microseconds of a run: (.*)$", re.MULTILINE)


def builds(cases: list[Case], variants: list[str], schedules: list[str]) -> list[Build]:
    """Return all the schedules at batch 1. Larger batches get only f16, and no search with just one strategy."""
    every = [Build(case, variant, schedule=name) for case in cases for variant in variants for name in schedules]
    return [one for one in every if one.case.batch == 1 or (one.variant == "f16" and "only" not in str(one.schedule))]


def search(session: Session, build: Build) -> None:
    """Build an engine with its search, and note what that found."""
    shown = session.run([session.binary, "inspect", session.engine(build)])
    if not session.records(build).exists():
        session.results.say(f"{build} leaves nothing to search")
        return
    note = NOTE.search(session.records(build).read_text())
    counts = re.search(r"(\d+) states, (\d+) transitions, (\d+) measurements", shown)
    if not note or not counts:
        raise Failure("the search left no record")
    runs = {name: float(time) for name, time in map(str.split, note[3].split(","))}
    states, transitions, measurements = map(int, counts.groups())
    found = Search(float(note[1]), states, transitions, measurements, note[2], runs)
    session.results.searches[str(build)] = found
    session.results.check(f"search of {build}", found.seconds <= SEARCH_LIMIT_S, f"{note[1]} s; {note[3]}")


def time_in_turns(session: Session, timed: list[Build]) -> None:
    """Load the engines side by side, which is most of the time that they take, and then time one after another."""
    times: dict[Build, list[float]] = defaultdict(list)
    try:
        with ExitStack() as stack:
            launches = [launch(session.binary, session.engine(one), one.case.data(session.work)) for one in timed]
            engines = [Paced(process) for process in [stack.enter_context(each) for each in launches]]
            for build, engine in ROUNDS * list(zip(timed, engines, strict=True)):
                times[build] += engine.ask({"burst": BURST_MS})["times_ms"]
            for engine in engines:
                engine.close()
    except subprocess.CalledProcessError as error:
        raise Failure(str(error)) from error
    for build in timed:
        session.results.ours[str(build)] = Timed(median(times[build]), session.results.errors[str(build)])
        session.results.say(f"{build}: {median(times[build]):.4f} ms")


def mean_speed(results: Results, batch: int, rival: str) -> float | None:
    """Return how many times as fast as `rival`, a schedule or "PyTorch", the search is, if all were timed."""
    ratios = []
    for case in (Case(name, batch) for name in BRANCHING):
        ours = results.ours.get(str(Build(case, "f16", schedule="both")))
        other = results.ours.get(str(Build(case, "f16", schedule=rival)))
        theirs = results.pytorch.get(str(case)) if rival == "PyTorch" else other
        if not ours or not theirs:
            return None
        ratios.append(theirs.milliseconds / ours.milliseconds)
    return geometric_mean(ratios)


def check_speed(results: Results) -> None:
    if mean := mean_speed(results, 1, "PyTorch"):
        results.check(
            "speed of the search", mean >= SPEED_GOAL, f"{mean:.2f} times PyTorch's; the goal is {SPEED_GOAL}"
        )
