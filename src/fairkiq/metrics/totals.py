"""Readings as sums that can be added together, so that several processes can report as one."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from operator import add

from msgspec import Struct, field

from fairkiq.metrics.meter import Meter, PolicyNews, Readings, Series

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 900, 3600)


class Histogram(Struct, array_like=True):
    at_most: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    """How many took no longer than each of BUCKETS, and last, how many there were."""
    seconds: float = 0.0

    def add(self, other: Histogram) -> None:
        self.at_most = list(map(add, self.at_most, other.at_most))
        self.seconds += other.seconds


class Increase(Struct):
    """What one process has to add."""

    enqueues: list[tuple[Series, int]]
    runs: list[tuple[Series, Histogram, Histogram]]
    policy: dict[str, int]


class MetricTotals:
    def __init__(self) -> None:
        self.enqueues: Counter[Series] = Counter()
        self.runs: Counter[Series] = Counter()
        self.policy: Counter[str] = Counter()
        # These two leave the error out, or each kind would multiply their many lines.
        self.lengths: dict[Series, Histogram] = {}
        self.waits: dict[Series, Histogram] = {}

    def add(self, increase: Increase) -> None:
        self.enqueues.update(dict(increase.enqueues))
        self.policy.update(increase.policy)
        for series, lengths, waits in increase.runs:
            self.runs[series] += lengths.at_most[-1]
            any_outcome = series._replace(error=None)
            self.lengths.setdefault(any_outcome, Histogram()).add(lengths)
            self.waits.setdefault(any_outcome, Histogram()).add(waits)


class Summing:
    """An exporter that hands each increase to a function."""

    def __init__(self, meter: Meter, deliver: Callable[[Increase], object]) -> None:
        self._policy = PolicyNews(meter)
        self._deliver = deliver

    def export(self, readings: Readings) -> None:
        runs = [
            (series, _histogram(runs.lengths), _histogram(runs.waits))
            for series, runs in readings.runs.items()
        ]
        policy = self._policy.take()
        if runs or readings.enqueues or policy:
            self._deliver(Increase(list(readings.enqueues.items()), runs, policy))

    def close(self) -> None:
        pass


def _histogram(times: Sequence[float]) -> Histogram:
    times = sorted(times)
    return Histogram([*(bisect_right(times, bound) for bound in BUCKETS), len(times)], sum(times))
