"""The results as Markdown."""

from __future__ import annotations

from collections.abc import Callable
from statistics import geometric_mean, median

from measure import DYNAMIC, FIXED, Result
from tables import table


def speed(result: Result, peers: list[str]) -> float | None:
    """Return Tilewright's speed over that of the faster peer, if any could load the model."""
    return min((result.ratio(peer) for peer in peers if peer in result.rounds), default=None)


def speeds(results: dict[str, Result], peers: list[str]) -> dict[str, float]:
    return {name: ratio for name, result in results.items() if (ratio := speed(result, peers))}


def speed_row(name: str, result: Result, peers: list[str]) -> dict[str, str]:
    def cell(figure: Callable[[str], float], engine: str) -> str:
        return f"{figure(engine):.2f}" if engine in result.rounds else ""

    return {
        "model": name,
        **{f"{engine} ms": cell(result.milliseconds, engine) for engine in [FIXED, *peers]},
        **{f"× {peer}": cell(result.ratio, peer) for peer in peers},
        "× faster peer": f"{ratio:.2f}" if (ratio := speed(result, peers)) else "",
        "dynamic / fixed": cell(result.ratio, DYNAMIC),
        "of FMA peak": f"{result.share_of_peak():.0%}",
        "error": f"{max(result.errors.get(engine, 0) for engine in (FIXED, DYNAMIC)):.0e}",
    }


def footprint_row(name: str, result: Result) -> dict[str, str]:
    row = {"model": name, "cold build s": f"{result.build_s:.1f}"}
    for key, title in (("load_ms", "load ms"), ("first_run_ms", "first run ms"), ("peak_mib", "peak MiB")):
        if result.footprints:
            row[title] = f"{result.footprints[FIXED][key]:.1f}"
            row[f"onnxruntime {title}"] = f"{result.footprints['onnxruntime'][key]:.1f}"
    return row


def report(results: dict[str, Result], peers: list[str]) -> str:
    summary = ""
    if ratios := speeds(results, peers):
        slowest = min(ratios, key=ratios.__getitem__)
        summary = (
            f"Speed over the faster peer: geometric mean {geometric_mean(ratios.values()):.3f}, "
            f"lowest {ratios[slowest]:.3f} ({slowest}).\n"
        )
    gflops = median(peak for result in results.values() for peak in result.peak_gflops)
    bandwidth = median(peak for result in results.values() for peak in result.peak_gbytes_per_s)
    parts = [
        table([speed_row(name, result, peers) for name, result in results.items()]),
        f"{summary}Measured limits: {gflops:.0f} GFLOP/s, {bandwidth:.1f} GB/s.",
        table([footprint_row(name, result) for name, result in results.items()]),
    ]
    return "\n\n".join(parts)
