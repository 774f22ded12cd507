"""Sentry reports. Whatever is reported while a job runs names that job and its tenant."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import sentry_sdk
from sentry_sdk.scope import add_global_event_processor

from fairkiq.core.context import current_job
from fairkiq.core.job import Job
from fairkiq.core.middleware import Layer

if TYPE_CHECKING:
    from fairkiq.app import App


def install(app: "App", arguments: bool) -> Layer:
    """Returns the worker layer."""
    # Each run starts from an empty context, and would miss the tags that the program has set.
    program = sentry_sdk.get_isolation_scope()

    def isolate(job: Job) -> Iterator[None]:
        with sentry_sdk.scope.use_isolation_scope(program.fork()) as scope:
            scope.clear_breadcrumbs()
            yield

    def describe(event: Any, hint: Any) -> Any:
        if (job := current_job()) is None or job.app is not app:
            return event
        tags = {"job": job.name, "queue": job.queue} | (
            {"tenant": job.tenant} if job.tenant else {}
        )
        details = {**tags, "jid": job.jid, "attempt": job.attempt}
        if arguments:
            details |= {"args": list(job.args), "kwargs": dict(job.kwargs)}
        else:
            _drop_local_variables(event)
        event["tags"] = {**tags, **event.get("tags", {})}
        event.setdefault("contexts", {})["fairkiq"] = details
        event.setdefault("transaction", job.name)
        return event

    def report(job: Job, error: BaseException) -> None:
        sentry_sdk.capture_exception(error)

    add_global_event_processor(describe)
    app.hooks.add("error", report)  # a hook, since some jobs fail before they reach a layer
    return isolate


def _drop_local_variables(event: Any) -> None:
    for kind in ("exception", "threads"):
        for value in event.get(kind, {}).get("values", ()):
            for frame in (value.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)
