"""Starts worker processes, beats for them, and replaces those that die. It runs no user code.

Each child has a socket to the supervisor. Signals' names go down it, one to a line; `Report`s
come up. When it closes, the child knows that the supervisor is gone.
"""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from fairkiq.backends.locate import open_backend
from fairkiq.backends.protocol import Backend, Profile
from fairkiq.worker.heartbeat import Heartbeat

log = logging.getLogger("fairkiq")

KILL_GRACE = 4.0  # after the timeout, so that 25 s fits in the 30 that platforms allow
MAX_RESTART_PAUSE = 10.0
# glibc gives each thread a heap of its own, and each heap keeps what it once needed.
CHILD_DEFAULTS = {"MALLOC_ARENA_MAX": "2"}
SIGNALS = ("TERM", "INT", "TSTP", "TTIN")


class Report(msgspec.Struct):
    url: str
    """Only the app knows its store, and the supervisor does not import the app."""
    profile: Profile
    metrics: list[msgspec.Raw] = []


Observer = Callable[[Backend, Report], object]


class _Child:
    def __init__(self, process: asyncio.subprocess.Process, writer: asyncio.StreamWriter) -> None:
        self.process = process
        self.writer = writer
        self.started = False
        self.quiet = False
        self.dismissed = False

    def send(self, name: str) -> None:
        if not self.writer.is_closing():
            self.writer.write(f"{name}\n".encode())

    def dismiss(self, timeout: float) -> None:
        self.dismissed = True
        self.send("TERM")
        asyncio.get_running_loop().call_later(timeout + KILL_GRACE, self._kill)

    def _kill(self) -> None:
        if self.process.returncode is None:
            log.error("Process %d has not stopped in time, and is killed.", self.process.pid)
            with suppress(ProcessLookupError):
                self.process.kill()


class Supervisor:
    """`command` starts a child, and gets the number of its socket as one more argument.

    A child that fails before any has ever started ends the run, since waiting will not mend a
    wrong setting. With `wait_for_reload`, the supervisor waits for `reload` instead.
    """

    def __init__(
        self,
        command: Sequence[str],
        processes: int,
        timeout: float,
        observer: Observer | None = None,
        wait_for_reload: bool = False,
    ) -> None:
        self._command = command
        self._processes = processes
        self._timeout = timeout
        self._observer = observer
        self._wait_for_reload = wait_for_reload
        self._children: set[_Child] = set()
        self._stores: dict[str, tuple[Backend, Heartbeat, asyncio.Task[None]]] = {}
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
        for backend, heartbeat, beating in self._stores.values():
            heartbeat.close()
            await beating
            backend.close()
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
            child.dismiss(self._timeout)
        self._changed.set()
        self._changed = asyncio.Event()

    async def _keep_one_running(self) -> None:
        pause = 0.0
        while not self._stopping:
            changed = self._changed
            child = await self._run_child()
            if child.started or child.dismissed:
                pause = 0.0
                continue
            if self._wait_for_reload:
                log.error("The worker did not start. Waiting for a file to change.")
                await changed.wait()
            elif not self._ever_started:
                self._status = 1
                self.signal("TERM")
            else:
                pause = min(MAX_RESTART_PAUSE, 2 * pause or 0.25)
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), pause)

    async def _run_child(self) -> _Child:
        changed = self._changed
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *self._command,
                str(theirs.fileno()),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env=CHILD_DEFAULTS | os.environ,
            )
        reader, writer = await asyncio.open_connection(sock=ours, limit=2**30)
        child = _Child(process, writer)
        self._children.add(child)
        if self._quiet:
            child.send("TSTP")
        if changed.is_set():
            child.dismiss(self._timeout)

        listening = asyncio.create_task(self._listen(child, reader))
        status = await process.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # what its jobs started must not overlap a rerun
        # Read its last words. The end of the socket may never come: a job may have forked.
        await asyncio.wait([listening], timeout=0.1)
        listening.cancel()
        writer.close()
        self._children.remove(child)

        if not child.dismissed and (child.started or status < 0):
            how = f"by signal {-status}" if status < 0 else f"with status {status}"
            log.log(
                logging.ERROR if status else logging.INFO, "Process %d ended %s.", process.pid, how
            )
        on_purpose = child.dismissed or (child.quiet and status == 0)
        for _, heartbeat, _ in self._stores.values():
            heartbeat.retire(process.pid, crashed=not on_purpose)
        return child

    async def _listen(self, child: _Child, reader: asyncio.StreamReader) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                report = msgspec.json.decode(await reader.readuntil(), type=Report)
                self._heartbeat_for(report.url).report(report.profile)
                if self._observer:
                    self._observer(self._stores[report.url][0], report)
                child.quiet = report.profile.state == "quiet"
                if report.profile.state != "starting":
                    child.started = self._ever_started = True

    def _heartbeat_for(self, url: str) -> Heartbeat:
        if url not in self._stores:
            backend = open_backend(url)
            heartbeat = Heartbeat(backend.leases(), self._remote_signal)
            self._stores[url] = backend, heartbeat, asyncio.create_task(heartbeat.run())
        return self._stores[url][1]

    def _remote_signal(self, name: str) -> None:
        if name != "INT":  # Sidekiq's API sends only the other three
            self.signal(name)
