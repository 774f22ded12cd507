"""Runs one recorded job as a worker would: the policy, the executor, and the hooks."""

import asyncio
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import Context, ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fairkiq.core.errors import Discard
from fairkiq.core.job import Job
from fairkiq.core.outcome import Claim, Outcome, Parcel
from fairkiq.worker import endings
from fairkiq.worker.deadlines import Deadlines
from fairkiq.worker.executor import Executor
from fairkiq.worker.failures import follow_up
from fairkiq.worker.threads import InThread
from fairkiq.worker.timeouts import Timeouts

if TYPE_CHECKING:
    from fairkiq.app import App

generation: ContextVar[int] = ContextVar("fairkiq.testing.generation", default=0)
"""0 in the test, 1 in a job that it enqueued, 2 in that job's child."""


class Ran(Struct):
    """The outcome is None if the policy denied it."""

    outcome: Outcome | None = None
    result: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None and not isinstance(self.error, Discard):
            raise self.error
        return self.result


class Runner:
    """It is the host of its runs, in the place of a worker."""

    def __init__(
        self,
        app: App,
        note: Callable[[Outcome], None],
        require: Callable[[str], None],
        vet: Callable[[], None],
    ) -> None:
        self._app = app
        self._configured = False
        self._require = require
        self._vet = vet
        self._note = note

    def job_of(self, parcel: Parcel) -> Job:
        """As the worker's middleware would see it."""
        run = self._executor().prepare(Claim(0, parcel.payload, parcel.lane))
        if run.spec and not parcel.remote:
            run.spec.signature.load(run.job.args, run.job.kwargs)
        run.job.delay, run.job.at = parcel.delay, parcel.at
        return run.job

    async def run(self, parcel: Parcel, parents: int, in_thread: InThread) -> Ran:
        if not self._configured:
            await in_thread(self._app.assume, "worker")
            self._vet()
            self._configured = True
        self._app.metrics.attach()
        if (queue := parcel.lane.queue) not in self._app.registry.queues:
            warnings.warn(
                f"No job has the queue {queue!r}, so a worker would run this {parcel.name} only "
                "if it is given that queue with -q.",
                stacklevel=1,
            )
        context = Context()  # nothing of the test's reaches the job, unless it was sent along
        context.run(generation.set, parents + 1)
        return await asyncio.create_task(self._run(parcel, in_thread), context=context)

    async def _run(self, parcel: Parcel, in_thread: InThread) -> Ran:
        app = self._app
        policy = app.policy if app.policy and app.policy.options.at != "enqueue" else None
        with app.policy.asker.lent_this_loop() if app.policy else nullcontext():
            if policy:
                screen = (
                    policy.ascreen if policy.asker.is_async else partial(in_thread, policy.screen)
                )
                if await screen([parcel]):
                    return Ran()

            executor = self._executor()
            run = executor.prepare(Claim(0, parcel.payload, parcel.lane))
            await executor.arun(run, in_thread)
            if run.error is None:
                outcome = endings.success(run)
            else:
                following = follow_up(app, in_thread, run, run.error)
                outcome = await asyncio.create_task(following, context=run.context)
        if policy:
            policy.counters.ran([outcome])
        return Ran(outcome, run.result, run.error)

    def _executor(self) -> Executor:
        return Executor(self._app, self, Timeouts(Deadlines(1)))

    def wants_stopped(self, claim: Claim) -> bool:
        return False

    def note(self, progress: Outcome) -> None:
        self._note(progress)

    def save(self, checkpoint: Outcome) -> Future[None]:
        self._require("checkpoint")
        saved: Future[None] = Future()
        saved.set_result(None)
        return saved
