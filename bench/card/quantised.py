"""int8 beside f16."""

from __future__ import annotations

import json
import re

from card.catalogue import Build, Case
from card.session import Failure, Session
from card.timings import timed_command

SPEED_GOAL = 1.3


def compare(session: Session, case: Case, profiles: dict[str, object]) -> None:
    """Calibrate on the case's own inputs. The error is the one that calibration reports."""
    half, engine = Build(case, "f16"), session.work / "engines" / f"{case}-int8.engine"
    commands = {"f16": timed_command(session, "bench", half)}
    commands["int8"] = [engine if word == session.engine(half) else word for word in commands["f16"]]
    options = [{"f16": "int8"}.get(option, option) for option in half.options()]
    build = [session.binary, "build", session.model(case.model), "-o", engine, *options, *session.build_options]
    built = session.attempt([*map(str, build), f"--calibrate={case.data(session.work)}"])
    if not (error := re.search(r"error +(\S+) at worst", built.stderr)) or built.returncode != 0:
        raise Failure(built.stderr)
    times = {name: json.loads(session.run(command))["median_ms"] for name, command in commands.items()}
    profiles[f"{case}-int8"] = json.loads(session.run([session.binary, "profile", *commands["int8"][2:]]))
    speed = times["f16"] / times["int8"]
    finding = f"{times['int8']:.3f} ms, {speed:.2f} times f16's speed; error {error[1]}"
    session.results.check(f"{case} in int8", speed >= SPEED_GOAL, finding)
