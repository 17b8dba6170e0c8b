"""Prints what `everything.py` has found: the rows from worst to best, their means, and what is missing."""

import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from harness import Row

# A row whose figure is more than this many times its best peer's is marked.
TOLERATED = 1.25


@dataclass
class Outcome:
    """That of one suite. A problem says what was wrong, or what could not run and why."""

    suite: str
    rows: list[Row] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    seconds: float = 0.0


def is_marked(row: Row) -> bool:
    return row.ratio * TOLERATED < 1


def figure(row: Row, value: float) -> str:
    if row.measure == "memory":
        return f"{value:.0f} MiB"
    value, unit = (1e3 * value, "us") if value < 1 else (value, "ms")
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def print_table(heading: list[str], lines: list[list[str]], right_aligned: set[str]) -> None:
    widths = [max(map(len, column)) for column in zip(heading, *lines, strict=True)]
    for cells in [heading, *lines]:
        print("  ".join(cell.rjust(width) if title in right_aligned else cell.ljust(width)
                        for cell, width, title in zip(cells, widths, heading, strict=True)).rstrip())
    print()


def print_report(outcomes: list[Outcome]) -> None:
    found = [(outcome.suite, row) for outcome in outcomes for row in outcome.rows]
    print_table(["", "ratio", "suite", "row", "through", "measure", "RLX", "peer", "best peer"],
                [["!" * is_marked(row), f"{row.ratio:.2f}x", suite, row.name, row.interface, row.measure,
                  figure(row, row.rlx), figure(row, row.peers[row.best_peer]), row.best_peer]
                 for suite, row in sorted(found, key=lambda pair: pair[1].ratio)],
                {"ratio", "RLX", "peer"})

    groups: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for suite, row in found:
        groups[suite, row.interface, row.measure].append(row)
    print_table(["suite", "through", "measure", "rows", "marked", "geomean", "worst"],
                [[*group, str(len(rows)), str(sum(map(is_marked, rows))),
                  f"{statistics.geometric_mean(row.ratio for row in rows):.2f}x",
                  f"{min(row.ratio for row in rows):.2f}x"] for group, rows in groups.items()],
                {"rows", "marked", "geomean", "worst"})

    print(f"{len(found)} rows, checked and timed in {sum(outcome.seconds for outcome in outcomes):.0f} s. "
          "A ratio is the best peer's figure over RLX's.")
    print(f"{sum(is_marked(row) for _, row in found)} take over {TOLERATED} times the peer's, "
          "and are marked with !")
    for outcome in outcomes:
        for problem in outcome.problems:
            print(f"FAILED {outcome.suite}: {problem}")


def as_json(outcomes: list[Outcome]) -> dict[str, Any]:
    return {outcome.suite: {
        "rows": [asdict(row) | {"ratio": row.ratio, "best_peer": row.best_peer} for row in outcome.rows],
        "problems": outcome.problems,
        "seconds": outcome.seconds,
    } for outcome in outcomes}
