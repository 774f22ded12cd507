import asyncio
import http.client
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy.orm import Session
from support import jobs
from support.agent import Agent
from support.consumer import push
from support.server import free_port
from support.waiting import drain, until, wait_for

from fairkiq import ConfigError, Discard
from fairkiq.contrib.sqlalchemy import on_commit
from fairkiq.job.outcome import Lane
from fairkiq.metrics.prometheus import Scrape
from fairkiq.store.protocol import QueueLoad
from fairkiq.testing import fake


@pytest.fixture
def agent(monkeypatch):
    with closing(Agent()) as agent:
        monkeypatch.setenv("DD_DOGSTATSD_URL", f"udp://127.0.0.1:{agent.port}")
        monkeypatch.setenv("INSTRUMENTATION_HOSTNAME", "box")
        yield agent


@pytest.fixture
def app(make_app):
    return make_app("shop")


def define(app):
    @app.job(retry=False)
    class HardWorker:
        def perform(self, how, tenant_id=None):
            if error := {"fail": ZeroDivisionError, "discard": Discard}.get(how):
                raise error

    return HardWorker


# Datadog


async def test_datadog_has_the_gems_names_and_tags(app, store, agent, monkeypatch):
    monkeypatch.setenv("RAILS_ENV", "staging")
    hard = define(app)
    app.enqueue_many(hard.bind(how, "secret-tenant") for how in ("secret", "discard", "fail"))
    app.remote("Billing::SendInvoiceJob", queue="ruby").enqueue()
    store.take("queue:ruby")
    store.push("HardWorker", "old", queue="shop-hard", enqueued_at=(time.time() - 100) * 1000)
    await drain(app, store)
    await until(lambda: agent.total("sidekiq.job") == 4)

    usual = {"host:box", "env:staging", "service:shop", "name:hard_worker", "queue:shop-hard"}
    ok, failed = usual | {"status:ok"}, usual | {"status:error", "error:zero_division"}
    for name, kind, counts in [
        ("sidekiq.job", "c", None),
        ("sidekiq.job.time", "ms", (3, 1)),
        ("sidekiq.job.queued_time", "ms", (3, 1)),
    ]:
        lines = agent.lines(name)
        assert {(line.kind, line.rate) for line in lines} == {(kind, 1)}
        tags = [line.tags for line in lines]
        assert {frozenset(each) for each in tags} == {frozenset(ok), frozenset(failed)}
        assert counts in (None, (tags.count(ok), tags.count(failed)))
    assert 100_000 <= max(line.value for line in agent.lines("sidekiq.job.queued_time")) < 160_000
    assert agent.total("sidekiq.job_enqueued", "name:billing/send_invoice_job", "queue:ruby") == 1
    assert agent.total("sidekiq.job_enqueued", *usual) == 3
    assert not agent.lines("sidekiq.job_enqueued", "status:ok")
    assert b"secret" not in b"".join(agent.datagrams)


@pytest.mark.parametrize(
    "variables", [("DD_AGENT_HOST", "DD_DOGSTATSD_PORT"), ("DATADOG_HOST", "DATADOG_PORT")]
)
def test_a_short_program_reports_with_only_a_variable_set(fleet, agent, store, variables):
    script = "from support import jobs; jobs.quick.enqueue()"
    env = dict(zip(variables, ("127.0.0.1", str(agent.port)), strict=True))
    assert fleet.python("-c", script, DD_DOGSTATSD_URL=None, DD_ENV="live", **env).wait() == 0
    assert agent.total("sidekiq.job_enqueued", "name:quick", "env:live") == 1
    store.take_waiting()


async def test_datadog_is_off_without_a_variable_or_on_request(make_app, store, monkeypatch):
    quiet, refusing = make_app(), make_app()
    define(quiet).enqueue("ok")
    monkeypatch.setenv("DD_AGENT_HOST", "127.0.0.1")
    refusing.metrics.datadog(False)
    define(refusing).enqueue("ok")
    await drain(refusing, store)
    assert not [*quiet.client_middleware, *refusing.client_middleware, *refusing.worker_middleware]


async def test_counts_are_exact_and_timings_say_their_rate(app, store, agent):
    hard = define(app)
    app.enqueue_many([hard.bind("ok")] * 20_000)
    await drain(app, store, concurrency=50)
    await until(lambda: agent.total("sidekiq.job") == 20_000)
    timings = agent.lines("sidekiq.job.time")
    assert len(timings) < 15_000
    assert sum(1 / line.rate for line in timings) == pytest.approx(20_000, rel=0.4)
    assert max(map(len, agent.datagrams)) <= 1432


