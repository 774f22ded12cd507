"""A Redis that is away, full, forgetful or behind a bad network."""

import asyncio
import gc
import itertools
import sys
import time

import pytest
from support.server import free_port
from support.waiting import drain, until

from fairkiq import ConfigError, EnqueueUncertain, StoreFull, StoreUnavailable

PUSHED = b"$0\r\n\r\n"
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


@pytest.fixture(params=["enqueue", "aenqueue"])
def enqueue(request):
    async def call(job, *args):
        return job.enqueue(*args) if request.param == "enqueue" else await job.aenqueue(*args)

    return call


def recorder(app):
    ran = []
    return app.job(name="record")(lambda value: ran.append(value)), ran


async def test_an_unreachable_redis_is_named_without_its_password(make_app, enqueue):
    port = free_port()
    app = make_app(url=f"redis://user:hunter2@127.0.0.1:{port}/3")
    record, _ = recorder(app)
    with pytest.raises(StoreUnavailable, match=f"redis://127.0.0.1:{port}/3") as raised:
        await enqueue(record, 1)
    assert type(raised.value) is StoreUnavailable
    assert "hunter2" not in repr(raised.value)
    with pytest.raises(StoreUnavailable, match=f"127.0.0.1:{port}"):
        async with app.worker():
            pass


async def test_a_password_is_used_and_a_wrong_one_is_named(make_app, make_server, enqueue):
    server = make_server(password="hunter2")
    await enqueue(recorder(make_app(url=server.url))[0], 1)
    assert server.waiting() == 1
    with pytest.raises(StoreUnavailable, match="refused the login") as raised:
        await enqueue(recorder(make_app(url=server.url.replace("hunter2", "hunter3")))[0], 1)
    assert "hunter" not in str(raised.value)


async def test_a_lost_reply_does_not_double_an_enqueue(make_app, proxy, store, enqueue):
    record, _ = recorder(make_app(url=proxy.url))
    lost = proxy.lose_replies(1, PUSHED)
    await enqueue(record, 1)
    await enqueue(record, 2)
    assert (len(lost), [job["args"] for job in store.take_waiting()]) == (1, [[1], [2]])


async def test_an_enqueue_that_cannot_be_confirmed_says_so(make_app, proxy, store, enqueue):
    record, _ = recorder(make_app(url=proxy.url))
    proxy.lose_reply = lambda reply: reply == PUSHED
    with pytest.raises(EnqueueUncertain, match="unknown whether job") as raised:
        await enqueue(record, 1)
    assert raised.value.jids == [job["jid"] for job in store.take_waiting()]


async def test_a_lost_reply_strands_no_claim(make_app, proxy, store):
    app = make_app(url=proxy.url)
    record, ran = recorder(app)
    app.enqueue_many(record.using(tenant=number % 3).bind(number) for number in range(200))
    lost = proxy.lose_replies(4, b'"record"')
    await drain(app, store)
    assert (len(lost), sorted(ran)) == (4, list(range(200)))
    assert store.redis.get("stat:processed") == b"200"


async def test_work_resumes_after_resets_silence_and_forgotten_scripts(make_app, proxy, store):
    app = make_app(url=f"{proxy.url}?socket_timeout=0.5")
    _, ran = recorder(app)
    record, _ = recorder(make_app())
    async with app.worker():
        for number in range(3):
            proxy.reset_all()
            store.redis.script_flush()
            record.enqueue(number)
            await until(lambda number=number: number in ran)
        proxy.silent = True
        await until(lambda: proxy.swallowed > 5)
        record.enqueue(3)
        proxy.silent = False
        await until(lambda: 3 in ran)
    assert ran == [0, 1, 2, 3]


async def test_a_restart_longer_than_the_lease_reaps_nobody(make_app, make_server, caplog):
    server = make_server(*DURABLE)
    app = make_app(url=server.url)
    gate, started, done = asyncio.Event(), [], []

    @app.job
    async def hold(number):
        started.append(number)
        await gate.wait()
        done.append(number)

    app.enqueue_many(hold.bind(number) for number in range(4))
    async with app.worker(concurrency=2, lease=2), app.worker(concurrency=2, lease=2):
        await until(lambda: len(started) == 4)
        expiry = server.redis.zrange("fairkiq:leases", -1, -1, withscores=True)[0][1]
        server.stop()
        gate.set()
        await until(lambda: time.time() > expiry + 0.5)
        server.start()
        hold.enqueue(4)  # on a connection that the restart has closed
        await until(lambda: len(done) == 5)
    assert sorted(started) == list(range(5))
    assert (server.strays(), server.redis.get("stat:processed")) == ([], b"5")
    assert "Trying again" in caplog.text
    assert "lease is gone" not in caplog.text


