"""What is particular to Faktory. test_every_store.py has what it shares with Redis."""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy.orm import Session
from support.deployments import certificate
from support.faktory import Double
from support.faktory_double import read_job
from support.proxy import Proxy
from support.server import free_port
from support.waiting import until

import fairkiq
from fairkiq import (
    App,
    ArgumentError,
    ConfigError,
    EnqueueUncertain,
    Limit,
    StoreError,
    StoreUnavailable,
    Unsupported,
)
from fairkiq.contrib.sqlalchemy import on_commit
from fairkiq.job.arguments.codec import encode
from fairkiq.store.faktory import translation
from fairkiq.store.faktory.queue_order import QueueOrder
from fairkiq.store.urls import url_from_environment


@pytest.fixture
def server(make_faktory):
    return make_faktory()


@pytest.fixture
def app(server, make_app):
    return make_app(url=server.url)


@pytest.fixture
def double(tmp_path):
    """For tests that move its clock or look inside it."""
    with closing(Double(tmp_path)) as server:
        yield server


def recorder(app, **options):
    seen = []
    return app.job(name="note", **options)(lambda *args: seen.append(args)), seen


# Finding and reaching the server


def test_the_url_comes_from_faktorys_variables(monkeypatch):
    monkeypatch.setenv("FAKTORY_URL", "tcp://one")
    assert url_from_environment() == "tcp://one"
    monkeypatch.setenv("FAKTORY_PROVIDER", "HOSTED")
    with pytest.raises(ConfigError, match="'HOSTED', which is not set"):
        url_from_environment()
    monkeypatch.setenv("HOSTED", "tcp+tls://two")
    assert url_from_environment() == "tcp+tls://two"
    monkeypatch.setenv("REDIS_URL", "redis://three")
    with pytest.raises(ConfigError, match="Both REDIS_URL and HOSTED are set"):
        url_from_environment()
    monkeypatch.setenv("FAIRKIQ_URL", "faktory://four")
    assert url_from_environment() == "faktory://four"


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("tcp://:hunter2@127.0.0.1:port", "port"),
        ("tcp://:hunter2/x@127.0.0.1", "percent-enc"),
        ("tcp://:x#hunter2@127.0.0.1", "percent-enc"),
        ("tcp://hunter2@127.0.0.1", "a colon goes before"),
        ("tcp://127.0.0.1/0", "no path"),
        ("tcp://127.0.0.1?password=hunter2", "only options"),
        ("tcp://127.0.0.1?ssl_ca_certs=ca.pem", "with \\+tls"),
        ("tcp://127.0.0.1?socket_timeout=0", "positive"),
        ("tcp+tls://127.0.0.1?ssl_ca_certs=missing.pem", "cannot be read"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, problem):
    with pytest.raises(ConfigError, match=problem) as raised:
        App(url=url).store.get()
    assert "hunter2" not in str(raised.value)


async def test_a_password_and_tls(make_faktory, make_app, tmp_path):
    pair = certificate(tmp_path)
    server = make_faktory(password="p@ss/é +", tls=pair)
    app = make_app(url=server.url)
    note, seen = recorder(app)
    note.enqueue(1)
    note.enqueue(2)
    async with app.worker():
        await until(lambda: len(seen) == 2)

    place, trust = f"127.0.0.1:{server.port}", f"?ssl_ca_certs={pair[0]}"
    for url, problem in {
        f"tcp+tls://:wrong@{place}{trust}": "refused the login: Invalid password",
        f"tcp+tls://{place}{trust}": "The URL has none",
        f"tcp+tls://{place}": "certificate verify failed",
        f"tcp://{place}": "write tcp\\+tls://",
    }.items():
        stranger = make_app(url=url)
        with pytest.raises(StoreUnavailable, match=problem):
            recorder(stranger)[0].enqueue()
        with pytest.raises(StoreUnavailable, match=problem):
            await stranger.worker().__aenter__()


def test_a_server_that_is_away_or_not_faktory_stores_nothing(make_app, store):
    for port, problem in ((free_port(), "refused"), (store.port, "no answer within 0.1 s")):
        with pytest.raises(StoreUnavailable, match=problem) as raised:
            recorder(make_app(url=f"tcp://127.0.0.1:{port}?socket_timeout=0.1"))[0].enqueue()
        assert not isinstance(raised.value, EnqueueUncertain)


def test_a_server_at_its_connection_limit_says_so(double, make_app):
    double.double.max_connections = 0
    with pytest.raises(StoreUnavailable, match="too many connections") as raised:
        recorder(make_app(url=double.url))[0].enqueue()
    assert not isinstance(raised.value, EnqueueUncertain)


