"""Follows up a run that raised: decides its fate, logs it, and calls the hooks."""

import asyncio
import inspect
from types import TracebackType
from typing import TYPE_CHECKING

from fairkiq.core.errors import Discard, Retry
from fairkiq.core.hooks import Event, Hook
from fairkiq.core.logger import log
from fairkiq.core.outcome import Outcome
from fairkiq.core.retry import judge
from fairkiq.core.text import message_of
from fairkiq.worker import executor
from fairkiq.worker.run import Run
from fairkiq.worker.threads import InThread

if TYPE_CHECKING:
    from fairkiq.app import App


async def follow_up(
    app: App, in_thread: InThread, run: Run, error: BaseException, can_die: bool = True
) -> Outcome:
    """Call it in the context of the raise. Hooks come before the store hears, so none is lost."""
    outcome = judge(
        run.claim,
        run.envelope,
        run.options,
        error,
        started=run.started,
        tenant_key=app.wire.tenant_key,
    )
    _log(run, error, outcome)
    events: list[Event] = [] if isinstance(error, Retry | Discard) else ["error"]
    if can_die and outcome.failed and outcome.move != "retry":
        events.append("death")
    for event in events:
        for hook in app.hooks[event]:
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
