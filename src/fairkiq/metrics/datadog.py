"""DogStatsD, under the names and tags of the sidekiq-datadog gem."""

import logging
import math
import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from time import monotonic
from typing import Any

from datadog.dogstatsd.base import DogStatsd

from fairkiq.job.definition import snake_case
from fairkiq.job.errors import StoreError
from fairkiq.job.util import checks
from fairkiq.metrics.meter import THREAD, Meter, PolicyNews, Readings, Series

GAUGES_EVERY = 10.0
# Counts are exact. Timings are sampled down to about this many in a flush, at a rate that the
# agent is told, since the client takes as long over one as a worker does over a small job.
TIMINGS = 250
TIMINGS_OF_EACH_SERIES = 5
MAX_TAG = 200
ENVIRONMENTS = ("APP_ENV", "RAILS_ENV", "RACK_ENV")
SKIPPABLE = ("host", "env", "service", "name", "queue", "status", "error")


class Datadog:
    def __init__(
        self,
        meter: Meter,
        service: str | None,
        prefix: str,
        tags: Sequence[str],
        skip_tags: Sequence[str],
        client: Any,
    ) -> None:
        if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.]*", prefix):
            checks.refuse("prefix", prefix, "a metric's name: ASCII letters, digits, _ and .")
        self._meter = meter
        self._prefix = prefix
        self._skipped = checks.each(checks.one_of(*SKIPPABLE))("skip_tags", skip_tags)
        self._client = client or DogStatsd(**_destination())
        self._owns_client = not client
        logging.getLogger("datadog.dogstatsd").addFilter(_once_a_minute)
        self._policy = PolicyNews(meter)
        self._gauges_due = 0.0
        self._tags_of = lru_cache(maxsize=4096)(self._tag)

        given = [_clean(tag) for tag in checks.each(checks.text)("tags", tags)]
        usual = {
            "host": os.environ.get("INSTRUMENTATION_HOSTNAME") or socket.gethostname(),
            "service": service,
        }
        if not os.environ.get("DD_ENV"):  # the client adds that one itself
            usual["env"] = next(filter(None, map(os.environ.get, ENVIRONMENTS)), None)
        for tag in given:
            usual.pop(tag.partition(":")[0], None)
        self._constant = given + self._written(usual)

    def export(self, readings: Readings) -> None:
        with self._client as client:  # as few datagrams as will hold them
            self._send_jobs(client, readings)
            for name, increase in self._policy.take().items():
                if increase:
                    client.increment(f"{self._prefix}.policy.{name}", increase, self._constant)
        if monotonic() >= self._gauges_due:
            self._gauges_due = monotonic() + GAUGES_EVERY
            with suppress(StoreError):  # the worker reports an outage
                self._send_gauges()

    def close(self) -> None:
        if self._owns_client:
            self._client.close_socket()

    def _send_jobs(self, client: Any, readings: Readings) -> None:
        job = f"{self._prefix}.job"
        for series, count in readings.enqueues.items():
            client.increment(f"{job}_enqueued", count, self._tags_of(series, False))
        total = sum(len(runs.lengths) for runs in readings.runs.values())
        for series, runs in readings.runs.items():
            tags, count = self._tags_of(series, True), len(runs.lengths)
            rate = min(1, float(f"{max(TIMINGS / total, TIMINGS_OF_EACH_SERIES / count):.2g}"))
            client.increment(job, count, tags)
            for name, times in ((f"{job}.time", runs.lengths), (f"{job}.queued_time", runs.waits)):
                for seconds in times:
                    client.timing(name, seconds * 1e6 // 1 / 1000, tags, rate)

    def _send_gauges(self) -> None:
        loads = self._meter.loads()
        with self._client as client:
            for queue, load in loads.items():
                tags = [*self._constant, _clean(f"queue:{queue}")]
                gauges = {"size": load.backlog, "latency": round(load.latency, 3)}
                for name, value in (gauges | {"paused": load.paused, "held": load.held}).items():
                    client.gauge(f"{self._prefix}.queue.{name}", value, tags)

    def _tag(self, series: Series, ran: bool) -> list[str]:
        error = series.error and (series.error.removesuffix("Error") or series.error)
        tags = {
            "name": "/".join(map(snake_case, series.name.split("::"))),
            "queue": series.queue,
            "status": ("error" if error else "ok") if ran else None,
            "error": error and snake_case(error),
        }
        return self._constant + self._written(tags | dict(series.tags))

    def _written(self, tags: dict[str, str | None]) -> list[str]:
        kept = ((name, value) for name, value in tags.items() if name not in self._skipped)
        return [_clean(f"{name}:{value}") for name, value in kept if value]


_last_complaint = -math.inf


def _once_a_minute(record: logging.LogRecord) -> bool:
    """The client would complain of a dead agent at every flush."""
    global _last_complaint
    if record.threadName != THREAD or record.levelno < logging.WARNING:
        return True
    if is_due := monotonic() > _last_complaint + 60:
        _last_complaint = monotonic()
    return is_due


def _clean(tag: str) -> str:
    """A comma, a pipe or a newline would corrupt the datagram."""
    return re.sub(r"[^\w:./-]", "_", tag.lower())[:MAX_TAG]


def _destination() -> dict[str, Any]:
    """The client finds the agent by Datadog's own variables, which come first."""
    host, port = os.environ.get("DATADOG_HOST"), os.environ.get("DATADOG_PORT") or "8125"
    if os.environ.get("DD_DOGSTATSD_URL") or os.environ.get("DD_AGENT_HOST") or not host:
        return {}
    return {
        "host": host,
        "port": checks.port("DATADOG_PORT", int(port) if port.isdecimal() else port),
    }
