"""Runs one job: decode it, look it up, set the scene, and go through the middleware."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fairkiq.core import crashes
from fairkiq.core.context import running_job, surrounding_tenant
from fairkiq.core.errors import ConfigError, UnknownJob
from fairkiq.core.job import Job
from fairkiq.core.middleware import Passage
from fairkiq.core.options import NO_OPTIONS, Options
from fairkiq.core.outcome import Claim
from fairkiq.core.registry import JobSpec
from fairkiq.core.retry import attempt_of, retry_of
from fairkiq.core.text import show
from fairkiq.core.wire import Envelope, epoch_seconds
from fairkiq.worker.threads import InThread

if TYPE_CHECKING:
    from fairkiq.app import App


class Run(Passage):
    """One attempt at a job. When it is over, `error` says how it went."""

    __slots__ = ("claim", "envelope", "job", "options", "spec", "started")
    claim: Claim
    envelope: Envelope
    job: Job
    options: Options
    spec: JobSpec | None
    started: bool


class Executor:
    """`run` and `arun` never raise. Call each in a fresh context, so that runs share nothing."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._jobs = app.registry.jobs
        self._propagated = app.propagated
        self._read = app.wire.read
        self.async_layers, self._layers = app.worker_middleware.split()

    def prepare(self, claim: Claim) -> Run:
        """Runs no user code. Raises BadPayload for what is no job."""
        run = Run()
        run.claim = claim
        run.started = False
        run.envelope = envelope = self._read(claim.payload)
        run.spec = spec = self._jobs.get(envelope.name)
        run.options = options = spec.options if spec else NO_OPTIONS
        lane = claim.lane
        run.job = Job(
            self._app,
            envelope.jid,
            spec.name if spec else envelope.name,
            lane.queue,
            lane.priority,
            lane.tenant,
            envelope.args,
            envelope.kwargs,
            envelope.custom,
            retry_of(envelope, options),
            attempt_of(envelope),
            epoch_seconds(envelope.enqueued_at),
        )
        return run

    def run(self, run: Run) -> None:
        """A `def` job that has no async layers, all on this thread."""
        if function := self._set_scene(run):
            self._call(run, function)

    async def arun(self, run: Run, in_thread: InThread) -> None:
        """Any job. `in_thread(f, *args)` takes a `def` job to its thread, with the context."""
        if not (function := self._set_scene(run)):
            return
        job = run.job
        try:
            if not self.async_layers or await run.aenter(self.async_layers, job):
                if run.spec and not run.spec.is_async:
                    await in_thread(self._call, run, function)
                else:
                    try:
                        if run.enter(self._layers, job):
                            run.result = await function(*job.args, **job.kwargs)
                    except BaseException as error:
                        run.fail(error)
                    run.leave()
        except BaseException as error:
            run.fail(error)
        if self.async_layers:
            await run.aleave()

    def _set_scene(self, run: Run) -> Callable[..., Any] | None:
        """Returns what to call, or None if the run has already failed."""
        job, spec = run.job, run.spec
        running_job.set(job)
        if job.tenant is not None:
            surrounding_tenant.set(job.tenant)
        try:
            if job.custom:
                self._propagated.restore(job.custom)
            if run.envelope.ours.crashes and (verdict := crashes.verdict(run.envelope.ours)):
                raise verdict
            if spec is None:
                raise UnknownJob(f"This worker has no job named {show(job.name)}.")
            if job.args and type(job.args[-1]) is dict:
                spec.signature.arrange(job.args, job.kwargs)
            spec.signature.load(job.args, job.kwargs)
            run.started = True
            if not spec.is_class:
                return spec.target
            job.instance = spec.target()
            perform: Callable[..., Any] = job.instance.perform
            return perform
        except BaseException as error:
            run.fail(error)
            self._app.metrics.meter.count_false_start(job, error)
            return None

    def _call(self, run: Run, function: Callable[..., Any]) -> None:
        job = run.job
        try:
            if run.enter(self._layers, job):
                run.result = result = function(*job.args, **job.kwargs)
                if result is not None and inspect.iscoroutine(result):
                    result.close()
                    raise ConfigError(
                        f"{job.name} returned a coroutine, so its work was not done. If a "
                        "decorator wraps it, that decorator's wrapper must be `async def`."
                    )
        except BaseException as error:
            run.fail(error)
        run.leave()
