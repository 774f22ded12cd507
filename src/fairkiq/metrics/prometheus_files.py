"""For the Prometheus client's multiprocess mode, which reads only metrics of its own kinds."""

from functools import partial
from typing import Any

import prometheus_client

from fairkiq.metrics.meter import Meter, PolicyNews, Readings
from fairkiq.metrics.prometheus import (
    ENQUEUED,
    LENGTHS,
    RUNS,
    WAITS,
    Kind,
    labels_of,
    outcome_of,
    policy_counter,
)
from fairkiq.metrics.totals import BUCKETS


class SharedFiles:
    def __init__(self, meter: Meter) -> None:
        self._policy = PolicyNews(meter)
        self._kinds: dict[tuple[str, ...], Any] = {}

    def export(self, readings: Readings) -> None:
        for series, count in readings.enqueues.items():
            self._metric(ENQUEUED, labels_of(series)).inc(count)
        for series, runs in readings.runs.items():
            self._metric(RUNS, labels_of(series) | outcome_of(series)).inc(len(runs.lengths))
            for kind, times in ((LENGTHS, runs.lengths), (WAITS, runs.waits)):
                observe = self._metric(kind, labels_of(series)).observe
                for seconds in times:
                    observe(seconds)
        for name, count in self._policy.take().items():
            self._metric(policy_counter(name), {}).inc(count)

    def close(self) -> None:
        pass

    def _metric(self, kind: Kind, labels: dict[str, str]) -> Any:
        name, meaning, shape = kind
        if (key := (name, *labels)) not in self._kinds:
            make: Any = partial(prometheus_client.Histogram, buckets=BUCKETS)
            make = prometheus_client.Counter if shape == "counter" else make
            self._kinds[key] = make(name, meaning, list(labels), registry=None)
        return self._kinds[key].labels(**labels) if labels else self._kinds[key]
