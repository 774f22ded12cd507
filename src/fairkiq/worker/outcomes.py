"""What becomes of a claimed job: it succeeds, fails, or is too late to run."""

import asyncio
import inspect
from collections.abc import Callable
from types import TracebackType

from fairkiq.job.arguments.codec import encode
from fairkiq.job.errors import ArgumentError
from fairkiq.job.header import is_tracked
from fairkiq.job.hooks import Event, Hook, Hooks
from fairkiq.job.logger import log
from fairkiq.job.outcome import Outcome
from fairkiq.job.retry import Discard, Retry, deadline_of, decide_retry
from fairkiq.job.status import Report
from fairkiq.job.util.text import message_of
from fairkiq.worker import executor
from fairkiq.worker.run import Run
from fairkiq.worker.threads import InThread


def success(run: Run) -> Outcome:
    if not (run.spec and is_tracked(run.decoded.meta.header)):
        return Outcome(run.claim)
    if run.result is None:  # as when middleware has skipped it, whatever its annotation
        return Outcome(run.claim)
    try:
        result = run.spec.signature.result.dump(run.result, run.spec.signature.max_size)
        report = Report(run.decoded.name, result)  # a name that the caller's code has too
    except BaseException as error:  # its work is done, so this is no reason to do it again
        log.exception("Job %s is done, but its result is lost.", run.job.jid)
        report = Report(error_class=ArgumentError.__name__, error_message=message_of(error))
    return Outcome(run.claim, report=encode(report))


def expiry(run: Run, now: Callable[[], float]) -> Outcome | None:
    """A job that has saved a checkpoint, or was cut off, is under way and does not expire."""
    meta, job = run.decoded.meta, run.job
    deadline = deadline_of(run.decoded, run.options)
    if deadline is None or meta.is_under_way or now() <= deadline:
        return None
    log.info("Job %s %s has expired, and is dropped.", job.name, job.jid)
    return Outcome(run.claim, "drop", ending="expired")


async def handle_failure(
    run: Run,
    error: BaseException,
    hooks: Hooks,
    in_thread: InThread,
    tenant_key: str,
    can_die: bool,
) -> Outcome:
    """Call it in the context of the raise. Hooks come before the store hears, so none is lost."""
    outcome = decide_retry(
        run.claim,
        run.decoded,
        run.options,
        error,
        started=run.started,
        tenant_key=tenant_key,
    )
    _log(run, error, outcome)
    events: list[Event] = [] if isinstance(error, Retry | Discard) else ["error"]
    if can_die and outcome.failed and outcome.move != "retry":
        events.append("death")
    for event in events:
        for hook in hooks[event]:
            await call_hook(event, hook, in_thread, run.job, error)
    return outcome


async def call_hook(event: Event, hook: Hook, in_thread: InThread | None, *args: object) -> None:
    """A hook that fails stops nothing. With `in_thread`, a `def` hook stays off the loop."""
    try:
        if in_thread and not inspect.iscoroutinefunction(hook):
            result = await in_thread(hook, *args)
        else:
            result = hook(*args)
        if inspect.isawaitable(result):
            await result
    except BaseException:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        log.exception("The %s hook %s failed.", event, getattr(hook, "__name__", hook))


def _log(run: Run, error: BaseException, outcome: Outcome) -> None:
    attempt, trace = run.job.attempt, (type(error), error, _from_the_job(error.__traceback__))
    if isinstance(error, Discard):
        log.info("Discarded. %s", message_of(error))
    elif outcome.move != "retry":
        fate = "is in the dead set" if outcome.move == "dead" else "is dropped"
        extra = {"has_error_hooks": True}
        log.error("Attempt %d failed, and the job %s.", attempt, fate, exc_info=trace, extra=extra)
    elif isinstance(error, Retry):
        log.info("Attempt %d asked for a retry in %g s.", attempt, outcome.delay)
    else:
        log.warning("Attempt %d failed. Retrying in %g s.", attempt, outcome.delay, exc_info=trace)


def _from_the_job(whole: TracebackType | None) -> TracebackType | None:
    """Without the frames of the worker and its middleware, if the error came from beyond them."""
    trace = whole
    while trace and trace.tb_frame.f_globals is not vars(executor):
        trace = trace.tb_next
    return (trace and trace.tb_next) or whole
