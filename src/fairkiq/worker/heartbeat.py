"""Keeps leases alive from outside the loops that run jobs, so a busy worker never looks dead."""

import asyncio
import math
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

from fairkiq.job.errors import BadPayload, StoreError
from fairkiq.job.logger import log
from fairkiq.job.payload import RawFields
from fairkiq.store.protocol import Leases, ProcessInfo, Store

BEATS_A_LEASE = 10
MAX_PAUSE = 10.0  # Sidekiq and Faktory forget a process after 60 s
RETRY_PAUSE = 0.25
UNSERVED_EVERY = 3  # leases


class Heartbeat:
    def __init__(self, leases: Leases, on_signal: Callable[[str], object]) -> None:
        self._leases = leases
        self._on_signal = on_signal
        self._processes: dict[int, ProcessInfo] = {}
        self._heard_at: dict[int, float] = {}
        self._retired: list[tuple[str, bool, Collection[int]]] = []
        self._news = asyncio.Event()
        self._closing = False
        self.answered_since = math.inf
        """Since when the store has answered every beat."""
        self._next_check: float | None = None

    def report(self, process: ProcessInfo) -> None:
        known = self._processes.get(process.pid)
        if not known or (known.identity, known.state) != (process.identity, process.state):
            self._news.set()
        self._processes[process.pid] = process
        self._heard_at[process.pid] = time.monotonic()

    def retire(self, pid: int, crashed: bool, overran: Collection[int] = ()) -> None:
        """The process has ended: put back its jobs now."""
        self._heard_at.pop(pid, None)
        if process := self._processes.pop(pid, None):
            self._retired.append((process.identity, crashed, overran))
            self._news.set()

    def close(self) -> None:
        """Make `run` return, after one more try for the retired."""
        self._closing = True
        self._news.set()

    async def run(self) -> None:
        while True:
            self._news.clear()
            last = self._closing
            try:
                pause = await self._beat()
            except StoreError as error:
                log.debug("Heartbeat: %s", error)  # the workers report an outage
                pause, self.answered_since = RETRY_PAUSE, math.inf
            except Exception:
                log.exception("The heartbeat failed, and will try again.")
                pause = 1.0
            if last:
                if self._retired:
                    log.warning(
                        "The store is away. Unfinished jobs go back when the lease expires."
                    )
                await self._leases.close()
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), pause)

    async def _beat(self) -> float | None:
        """Returns how long to wait for the next."""
        while self._retired:
            await self._leases.release(*self._retired[0])
            del self._retired[0]
        if self._closing or not (processes := list(self._processes.values())):
            return None
        for signal in await self._leases.beat(processes):
            self._on_signal(signal)
        self.answered_since = min(self.answered_since, time.monotonic())
        lease = processes[0].config.lease
        for process in processes:
            await self._warn_if_blocked(process, lease)
        await self._warn_of_unserved(lease)
        return min(lease / BEATS_A_LEASE, MAX_PAUSE)

    async def _warn_if_blocked(self, process: ProcessInfo, lease: float) -> None:
        silence = time.monotonic() - self._heard_at.get(process.pid, float("inf"))
        if silence > max(1.0, lease / 4) and process.state != "starting":
            del self._heard_at[process.pid]  # so this is said once
            jobs = sorted(map(_describe, await self._leases.running(process.identity)))
            log.warning(
                "Process %d has not turned its event loop for %.0f s. An async job is blocking, "
                "or a job holds the GIL.%s",
                process.pid,
                silence,
                f" Running: {', '.join(jobs[:20])}" if jobs else "",
            )

    async def _warn_of_unserved(self, lease: float) -> None:
        now = time.monotonic()
        if self._next_check is None:
            self._next_check = now + lease / 2  # the rest of the fleet may be starting too
        elif now >= self._next_check:
            self._next_check = now + lease * UNSERVED_EVERY
            if queues := await self._leases.unserved():
                log.warning(
                    "Jobs are waiting on queues that no worker serves: %s", ", ".join(queues)
                )


def _describe(payload: bytes) -> str:
    try:
        fields = RawFields(payload)
        return f"{fields.get('wrapped') or fields.get('class')} {fields.get('jid')}"
    except BadPayload:
        return "an unreadable payload"


@asynccontextmanager
async def heartbeat_thread(
    opened: Store, on_signal: Callable[[str], object]
) -> AsyncIterator[Callable[[ProcessInfo], object]]:
    """For a worker that has no supervisor. Gives the function to report to."""
    home = asyncio.get_running_loop()
    heartbeat = Heartbeat(opened.leases(), lambda name: home.call_soon_threadsafe(on_signal, name))
    loop = asyncio.new_event_loop()
    ended: Future[None] = Future()

    def beat() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(heartbeat.run())
        ended.set_result(None)

    thread = threading.Thread(target=beat, name="fairkiq-heartbeat", daemon=True)
    thread.start()
    try:
        yield lambda process: loop.call_soon_threadsafe(heartbeat.report, process)
    finally:
        loop.call_soon_threadsafe(heartbeat.retire, os.getpid(), False)
        loop.call_soon_threadsafe(heartbeat.close)
        await asyncio.shield(asyncio.wrap_future(ended))
        thread.join()
