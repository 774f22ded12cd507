"""Lets sync code run jobs. The loop is on another thread, and `def` code comes back to this one.

That way a job sees the test's database transaction, which belongs to the thread.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import closing
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

from fairkiq.job.util.platform import running_loop
from fairkiq.worker.threads import InThread


class LoopThread:
    """One loop for a whole block, as a worker has, since async resources bind to theirs."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def submit[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self._thread is None:
                self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
                self._thread = threading.Thread(target=self._run, name="fairkiq-loop", daemon=True)
                self._thread.start()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run[T](self, work: Callable[[InThread], Coroutine[Any, Any, T]]) -> T:
        if self._thread is threading.current_thread():  # an async job has made a plain enqueue
            with closing(LoopThread()) as another:
                return another.run(work)
        calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

        async def on_this_thread(function: Callable[..., T], *args: Any) -> T:
            done: Future[T] = Future()
            calls.put(partial(_fulfil, done, partial(copy_context().run, function, *args)))
            return await asyncio.wrap_future(done)

        # `def` code never runs on a thread that has a loop.
        ended = self.submit(work(run_on_a_thread if running_loop() else on_this_thread))
        ended.add_done_callback(lambda _: calls.put(None))
        try:
            while call := calls.get():
                call()
            return ended.result()
        finally:
            ended.cancel()  # the test may have been interrupted

    def close(self) -> None:
        if self._thread:
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join(timeout=5)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stop.wait())


async def run_on_a_thread[T](function: Callable[..., T], *args: Any) -> T:
    """A thread for each call, since jobs that run inline wait for each other."""
    done: Future[T] = Future()
    call = partial(copy_context().run, function, *args)
    threading.Thread(target=_fulfil, args=(done, call), name="fairkiq-loop", daemon=True).start()
    return await asyncio.wrap_future(done)


def _fulfil[T](future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
