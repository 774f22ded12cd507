"""Runs one recorded job as a worker would: the policy, the executor, and the hooks."""

import asyncio
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

from msgspec import Struct

from fairkiq.app import App
from fairkiq.job.job import Job
from fairkiq.job.outcome import Claim, EncodedJob, Outcome
from fairkiq.job.retry import Discard
from fairkiq.worker.executor import Executor
from fairkiq.worker.outcomes import handle_failure, success
from fairkiq.worker.threads import InThread
from fairkiq.worker.timeouts import Deadlines, Timeouts

generation: ContextVar[int] = ContextVar("fairkiq.testing.generation", default=0)
"""0 in the test, 1 in a job that it enqueued, 2 in that job's child."""


class RunResult(Struct):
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
        check_supported: Callable[[], None],
    ) -> None:
        self._app = app
        self._configured = False
        self._require = require
        self._check_supported = check_supported
        self._note = note

    def job_of(self, encoded: EncodedJob) -> Job:
        """As the worker's middleware would see it."""
        run = self._executor().decode(Claim(0, encoded.payload, encoded.lane))
        if run.spec and not encoded.remote:
            run.spec.signature.load(run.job.args, run.job.kwargs)
        run.job.delay, run.job.at = encoded.delay, encoded.at
        return run.job

    async def run(self, encoded: EncodedJob, parents: int, in_thread: InThread) -> RunResult:
        if not self._configured:
            await in_thread(self._app.configure_role, "worker")
            self._check_supported()
            self._configured = True
        self._app.metrics.attach()
        if (queue := encoded.lane.queue) not in self._app.catalog.queues:
            warnings.warn(
                f"No job has the queue {queue!r}, so a worker would run this {encoded.name} only "
                "if it is given that queue with -q.",
                stacklevel=1,
            )
        context = Context()  # nothing of the test's reaches the job, unless it was sent along
        context.run(generation.set, parents + 1)
        return await asyncio.create_task(self._run(encoded, in_thread), context=context)

    async def _run(self, encoded: EncodedJob, in_thread: InThread) -> RunResult:
        app = self._app
        policy = app.policy if app.policy and app.policy.options.at != "enqueue" else None
        with ExitStack() as stack:
            for function in app.cached_functions:
                stack.enter_context(function.caller.lent_this_loop())
            if policy:
                screen = (
                    policy.ascreen if policy.caller.is_async else partial(in_thread, policy.screen)
                )
                if await screen([encoded]):
                    return RunResult()

            executor = self._executor()
            run = executor.decode(Claim(0, encoded.payload, encoded.lane))
            await executor.arun(run, in_thread)
            if run.error is None:
                outcome = success(run)
            else:
                following = handle_failure(
                    run, run.error, app.hooks, in_thread, app.catalog.serializer.tenant_key, True
                )
                outcome = await asyncio.create_task(following, context=run.context)
        if policy:
            policy.counters.ran([outcome])
        return RunResult(outcome, run.result, run.error)

    def _executor(self) -> Executor:
        executor = Executor(self._app.catalog, self._app.worker_middleware, self._app.hooks)
        return executor.start(self, Timeouts(Deadlines(1)))

    def wants_stopped(self, claim: Claim) -> bool:
        return False

    def note(self, progress: Outcome) -> None:
        self._note(progress)

    def save(self, checkpoint: Outcome) -> Future[None]:
        self._require("checkpoint")
        saved: Future[None] = Future()
        saved.set_result(None)
        return saved
