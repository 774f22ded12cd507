"""Long-lived threads for `def` code, which wake the event loop once for a whole batch."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from fairkiq.core.hooks import Scope, call_within

T = TypeVar("T")
InThread = Callable[..., Awaitable[Any]]
"""`await in_thread(function, *args)` runs `def` code off the loop, with the context."""
_Task = tuple[Context, Callable[[Any], object], Callable[[Any], object], Any]


class Threads:
    """There is always a thread for each task, so none waits behind another.

    They are daemons, since a job that is stuck must not keep its process from ending.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[_Task | None] = SimpleQueue()
        self._ended: deque[_Task] = deque()
        self._threads: list[threading.Thread] = []
        self._busy = 0
        self._collecting = False

    def submit(
        self,
        context: Context,
        function: Callable[[T], object],
        then: Callable[[T], object],
        item: T,
    ) -> None:
        """Call `function(item)`, which must not raise, on a thread; then `then(item)` here."""
        self._busy += 1
        if self._busy > len(self._threads):
            name = f"fairkiq-slot-{len(self._threads) + 1}"
            self._threads.append(threading.Thread(target=self._work, name=name, daemon=True))
            self._threads[-1].start()
        self._queue.put((context, function, then, item))

    async def call(self, function: Callable[..., T], *args: Any) -> T:
        results: list[T] = []
        errors: list[BaseException] = []

        def attempt(_: object) -> None:
            try:
                results.append(function(*args))
            except BaseException as error:
                errors.append(error)

        ended = asyncio.Event()
        self.submit(copy_context(), attempt, asyncio.Event.set, ended)
        await ended.wait()
        if errors:
            raise errors[0]
        return results[0]

    def within(self, scopes: Sequence[Scope]) -> InThread:
        """A `call` for the app's own code."""
        return partial(self.call, call_within, scopes)

    def close(self) -> None:
        for _ in self._threads:
            self._queue.put(None)
        if not self._busy:
            for thread in self._threads:
                thread.join()

    def _work(self) -> None:
        queue, ended = self._queue, self._ended
        while task := queue.get():
            # Whoever empties the queue reports, and does so first: its own task may be long.
            if ended and queue.empty():
                self._report()
            task[0].run(task[1], task[3])
            ended.append(task)
            del task  # an idle thread must not keep a job's arguments alive
            if queue.empty():
                self._report()

    def _report(self) -> None:
        if not self._collecting:
            self._collecting = True
            with suppress(RuntimeError):  # the job has outlived its worker's loop
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        self._collecting = False
        while self._ended:
            _, _, then, item = self._ended.popleft()
            self._busy -= 1
            then(item)
