"""Runs one job: decode it, restore its context, load its arguments, and call it in middleware."""

import inspect
from collections.abc import Callable
from contextlib import AsyncContextDecorator, ContextDecorator
from time import perf_counter
from typing import Any, Self

from fairkiq.job import crashes
from fairkiq.job.catalog import Catalog
from fairkiq.job.context import current_run, surrounding_tenant
from fairkiq.job.definition import JobSpec
from fairkiq.job.errors import ConfigError, UnknownJob
from fairkiq.job.hooks import Hooks, call_within
from fairkiq.job.job import Job
from fairkiq.job.middleware import Chain
from fairkiq.job.options import NO_OPTIONS
from fairkiq.job.outcome import Claim
from fairkiq.job.payload import PLAIN, Meta, epoch_seconds
from fairkiq.job.retry import attempt_of, retry_of
from fairkiq.job.util.text import show
from fairkiq.worker.run import Host, Run
from fairkiq.worker.threads import InThread
from fairkiq.worker.timeouts import Timeouts

_MANAGERS = (ContextDecorator, AsyncContextDecorator)  # as @contextmanager makes


class Executor:
    """`run` and `arun` never raise. Call each in a fresh context, so that runs share nothing."""

    def __init__(self, catalog: Catalog, middleware: Chain, hooks: Hooks) -> None:
        self.catalog = catalog
        self.hooks = hooks
        self._middleware = middleware
        self._app = catalog.app
        self._jobs = catalog.jobs
        self._read = catalog.serializer.read

    def start(self, host: Host, timeouts: Timeouts) -> Self:
        """The middleware is read now, once everything has had the chance to add to it."""
        self._host = host
        self._timeouts = timeouts
        self.async_layers, self._layers = self._middleware.split()
        self._around_async_jobs = (*self.hooks.around_async_jobs, *self.async_layers)
        # With async layers, the hop to the thread sees to this.
        self._call_here = self._call_in_scopes if self.hooks.around_def_jobs else self._call
        return self

    def decode(self, claim: Claim) -> Run:
        """Runs no user code. Raises BadPayload for what is no job."""
        run = Run()
        run.claim = claim
        run.host = self._host
        run.started = False
        run.decoded = decoded = self._read(claim.payload, claim.stub)
        run.spec = spec = self._jobs.get(decoded.name)
        run.options = options = spec.options if spec else NO_OPTIONS
        lane = claim.lane
        run.job = Job(
            self._app,
            decoded.jid,
            spec.name if spec else decoded.name,
            lane.queue,
            lane.priority,
            lane.tenant,
            decoded.args,
            decoded.kwargs,
            decoded.custom,
            options.retry if decoded.retry is True else retry_of(decoded, options),
            1 if decoded.retry_count is None else attempt_of(decoded),
            epoch_seconds(decoded.enqueued_at),
        )
        if (meta := decoded.meta) is not PLAIN:
            if meta == Meta(None, meta.priority, meta.kwargs):  # which have had their effect
                decoded.meta = PLAIN
            else:
                run.job.tick, run.job.batch = meta.tick, meta.batch
        return run

    def run(self, run: Run) -> None:
        """A `def` job that has no async layers, all on this thread."""
        began = perf_counter()
        if function := self._prepare(run):
            self._call_here(run, function)
        run.length = perf_counter() - began

    async def arun(self, run: Run, in_thread: InThread) -> None:
        """Any job. `in_thread(f, *args)` takes a `def` job to its thread, with the context."""
        if not (function := self._prepare(run)):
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

    def _prepare(self, run: Run) -> Callable[..., Any] | None:
        """Returns what to call, or None if the run has already failed."""
        try:
            self._restore_context(run)
            spec = _runnable(run)
            spec.signature.receive(run.job.args, run.job.kwargs)
            run.started = True
            return self._function(run, spec)
        except BaseException as error:
            run.fail(error)
            for note in self.hooks.on_false_start:
                note(run.job, error)
            return None

    def _restore_context(self, run: Run) -> None:
        current_run.set(run)
        if (job := run.job).tenant is not None:
            surrounding_tenant.set(job.tenant)
        if job.custom:
            self.catalog.propagated.restore(job.custom)

    def _function(self, run: Run, spec: JobSpec) -> Callable[..., Any]:
        function, timeout = spec.target, run.options.timeout
        if spec.is_class:
            run.job.instance = (self._timeouts.timed(run, function) if timeout else function)()
            function = run.job.instance.perform
        return self._timeouts.around(run, function) if timeout else function

    def _call_in_scopes(self, run: Run, function: Callable[..., Any]) -> None:
        try:
            call_within(self.hooks.around_def_jobs, self._call, run, function)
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


def _runnable(run: Run) -> JobSpec:
    """It raises for a job that this worker does not know, or that has ended earlier processes."""
    if (meta := run.decoded.meta) is not PLAIN:
        if meta.overran:
            run.started = True  # it did, in the process that was ended for it
            raise run.timeout_error()
        if verdict := crashes.verdict(meta):
            raise verdict
    if run.spec is None:
        raise UnknownJob(f"This worker has no job named {show(run.job.name)}.")
    return run.spec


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
