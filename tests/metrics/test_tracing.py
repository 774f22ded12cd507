"""OpenTelemetry and Sentry, through their own SDKs."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import sentry_sdk
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport
from support.waiting import drain

from fairkiq import Discard, Retry

SECRET = "".join(["hunter", "2"])  # so that no line of source holds it


@pytest.fixture
def spans():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    exporter.provider, exporter.tracer = provider, provider.get_tracer("test")
    exporter.named = lambda name: [s for s in exporter.get_finished_spans() if s.name == name]
    return exporter


@pytest.mark.parametrize("same_trace", [False, True])
async def test_a_run_links_to_its_enqueue(app, store, job, spans, same_trace):
    app.metrics.opentelemetry(spans.provider, same_trace=same_trace)
    plans = []

    @job
    def charge(card, tenant_id):
        with spans.tracer.start_as_current_span("query"):
            plans.append(baggage.get_baggage("plan"))

    token = context.attach(baggage.set_baggage("plan", "pro"))
    with spans.tracer.start_as_current_span("request") as request:
        jid = charge.enqueue(SECRET, "acme").jid
    context.detach(token)
    await drain(app, store)

    [send], [run], [query] = map(spans.named, ["send charge", "process charge", "query"])
    assert (send.kind, send.parent.span_id) == (SpanKind.PRODUCER, request.context.span_id)
    assert [link.context.span_id for link in run.links] == [send.context.span_id]
    assert (run.context.trace_id == send.context.trace_id) is same_trace
    assert (run.kind, query.parent.span_id, plans) == (
        SpanKind.CONSUMER,
        run.context.span_id,
        ["pro"],
    )
    assert run.attributes["messaging.message.id"] == send.attributes["messaging.message.id"] == jid
    everything = send.to_json() + run.to_json()
    assert SECRET not in everything and "acme" not in everything


async def test_each_attempt_has_its_span_and_status(app, store, spans):
    app.metrics.configure(tenant_tag=True)
    app.metrics.opentelemetry(spans.provider)
    errors = [ValueError("no"), Discard()]

    @app.job(retry=False)
    def fail(number):
        raise errors[number]

    app.enqueue_many(fail.using(tenant="acme").bind(number) for number in range(2))
    store.push("fail", 1, queue="fail", custom={"traceparent": 7, "baggage": []})
    await drain(app, store, concurrency=1)
    first, second = spans.named("send fail")
    assert first.parent is second.parent is None
    runs = {
        tuple(link.context.span_id for link in run.links): run
        for run in spans.named("process fail")
    }
    failed, discarded = runs[first.context.span_id,], runs[second.context.span_id,]
    assert (failed.status.status_code, failed.attributes["error.type"]) == (
        StatusCode.ERROR,
        "ValueError",
    )
    assert (discarded.status.status_code, discarded.attributes["fairkiq.tenant"]) == (
        StatusCode.UNSET,
        "acme",
    )
    assert runs[()].status.status_code == StatusCode.UNSET


@pytest.fixture(params=[None, logging.ERROR], ids=["default", "logs as events"])
def events(request):
    events = []

    class Keep(Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    integrations = [LoggingIntegration(event_level=request.param), DedupeIntegration()]
    client = sentry_sdk.Client(
        "http://key@127.0.0.1:1/1",
        transport=Keep,
        default_integrations=False,
        integrations=integrations,
        enable_backpressure_handling=False,
        auto_session_tracking=False,
    )
    sentry_sdk.get_global_scope().set_client(client)
    with sentry_sdk.isolation_scope():
        yield events
    client.close()
    sentry_sdk.get_global_scope().set_client(None)


@pytest.mark.parametrize("arguments", [False, True])
async def test_sentry_gets_each_failure_once_with_job_and_tenant(
    app, store, job, events, arguments
):
    sentry_sdk.set_tag("region", "eu")
    app.metrics.sentry(arguments=arguments)

    @job(retry=False)
    def charge(card, tenant_id):
        sentry_sdk.set_tag(tenant_id, "was here")
        sentry_sdk.add_breadcrumb(message=f"charging {tenant_id}")
        raise ValueError("declined")

    refs = [charge.enqueue(SECRET, tenant) for tenant in ("acme", "globex")]
    await drain(app, store, concurrency=1)
    events.sort(key=lambda event: event["tags"]["tenant"])
    for event, ref, tenant in zip(events, refs, ("acme", "globex"), strict=True):
        ours = {"job": "charge", "queue": "charge", "tenant": tenant}
        assert event["tags"] == ours | {"region": "eu", tenant: "was here"}
        assert event["contexts"]["fairkiq"]["jid"] == ref.jid
        assert event["exception"]["values"][-1]["value"] == "declined"
        crumbs = [crumb["message"] for crumb in event["breadcrumbs"]["values"]]
        assert [crumb for crumb in crumbs if "charging" in crumb] == [f"charging {tenant}"]
        assert (SECRET in json.dumps(event, default=str)) is arguments


async def test_sentry_hears_of_unknown_jobs_but_not_of_steering(app, store, events):
    app.metrics.sentry()

    @app.job(dead=False, retry=0)
    def steer(retry):
        raise Retry if retry else Discard

    steer.enqueue(False)
    steer.using(retry=1).enqueue(True)
    store.push("Missing", SECRET, queue="steer")
    await drain(app, store)
    assert [
        (event["tags"]["job"], event["exception"]["values"][-1]["type"]) for event in events
    ] == [("Missing", "UnknownJob")]
    assert SECRET not in json.dumps(events, default=str)
    store.take("retry")


async def test_our_own_errors_give_no_argument_away(app, store, events, spans):
    app.metrics.sentry()
    app.metrics.opentelemetry(spans.provider)

    @app.job
    def child(number: int): ...

    @app.job(retry=0, dead=False)
    def parent(card, give_up):
        if give_up:
            raise Retry
        child.enqueue(card)

    app.enqueue_many([parent.bind(SECRET, False), parent.bind(SECRET, True)])
    await drain(app, store)
    assert sorted(event["exception"]["values"][-1]["type"] for event in events) == [
        "ArgumentError",
        "Retry",
    ]
    exported = json.dumps(events, default=str) + "".join(
        s.to_json() for s in spans.get_finished_spans()
    )
    assert "ArgumentError" in exported and SECRET not in exported


async def test_an_attempt_that_reaches_no_middleware_has_a_span(app, store, spans):
    app.metrics.opentelemetry(spans.provider)
    app.job(name="known")(lambda: None)
    store.push("Missing", queue="known")
    await drain(app, store)
    assert [span.attributes["error.type"] for span in spans.named("process known")] == [
        "UnknownJob"
    ]
    store.take("retry")


async def test_a_jobs_own_thread_and_a_lost_result_give_no_argument_away(app, store, events):
    app.metrics.sentry()

    def charge(card):
        try:
            raise ValueError
        except ValueError:
            sentry_sdk.capture_exception()

    @app.job(track=60)
    def work(card):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(charge, card)
        return {card}

    work.enqueue(SECRET)
    await drain(app, store)
    assert len(events) == 2 and SECRET not in json.dumps(events, default=str)


async def test_sentry_hears_once_of_what_has_no_hook(app, store, events):
    app.metrics.sentry()
    app.on("error")(lambda job, error: 1 / 0)
    app.job(name="fail", retry=False)(lambda: [][0]).enqueue()
    store.redis.lpush("queue:fail", "no job")
    await drain(app, store)
    said = [event.get("logentry", {}).get("message", "") for event in events]
    errors = [e["exception"]["values"][-1]["type"] for e in events if "exception" in e]
    assert sorted(errors) == ["IndexError", "ZeroDivisionError"]
    assert (len(events), sum("not jobs" in message for message in said)) == (3, 1)
    store.take_raw("dead")


async def test_a_message_with_a_stack_gives_no_argument_away(app, store, events):
    sentry_sdk.get_client().options["attach_stacktrace"] = True
    app.metrics.sentry()

    @app.job
    def charge(card):
        sentry_sdk.capture_message("charging")

    charge.enqueue(SECRET)
    await drain(app, store)
    [event] = events
    frames = event["threads"]["values"][0]["stacktrace"]["frames"]
    assert "charge" in [frame["function"] for frame in frames]
    assert SECRET not in json.dumps(event, default=str)


async def test_each_run_has_a_sentry_trace_of_its_own(app, store, events, job):
    app.metrics.sentry()

    @job(retry=False)
    def fail():
        sentry_sdk.capture_message("about to fail")
        raise ValueError

    app.enqueue_many([fail.bind(), fail.bind()])
    for jid in "ab":
        store.push("Missing", queue="fail", jid=jid)
    await drain(app, store)
    pairs = {(e["contexts"]["fairkiq"]["jid"], e["contexts"]["trace"]["trace_id"]) for e in events}
    assert (len(events), len(pairs), len({trace for _, trace in pairs})) == (6, 4, 4)
    store.take("retry")