async def test_a_worker_outlives_a_redis_that_lost_everything(app, store):
    record, ran = recorder(app)
    async with app.worker():
        store.redis.flushall()
        record.enqueue(1)
        await until(lambda: ran)


async def test_acknowledgements_wait_out_a_demotion(make_app, make_server, caplog):
    server = make_server()
    app = make_app(url=server.url)

    @app.job
    def demote():
        server.redis.replicaof("127.0.0.1", free_port())

    demote.enqueue()
    async with app.worker():
        await until(lambda: "cannot serve just now" in caplog.text)
        server.redis.replicaof("NO", "ONE")
        await until(lambda: not server.claimed())
    assert (server.strays(), server.redis.get("stat:processed")) == ([], b"1")


async def test_a_stop_during_an_outage_ends_and_keeps_the_claim(make_app, make_server):
    server = make_server(*DURABLE)
    app = make_app(url=server.url)
    started = asyncio.Event()

    @app.job
    async def hold():
        started.set()
        await asyncio.Event().wait()

    hold.enqueue()
    async with app.worker(timeout=0):
        await started.wait()
        server.stop()
    server.start()
    assert server.claimed() == 1


async def test_an_idle_worker_does_not_wait_for_an_absent_redis_to_stop(
    make_app, make_server, caplog
):
    server = make_server()
    app = make_app(url=server.url)
    recorder(app)
    async with asyncio.timeout(30), app.worker(timeout=3600):
        server.stop()
        await until(lambda: "Trying again" in caplog.text)


async def test_a_full_redis_refuses_enqueues_and_still_drains(make_app, make_server, enqueue):
    server = make_server()
    app = make_app(url=server.url)
    record, ran = recorder(app)
    app.enqueue_many(record.bind("x" * 1000) for _ in range(3000))
    record.using(delay=0.001).enqueue("due")
    server.push("record", "from Ruby", queue="record")
    server.redis.config_set("maxmemory", 1)

    with pytest.raises(StoreFull, match="stored nothing"):
        await enqueue(record, "refused")
    assert server.waiting() == 3000
    await drain(app, server)
    assert (len(ran), server.strays()) == (3002, [])


async def test_a_redis_that_may_evict_jobs_is_refused(make_app, make_server):
    server = make_server("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
    app = make_app(url=server.url)
    record, ran = recorder(app)
    record.enqueue(1)
    with pytest.raises(ConfigError, match="allkeys-lru.*noeviction"):
        await drain(app, server)
    await drain(app, server, allow_eviction=True)
    assert ran == [1]


async def test_a_newer_storage_format_is_refused(app, store):
    recorder(app)
    store.redis.set("fairkiq:format", 99)
    with pytest.raises(ConfigError, match="format 99"):
        await drain(app, store)


async def test_no_payload_lives_only_in_a_key_that_expires(app, store):
    gate = asyncio.Event()

    @app.job
    async def hold():
        await gate.wait()

    app.enqueue_many([hold.bind(), hold.bind(), hold.using(delay=3600).bind()])
    async with app.worker(concurrency=1):
        await until(store.claimed)
        for key in store.redis.keys():
            if store.redis.ttl(key) > 0:  # all that volatile-lru can take
                store.redis.delete(key)
        gate.set()
        await until(lambda: not store.waiting() + store.claimed())
    assert (store.redis.get("stat:processed"), len(store.take("schedule"))) == (b"2", 1)


async def test_memory_is_flat_over_reconnects_and_tenants(make_app, app, store, proxy, monkeypatch):
    # History holds a few objects for each job until it is reported, which would look like a leak.
    monkeypatch.setattr("fairkiq.features.history.reporter.EVERY", 0.05)
    worker_app = make_app(url=proxy.url)
    worker_app.tenant_policy(at="run", max_size=100)(lambda request: True)
    worker_app.job(name="work")(lambda: None)
    work, tenants = app.job(name="work")(lambda: None), itertools.count()

    async def objects_after(reconnects):
        # Each wave loses the reply that claims it, and then gets it on a new connection.
        for _ in range(reconnects):
            lost = proxy.lose_replies(1, b'"class":"work"')
            app.enqueue_many(work.using(tenant=next(tenants)).bind() for _ in range(10))
            await until(lambda lost=lost: lost and not store.pending())
        gc.collect()
        return sys.getallocatedblocks()

    async with worker_app.worker():
        before = await objects_after(200)
        assert await objects_after(1000) - before < 5_000  # one for every other job
