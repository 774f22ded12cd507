"""Follows tracked jobs for their refs."""

import math
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgspec

from fairkiq.features.results.store import ResultStore
from fairkiq.job.definition import JobSpec
from fairkiq.job.errors import ConfigError, JobFailed, StoreUnavailable
from fairkiq.job.options import Duration
from fairkiq.job.status import ENDINGS, JobStatus, Record
from fairkiq.job.util import checks
from fairkiq.store.lazy import LazyStore

if TYPE_CHECKING:
    from concurrent.futures import Future

LONGEST_WAIT = (
    10.0  # then it reads the record again, since Redis may have evicted it, or a notification
)


class Tracker:
    def __init__(self, store: LazyStore, jobs: Mapping[str, JobSpec]) -> None:
        self._store = store
        self._jobs = jobs

    def status(self, jid: str) -> JobStatus:
        return self._store.feature(ResultStore).read(jid).status()

    async def astatus(self, jid: str) -> JobStatus:
        import asyncio  # slow to import, and loaded by now

        return await asyncio.to_thread(self.status, jid)

    def cancel(self, jid: str) -> bool:
        if (state := self._store.feature(ResultStore).cancel(jid)) == "unknown":
            raise _untracked(jid)
        return state == "cancelled"

    async def acancel(self, jid: str) -> bool:
        import asyncio

        return await asyncio.to_thread(self.cancel, jid)

    def result(self, jid: str, timeout: Duration | None) -> Any:
        wait = _Wait(self._store, jid, timeout)
        while True:
            with wait as ended:
                if record := wait.look():
                    return self._result_in(jid, record)
                time_left = wait.time_left()
                with suppress(TimeoutError):
                    ended.result(time_left)

    async def aresult(self, jid: str, timeout: Duration | None) -> Any:
        import asyncio

        wait = _Wait(self._store, jid, timeout)
        while True:
            with wait as ended:
                if record := await asyncio.to_thread(wait.look):
                    return self._result_in(jid, record)
                await asyncio.wait([asyncio.wrap_future(ended)], timeout=wait.time_left())

    def _result_in(self, jid: str, record: Record) -> Any:
        if record.state == "unknown":
            raise _untracked(jid)
        report = record.read_report()
        if record.state != "done" or report.error_class:
            raise JobFailed(jid, record.status())
        value = msgspec.json.decode(report.result or b"null")
        spec = self._jobs.get(report.job)
        return spec.signature.result.load(value) if spec else value


class _Wait:
    """Each round asks to be notified, looks at the record, and then sleeps until it is."""

    def __init__(self, store: LazyStore, jid: str, timeout: Duration | None) -> None:
        self._records = store.feature(ResultStore)
        self._jid = jid
        self._timeout = math.inf if timeout is None else checks.seconds("timeout", timeout)
        self._deadline = monotonic() + self._timeout
        self._state = ""

    def __enter__(self) -> Future[None]:
        self._ended = self._records.expect(self._jid)
        return self._ended

    def __exit__(self, *exception: object) -> None:
        self._ended.cancel()

    def look(self) -> Record | None:
        """The record, if there is nothing more to wait for."""
        try:
            record = self._records.watch(self._jid)
        except StoreUnavailable:
            if not self._state:
                raise
            return None  # a wait that has begun outlasts an outage
        self._state = record.state
        return record if record.state == "unknown" or record.state in ENDINGS else None

    def time_left(self) -> float:
        if (left := self._deadline - monotonic()) <= 0:
            raise TimeoutError(f"Job {self._jid} is still {self._state} after {self._timeout:g} s.")
        return min(left, LONGEST_WAIT)


def _untracked(jid: str) -> ConfigError:
    return ConfigError(
        f"There is no record of job {jid!r}. It needs @app.job(track=seconds), and is forgotten "
        "that long after it ends. A job that waits for a transaction's commit has none yet."
    )