async def test_tags_on_request_stay_tags(app, store, agent):
    app.metrics.configure(tenant_tag=True, tags=lambda job: {"plan": job.custom["plan"]})
    app.metrics.datadog(prefix="jobs", tags=["Service:Own", "team"], skip_tags=["host", "queue"])
    hard = define(app)
    hard.using(custom={"plan": "Pro"}).enqueue("ok", "A,b|c\nx:1|g" + "z" * 300)
    hard.enqueue("ok")  # for which the function raises
    await drain(app, store)
    await until(lambda: agent.total("jobs.job") == 2)
    usual = {"service:own", "team", "name:hard_worker", "status:ok"}
    tenant = ("tenant:a_b_c_x:1_g" + "z" * 300)[:200]
    found = sorted((line.tags for line in agent.lines("jobs.job")), key=len)
    assert found == [usual, usual | {tenant, "plan:pro"}]


async def test_datadog_gets_the_policy_and_the_gauges(app, store, agent):
    hard = define(app)
    app.tenant_policy(lambda request: True)
    app.admin.tenant("acme").pause()
    app.enqueue_many(hard.bind("ok", tenant) for tenant in ("acme", "acme", "globex", None))
    await drain_some(
        app,
        lambda: (
            store.waiting() == 2 and not store.claimed() and agent.lines("sidekiq.queue.paused")
        ),
    )
    counts = {"allowed": 4, "bypassed": 2, "completed": 1, "cache_misses": 2, "cache_hits": 2}
    await until(lambda: {name: agent.total(f"sidekiq.policy.{name}") for name in counts} == counts)
    assert agent.lines("sidekiq.queue.paused", "queue:shop-hard")[0][1:3] == (2, "g")
    assert agent.lines("sidekiq.queue.size") and agent.lines("sidekiq.queue.latency")
    store.take_waiting()


async def drain_some(app, condition):
    async with app.worker():
        await until(condition)


async def test_an_agent_that_is_dead_or_stuck_holds_up_no_job(app, store, monkeypatch):
    from datadog.dogstatsd.base import DogStatsd

    stuck, gate = threading.Event(), threading.Event()

    class Stuck(DogStatsd):
        def get_socket(self, *args, **kwargs):
            stuck.set()
            gate.wait()
            return super().get_socket(*args, **kwargs)

    client = Stuck("127.0.0.1", free_port())
    app.metrics.datadog(client=client)
    hard = define(app)
    try:
        hard.enqueue("ok")
        await until(stuck.is_set)
        app.enqueue_many([hard.bind("ok")] * 100)
        await drain(app, store)
    finally:
        gate.set()
    app.enqueue_many([hard.bind("ok")] * 100)
    await drain(app, store)
    await until(lambda: not any(t.name == "fairkiq-metrics" for t in threading.enumerate()))
    client.close_socket()


@pytest.mark.parametrize("fault", ["extra", "port"])
def test_a_variable_that_cannot_be_followed_stops_nothing(app, store, monkeypatch, caplog, fault):
    monkeypatch.setenv("DATADOG_HOST", "127.0.0.1")
    if fault == "extra":
        monkeypatch.setitem(sys.modules, "datadog", None)
    else:
        monkeypatch.setenv("DATADOG_PORT", "tcp://10.0.0.1:8125")
    with pytest.raises(ConfigError) as raised:
        app.metrics.datadog()
    hard = define(app)
    assert hard.enqueue("ok").enqueued and hard.enqueue("ok").enqueued
    assert caplog.messages == [f"No metrics are sent. {raised.value}"]
    assert ("pip install datadog" if fault == "extra" else "DATADOG_PORT must be") in caplog.text
    store.take_waiting()


async def test_our_layers_leave_room_for_async_ones(app, store, agent):
    hard = define(app)
    for _ in range(2):

        @app.worker_middleware.add
        async def outer(job):
            yield

        app.worker_middleware.prepend(outer)
        hard.enqueue("ok")
        await drain(app, store)
    await until(lambda: agent.total("sidekiq.job") == 2)


def test_a_forked_child_reports_only_its_own(fleet, agent, store):
    script = """if True:
        import os
        from support import jobs
        jobs.quick.enqueue()
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            jobs.brief.enqueue(1)
    """
    assert fleet.python("-c", script, DD_DOGSTATSD_URL=f"udp://127.0.0.1:{agent.port}").wait() == 0
    assert [agent.total("sidekiq.job_enqueued", f"name:{n}") for n in ("quick", "brief")] == [1, 1]
    store.take_waiting()


def test_a_fork_right_after_the_first_enqueue_is_clean(fleet, agent, store):
    script = """if True:
        import os, sys
        from support import jobs
        jobs.quick.enqueue()
        while "datadog" not in sys.modules:
            pass
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            jobs.brief.enqueue(1)
    """
    url = f"udp://127.0.0.1:{agent.port}"
    program = fleet.python("-W", "ignore", "-c", script, DD_DOGSTATSD_URL=url)
    assert (program.wait(), program.log) == (0, "")
    assert agent.total("sidekiq.job_enqueued", "name:brief") == 1
    store.take_waiting()


