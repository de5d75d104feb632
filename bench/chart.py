"""A bar chart of speeds over a peer's, as SVG."""

from __future__ import annotations

from html import escape
from math import log2

WIDTH, NAMES, FIGURES, TOP, ROW = 720, 170, 50, 56, 17
WIN, LOSS, INK = "#2a6fb0", "#c8501e", "#222"


def label(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def chart(speeds: dict[str, float], title: str, subtitle: str) -> str:
    """Bars start at 1 on a logarithmic scale, so that half the speed shows as plainly as twice."""
    least, most = min(*speeds.values(), 0.8), max(*speeds.values(), 1.25)

    def place(speed: float) -> float:
        return NAMES + FIGURES + log2(speed / least) / log2(most / least) * (WIDTH - NAMES - 2 * FIGURES)

    even, height = place(1), TOP + ROW * len(speeds) + 28
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>', label(10, 20, title), label(10, 38, subtitle)]
    for row, (name, speed) in enumerate(sorted(speeds.items(), key=lambda item: -item[1])):
        top, end = TOP + ROW * row, place(speed)
        colour, beside, anchor = (WIN, end + 5, "start") if speed >= 1 else (LOSS, end - 5, "end")
        parts += [
            label(NAMES, top + 11, name, "end"),
            f'<rect x="{min(even, end):.1f}" y="{top}" width="{abs(end - even):.1f}" height="13" fill="{colour}"/>',
            label(beside, top + 11, f"{speed:.2f}", anchor),
        ]
    parts += [
        f'<path d="M{even:.1f} {TOP - 4}V{height - 26}" stroke="{INK}"/>',
        label(even, height - 10, "as fast as the peer", "middle"),
    ]
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])
