"""Puts a job's function under its `timeout=`."""

import asyncio
import mmap
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from time import monotonic
from typing import Any

from fairkiq.job.context import current_run
from fairkiq.job.logger import log
from fairkiq.worker.run import Run

ROW = 2  # doubles: a deadline, 0 for none, and a claim's token


class Deadlines:
    """When each running job must have ended. The table can be memory that the supervisor shares,
    which then sees an overrun even while the job blocks the event loop or holds the GIL."""

    def __init__(self, slots: int, file: int = -1) -> None:
        """`file` is the descriptor of one with `size(slots)` bytes."""
        self.shared = file != -1
        self._table = memoryview(mmap.mmap(file, self.size(slots))).cast("d")
        self._free = list(range(0, len(self._table), ROW))

    @staticmethod
    def size(slots: int) -> int:
        return 2 * slots * ROW * 8  # twice, for the slots that are lent in place of stuck ones

    @contextmanager
    def watch(self, token: int, deadline: float) -> Iterator[None]:
        row = self._free.pop()
        self._table[row + 1] = token
        self._table[row] = deadline
        try:
            yield
        finally:
            self._table[row] = 0.0
            self._free.append(row)

    def overdue(self) -> set[int]:
        now, table = monotonic(), self._table
        rows = zip(table[::ROW], table[1::ROW], strict=True)
        return {int(token) for deadline, token in rows if 0 < deadline < now}


# Before a job counts as stuck: for a `def` job to notice, and for a cancelled one to unwind.
GRACE = 0.5
ASYNC_GRACE = 3.0


class WatchedExecutor(ThreadPoolExecutor):
    """As a loop's default, it lets a timed or tracked run know of its `asyncio.to_thread` calls."""

    def submit[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        call = super().submit(function, *args, **kwargs)
        if (calls := getattr(current_run.get(), "offloaded", None)) is not None:
            calls.add(call)
            call.add_done_callback(calls.discard)
        return call


class Timeouts:
    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._watched: dict[int, tuple[Run, int]] = {}
        self._stuck: set[int] = set()

    def around(self, run: Run, function: Callable[..., Any]) -> Callable[..., Any]:
        async def async_timed(*args: Any, **kwargs: Any) -> Any:
            run.offloaded = set()
            with self._watch(run, ASYNC_GRACE, _deadline(run)):
                try:
                    async with asyncio.timeout(run.options.timeout) as limit:
                        return await function(*args, **kwargs)
                except TimeoutError as error:
                    if not limit.expired():
                        raise
                    await run.outwait_threads()
                    raise run.timeout_error() from error.__cause__  # which shows where it was

        return async_timed if run.spec and run.spec.is_async else self.timed(run, function)

    def timed(self, run: Run, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._watch(run, GRACE, _deadline(run)):
                return function(*args, **kwargs)

        return call

    async def outwait_threads(self, run: Run) -> None:
        """Those that a cancelled run has left behind are still under its timeout."""
        deadline = getattr(run, "deadline", None)
        with self._watch(run, ASYNC_GRACE, deadline) if deadline else nullcontext():
            await run.outwait_threads()

    @contextmanager
    def _watch(self, run: Run, grace: float, deadline: float) -> Iterator[None]:
        token, run.deadline = run.claim.token, deadline
        self._watched[token] = run, threading.get_ident()
        try:
            with self._deadlines.watch(token, run.deadline + grace):
                yield
        finally:
            del self._watched[token]

    def stuck(self) -> int:
        """How many jobs run on past their timeout. It logs each once."""
        overdue = self._deadlines.overdue() if self._watched else set()
        for run, thread in filter(None, map(self._watched.get, overdue - self._stuck)):
            frame = None if thread == threading.get_ident() else sys._current_frames().get(thread)
            stack = "".join(traceback.format_stack(frame)).rstrip() if frame else ""
            log.error(
                "%s Job %s runs on.", run.timeout_error(), run.job.jid, extra={"stack": stack}
            )
        self._stuck = overdue
        return len(overdue)


def _deadline(run: Run) -> float:
    return monotonic() + (run.options.timeout or 0)
