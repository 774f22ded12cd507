"""A real store and a real worker, for one test."""

import asyncio
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Self, Unpack

from fairkiq.backends.redis.backend import RedisBackend
from fairkiq.core.job import Job
from fairkiq.testing.modes import standing_in
from fairkiq.testing.runner import fulfil

if TYPE_CHECKING:
    from fairkiq.app import App
    from fairkiq.worker.settings import WorkerOptions
    from fairkiq.worker.worker import Worker


def live(app: "App", **options: "Unpack[WorkerOptions]") -> "Live":
    """An empty embedded store and a worker with these options, for a `with` block.

    In `async with`, the worker runs on the test's own loop.
    """
    return Live(app, {"timeout": 1, **options})


class Live:
    def __init__(self, app: "App", options: "WorkerOptions") -> None:
        self._app = app
        self._options = options
        self.url = ""
        """For other processes to join in."""
        self.errors: list[tuple[Job, BaseException]] = []
        """Each failed attempt so far."""

    def drain(self, timeout: float = 10) -> None:
        """Wait until no job is running and none can start. Those not yet due stay as they are."""
        if self._thread == threading.current_thread():
            raise RuntimeError("That would block the worker's loop. Write `await jobs.adrain()`.")
        self._idle(timeout).result()

    async def adrain(self, timeout: float = 10) -> None:
        await asyncio.wrap_future(self._idle(timeout))

    def _idle(self, timeout: float) -> Future[None]:
        async def wait() -> None:
            try:
                async with asyncio.timeout(timeout):
                    while not await self._is_drained():
                        await asyncio.sleep(0.005)
            except TimeoutError:
                raise AssertionError(f"Jobs are still running after {timeout:g} s.") from None

        return asyncio.run_coroutine_threadsafe(wait(), self._loop)

    async def _is_drained(self) -> bool:
        """A job that has come due is not in its lane at once."""
        before = await self._worker.idle()
        return not self._controls.has_due_jobs() and await self._worker.idle() == before

    async def __aenter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._store())
            await self._start().__aenter__()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        with self._stack:
            await self._worker.__aexit__()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._store())
            stack.enter_context(self._worker_thread())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @contextmanager
    def _store(self) -> Iterator[None]:
        async def note(job: Job, error: BaseException) -> None:
            self.errors.append((job, error))

        with (
            tempfile.TemporaryDirectory(prefix="fairkiq-", ignore_cleanup_errors=True) as folder,
            closing(RedisBackend(f"embedded://{folder}")) as backend,
            standing_in(self._app, backend),
        ):
            self.url, self._controls = backend.url, backend.controls
            self._app.hooks.add("error", note)
            try:
                yield
            finally:
                self._app.hooks["error"].remove(note)

    def _start(self) -> "Worker":
        self._loop, self._thread = asyncio.get_running_loop(), threading.current_thread()
        self._worker = self._app.worker(**self._options)
        return self._worker

    @contextmanager
    def _worker_thread(self) -> Iterator[None]:
        started, stop = threading.Event(), asyncio.Event()

        async def work() -> None:
            async with self._start():
                started.set()
                await stop.wait()

        ended: Future[None] = Future()
        ended.add_done_callback(lambda _: started.set())
        run = (ended, lambda: asyncio.run(work()))
        threading.Thread(target=fulfil, args=run, name="fairkiq-testing", daemon=True).start()
        started.wait()
        if ended.done():
            ended.result()
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(stop.set)
            ended.result()
