"""Sentry reports. Whatever is reported while a job runs names that job and its tenant."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import sentry_sdk
from sentry_sdk.integrations.logging import EventHandler, LoggingIntegration
from sentry_sdk.scope import add_global_event_processor
from sentry_sdk.utils import current_stacktrace

from fairkiq.job.context import current_job
from fairkiq.job.errors import ArgumentError
from fairkiq.job.hooks import Hooks
from fairkiq.job.job import Job
from fairkiq.job.logger import log
from fairkiq.job.middleware import Layer
from fairkiq.job.retry import Retry
from fairkiq.metrics.meter import Meter

_is_isolated = ContextVar("fairkiq.sentry.is_isolated", default=False)


def install(app: object, hooks: Hooks, meter: Meter, arguments: bool) -> Layer:
    """Returns the worker layer."""
    # Each run starts from an empty context, and would miss the tags that the program has set.
    program = sentry_sdk.get_isolation_scope()

    def isolate(job: Job) -> Iterator[None]:
        with sentry_sdk.scope.use_isolation_scope(program.fork()) as scope:
            scope.clear_breadcrumbs()
            with sentry_sdk.new_scope():
                sentry_sdk.new_trace()
                _is_isolated.set(True)
                yield

    def describe(event: Any, hint: Any) -> Any:
        job = current_job()
        is_ours = job.app is app if job else event.get("logger") == "fairkiq"
        # A thread or a task that a job has started has its arguments, but no current job.
        if (is_ours or meter.served) and not arguments:
            _drop_arguments(event)
        if job is None or not is_ours:
            return event
        tags = {"job": job.name, "queue": job.queue} | (
            {"tenant": job.tenant} if job.tenant else {}
        )
        details = {**tags, "jid": job.jid, "attempt": job.attempt}
        if arguments:
            details |= {"args": list(job.args), "kwargs": dict(job.kwargs)}
        event["tags"] = {**tags, **event.get("tags", {})}
        event.setdefault("contexts", {})["fairkiq"] = details
        event.setdefault("transaction", job.name)
        return event

    def report(job: Job, error: BaseException) -> None:
        with nullcontext() if _is_isolated.get() else contextmanager(isolate)(job):
            sentry_sdk.capture_exception(error)

    def report_last_retry(job: Job, error: BaseException) -> None:
        if isinstance(error, Retry):  # which is no error until the job dies of it
            report(job, error)

    add_global_event_processor(describe)
    log.logger.addFilter(_report_logged)
    hooks.add("death", report_last_retry)
    hooks.add("error", report)  # a hook, since some jobs fail before they reach a layer
    return isolate


def _report_logged(record: logging.LogRecord) -> bool:
    """Some errors have no hook: a hook's own, a bad payload, a stuck job. The SDK sends no log
    record as an event unless it is told to. This is a filter, since dictConfig removes handlers."""
    if record.levelno >= logging.ERROR and not getattr(record, "has_error_hooks", False):
        integration = sentry_sdk.get_client().get_integration(LoggingIntegration)
        if not getattr(integration, "_event_handler", None):  # or it would go twice
            EventHandler().emit(record)
    return True


def _drop_arguments(event: Any) -> None:
    # After every processor, the SDK gives an event without a stack the current one, locals and all.
    if sentry_sdk.get_client().options.get("attach_stacktrace") and "exception" not in event:
        thread = {"stacktrace": current_stacktrace(), "crashed": False, "current": True}
        event.setdefault("threads", {"values": [thread]})
    for kind in ("exception", "threads"):
        for value in event.get(kind, {}).get("values", ()):
            if value.get("type") == ArgumentError.__name__:
                value["value"] = "Its message is left out, since it can quote an argument."
            for frame in (value.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)
