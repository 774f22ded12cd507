"""Runs one job: decode it, look it up, set the scene, and go through the middleware."""

import inspect
from collections.abc import Callable
from contextlib import AsyncContextDecorator, ContextDecorator
from time import perf_counter
from typing import TYPE_CHECKING, Any

from fairkiq.core import crashes
from fairkiq.core.context import current_run, surrounding_tenant
from fairkiq.core.errors import ConfigError, UnknownJob
from fairkiq.core.hooks import call_within
from fairkiq.core.job import Job
from fairkiq.core.options import NO_OPTIONS
from fairkiq.core.outcome import Claim
from fairkiq.core.retry import attempt_of, retry_of
from fairkiq.core.text import show
from fairkiq.core.wire import PLAIN, Ours, epoch_seconds
from fairkiq.worker.run import Host, Run
from fairkiq.worker.threads import InThread
from fairkiq.worker.timeouts import Timeouts

if TYPE_CHECKING:
    from fairkiq.app import App


_MANAGERS = (ContextDecorator, AsyncContextDecorator)  # as @contextmanager makes


class Executor:
    """`run` and `arun` never raise. Call each in a fresh context, so that runs share nothing."""

    def __init__(self, app: App, host: Host, timeouts: Timeouts) -> None:
        self._host = host
        self._timeouts = timeouts
        self._app = app
        self._jobs = app.registry.jobs
        self._propagated = app.propagated
        self._read = app.wire.read
        self.async_layers, self._layers = app.worker_middleware.split()
        self._around_async_jobs = (*app.hooks.around_async_jobs, *self.async_layers)
        # With async layers, the hop to the thread sees to this.
        self._call_here = self._call
        if app.hooks.around_def_jobs:
            self._call_here = self._call_in_scopes

    def prepare(self, claim: Claim) -> Run:
        """Runs no user code. Raises BadPayload for what is no job."""
        run = Run()
        run.claim = claim
        run.host = self._host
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
            options.retry if envelope.retry is True else retry_of(envelope, options),
            1 if envelope.retry_count is None else attempt_of(envelope),
            epoch_seconds(envelope.enqueued_at),
        )
        if (ours := envelope.ours) is not PLAIN:
            if ours == Ours(None, ours.priority, ours.kwargs):  # which have had their effect
                envelope.ours = PLAIN
            else:
                run.job.tick, run.job.batch = ours.tick, ours.batch
        return run

    def run(self, run: Run) -> None:
        """A `def` job that has no async layers, all on this thread."""
        began = perf_counter()
        if function := self._set_scene(run):
            self._call_here(run, function)
        run.length = perf_counter() - began

    async def arun(self, run: Run, in_thread: InThread) -> None:
        """Any job. `in_thread(f, *args)` takes a `def` job to its thread, with the context."""
        if not (function := self._set_scene(run)):
            return
        job, is_def = run.job, run.spec and not run.spec.is_async
        async_layers = self.async_layers if is_def else self._around_async_jobs
        try:
            if not async_layers or await run.aenter(async_layers, job):
                if is_def:
                    await in_thread(self._call, run, function)
                else:
                    try:
                        if not self._layers or run.enter(self._layers, job):
                            run.result = result = await function(*job.args, **job.kwargs)
                            if result is not None:
                                _check_done(job, result)
                    except BaseException as error:
                        run.fail(error)
                    if self._layers:
                        run.leave()
        except BaseException as error:
            run.fail(error)
        if async_layers:
            await run.aleave()

    def _set_scene(self, run: Run) -> Callable[..., Any] | None:
        """Returns what to call, or None if the run has already failed."""
        job, spec = run.job, run.spec
        current_run.set(run)
        if job.tenant is not None:
            surrounding_tenant.set(job.tenant)
        try:
            if job.custom:
                self._propagated.restore(job.custom)
            if (ours := run.envelope.ours) is not PLAIN:
                if ours.overran:
                    run.started = True  # it did, in the process that was ended for it
                    raise run.timeout_error()
                if verdict := crashes.verdict(ours):
                    raise verdict
            if spec is None:
                raise UnknownJob(f"This worker has no job named {show(job.name)}.")
            if job.args and type(job.args[-1]) is dict:
                spec.signature.arrange(job.args, job.kwargs)
            spec.signature.load(job.args, job.kwargs)
            run.started = True
            function = spec.target
            if spec.is_class:
                make = self._timeouts.timed(run, function) if run.options.timeout else function
                job.instance = make()
                function = job.instance.perform
            return self._timeouts.around(run, function) if run.options.timeout else function
        except BaseException as error:
            run.fail(error)
            self._app.metrics.note_false_start(job, error)
            return None

    def _call_in_scopes(self, run: Run, function: Callable[..., Any]) -> None:
        try:
            call_within(self._app.hooks.around_def_jobs, self._call, run, function)
        except BaseException as error:
            run.fail(error)

    def _call(self, run: Run, function: Callable[..., Any]) -> None:
        job = run.job
        try:
            if not self._layers or run.enter(self._layers, job):
                run.result = result = function(*job.args, **job.kwargs)
                if result is not None:
                    _check_done(job, result)
        except BaseException as error:
            run.fail(error)
        if self._layers:
            run.leave()


def _check_done(job: Job, result: object) -> None:
    """A decorator can hide that calling a function does not run its body."""
    if inspect.iscoroutine(result):
        result.close()
        raise ConfigError(
            f"{job.name} returned a coroutine, so its work was not done. If a decorator wraps it, "
            "that decorator's wrapper must be `async def`, and await it."
        )
    lazy = getattr(result, "gen", None) if isinstance(result, _MANAGERS) else result
    if inspect.isgenerator(lazy) or inspect.isasyncgen(lazy):
        raise ConfigError(
            f"{job.name} returned a generator, so its work was not done. Remove the yield."
        )
