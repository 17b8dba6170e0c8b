#!/usr/bin/env python3
"""Draws the speed-ups of the loops through the command, from the JSON of `everything.py`, as an SVG."""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path

# Each colour has a contrast of over 3.5 with both a white page and a nearly black one.
INK, COLOURS = "#767f8b", {"forward": "#2f81f7", "grad": "#c9690e"}
LEGEND = {"forward": "forward", "grad": "gradient"}
TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]
# In pixels.
WIDTH, LEFT, RIGHT, TOP, BOTTOM, BAR, BAND = 680, 96, 44, 56, 28, 11, 32


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<path d="M{x:.0f} {y:.0f}h{width:.0f}v{height}H{x:.0f}z" fill="{colour}"/>'


def draw(ratios: dict[str, dict[str, float]]) -> str:
    """`ratios` holds each loop's by mode. The axis is logarithmic, and a bar starts at the peer's speed."""
    every = [ratio for modes in ratios.values() for ratio in modes.values()]
    least, most, bottom = min(1, *every), max(2, *every), TOP + BAND * len(ratios)

    def x_of(ratio: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * math.log(ratio / least) / math.log(most / least)

    title = f"Speed-up over the best peer: {statistics.geometric_mean(every):.1f}x in geometric mean"
    parts = [f"<title>{title}</title>", text(LEFT, 18, title, ' font-size="15" font-weight="bold"')]
    for position, (mode, colour) in enumerate(COLOURS.items()):
        x = LEFT + 90 * position
        parts += [box(x, 32, BAR, BAR, colour), text(x + BAR + 5, 42, LEGEND[mode])]
    for tick in (tick for tick in TICKS if least <= tick <= most):
        opacity = 1 if tick == 1 else 0.3
        parts += [f'<path d="M{x_of(tick):.0f}.5 {TOP - 4}V{bottom}" stroke="{INK}" opacity="{opacity}"/>',
                  text(x_of(tick), bottom + 16, f"{tick}x", ' text-anchor="middle"')]
    by_mean = sorted(ratios, key=lambda loop: -statistics.geometric_mean(ratios[loop].values()))
    for band, loop in enumerate(by_mean):
        top = TOP + BAND * band
        parts.append(text(LEFT - 10, top + BAR + 5, loop, ' text-anchor="end"'))
        for position, (mode, ratio) in enumerate(ratios[loop].items()):
            y, end = top + (BAR + 1) * position, max(x_of(ratio), x_of(1))
            parts += [box(x_of(1), y, x_of(ratio) - x_of(1), BAR, COLOURS[mode]),
                      text(end + 4, y + BAR - 1, f"{ratio:.1f}", ' font-size="11"')]
    size = f'width="{WIDTH}" viewBox="0 0 {WIDTH} {bottom + BOTTOM}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    arguments = parser.parse_args()
    loops = json.loads(arguments.json.read_text()).get("loops")
    if not loops or loops["problems"]:
        sys.exit(f"{arguments.json}: the suite `loops` is missing, or a part of it has failed")
    ratios: dict[str, dict[str, float]] = {}
    for row in loops["rows"]:
        if (row["interface"], row["measure"]) == ("command", "run"):
            loop, mode = row["name"].split()
            ratios.setdefault(loop, {})[mode] = row["ratio"]
    arguments.svg.write_text(draw(ratios))


if __name__ == "__main__":
    main()
