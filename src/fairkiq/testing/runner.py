"""Runs one recorded job as a worker would: the policy, the executor, and the hooks."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import Context, ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from fairkiq.core.errors import Discard
from fairkiq.core.job import Job
from fairkiq.core.outcome import Claim, Outcome, Parcel
from fairkiq.policy.asker import running_loop
from fairkiq.worker.executor import Executor
from fairkiq.worker.failures import follow_up
from fairkiq.worker.threads import InThread

if TYPE_CHECKING:
    from fairkiq.app import App

T = TypeVar("T")

_depth: ContextVar[int] = ContextVar("fairkiq.testing.depth", default=0)


class Runner:
    def __init__(self, app: "App") -> None:
        self._app = app
        self._configured = False
        self.depth = _depth.get
        """How many runs the caller is inside."""

    def job_of(self, parcel: Parcel) -> Job:
        """As the worker's middleware would see it."""
        run = Executor(self._app).prepare(Claim(0, parcel.payload, parcel.lane))
        if run.spec and not parcel.remote:
            run.spec.signature.load(run.job.args, run.job.kwargs)
        run.job.delay, run.job.at = parcel.delay, parcel.at
        return run.job

    async def run(self, parcel: Parcel, in_thread: InThread) -> tuple[bool, Any]:
        """Whether the policy let it run, and its result. It raises what the job raises."""
        if not self._configured:
            await in_thread(self._app.assume, "worker")
            self._configured = True
        self._app.metrics.attach()
        context = Context()  # nothing of the test's reaches the job, unless it was sent along
        context.run(_depth.set, _depth.get() + 1)
        ran, result, error = await asyncio.create_task(
            self._run(parcel, in_thread), context=context
        )
        if error and not isinstance(error, Discard):
            raise error
        return ran, result

    async def _run(
        self, parcel: Parcel, in_thread: InThread
    ) -> tuple[bool, Any, BaseException | None]:
        app = self._app
        policy = app.policy if app.policy and app.policy.options.at != "enqueue" else None
        with app.policy.asker.lent_this_loop() if app.policy else nullcontext():
            if policy:
                screen = (
                    policy.ascreen if policy.asker.is_async else partial(in_thread, policy.screen)
                )
                if await screen([parcel]):
                    return False, None, None

            executor = Executor(app)
            run = executor.prepare(Claim(0, parcel.payload, parcel.lane))
            await executor.arun(run, in_thread)
            outcome = Outcome(run.claim)
            if run.error:
                following = follow_up(app, in_thread, run, run.error)
                outcome = await asyncio.create_task(following, context=run.context)
        if policy:
            policy.counters.ran([outcome])
        return True, run.result, run.error


async def run_on_a_thread(function: Callable[..., T], *args: Any) -> T:
    """A thread for each call, since jobs that run inline wait for each other."""
    done: Future[T] = Future()
    call = partial(copy_context().run, function, *args)
    threading.Thread(target=fulfil, args=(done, call), name="fairkiq-testing").start()
    return await asyncio.wrap_future(done)


def run_here(work: Callable[[InThread], Coroutine[Any, Any, T]]) -> T:
    """Run `work` from sync code. The loop goes on another thread, and `def` code on this one.

    That way a job sees the test's database transaction, which belongs to the thread.
    """
    calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    async def on_this_thread(function: Callable[..., T], *args: Any) -> T:
        done: Future[T] = Future()
        calls.put(partial(fulfil, done, partial(copy_context().run, function, *args)))
        return await asyncio.wrap_future(done)

    in_thread = run_on_a_thread if running_loop() else on_this_thread  # never `def` code on a loop
    ended: Future[T] = Future()
    ended.add_done_callback(lambda _: calls.put(None))
    loop = partial(copy_context().run, asyncio.run, work(in_thread))
    thread = threading.Thread(
        target=fulfil, args=(ended, loop), name="fairkiq-testing", daemon=True
    )
    thread.start()
    while call := calls.get():
        call()
    thread.join()
    return ended.result()


def fulfil(future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