def test_a_producer_that_is_always_denied_reports_that(app, agent):
    app.tenant_policy(lambda request: False)
    app.enqueue_many([define(app).bind("ok", "acme")])
    wait_for(lambda: agent.total("sidekiq.policy.denied") == 1)


# Prometheus


@pytest.mark.parametrize("shared_files", [False, True])
def test_a_forking_server_counts_each_enqueue_once(fleet, store, shared_files):
    script = """if True:
        import os, prometheus_client as client
        from prometheus_client import multiprocess
        from support import jobs
        jobs.app.metrics.prometheus()
        registry = client.REGISTRY
        if os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            multiprocess.MultiProcessCollector(registry := client.CollectorRegistry())
        def enqueue(count):
            jobs.app.enqueue_many(jobs.quick.bind() for _ in range(count))
            jobs.app.metrics.meter.flush()
            labels = {"name": "quick", "queue": "work"}
            print(registry.get_sample_value("fairkiq_jobs_enqueued_total", labels), flush=True)
        enqueue(10)
        os.wait() if os.fork() else enqueue(1)
    """
    folder = str(fleet.folder) if shared_files else None
    assert (server := fleet.python("-c", script, PROMETHEUS_MULTIPROC_DIR=folder)).wait() == 0
    assert list(map(float, server.log.split())) == [10, 11 if shared_files else 1]
    store.take_waiting()


def test_in_a_transaction_a_job_counts_once_it_is_stored(app, store):
    app.metrics.prometheus(registry := CollectorRegistry())
    once = app.job(name="once", unique=True)(lambda number: None)
    for end in (Session.rollback, Session.commit):
        with Session() as session, on_commit(session):
            app.enqueue_many(map(once.bind, [1, 1, 2]))
            end(session)
    labels = {"name": "once", "queue": "shop-once"}
    count = registry.get_sample_value("fairkiq_jobs_enqueued_total", labels)
    assert count == len(store.take_waiting()) == 2


def scrape(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as web:
        web.request("GET", "/metrics")
        text = web.getresponse().read().decode()
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]

    def total(metric, **labels):
        found = [
            s.value for s in samples if s.name == metric and labels.items() <= s.labels.items()
        ]
        return sum(found) if found else None

    return total


def test_the_port_adds_up_processes_and_outlives_them(fleet, store):
    port = free_port()
    worker = fleet.worker("-p", "2", "-c", "2", "--metrics-port", str(port)).logs("Serving", 2)
    jobs.app.enqueue_many(jobs.brief.bind(number) for number in range(200))
    assert len({note["pid"] for note in fleet.noted("done", 200)}) == 2
    wait_for(lambda: scrape(port)("fairkiq_jobs_total", name="brief", status="ok") == 200)

    for child in worker.children():
        child.kill()
    jobs.fail.using(retry=False, tenant="acme").enqueue("no")
    store.push('Anything"\n', queue="work", retry=False, dead=False)
    wait_for(lambda: scrape(port)("fairkiq_jobs_total") == 202)
    total = scrape(port)
    assert total("fairkiq_jobs_total", name="fail", queue="work", error="ValueError") == 1
    assert total("fairkiq_jobs_total", name="unknown", error="UnknownJob") == 1
    assert total("fairkiq_jobs_total", tenant="acme") is None
    lengths = [
        total("fairkiq_job_duration_seconds_bucket", name="brief", le=le)
        for le in ("0.001", "60.0")
    ]
    assert lengths == [0, 200]
    assert total("fairkiq_job_duration_seconds_sum", name="brief") >= 0.4
    assert total("fairkiq_job_wait_seconds_count", name="brief") == 200
    wait_for(lambda: scrape(port)("fairkiq_policy_errors_total") == 1)


def test_the_backlog_leaves_out_held_and_paused_work(fleet, store):
    port = free_port()
    fleet.worker("-c", "1", "--metrics-port", str(port))
    wait_for(lambda: scrape(port)("fairkiq_store_up"))
    fleet.write("suspended-held", "")
    jobs.app.admin.tenant("paused").pause()
    for tenant in ("held", "paused", "paused"):
        store.push("quick", queue="work", tenant_id=tenant, enqueued_at=time.time() - 5000)
    wait_for(lambda: store.held() == 1 and store.waiting() == 2)
    jobs.gated.enqueue()
    fleet.noted("started")
    jobs.quick.using(delay=3600).enqueue()
    for tenant, age in (("a", 100), ("b", 10), ("b", 5)):
        store.push("quick", queue="work", tenant_id=tenant, enqueued_at=time.time() - age)
    wait_for(lambda: store.waiting() == 5)

    def gauges():
        total = scrape(port)
        names = ("backlog", "paused_jobs", "held_jobs", "latency_seconds")
        return [total(f"fairkiq_queue_{name}", queue="work") for name in names]

    assert gauges() == [3, 2, 1, pytest.approx(130, abs=30.1)]
    jobs.app.admin.queue("work").pause()
    assert gauges() == [0, 5, 1, 0]
    fleet.open_gate()
    for tenant in ("held", "paused", "a", "b"):
        jobs.app.admin.tenant(tenant).purge()
    store.take("schedule")