def test_a_push_whose_reply_is_lost_is_not_sent_again(server, make_app):
    with closing(Proxy(server, "tcp")) as proxy:
        note, _ = recorder(make_app(url=proxy.url))
        proxy.lose_replies(1, b"{}")
        with pytest.raises(EnqueueUncertain) as raised:
            note.enqueue()
    assert server.waiting() == 1
    assert raised.value.jids == [server.fetch("note")["jid"]]


async def test_workers_and_producers_ride_out_a_restart(app, server):
    seen, gate = [], asyncio.Event()

    @app.job
    async def note(number):
        seen.append(number)
        await gate.wait()

    note.enqueue(1)
    async with app.worker(concurrency=1):
        await until(lambda: seen)
        await asyncio.to_thread(server.stop)
        gate.set()
        await asyncio.to_thread(server.start)
        note.enqueue(2)  # on a connection that the server has closed
        await until(lambda: len(seen) == 2 and not server.claimed())
    assert (seen, server.waiting()) == ([1, 2], 0)


async def test_outcomes_whose_replies_are_lost_are_sent_again(server, make_app):
    with closing(Proxy(server, "tcp")) as proxy:
        app, lost = make_app(url=proxy.url), []

        @app.job(backoff=3600)
        def fail():
            lost.append(proxy.lose_replies(1, b"{}"))
            raise ValueError

        fail.enqueue()
        async with app.worker(concurrency=1):
            await until(lambda: lost and lost[0] and not server.claimed())
    server.make_due("schedule")
    assert len({server.fetch("fail")["jid"] for _ in range(2)}) == 2  # no reservation is shared


