"""Between running jobs and the store: progress and checkpoints go out, and stops come in."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from fairkiq.job.outcome import Claim, Outcome


class JobSignals:
    """`check_checkpoints` raises if the store cannot keep one."""

    def __init__(self, wake: Callable[[], None], check_checkpoints: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._wake = wake
        self._check_checkpoints = check_checkpoints
        self._lock = threading.Lock()
        self._updates: dict[tuple[int, str], Outcome] = {}  # only a job's latest of each kind
        self._waiting: list[Future[None]] = []
        self._sent: list[Future[None]] = []
        self._closed = False
        self.stop_all = False
        self.cancelled: set[int] = set()
        self.void_through = 0
        """Claims up to this token were made under a lease that is gone."""

    def wants_stopped(self, claim: Claim) -> bool:
        return self.stop_all or claim.token in self.cancelled or claim.token <= self.void_through

    def note(self, progress: Outcome) -> None:
        with self._lock:  # it goes with the next round trip, of which there are a few a second
            self._updates[progress.claim.token, progress.move] = progress

    def save(self, checkpoint: Outcome) -> Future[None]:
        self._check_checkpoints()
        saved: Future[None] = Future()
        saved.set_running_or_notify_cancel()
        with self._lock:
            if self._closed:
                saved.set_result(None)
                return saved
            self._updates[checkpoint.claim.token, checkpoint.move] = checkpoint
            self._waiting.append(saved)
        with suppress(RuntimeError):  # the job has outlived its worker's loop
            self._loop.call_soon_threadsafe(self._wake)
        return saved

    def take(self) -> list[Outcome]:
        if not self._updates:
            return []
        with self._lock:
            updates, self._updates = self._updates, {}
            self._sent, self._waiting = self._waiting, []
        return list(updates.values())

    def confirm(self) -> None:
        """The store has all that was taken."""
        while self._sent:
            self._sent.pop().set_result(None)

    def close(self) -> None:
        with self._lock:
            self._closed = self.stop_all = True
            self._sent += self._waiting
            self._waiting = []
        self.confirm()
