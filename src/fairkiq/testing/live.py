"""A real store and a real worker, for one test."""

import asyncio
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Self, Unpack

from fairkiq.admin.store import AdminStore
from fairkiq.job.job import Job
from fairkiq.store.redis.store import RedisStore
from fairkiq.testing.modes import standing_in
from fairkiq.worker.loops import LoopThread

if TYPE_CHECKING:
    from fairkiq.app import App
    from fairkiq.worker.settings import WorkerOptions
    from fairkiq.worker.worker import Worker


def live(app: App, **options: Unpack[WorkerOptions]) -> Live:
    """An empty embedded store and a worker with these options, for a `with` block.

    In `async with`, the worker runs on the test's own loop.
    """
    return Live(app, {"timeout": 1, **options})


class Live:
    def __init__(self, app: App, options: WorkerOptions) -> None:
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
        """A job that has come due, or is to be released, is not in its lane at once."""
        worker = self._worker
        before = await worker.idle()
        if self._admin_store.has_jobs_on_the_way(worker.queues) or worker.has_busy_services:
            return False
        return await worker.idle() == before

    async def __aenter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._store())
            await self._start()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        with self._stack:
            await self._stop()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._store())
            loop = stack.enter_context(closing(LoopThread()))
            loop.submit(self._start()).result()
            stack.callback(lambda: loop.submit(self._stop()).result())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @contextmanager
    def _store(self) -> Iterator[None]:
        async def note(job: Job, error: BaseException) -> None:
            self.errors.append((job, error))

        namespace = self._app.store.namespace  # which other processes add to the URL
        query = f"?namespace={namespace}" if namespace else ""
        with (
            tempfile.TemporaryDirectory(prefix="fairkiq-", ignore_cleanup_errors=True) as folder,
            closing(RedisStore(f"embedded://{folder}{query}")) as opened,
            standing_in(self._app, opened),
        ):
            self.url, self._admin_store = opened.url, opened.feature(AdminStore)
            self._app.hooks.add("error", note)
            try:
                yield
            finally:
                self._app.hooks["error"].remove(note)

    async def _start(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.current_thread()
        self._worker: Worker = await self._app.worker(**self._options).__aenter__()

    async def _stop(self) -> None:
        try:
            await self._worker.__aexit__()
        finally:
            self._app.store.shut_out(self._worker.signals)
