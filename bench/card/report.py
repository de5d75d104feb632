"""The results as Markdown."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import geometric_mean

from card.catalogue import HEADLINE, VARIANTS, Build, Case
from card.results import Results, Timed
from card.schedules import mean_speed
from card.timings import speed
from tables import table


def milliseconds(timed: Timed | None) -> str:
    return f"{timed.milliseconds:.3f}" if timed else ""


def number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def without_empty_columns(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    return [{title: cell for title, cell in row.items() if any(other[title] for other in rows)} for row in rows]


def case_row(results: Results, case: Case) -> dict[str, str]:
    half, theirs = Build(case, "f16"), results.pytorch.get(str(case))
    return {
        "model": case.model,
        "batch": str(case.batch),
        "f16 ms": milliseconds(results.ours.get(str(half))),
        "PyTorch ms": milliseconds(theirs),
        "× PyTorch": number(speed(results, half), ".2f"),
        "PyTorch's error": number(theirs.error if theirs else None, ".1e"),
        **{f"{variant} error": number(results.errors.get(str(Build(case, variant))), ".1e") for variant in VARIANTS},
    }


def schedule_row(results: Results, case: Case, schedules: list[str]) -> dict[str, str]:
    builds = [Build(case, "f16", schedule=schedule) for schedule in schedules]
    return {
        "model": case.model,
        "batch": str(case.batch),
        **{f"{build.schedule} ms": milliseconds(results.ours.get(str(build))) for build in builds},
        "PyTorch ms": milliseconds(results.pytorch.get(str(case))),
    }


def search_row(results: Results, case: Case) -> dict[str, str] | None:
    search = results.searches.get(str(Build(case, "f16", schedule="both")))
    if not search:
        return None
    return {
        "model": case.model,
        "batch": str(case.batch),
        "search s": f"{search.seconds:.1f}",
        "states": str(search.states),
        "transitions": str(search.transitions),
        "measurements": str(search.measurements),
        **{f"{name} µs": number(search.runs.get(name), ".1f") for name in ("earlier", "merges", "stages", "company")},
        "kept": search.kept,
    }


def schedule_parts(results: Results, cases: list[Case], schedules: list[str]) -> Iterator[str]:
    yield table(without_empty_columns([schedule_row(results, case, schedules) for case in cases]))
    if searches := [row for case in cases if (row := search_row(results, case))]:
        yield table(without_empty_columns(searches))
    for batch in sorted({case.batch for case in cases}):
        means = {rival: mean_speed(results, batch, rival) for rival in ("sequential", "greedy", "untuned", "PyTorch")}
        if texts := [f"{mean:.2f} times {rival}" for rival, mean in means.items() if mean]:
            yield f"Batch {batch}, with both strategies: {', '.join(texts)}."


def report(results: Results, cases: list[Case], scheduled: list[Case], schedules: list[str]) -> str:
    parts = ["\n".join(results.machine)]
    if results.errors or results.ours or results.pytorch:
        parts.append(table(without_empty_columns([case_row(results, case) for case in cases])))
    for batch in sorted({case.batch for case in cases}):
        speeds = [ratio for name in HEADLINE if (ratio := speed(results, Build(Case(name, batch), "f16")))]
        if speeds:
            parts.append(f"Batch {batch}: {geometric_mean(speeds):.2f} times PyTorch, over {len(speeds)} models.")
    if scheduled:
        parts.extend(schedule_parts(results, scheduled, schedules))
    failed = [subject for subject, passed in results.verdicts.items() if not passed]
    verdict = f"{len(results.verdicts) - len(failed)} of {len(results.verdicts)} checks passed."
    return "\n\n".join([*parts, verdict + (f" Failed: {', '.join(failed)}." if failed else "")])
