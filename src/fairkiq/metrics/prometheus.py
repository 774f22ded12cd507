"""Totals and queue loads, as Prometheus reads them."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import prometheus_client
from prometheus_client import Metric
from prometheus_client.registry import Collector

from fairkiq.job.errors import StoreError
from fairkiq.job.logger import log
from fairkiq.job.util.forks import PerProcess
from fairkiq.metrics.meter import Meter, Series
from fairkiq.metrics.totals import BUCKETS, Histogram, Increase, MetricTotals, Summing
from fairkiq.store.protocol import QueueLoad

STORE_TIMEOUT = 3.0  # Prometheus gives a scrape 10 s
BOUNDS = [*map(str, map(float, BUCKETS)), "+Inf"]
Kind = tuple[str, str, str]
ENQUEUED = ("fairkiq_jobs_enqueued", "Jobs that were stored.", "counter")
RUNS = ("fairkiq_jobs", "Attempts that have ended.", "counter")
LENGTHS = ("fairkiq_job_duration_seconds", "How long attempts ran.", "histogram")
WAITS = ("fairkiq_job_wait_seconds", "How long they had waited.", "histogram")
GAUGES = {
    "backlog": ("backlog", "Jobs that wait for a worker. Paused, held and future ones do not."),
    "latency": ("latency_seconds", "How long the oldest job of the backlog has waited."),
    "paused": ("paused_jobs", "Jobs that wait behind a pause."),
    "held": ("held_jobs", "Jobs that the tenant policy holds."),
}


class Scrape(Collector):
    """`prepare` is called before each, and `loads` asks the store."""

    def __init__(
        self,
        loads: Callable[[], Mapping[str, QueueLoad]],
        prepare: Callable[[], object] = lambda: None,
    ) -> None:
        self._loads = loads
        self._prepare = prepare
        self._totals = MetricTotals()
        self._lock = threading.Lock()
        self._asking: Future[Mapping[str, QueueLoad]] | None = None

    def add(self, increase: Increase) -> None:
        with self._lock:
            self._totals.add(increase)

    def describe(self) -> list[Metric]:
        return list(self._of_jobs())  # or registering would ask the store

    def collect(self) -> list[Metric]:
        self._prepare()
        with self._lock:
            of_jobs = list(self._of_jobs())
        return [*of_jobs, *self._of_queues()]

    def _of_jobs(self) -> Iterator[Metric]:
        totals = self._totals
        enqueued, runs = Metric(*ENQUEUED), Metric(*RUNS)
        for series, count in totals.enqueues.items():
            enqueued.add_sample(f"{enqueued.name}_total", labels_of(series), count)
        for series, count in totals.runs.items():
            runs.add_sample(f"{runs.name}_total", labels_of(series) | outcome_of(series), count)
        yield from (enqueued, runs)
        yield _histograms(LENGTHS, totals.lengths)
        yield _histograms(WAITS, totals.waits)
        for name, count in totals.policy.items():
            counter = Metric(*policy_counter(name))
            counter.add_sample(f"{counter.name}_total", {}, count)
            yield counter

    def _ask_the_store(self) -> Future[Mapping[str, QueueLoad]]:
        """On a thread, so that a store which hangs cannot take the counters with it."""
        with self._lock:
            if self._asking is None or self._asking.done():
                thread = ThreadPoolExecutor(1, "fairkiq-scrape")
                self._asking = thread.submit(self._loads)
                thread.shutdown(wait=False)
            return self._asking

    def _of_queues(self) -> Iterator[Metric]:
        try:
            loads, is_up = self._ask_the_store().result(STORE_TIMEOUT), 1
        except (StoreError, TimeoutError) as error:
            log.warning("The queues cannot be measured. %s", str(error) or "The store is slow.")
            # No figure at all, since a zero would scale the fleet down.
            loads, is_up = {}, 0
        if loads or not is_up:
            up = Metric("fairkiq_store_up", "Whether the store answered this scrape.", "gauge")
            up.add_sample(up.name, {}, is_up)
            yield up
        for attribute, (name, meaning) in GAUGES.items():
            gauge = Metric(f"fairkiq_queue_{name}", meaning, "gauge")
            for queue, load in sorted(loads.items()):
                gauge.add_sample(gauge.name, {"queue": queue}, getattr(load, attribute))
            yield gauge


def register(meter: Meter, registry: Any) -> Summing:
    # A forked child starts from zero, since its parent reports what came before.
    scrape = PerProcess(lambda: Scrape(meter.loads, prepare=meter.flush)).get

    class OfThisProcess(Collector):
        def describe(self) -> list[Metric]:
            return scrape().describe()

        def collect(self) -> list[Metric]:
            return scrape().collect()

    (registry or prometheus_client.REGISTRY).register(OfThisProcess())
    return Summing(meter, lambda increase: scrape().add(increase))


def policy_counter(name: str) -> Kind:
    return f"fairkiq_policy_{name}", "A tenant policy counter.", "counter"


def outcome_of(series: Series) -> dict[str, str]:
    return {"status": "error", "error": series.error} if series.error else {"status": "ok"}


def labels_of(series: Series) -> dict[str, str]:
    return {"name": series.name, "queue": series.queue, **dict(series.tags)}  # `job` is taken


def _histograms(kind: Kind, histograms: Mapping[Series, Histogram]) -> Metric:
    metric, name = Metric(*kind), kind[0]
    for series, histogram in histograms.items():
        labels = labels_of(series)
        for bound, count in zip(BOUNDS, histogram.at_most, strict=True):
            metric.add_sample(f"{name}_bucket", labels | {"le": bound}, count)
        metric.add_sample(f"{name}_count", labels, histogram.at_most[-1])
        metric.add_sample(f"{name}_sum", labels, histogram.seconds)
    return metric
