"""OpenTelemetry spans, by its conventions for messaging. The context travels in `custom`."""

from collections.abc import Generator, Iterator
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import SpanKind, StatusCode

from fairkiq.core.errors import Discard, Retry
from fairkiq.core.job import Job
from fairkiq.core.version import __version__
from fairkiq.metrics.metrics import Metrics


class Tracing:
    def __init__(self, metrics: Metrics, provider: Any, same_trace: bool) -> None:
        self._metrics = metrics
        self._tracer = trace.get_tracer("fairkiq", __version__, provider)
        self._same_trace = same_trace

    def trace_enqueue(self, job: Job) -> Generator[None, Any, None]:
        with self._tracer.start_as_current_span(
            f"send {job.queue}", kind=SpanKind.PRODUCER
        ) as span:
            propagate.inject(job.custom)
            try:
                if not (ref := (yield)).enqueued:
                    span.set_attribute("fairkiq.refused", ref.reason)
            finally:  # by now the other layers have had their say
                span.update_name(f"send {job.queue}")
                span.set_attributes(self._attributes(job, "send"))

    def trace_run(self, job: Job) -> Iterator[None]:
        sent = propagate.extract({k: v for k, v in job.custom.items() if isinstance(v, str)})
        origin = trace.get_current_span(sent).get_span_context()
        parent = sent if self._same_trace else trace.set_span_in_context(trace.INVALID_SPAN, sent)
        span = self._tracer.start_span(
            f"process {job.queue}",
            parent,
            SpanKind.CONSUMER,
            self._attributes(job, "process") | {"fairkiq.attempt": job.attempt},
            [trace.Link(origin)] if origin.is_valid else [],
        )
        token = context.attach(trace.set_span_in_context(span, parent))  # with the baggage
        try:
            yield
        except (Retry, Discard):
            raise
        except BaseException as error:
            span.record_exception(error)
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR)
            raise
        finally:
            context.detach(token)
            span.end()

    def _attributes(self, job: Job, operation: str) -> dict[str, Any]:
        tenant = {"fairkiq.tenant": job.tenant} if self._metrics.tenant_tag and job.tenant else {}
        return {
            "messaging.system": "fairkiq",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": job.queue,
            "messaging.message.id": job.jid,
            "fairkiq.job": job.name,
            **tenant,
        }