async def test_a_forked_child_has_connections_of_its_own(app, server):
    script = f"""if True:
        import os, fairkiq
        note = fairkiq.App(url={server.url!r}).remote("note")
        note.enqueue()
        child = os.fork()
        for _ in range(50):
            note.enqueue()
        os._exit(child and os.waitpid(child, 0)[1])
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    assert server.waiting() == 101


# The worker's life


@pytest.fixture
def faktory_fleet(fleet, server):
    fleet.env["FAIRKIQ_URL"] = server.url
    return fleet


def test_the_servers_quiet_and_terminate_are_obeyed(faktory_fleet, server):
    fleet = faktory_fleet
    worker = fleet.worker("-q", "work", "-p", "2", "-c", "1", "-t", "0", lease=1).logs("Serving", 2)
    server.push("gated", queue="work")
    fleet.noted("started")
    server.signal("quiet")
    fleet.noted("quiet", 2)
    server.push("quick", queue="work")
    server.signal("terminate")
    assert worker.wait() == 0
    assert (fleet.notes("done"), server.claimed(), server.waiting()) == ([], 0, 2)


async def test_beats_keep_a_busy_worker_listed(double, make_app):
    app, inner = make_app(url=double.url), double.double
    recorder(app)
    async with app.worker(lease=1, tag="blue") as worker:
        [(wid, listed)] = (await until(lambda: inner.workers)).items()
        assert (listed["pid"], listed["labels"]) == (os.getpid(), ["fairkiq", "blue"])
        for _ in range(3):
            before = inner.heard.count("BEAT")
            inner.advance(25)
            await until(lambda n=before: inner.heard.count("BEAT") > n + 1)
        assert inner.workers[wid] is listed

        inner.advance(100)  # it is forgotten, and its connections are closed
        await until(lambda: inner.workers.get(wid))
        worker.quiet()
        await until(lambda: inner.workers[wid]["state"] == "quiet")
    await until(lambda: not inner.workers)


async def test_a_job_that_a_last_fetch_brings_is_handed_back(double, make_app):
    double.double.fetch_waits = 2
    app = make_app(url=double.url)
    note, seen = recorder(app)
    async with app.worker() as worker:
        await until(lambda: double.double.blocked)
        assert double.double.blocked == 1  # however many slots are free
        worker.stop()
        await until(lambda: any(w["state"] for w in double.double.workers.values()))
        note.enqueue()
    assert (seen, double.claimed(), double.waiting()) == ([], 0, 1)


@pytest.mark.parametrize(("retry", "place"), [(True, "retry"), (False, "dead")])
def test_a_killed_workers_job_comes_back_when_its_reservation_expires(
    fleet, double, make_app, retry, place
):
    fleet.env["FAIRKIQ_URL"] = double.url
    here = make_app(url=double.url)
    here.job(name="gated", queue="work", retry=retry, reserve_for=90)(lambda: None).enqueue()
    worker = fleet.worker("-q", "work", "-c", "1")
    fleet.noted("started")
    worker.kill()
    double.double.advance(85)
    assert double.claimed() == 1
    double.double.advance(6)
    assert double.size(place) == 1
    double.make_due(place)
    fleet.open_gate()
    fleet.worker("-q", "work")
    assert fleet.noted("done")[0]["attempt"] == 2


@pytest.mark.parametrize("by", ["a deploy", "a crash"])
async def test_a_job_that_was_cut_off_does_not_expire(double, make_app, monkeypatch, caplog, by):
    caplog.set_level("INFO")
    app, runs = make_app(url=double.url), []

    @app.job(expires=1000)
    async def work():
        runs.append(1)
        if len(runs) == 1 and by == "a deploy":
            await asyncio.Event().wait()
        raise ValueError

    work.enqueue()
    if by == "a deploy":
        async with app.worker(timeout=0):
            await until(lambda: runs)
    else:
        app.store.get().producer._pool.run(b"FETCH work\r\n")
        double.double.advance(1801)
        double.make_due("retry")
    before = len(runs)
    monkeypatch.setattr(app.store.get(), "now", lambda: time.time() + 2000)
    async with app.worker():
        await until(lambda: len(runs) > before and double.size("retry"))
        double.make_due("retry")  # its own failure ends that
        await until(lambda: "has expired" in caplog.text)
    assert len(runs) == before + 1


async def test_another_clients_job_keeps_its_deadline_through_a_retry(double, make_app, caplog):
    caplog.set_level("INFO")
    app, runs = make_app(url=double.url), []
    app.job(name="work", expires=1000)(lambda invite: runs.append(1) or 1 / 0)
    make_app(url=double.url).remote("work", queue="work").enqueue({"expires_at": 0})
    async with app.worker():
        await until(lambda: double.size("retry") + double.size("schedule"))
    double.double.advance(2000)
    app.store.get().now = lambda: time.time() + 2000
    async with app.worker():
        await until(lambda: "has expired" in caplog.text or len(runs) > 1)
    assert runs == [1]


async def test_a_dead_job_that_is_revived_has_not_expired(double, make_app):
    app, runs = make_app(url=double.url), []
    app.job(name="work", expires=1000, retry=0)(lambda: runs.append(1) or 1 / 0).enqueue()
    async with app.worker():
        await until(lambda: double.size("dead"))
    double.double.advance(2000)
    app.store.get().now = lambda: time.time() + 2000
    double.make_due("dead")
    async with app.worker():
        await until(lambda: double.size("dead"))
    assert runs == [1, 1]


def test_what_it_refuses_is_refused_before_a_commit(double, make_app):
    note, _ = recorder(make_app(url=double.url))
    with Session() as session, on_commit(session), pytest.raises(Unsupported, match="priority"):
        note.using(priority=5).enqueue()


async def test_unfinished_jobs_go_back_before_the_shutdown_hooks(app, server):
    started, found = asyncio.Event(), []
    app.on("shutdown")(lambda: found.append((server.claimed(), server.waiting())))

    @app.job
    async def slow():
        started.set()
        await asyncio.Event().wait()

    slow.enqueue()
    async with app.worker(timeout=0):
        await started.wait()
    assert found == [(0, 1)]


async def test_a_stop_during_an_outage_uses_its_whole_timeout(
    double, make_app, monkeypatch, caplog
):
    monkeypatch.setattr("fairkiq.store.faktory.consumer.LAST_FETCH", 0)
    app = make_app(url=double.url)

    @app.job
    def work():
        double.stop()
        loop.call_soon_threadsafe(worker.stop)

    loop = asyncio.get_running_loop()
    async with app.worker(concurrency=1, timeout=600) as worker:
        work.enqueue()
        await until(lambda: "Trying again" in caplog.text)
        double.start()
    assert double.claimed() == 0


async def test_a_job_that_outlasts_its_reservation_is_named_and_not_doubled(
    double, make_app, steady_clock, caplog
):
    app = make_app(url=double.url)

    @app.job(reserve_for=60, backoff=3600)
    def slow():
        steady_clock.now += 76
        double.double.advance(76)
        raise ValueError

    slow.enqueue()
    async with app.worker():
        await until(lambda: "outlasted its reservation of 60 s" in caplog.text)
    assert (double.size("retry"), double.size("schedule")) == (1, 0)


# Failures


async def test_an_ordinary_failure_is_faktorys_own_retry(app, server):
    @app.job
    def fail():
        raise KeyError("gone")

    jid = fail.enqueue().jid
    async with app.worker():
        await until(lambda: server.size("retry"))
    server.make_due("retry")
    job = server.fetch("fail")
    failure = job["failure"]
    assert (job["jid"], failure["errtype"], failure["message"]) == (jid, "KeyError", "'gone'")
    assert failure["backtrace"][0].endswith("in `fail'")


async def test_a_job_buried_early_runs_when_it_is_revived(app, server):
    attempts = []

    @app.job(retry=5, retry_on=KeyError, backoff=0)
    def fail():
        attempts.append(fairkiq.current_job().attempt)
        if len(attempts) < 3:
            raise (ValueError, KeyError)[len(attempts) - 1]

    fail.enqueue()
    async with app.worker():
        await until(lambda: server.size("dead"))
        assert attempts == [1]
        server.make_due("dead")
        await until(lambda: len(attempts) == 3)
    assert (attempts, server.size("dead")) == ([1, 2, 3], 0)


async def test_a_job_that_cannot_be_read_is_dead_and_intact(app, server):
    _, seen = recorder(app)
    extras = '{"on":"12345678","args":7,"verdict":[]}'
    server.push("note", 1, queue="note", jid="12345678", custom={"fairkiq": extras})
    server.push("note", 2, queue="note", custom={"fairkiq": "not ours"})
    async with app.worker():
        await until(lambda: seen and server.size("dead"))
    server.make_due("dead")
    assert (seen, server.fetch("note")["args"]) == ([(2,)], [1])


async def test_delays_follow_the_servers_clock(double, make_app):
    double.double.advance(300)
    app = make_app(url=double.url)
    recorder(app)[0].using(delay=60).enqueue()
    app.job(name="fail", backoff=60)(lambda: 1 / 0).enqueue()
    async with app.worker():
        await until(lambda: double.size("schedule") == 2)
    for due, _ in double.double.sets["scheduled"]:
        assert due - time.time() == pytest.approx(360, abs=30)


# Other languages


def test_a_remote_job_is_a_plain_faktory_job(app, server):
    bill = app.remote("Billing::Charge", queue="billing", retry=3)
    with fairkiq.tenant("acme"):
        jid = bill.using(custom={"uid": 7}).enqueue(1, "two", express=True).jid
    job = server.fetch("billing")
    assert (job["jid"], job["jobtype"], job["retry"]) == (jid, "Billing::Charge", 3)
    assert job["args"] == [1, "two", {"express": True}]
    assert (job["custom"]["tenant_id"], job["custom"]["uid"]) == ("acme", 7)
    assert datetime.fromisoformat(job["created_at"]).timestamp() == pytest.approx(
        time.time(), abs=60
    )


@pytest.mark.parametrize(("ours", "theirs"), [(True, 25), (False, 0), (0, -1), (10**30, 2**31 - 1)])
def test_retry_is_always_stated(app, server, ours, theirs):
    server.ask('PUSH {"jid":"12345678","jobtype":"x","args":[],"retry":7,"queue":"other"}')
    app.remote("job", retry=ours).enqueue()
    assert server.fetch("default")["retry"] == theirs


def test_a_remote_job_refuses_an_integer_that_would_be_rounded(app, server):
    bill = app.remote("Bill")
    with pytest.raises(ArgumentError, match="`args` of Bill has an integer beyond 2\\*\\*53"):
        app.enqueue_many([bill.bind(1), bill.bind({"id": [2**53 + 1]})])
    with pytest.raises(ArgumentError, match="`custom` of Bill"):
        bill.using(custom={"id": 2**64}).enqueue()
    bill.enqueue(2**53, "12345678901234567890")
    assert server.waiting() == 1


async def test_another_clients_custom_names_the_tenant_and_stays(server, make_app):
    app, seen = make_app(url=server.url, tenant_key="org"), []

    @app.job(name="Report", queue="default", retry=0)
    def report(number):
        job = fairkiq.current_job()
        seen.append((number, job.tenant, job.custom, job.retry))

    server.push("Report", 1, custom={"org": 7})
    server.push("Report", 2, retry=3)
    wrapped = {"job_class": "Report", "arguments": [3]}
    server.push("ActiveJob::QueueAdapters::FaktoryAdapter::JobWrapper", wrapped, retry=0)
    async with app.worker(concurrency=1):
        await until(lambda: len(seen) == 3)
    assert seen == [(1, "7", {"org": 7}, 0), (2, None, {}, 3), (3, None, {}, False)]


async def test_a_rider_that_another_client_passes_on_is_not_believed(app, server):
    _, seen = recorder(app)
    app.remote("Parent", reserve_for=7200).using(tenant="acme").enqueue({"z": 1, "a": 2.0}, key=1)
    parent = server.fetch("default")
    server.push("note", "child", queue="note", custom=parent["custom"])
    async with app.worker():
        await until(lambda: seen)
    assert (seen, parent["reserve_for"]) == ([("child",)], 7200)


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text()
    | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(JSON, st.dictionaries(st.sampled_from(["a", "z", "fairkiq", "tenant_id"]), JSON))
def test_any_value_comes_back_as_it_went(value, custom):
    app = App(jobs=[])
    call = app.job(name="echo")(lambda first, value: None).using(custom=custom).bind(0, value)
    encoded = app.client.builder.encode(
        app.client.builder.build(call, lambda tenant: "0" * 24, None, False), call
    )
    stored = read_job(json.loads(encode(translation.to_faktory(encoded, "tenant_id"))))
    job = translation.decode_job(json.dumps(stored))
    decoded = app.catalog.serializer.read(translation.to_payload(job, job.extras(), "tenant_id"))
    assert repr((decoded.args[1], decoded.custom)) == repr((value, custom))
    assert not decoded.tenant


# What it cannot do


@pytest.mark.parametrize(
    "options",
    [
        {"unique": True},
        {"debounce": 5},
        {"track": 60},
        {"priority": 5},
        {"priority": lambda: 0},
        {"limit": Limit(running=1)},
        {"tenant_limit": Limit(rate="1/s")},
    ],
)
def test_a_job_option_is_refused_by_name(double, make_app, options):
    app = make_app(url=double.url)
    note, _ = recorder(app, **options)
    [feature] = options
    for action in (note.enqueue, app.worker):
        with pytest.raises(Unsupported, match=f"no `{feature}`, which the job note asks") as raised:
            action()
        assert raised.value.feature == feature
    assert double.double.heard == []


def test_the_rest_is_refused_by_name(double, make_app):
    app = make_app(url=double.url)
    note, _ = recorder(app)
    policy = app.tenant_policy(lambda request: True)
    tenant, queue = app.admin.tenant("acme"), app.admin.queue("note")
    for feature, action in [
        ("priority", lambda: note.using(priority=1).enqueue()),
        ("dead_max_jobs", lambda: app.worker(dead_max_jobs=5)),
        ("dead_timeout", lambda: app.worker(dead_timeout=5)),
        ("spare_slots", lambda: app.worker(spare_slots=1)),
        ("batch", lambda: app.batch().__enter__()),
        ("track", app.ref("12345678").status),
        ("cron", app.admin.cron.list),
        ("cron", lambda: (app.cron("@daily", note.bind()), app.worker())),
        ("timeout on a def job", lambda: (app.job(name="slow", timeout=1)(print), app.worker())),
        ("invalidate", policy.invalidate),
        ("policy_stats", app.admin.policy_stats),
        ("limit", lambda: queue.configure(limit=Limit(running=1))),
        ("queue status", queue.status),
        ("tenant controls", lambda: tenant.configure(weight=2)),
        *(("tenant controls", action) for action in (tenant.pause, tenant.purge, tenant.status)),
    ]:
        with pytest.raises(Unsupported, match=f"Faktory has no `{feature}`"):
            action()
    with pytest.raises(StoreError, match="has never had a job"):
        queue.pause()


@pytest.mark.parametrize("queue", ["a:b", "é", "scheduled"])
def test_a_queue_name_that_would_lose_a_job_is_refused(double, make_app, queue):
    app = make_app(url=double.url)
    note, _ = recorder(app)
    for action in (note.using(queue=queue, delay=5).enqueue, lambda: app.worker(queues=[queue])):
        with pytest.raises(ConfigError, match=f"Faktory .*'{queue}'"):
            action()
    assert double.double.heard == []


def test_a_queue_earns_no_credit_while_it_is_empty():
    turns, now, served = QueueOrder({"a": 1, "b": 1}, strict=False), 0.0, []
    for step in range(1020):
        order = turns.next_order(now)
        queue = "a" if step < 1000 else order[0]
        turns.fetched(order, queue, now)
        turns.ended(queue, now, now := now + 0.5)
        served.append(queue)
    assert 9 <= served.count("b") <= 11
