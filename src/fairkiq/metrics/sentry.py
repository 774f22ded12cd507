"""Sentry reports. Whatever is reported while a job runs names that job and its tenant."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import sentry_sdk
from sentry_sdk.scope import add_global_event_processor

from fairkiq.core.context import current_job
from fairkiq.core.errors import ArgumentError, Retry
from fairkiq.core.job import Job
from fairkiq.core.middleware import Layer

if TYPE_CHECKING:
    from fairkiq.app import App


def install(app: App, arguments: bool) -> Layer:
    """Returns the worker layer."""
    # Each run starts from an empty context, and would miss the tags that the program has set.
    program = sentry_sdk.get_isolation_scope()

    def isolate(job: Job) -> Iterator[None]:
        with sentry_sdk.scope.use_isolation_scope(program.fork()) as scope:
            scope.clear_breadcrumbs()
            yield

    def describe(event: Any, hint: Any) -> Any:
        job = current_job()
        is_ours = job.app is app if job else event.get("logger") == "fairkiq"
        # A thread or a task that a job has started has its arguments, but no current job.
        if (is_ours or app.metrics.is_serving) and not arguments:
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
        sentry_sdk.capture_exception(error)

    def report_last_retry(job: Job, error: BaseException) -> None:
        if isinstance(error, Retry):  # which is no error until the job dies of it
            report(job, error)

    add_global_event_processor(describe)
    app.hooks.add("death", report_last_retry)
    app.hooks.add("error", report)  # a hook, since some jobs fail before they reach a layer
    return isolate


def _drop_arguments(event: Any) -> None:
    for kind in ("exception", "threads"):
        for value in event.get(kind, {}).get("values", ()):
            if value.get("type") == ArgumentError.__name__:
                value["value"] = "Its message is left out, since it can quote an argument."
            for frame in (value.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)