def test_a_store_that_is_away_gives_no_gauges(fleet, make_server):
    server, port = make_server(), free_port()
    fleet.worker("-t", "0", "--metrics-port", str(port), FAIRKIQ_URL=server.url)
    assert wait_for(lambda: scrape(port)("fairkiq_store_up")) == 1
    server.stop()
    total = scrape(port)
    assert (total("fairkiq_store_up"), total("fairkiq_queue_backlog")) == (0, None)
    server.start()


def test_a_port_in_use_is_one_line(fleet):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        worker = fleet.fairkiq("worker", "support.jobs:app", "--metrics-port", port)
        assert worker.wait() == 1
    assert worker.log.startswith(f"Error: Cannot serve metrics on 127.0.0.1, port {port}")


async def test_a_program_can_use_its_own_registry(app, store):
    registry = CollectorRegistry()
    app.metrics.configure(tenant_tag=True)
    app.metrics.prometheus(registry)
    with pytest.raises(ConfigError, match="Call it once"):
        app.metrics.prometheus(registry)
    hard = define(app)
    labels = {"name": "HardWorker", "queue": "shop-hard", "tenant": 'a"\n'}
    hard.enqueue("ok", 'a"\n')
    assert registry.get_sample_value("fairkiq_jobs_enqueued_total", labels) == 1
    async with app.worker() as worker:
        await worker.idle()
        value = registry.get_sample_value
        assert await asyncio.to_thread(value, "fairkiq_queue_backlog", {"queue": "shop-hard"}) == 0
    assert value("fairkiq_jobs_total", labels | {"status": "ok"}) == 1


def test_a_large_survey_is_paged_and_shared(app, store):
    push(app, *(Lane("a", 0, str(tenant)) for tenant in range(450)))
    store.redis.lpush("queue:a", "[]", '{"enqueued_at":"never"}', "\xff")
    store.redis.sadd("queues", "a")
    loads_of = app.store.get().queue_loads
    assert loads_of(["a"]) == {"a": QueueLoad(453, unstaged=3, priorities={0: 453})}
    store.redis.set("fairkiq:survey", '{"queues":{"a":{"backlog":7}},"tenants":{}}', ex=60)
    assert loads_of(["a"])["a"].backlog == 7
    store.take_waiting()
    store.take_raw("queue:a")


def test_no_extra_is_loaded_until_it_is_on():
    script = "import sys, fairkiq; fairkiq.App(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    extras = {"datadog", "prometheus_client", "opentelemetry", "sentry_sdk", "fairkiq.testing"}
    assert extras.isdisjoint(loaded)


async def test_what_an_async_layer_raises_is_counted(app, store, agent):
    @app.worker_middleware.add
    async def transaction(job):
        if job.args == ["before"]:
            raise KeyError
        yield
        raise ValueError

    hard = define(app)
    app.enqueue_many([hard.bind("before"), hard.bind("after")])
    await drain(app, store)
    await until(lambda: agent.total("sidekiq.job") == 2)
    assert [agent.total("sidekiq.job", f"error:{name}") for name in ("key", "value")] == [1, 1]


async def test_a_call_replaces_what_the_environment_turned_on(app, store, agent):
    hard = define(app)
    with fake(app):
        hard.enqueue("a test's")
    assert not app.metrics.meter.exporters
    app.metrics.follow_environment()
    app.configure_worker(lambda: app.metrics.datadog(prefix="own"))
    hard.enqueue("ok")
    await drain(app, store)
    await until(lambda: agent.total("own.job") == 1)
    assert (agent.total("sidekiq.job_enqueued"), agent.total("sidekiq.job")) == (1, 0)


def test_a_store_that_hangs_does_not_hold_up_a_scrape(monkeypatch):
    monkeypatch.setattr("fairkiq.metrics.prometheus.STORE_TIMEOUT", 0.01)
    gate = threading.Event()
    found = {metric.name: metric.samples for metric in Scrape(gate.wait).collect()}
    gate.set()
    assert found["fairkiq_store_up"][0].value == 0
