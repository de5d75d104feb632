"""Tuned engines beside `torch.compile`."""

from __future__ import annotations

import json

from card import checks
from card.catalogue import BERT, Build, Case
from card.session import Session
from card.timings import timed_command

MODELS = ["resnet50", BERT]
# By batch size, the least speed over `torch.compile`'s.
SPEED_GOALS = {1: 1.25, 32: 1.05}


def compare(session: Session, case: Case) -> None:
    from card import peer

    build = Build(case, "f16", is_tuned=True)
    checks.check_answer(session, build, case)
    ours = json.loads(session.run(timed_command(session, "bench", build)))["median_ms"]
    theirs = peer.time_compiled(case, session.work)
    speed = theirs.milliseconds / ours
    finding = (
        f"{ours:.3f} ms, and torch.compile {theirs.milliseconds:.3f} with error {theirs.error:.1e}: {speed:.2f} times"
    )
    session.results.check(f"speed of {build}", speed >= SPEED_GOALS.get(case.batch, 1), finding)
