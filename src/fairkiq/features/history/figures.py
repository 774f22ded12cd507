"""Runs as figures that can be added up: counts, and how many fell in each band of time.

Each band is about a fifth longer than the last, so a percentile is right to within 10%.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import accumulate

from msgspec import Struct

Figures = dict[str, int]
"""`n` runs, `f` failures, `ms` in all; `r<band>` for lengths and `w<band>` for waits."""

ALL = ""  # as a job's name
MINUTE, PULSE = 60, 5  # the two steps that are kept, in seconds
USAGE_WINDOW = 2 * MINUTE
_SHORTEST = 1e-5
_BANDS_A_DOUBLING = 4


class Period(Struct, frozen=True):
    """The times are in seconds, and None if nothing ran."""

    start: datetime
    count: int
    failures: int
    busy: float
    """Worker time, in all."""
    p50: float | None
    p95: float | None
    p99: float | None
    wait_p95: float | None
    """From enqueue to start, by a sample. It is kept only for all jobs together."""


def bands(prefix: str, times: Sequence[float]) -> Figures:
    ordered, figures, first = sorted(times), Figures(), 0
    while first < len(ordered):
        band = math.ceil(_BANDS_A_DOUBLING * math.log2(max(1, ordered[first] / _SHORTEST)))
        after = max(first + 1, bisect_right(ordered, _top_of(band), first))
        name = f"{prefix}{band}"
        figures[name], first = figures.get(name, 0) + after - first, after
    return figures


def total(parts: Iterable[Figures]) -> Figures:
    figures: Counter[str] = Counter()
    for part in parts:
        figures.update(part)
    return figures


def period(start: datetime, figures: Figures) -> Period:
    counts = (figures.get("n", 0), figures.get("f", 0), figures.get("ms", 0) / 1000)
    lengths = _percentiles(figures, "r", 0.5, 0.95, 0.99)
    return Period(start, *counts, *lengths, *_percentiles(figures, "w", 0.95))


def _percentiles(figures: Figures, prefix: str, *shares: float) -> list[float | None]:
    counts = sorted((int(name[1:]), n) for name, n in figures.items() if name[0] == prefix)
    running = list(accumulate(n for _, n in counts))
    return [
        _top_of(counts[bisect_left(running, share * running[-1])][0] - 0.5) if counts else None
        for share in shares
    ]


def _top_of(band: float) -> float:
    return float(_SHORTEST * 2 ** (band / _BANDS_A_DOUBLING))
