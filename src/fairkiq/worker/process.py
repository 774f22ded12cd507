"""One worker process, as its supervisor holds it.

It has a socket to the supervisor. Signals' names go down it, one to a line; `Report`s come up.
When it closes, the process knows that the supervisor is gone.
"""

import asyncio
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

import msgspec

from fairkiq.job.logger import log
from fairkiq.store.protocol import ProcessInfo
from fairkiq.worker.timeouts import Deadlines

KILL_GRACE = 4.0  # after the timeout, so that 25 s fits in the 30 that platforms allow
WATCH_EVERY = 0.25
# glibc gives each thread a heap of its own, and each heap keeps what it once needed.
DEFAULTS = {"MALLOC_ARENA_MAX": "2"}


class WorkerReport(msgspec.Struct):
    url: str
    """Only the app knows its store, and the supervisor does not import the app."""
    process: ProcessInfo
    metrics: list[msgspec.Raw] = []


class ChildProcess:
    """`command` gets two more arguments: the descriptors of its socket and of its deadlines."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self.started = False
        self.quiet = False
        self.dismissed = False
        self.process: ProcessInfo | None = None
        self.heard_at = 0.0
        self.overran: set[int] = set()
        self.leaving = asyncio.Event()
        """It has ended, or takes no more jobs and wants a successor."""

    async def start(self, command: Sequence[str], slots: int) -> Self:
        ours, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as table:
            table.truncate(Deadlines.size(slots))
            self._deadlines = Deadlines(slots, table.fileno())
            files = [theirs.fileno(), table.fileno()]
            self._process = await asyncio.create_subprocess_exec(
                *command,
                *map(str, files),
                pass_fds=files,
                start_new_session=True,
                env=DEFAULTS | os.environ,
            )
        self.pid = self._process.pid
        self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=2**30)
        return self

    def send(self, name: str) -> None:
        if not self._writer.is_closing():
            self._writer.write(f"{name}\n".encode())

    def dismiss(self) -> None:
        self.dismissed = True
        self.send("TERM")
        asyncio.get_running_loop().call_later(self._timeout + KILL_GRACE, self._kill)

    async def wait(self, on_report: Callable[[WorkerReport], object]) -> int:
        """Until it has ended, and all that it started. Returns its status."""
        listening = asyncio.create_task(self._listen(on_report))
        watching = asyncio.create_task(self._watch())
        status = await self._process.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)  # what its jobs started must not overlap a rerun
        watching.cancel()
        self.overran |= self._deadlines.overdue()
        # Read its last words. The end of the socket may never come: a job may have forked.
        await asyncio.wait([listening], timeout=0.1)
        listening.cancel()
        self._writer.close()
        return status

    async def _listen(self, on_report: Callable[[WorkerReport], object]) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                report = msgspec.json.decode(await self._reader.readuntil(), type=WorkerReport)
                self.process, self.heard_at = report.process, time.monotonic()
                self.quiet = report.process.state == "quiet"
                self.started |= report.process.state != "starting"
                on_report(report)
                if report.process.retiring:
                    self.leaving.set()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_EVERY)
            self.overran |= self._deadlines.overdue()
            if self.overran and not self.dismissed:
                log.error("Process %d has a job past its timeout, and is replaced.", self.pid)
                self.dismiss()
                self.leaving.set()

    def _kill(self) -> None:
        if self._process.returncode is None:
            log.error("Process %d has not stopped in time, and is killed.", self.pid)
            with suppress(ProcessLookupError):
                self._process.kill()
