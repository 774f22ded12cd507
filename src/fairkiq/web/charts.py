"""The geometry of charts. Templates draw them as SVG, in a box of 100 by 100 that stretches."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import groupby

from msgspec import Struct

from fairkiq.admin import formats
from fairkiq.features.history.figures import Period


class Line(Struct):
    label: str
    tone: str
    path: str
    area: str
    latest: str


class Chart(Struct):
    title: str
    lines: list[Line]
    scale: list[str]
    """The values at the top, the middle and the bottom."""
    times: list[datetime]
    readings: list[tuple[datetime, str]]
    """What to say of each point."""


def of_periods(periods: Sequence[Period], step: int, with_waits: bool = True) -> list[Chart]:
    """The last period is left out, since it is not full and would look like a drop."""
    periods = periods[:-1]
    times = [period.start for period in periods]
    runs = {"Jobs": [period.count / step for period in periods]}
    failures = {"Failures": [period.failures / step for period in periods]}
    lengths = {"Run p95": [p.p95 for p in periods], "Run p50": [p.p50 for p in periods]}
    waits = {"Wait p95": [period.wait_p95 for period in periods]}

    def rate(value: float) -> str:
        return f"{formats.compact(round(value, 3))}/s"

    return [
        _chart("Throughput", times, runs, ["accent"], rate),
        _chart("Failures", times, failures, ["bad"], rate),
        *([_chart("Latency", times, waits, ["warn"], formats.duration)] if with_waits else []),
        _chart("Run time", times, lengths, ["good", "muted"], formats.duration),
    ]


def sparkline(values: Sequence[float]) -> str:
    return _path(_points(values, max(values, default=0) or 1))


def _chart(
    title: str,
    times: list[datetime],
    series: Mapping[str, Sequence[float | None]],
    tones: list[str],
    show: Callable[[float], str],
) -> Chart:
    top = _round_up(max((value or 0 for values in series.values() for value in values), default=0))
    lines = []
    for (label, values), tone in zip(series.items(), tones, strict=True):
        runs = _points(values, top)
        area = "".join(f"{_path([run])}V100H{run[0][0]:.2f}Z" for run in runs)
        latest = "-" if not values or values[-1] is None else show(values[-1])
        lines.append(Line(label, tone, _path(runs), area, latest))
    readings = [
        (time, ", ".join(f"{k} {show(v)}" for k, vs in series.items() if (v := vs[at]) is not None))
        for at, time in enumerate(times)
    ]
    return Chart(title, lines, [show(top), show(top / 2), "0"], times[:1] + times[-1:], readings)


def _points(values: Sequence[float | None], top: float) -> list[list[tuple[float, float]]]:
    """Unbroken runs of them."""
    width = max(1, len(values) - 1)
    points = [
        None if v is None else (100 * at / width, 100 - 100 * v / top)
        for at, v in enumerate(values)
    ]
    return [list(filter(None, run)) for has_value, run in groupby(points, bool) if has_value]


def _path(runs: list[list[tuple[float, float]]]) -> str:
    # "h0" makes a lone point a dot.
    return "".join("M" + "L".join(f"{x:.2f} {y:.2f}" for x, y in run) + "h0" for run in runs)


def _round_up(value: float) -> float:
    if value <= 0:
        return 1.0
    power = 10.0 ** math.floor(math.log10(value))
    return next(
        step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= value * (1 - 1e-9)
    )
