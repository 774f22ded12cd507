"""Measures jobs. A layer only leaves a note; a thread adds the notes up and hands them on."""

import atexit
import os
import threading
import time
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

from msgspec import Struct, field

from fairkiq.client.on_commit import waiting_for_commit
from fairkiq.job.context import stopping
from fairkiq.job.errors import UnknownJob
from fairkiq.job.job import Job
from fairkiq.job.logger import log
from fairkiq.job.retry import Discard
from fairkiq.job.util.forks import PerProcess
from fairkiq.store.lazy import LazyStore
from fairkiq.store.protocol import QueueLoad

THREAD = "fairkiq-metrics"
INTERVAL = 0.5
LAST_FLUSH_WITHIN = 0.5

Tags = tuple[tuple[str, str], ...]


class Series(NamedTuple):
    name: str
    queue: str
    error: str | None
    """The class of what the job raised."""
    tags: Tags


class Runs(Struct):
    """In seconds. A payload that does not say when it was enqueued has no wait."""

    lengths: list[float] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)


class Readings(Struct):
    """What has happened since the last."""

    enqueues: Mapping[Series, int]
    runs: Mapping[Series, Runs]


class Exporter(Protocol):
    def export(self, readings: Readings) -> None:
        """Called twice a second, on the meter's thread."""

    def close(self) -> None:
        """It may be used again."""


def is_failure(error: BaseException) -> bool:
    """Not if the job ended itself, or was cut off by a shutdown or a cancel."""
    if isinstance(error, Exception):
        return not isinstance(error, Discard)
    return not stopping()


class _MeterState:
    """A forked child has no thread, and its parent reports what was noted so far."""

    def __init__(self) -> None:
        # Plain tuples in a deque: the cheapest thing that is exact across threads.
        self.enqueues: deque[tuple[Any, ...]] = deque()
        self.runs: deque[tuple[tuple[Any, ...], float, float | None]] = deque()
        self.flushing = threading.Lock()
        self.starting = threading.Lock()
        self.ticker: tuple[threading.Thread, threading.Event] | None = None


class Meter:
    def __init__(self, store: LazyStore) -> None:
        self._store = store
        self.exporters: list[Exporter] = []
        self.tag: Callable[[Job], Tags] | None = None
        self.tenant_tag = False
        self.policy_counts: Callable[[], dict[str, int]] = dict
        self.served: list[Collection[str]] = []
        """The queues of each worker in this process."""
        self._state = PerProcess(_MeterState).get
        self._failing: set[int] = set()
        _meters.add(self)

    def measure_enqueue(self, job: Job) -> Generator[None, Any]:
        if self._state().ticker is None:  # also for a job that is denied, which the policy counts
            self.start()
        if (yield).enqueued:
            series = (job.name, job.queue, None, self.tag(job) if self.tag else ())
            if (on_commit := waiting_for_commit.get()) and job.jid in on_commit.waiting:
                on_commit.waiting[job.jid] = partial(self._count_enqueue, series)
            else:
                self._count_enqueue(series)

    def _count_enqueue(self, series: tuple[Any, ...]) -> None:
        (state := self._state()).enqueues.append(series)
        if state.ticker is None:  # a fork has stopped it since
            self.start()

    def measure_run(self, job: Job) -> Iterator[None]:
        wait = job.enqueued_at and time.time() - job.enqueued_at
        started, error = time.perf_counter(), None
        try:
            yield
        except BaseException as raised:
            error = type(raised).__name__ if is_failure(raised) else None
            raise
        finally:
            series = (job.name, job.queue, error, self.tag(job) if self.tag else ())
            self._state().runs.append((series, time.perf_counter() - started, wait))

    def count_false_start(self, job: Job, error: BaseException) -> None:
        if self.exporters:
            name = "unknown" if isinstance(error, UnknownJob) else job.name  # it could be anything
            series = (name, job.queue, type(error).__name__, self.tag(job) if self.tag else ())
            wait = job.enqueued_at and time.time() - job.enqueued_at
            self._state().runs.append((series, 0.0, wait))

    def loads(self) -> dict[str, QueueLoad]:
        """Of the queues that this process serves."""
        queues = {queue for served in list(self.served) for queue in served}
        return self._store.get().queue_loads(queues) if queues else {}

    def start(self) -> None:
        with (state := self._state()).starting:
            if state.ticker is None:
                stop = threading.Event()
                thread = threading.Thread(target=self._tick, args=[stop], name=THREAD, daemon=True)
                thread.start()
                state.ticker = thread, stop

    def stop(self) -> None:
        """Hand on what is left, unless that takes long. The next measurement starts it again."""
        with (state := self._state()).starting:
            ticker, state.ticker = state.ticker, None
        if ticker:
            ticker[1].set()
            ticker[0].join(LAST_FLUSH_WITHIN)

    def _tick(self, stop: threading.Event) -> None:
        while not stop.wait(INTERVAL):
            self.flush()
        self.flush()
        for exporter in self.exporters:
            exporter.close()

    def flush(self) -> None:
        readings = self._read()
        with self._state().flushing:
            for exporter in self.exporters:
                try:
                    exporter.export(readings)
                    self._failing.discard(id(exporter))
                except Exception:
                    if id(exporter) not in self._failing:
                        log.exception("%s cannot export metrics.", type(exporter).__name__)
                    self._failing.add(id(exporter))

    def _read(self) -> Readings:
        runs: dict[tuple[Any, ...], Runs] = defaultdict(Runs)
        with (state := self._state()).flushing:
            enqueues = Counter(state.enqueues.popleft() for _ in range(len(state.enqueues)))
            for _ in range(len(state.runs)):
                series, length, wait = state.runs.popleft()
                times = runs[series]
                times.lengths.append(length)
                if wait is not None:
                    times.waits.append(wait if wait > 0 else 0.0)  # the producer's clock may lead
        return Readings(
            {Series(*series): count for series, count in enqueues.items()},
            {Series(*series): times for series, times in runs.items()},
        )


_meters: weakref.WeakSet[Meter] = weakref.WeakSet()


def _before_fork() -> None:
    """A web server that forks must have no thread, whose locks would stay held in the child."""
    for meter in list(_meters):
        if not meter.served:
            meter.stop()


@atexit.register
def _at_exit() -> None:
    for meter in list(_meters):
        meter.stop()


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(before=_before_fork)


class PolicyNews:
    """How far the policy's counters have risen since one exporter last asked."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._told = PerProcess(dict[str, int])  # a forked child counts from zero

    def take(self) -> dict[str, int]:
        told, counts = self._told.get(), self._meter.policy_counts()
        added = {name: count - told.get(name, 0) for name, count in counts.items()}
        told.update(counts)
        return added
