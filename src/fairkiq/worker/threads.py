"""Long-lived threads for `def` code, which wake the event loop once for a whole batch."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

from fairkiq.job.hooks import Scope, call_within

InThread = Callable[..., Awaitable[Any]]
"""`await in_thread(function, *args)` runs `def` code off the loop, with the context."""
_Task = tuple[Context, Callable[[Any], object], Callable[[Any], object], Any]


class Threads:
    """There is always a thread for each task, so none waits behind another.

    They are daemons, since a job that is stuck must not keep its process from ending.
    """

    def __init__(self) -> None:
        self._tasks: deque[_Task] = deque()
        self._wake_ups: SimpleQueue[bool] = SimpleQueue()
        self._waking = False
        self._ended: deque[_Task] = deque()
        self._threads: list[threading.Thread] = []
        self._busy = 0
        self._collecting = False

    def __enter__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def submit[T](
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
        self._tasks.append((context, function, then, item))
        if not self._waking:
            self._wake_one()

    async def call[T](self, function: Callable[..., T], *args: Any) -> T:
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

    def __exit__(self, *exception: object) -> None:
        for _ in self._threads:
            self._wake_ups.put(False)
        if not self._busy:
            for thread in self._threads:
                thread.join()

    def _wake_one(self) -> None:
        """One at a time. A thread that is awake runs tiny jobs faster than others can wake."""
        self._waking = True
        self._wake_ups.put(True)

    def _work(self) -> None:
        while self._wake_ups.get():
            self._waking = False
            self._run_tasks()
            self._report()

    def _run_tasks(self) -> None:
        tasks, ended = self._tasks, self._ended
        while tasks:
            try:
                task = tasks.popleft()
            except IndexError:  # another thread was quicker
                return
            # This task may be long, so nothing must wait for it: neither those behind it, nor
            # the report of those before it.
            if not tasks:
                self._report()
            elif not self._waking:
                self._wake_one()
            task[0].run(task[1], task[3])
            ended.append(task)

    def _report(self) -> None:
        if self._ended and not self._collecting:
            self._collecting = True
            with suppress(RuntimeError):  # the job has outlived its worker's loop
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        self._collecting = False
        while self._ended:
            _, _, then, item = self._ended.popleft()
            self._busy -= 1
            then(item)
