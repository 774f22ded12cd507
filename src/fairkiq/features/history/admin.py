"""What fairkiq's workers have run. Ruby's keep a history of their own."""

from collections import defaultdict
from datetime import UTC, datetime

from msgspec import Struct

from fairkiq.features.history.figures import ALL, MINUTE, PULSE, Figures, Period, period, total
from fairkiq.features.history.store import HistoryStore
from fairkiq.job.util import checks
from fairkiq.job.util.pages import COUNT, Page, page_at, span
from fairkiq.store.lazy import LazyStore

MAX_MINUTES = 1440
MAX_PULSES = 180


class JobHistory(Struct, frozen=True):
    job: str
    total: Period
    counts: list[int]
    """By the minute, oldest first."""


class HistoryAdmin:
    """The last period is still being filled."""

    def __init__(self, store: LazyStore) -> None:
        self._store = store

    def minutes(self, job: str | None = None, count: int = 60, width: int = 1) -> list[Period]:
        """Of one job, or of all together, `width` minutes to a period. A day is kept."""
        name = ALL if job is None else job
        return self._series(name, MINUTE, count, MAX_MINUTES, checks.count("width", width))

    def pulse(self, count: int = 60) -> list[Period]:
        """Of all jobs, in steps of five seconds. A quarter of an hour is kept."""
        return self._series(ALL, PULSE, count, MAX_PULSES)

    def jobs(
        self, cursor: str | None = None, count: int = COUNT, *, minutes: int = 60
    ) -> Page[JobHistory]:
        """Each job over the last minutes, the heaviest on the workers first."""
        slots = self._slots(MINUTE, minutes, MAX_MINUTES)
        by_job: dict[str, dict[int, Figures]] = defaultdict(dict)
        for slot in slots:
            for job, figures in self._store.feature(HistoryStore).minute(slot).items():
                by_job[job][slot] = figures

        def summary(job: str) -> JobHistory:
            counts = [by_job[job].get(slot, {}).get("n", 0) for slot in slots]
            sums = total(by_job[job].values())
            return JobHistory(job, period(_start(slots[0], MINUTE), sums), counts)

        names = sorted(by_job, key=lambda job: (-sum(f["ms"] for f in by_job[job].values()), job))
        return page_at(where := span(cursor, count), list(map(summary, names[where])), len(names))

    def _series(self, job: str, step: int, count: int, most: int, width: int = 1) -> list[Period]:
        slots = self._slots(step, count, most)
        series = self._store.feature(HistoryStore).series(job, step, slots)
        return [
            period(_start(slots[at], step), total(series[at : at + width]))
            for at in range(0, len(slots), width)
        ]

    def _slots(self, step: int, count: int, most: int) -> range:
        if checks.count("The number of periods", count) > most:
            checks.refuse("The number of periods", count, f"at most {most:,}")
        last = int(self._store.feature(HistoryStore).now() // step)
        return range(last - count + 1, last + 1)


def _start(slot: int, step: int) -> datetime:
    return datetime.fromtimestamp(slot * step, UTC)
