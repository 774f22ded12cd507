"""Starts worker processes, beats for them, and replaces those that die. It runs no user code."""

import asyncio
import logging
import math
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from fairkiq.job.logger import log
from fairkiq.store.lazy import open_store
from fairkiq.store.protocol import Store
from fairkiq.worker.heartbeat import Heartbeat
from fairkiq.worker.process import ChildProcess, WorkerReport

MAX_RESTART_PAUSE = 10.0
WEDGED_AFTER = 3  # leases
SIGNALS = ("TERM", "INT", "TSTP", "TTIN")


Observer = Callable[[Store, WorkerReport], object]


class Supervisor:
    """`command` starts a child with this many `slots`.

    A child that fails before any has ever started ends the run, since waiting will not mend a
    wrong setting. With `wait_for_reload`, the supervisor waits for `reload` instead.
    """

    def __init__(
        self,
        command: Sequence[str],
        processes: int,
        slots: int,
        timeout: float,
        wait_for_reload: bool = False,
    ) -> None:
        self._command = command
        self._processes = processes
        self._slots = slots
        self._timeout = timeout
        self.observers: list[Observer] = []
        self._wait_for_reload = wait_for_reload
        self._children: set[ChildProcess] = set()
        self._stores: dict[str, tuple[Store, Heartbeat, asyncio.Task[None]]] = {}
        self._ever_started = False
        self._quiet = False
        self._stopping = False
        self._changed = asyncio.Event()
        self._status = 0

    async def run(self) -> int:
        """Returns the exit status."""
        loop = asyncio.get_running_loop()
        for name in SIGNALS:
            loop.add_signal_handler(signal.Signals[f"SIG{name}"], self.signal, name)
        await asyncio.gather(*(self._keep_one_running() for _ in range(self._processes)))
        for opened, heartbeat, beating in self._stores.values():
            heartbeat.close()
            await beating
            opened.close()
        return self._status

    def signal(self, name: str) -> None:
        if name in ("TERM", "INT") and not self._stopping:
            self._stopping = True
            self.reload()
        elif name in ("TSTP", "TTIN"):
            self._quiet |= name == "TSTP"
            for child in self._children:
                child.send(name)

    def reload(self) -> None:
        """Replace every child, gracefully."""
        for child in self._children:
            child.dismiss()
        self._changed.set()
        self._changed = asyncio.Event()

    # These two may be called on any thread.

    def why_not_live(self) -> str | None:
        """Only what a restart would mend. That is neither a long job nor a store that is away."""
        now = time.monotonic()
        answering_since = self._store_answers_since()
        for child in list(self._children):
            if child.process is None or not child.started or child.dismissed:
                continue
            timeout = WEDGED_AFTER * child.process.config.lease
            if now - child.heard_at > timeout:
                return "A process has not turned its event loop for three leases."
            if now - max(child.process.claimed_at, answering_since) > timeout:
                return "A process has not asked for jobs for three leases."
        return None

    def why_not_ready(self) -> str | None:
        if self._stopping or not any(
            child.started and not child.quiet for child in list(self._children)
        ):
            return "No process is taking jobs."
        if self._store_answers_since() == math.inf:
            return "The store does not answer."
        return self.why_not_live()

    def _store_answers_since(self) -> float:
        beats = [heartbeat for _, heartbeat, _ in list(self._stores.values())]
        return max((heartbeat.answered_since for heartbeat in beats), default=math.inf)

    async def _keep_one_running(self) -> None:
        """A child that is leaving can overlap its successor, but never are there three."""
        pause = 0.0
        lives: set[asyncio.Task[None]] = set()
        while not self._stopping:
            changed = self._changed
            child = await ChildProcess(self._timeout).start(self._command, self._slots)
            self._children.add(child)
            if self._quiet:
                child.send("TSTP")
            if changed.is_set():
                child.dismiss()
            lives.add(asyncio.create_task(self._see_out(child)))
            await child.leaving.wait()
            if len(lives := {life for life in lives if not life.done()}) > 1:
                _, lives = await asyncio.wait(lives, return_when=asyncio.FIRST_COMPLETED)

            if child.started or child.dismissed:
                pause = 0.0
            elif self._wait_for_reload:
                log.error("The worker did not start. Waiting for a file to change.")
                await changed.wait()
            elif not self._ever_started:
                self._status = 1
                self.signal("TERM")
            else:
                pause = min(MAX_RESTART_PAUSE, 2 * pause or 0.25)
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), pause)
        await asyncio.gather(*lives)

    async def _see_out(self, child: ChildProcess) -> None:
        try:
            status = await child.wait(self._hear)
        finally:
            self._children.remove(child)
            child.leaving.set()
        on_purpose = child.dismissed or (child.quiet and status == 0)
        if not on_purpose and (child.started or status < 0):
            how = f"by signal {-status}" if status < 0 else f"with status {status}"
            log.log(
                logging.ERROR if status else logging.INFO, "Process %d ended %s.", child.pid, how
            )
        for _, heartbeat, _ in self._stores.values():
            heartbeat.retire(child.pid, not on_purpose, child.overran)

    def _hear(self, report: WorkerReport) -> None:
        self._heartbeat_for(report.url).report(report.process)
        self._ever_started |= report.process.state != "starting"
        for observer in self.observers:
            observer(self._stores[report.url][0], report)

    def _heartbeat_for(self, url: str) -> Heartbeat:
        if url not in self._stores:
            opened = open_store(url)
            heartbeat = Heartbeat(opened.leases(), self._remote_signal)
            self._stores[url] = opened, heartbeat, asyncio.create_task(heartbeat.run())
        return self._stores[url][1]

    def _remote_signal(self, name: str) -> None:
        if name != "INT":  # Sidekiq's API sends only the other three
            self.signal(name)
