"""Sentinel, Cluster, replicas and namespaces. test_every_store.py runs on each as well."""

import asyncio
import signal
import threading
import time
from contextlib import closing

import pytest
from support.deployments import KINDS, Cluster, Sentinel, eventually
from support.server import free_port
from support.waiting import drain, until

import fairkiq
from fairkiq import ConfigError, EnqueueUncertain, Limit, StoreUnavailable, Unsupported


def recorder(app, **options):
    ran = []
    return app.job(name="record", **options)(lambda value: ran.append(value)), ran


@pytest.fixture(params=[Sentinel, Cluster])
def pair(request, tmp_path):
    with closing(request.param(tmp_path)) as deployment:
        yield deployment


async def test_a_failover_loses_no_confirmed_job_and_strands_no_claim(make_app, pair, caplog):
    app = make_app(url=f"{pair.url}&replicas=1&failover_timeout=90")
    record, ran = recorder(app)
    gates, started = {"short": asyncio.Event(), "long": asyncio.Event()}, []

    @app.job
    async def hold(name):
        started.append(name)
        await gates[name].wait()

    app.enqueue_many(map(hold.bind, gates))
    async with app.worker():
        await until(lambda: len(started) == 2)
        await asyncio.to_thread(pair.wait_for_replica)
        pair.cut_replication()
        gates["short"].set()
        await until(lambda: pair.claimed() == 1)  # which the replica has not heard

        # Both of these are written, and wait for a replica, when the primary dies.
        enqueues = asyncio.gather(asyncio.to_thread(record.enqueue, 1), record.aenqueue(2))
        await until(lambda: len(ran) == 2)
        pair.stop()
        await asyncio.to_thread(pair.wait_for_failover)
        pair.replica.start()
        if isinstance(pair, Sentinel):
            await asyncio.to_thread(pair.rejoin)
        await enqueues
        await until(lambda: len(ran) == 4 and len(started) == 3)
        gates["long"].set()
        await until(lambda: not pair.pending())
    # A service's last call may outlast the worker. With the servers gone, it would retry for 90 s.
    await until(lambda: not any("fairkiq-slot" in one.name for one in threading.enumerate()))
    assert (sorted(ran), sorted(started)) == ([1, 1, 2, 2], ["long", "short", "short"])
    assert "lease is gone" not in caplog.text
    assert pair.strays() == []


@pytest.mark.parametrize("how", ["enqueue", "aenqueue"])
async def test_a_producer_leaves_a_primary_that_sentinel_has_left(make_app, tmp_path, how):
    with closing(Sentinel(tmp_path)) as pair:
        record, _ = recorder(make_app(url=pair.url))
        other = pair.add()

        async def enqueue():
            record.enqueue(1) if how == "enqueue" else await record.aenqueue(1)

        await enqueue()
        # As in a planned failover, but the old primary is never told.
        pair.sentinel.redis.sentinel_remove("jobs")
        pair.sentinel.redis.sentinel_monitor("jobs", "127.0.0.1", other.port, 1)
        async with asyncio.timeout(30):
            while not other.waiting():
                await enqueue()
                await asyncio.sleep(0.01)


@pytest.mark.parametrize("how", ["enqueue", "aenqueue"])
@pytest.mark.parametrize("replica_was_away", [False, True])
async def test_a_planned_failover_loses_no_enqueue_by_default(
    make_app, tmp_path, how, replica_was_away
):
    with closing(Sentinel(tmp_path)) as pair:
        record, _ = recorder(make_app(url=f"{pair.url}&failover_timeout=90&socket_timeout=1"))
        jids = []

        async def enqueue_until(condition):
            async with asyncio.timeout(90):
                while not condition():
                    ref = record.enqueue(1) if how == "enqueue" else await record.aenqueue(1)
                    jids.append(ref.jid)

        if replica_was_away:  # as in an upgrade: it is promoted as soon as it is back
            pair.replica.process.send_signal(signal.SIGSTOP)
            await enqueue_until(lambda: jids)
            pair.replica.process.send_signal(signal.SIGCONT)
        await enqueue_until(lambda: len(jids) == 50)
        eventually(lambda: pair.sentinel.redis.sentinel_failover("jobs"))
        asked = pair.sentinel.redis.sentinel_get_master_addr_by_name
        await enqueue_until(lambda: asked("jobs", return_responses=True)[1] == pair.replica.port)
        before = eventually(pair.replica.waiting)  # a promotion closes its connections
        await enqueue_until(lambda: pair.replica.waiting() > before + 50)
        assert [job["jid"] for job in pair.replica.take_waiting()] == jids


def calls_of(server, command):
    return server.redis.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def test_enqueues_outlast_a_replica_and_wait_for_it_again(make_app, pair, caplog):
    record, _ = recorder(make_app(url=f"{pair.url}&socket_timeout=1"))
    unconfirmed, _ = recorder(make_app(url=f"{pair.url}&replicas=0"))

    def waits_in(job, count):
        before = calls_of(pair.primary, "wait")
        for _ in range(count):
            job.enqueue(1)
        return calls_of(pair.primary, "wait") - before

    assert (waits_in(record, 20), waits_in(unconfirmed, 20)) == (20, 0)
    pair.replica.stop()
    waits_in(record, 20)
    assert (pair.waiting(), caplog.text.count("0 of 1 replicas")) == (60, 1)
    pair.replica.start()
    if isinstance(pair, Sentinel):
        pair.rejoin()
    eventually(lambda: waits_in(record, 20) == 20)


def test_a_user_who_may_not_wait_still_enqueues(make_app, tmp_path, caplog):
    with closing(Sentinel(tmp_path)) as pair:
        pair.redis.execute_command("ACL SETUSER default -wait")
        record, _ = recorder(make_app(url=pair.url))
        assert record.enqueue(1).enqueued and record.enqueue(2).enqueued
        assert (pair.waiting(), caplog.text.count("denies WAIT")) == (2, 1)


async def test_a_hash_tag_keeps_every_key_and_script_on_one_shard(make_app, make_server):
    """As behind a proxy: one address, which refuses whatever spans two slots."""
    server = make_server("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    server.prefix = "{shop}:"
    server.redis.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    eventually(lambda: b"cluster_state:ok" in server.redis.execute_command("CLUSTER", "INFO"))
    app = make_app(url=f"{server.url}?namespace={{shop}}")
    record, ran = recorder(app, unique=True, track=60)
    with app.batch(on_success=record.bind(2)):
        record.using(tenant="acme").enqueue(1)
    async with app.worker():
        await until(lambda: ran == [1, 2])
    assert all(key.startswith(b"{shop}:") for key in server.redis.keys())


async def test_every_script_call_declares_a_key(app, store):
    record, ran = recorder(app, track=60)
    with store.redis.monitor() as monitor:
        record.enqueue(1)
        await drain(app, store)
        app.admin.totals()
        store.redis.echo("end")
        seen = iter(lambda: monitor.next_command()["command"], "ECHO end")
        calls = [command.split()[2:4] for command in seen if command.startswith("EVALSHA")]
    assert (ran, set(map(tuple, calls))) == ([1], {("1", "fairkiq:slot")})


def test_a_url_may_have_other_clients_options(make_app, store, tmp_path):
    options = "max_connections=2&timeout=20&retry_on_timeout=true&visibility_timeout=60&family=0"
    recorder(make_app(url=f"{store.url}?{options}"))[0].enqueue(1)
    assert len(store.take_waiting()) == 1
    with closing(KINDS["tls"](tmp_path)) as tls:
        recorder(make_app(url=f"{tls.url}&ssl_cert_reqs=CERT_REQUIRED"))[0].enqueue(1)
        untrusted = tls.url.partition("?")[0]
        recorder(make_app(url=f"{untrusted}?ssl_cert_reqs=CERT_NONE"))[0].enqueue(1)
        with pytest.raises(StoreUnavailable, match="certificate"):
            recorder(make_app(url=f"{untrusted}?ssl_cert_reqs=CERT_REQUIRED"))[0].enqueue(1)
        assert tls.waiting() == 2


async def test_a_slot_that_is_on_the_move_is_left_alone_and_then_followed(make_app, tmp_path):
    with closing(Cluster(tmp_path)) as cluster:
        app = make_app(url=cluster.url)
        record, ran = recorder(app)
        app.enqueue_many(record.using(tenant=n).bind(n) for n in range(50))
        source, target, slot = cluster.primary, cluster.other, cluster.slot
        target.redis.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", cluster.id_of(source))
        source.redis.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", cluster.id_of(target))
        keys = source.redis.keys()
        source.redis.migrate("127.0.0.1", target.port, keys[::2], 0, 5000)

        hasty, _ = recorder(make_app(url=f"{cluster.url}failover_timeout=0"))
        with pytest.raises(StoreUnavailable, match="just now"):
            hasty.enqueue(-1)
        late = asyncio.create_task(record.aenqueue(50))
        source.redis.migrate("127.0.0.1", target.port, keys[1::2], 0, 5000)
        for node in (target, source):
            node.redis.execute_command("CLUSTER", "SETSLOT", slot, "NODE", cluster.id_of(target))
        await late
        await drain(app, target)
        assert (sorted(ran), target.strays()) == (list(range(51)), [])


@pytest.mark.parametrize("kind", ["cluster", "managed"])
async def test_every_feature_keeps_to_its_prefix(make_app, tmp_path, kind):
    with closing(KINDS[kind](tmp_path)) as deployment:
        app = make_app(url=deployment.url)
        record, ran = recorder(app, unique=True, track=60, expires=60, limit=Limit(1, "100/s"))
        app.tenant_policy(at="run")(lambda request: request.tenant != "{other}")
        app.cron("* * * * * *", app.job(name="tick")(lambda: None).bind())
        with app.batch(on_success=record.bind("over")), fairkiq.tenant("}{"):
            first = record.enqueue(1)
        record.using(tenant="{other}").enqueue(2)
        assert record.using(delay=60).enqueue(3).cancel()
        async with app.worker():
            await first.aresult(timeout=30)
            await until(lambda: ran == [1, "over"] and app.admin.totals().held)
            assert app.admin.jobs("held").delete() == len(app.admin.workers()) == 1
            await until(lambda: "tick" in [one.job for one in app.admin.history.jobs()])
            assert {finding.verdict for finding in app.admin.doctor()} <= {"ok", "warning"}
        assert all(key.startswith(deployment.prefix.encode()) for key in deployment.redis.keys())


@pytest.mark.parametrize("how", ["enqueue", "aenqueue"])
async def test_an_enqueue_that_no_replica_confirms_is_uncertain(make_app, store, how):
    record, _ = recorder(make_app(url=f"{store.url}?replicas=1&socket_timeout=0.5"))
    with pytest.raises(EnqueueUncertain, match="0 of 1 replicas") as raised:
        record.enqueue(1) if how == "enqueue" else await record.aenqueue(1)
    assert raised.value.jids == [job["jid"] for job in store.take_waiting()]


def test_apps_in_namespaces_see_nothing_of_each_other(make_app, fleet, store):
    ours, theirs = make_app(namespace="a:b"), make_app(url=f"{store.url}?namespace=c")
    for number, app in enumerate((ours, theirs)):
        app.job(name="quick", queue="work")(lambda number: None).enqueue(number)
    worker = fleet.worker(FAIRKIQ_URL=f"{store.url}?namespace=a:b")
    assert fleet.noted("done")[0]["args"] == [0]
    fairkiq_keys = store.redis.keys("fairkiq:*")
    totals = [app.admin.totals() for app in (ours, theirs, make_app())]
    worker.stop()
    store.redis.flushall()
    assert [(one.waiting, one.workers) for one in totals[1:]] == [(1, 0), (0, 0)]
    assert fairkiq_keys == []


async def test_an_embedded_store_has_namespaces(make_app):
    ours, theirs = (make_app(url="embedded://store?", namespace=name) for name in "ab")
    recorder(ours)[0].enqueue(1)
    same = make_app(url=ours.store.get().url)
    assert [app.admin.totals().waiting for app in (ours, theirs, same)] == [1, 0, 1]


def test_a_wrong_namespace_is_refused(make_app, store):
    for name in ("", "a b", "{a", "{}", "a{b}", "queue", "a:", 7):
        with pytest.raises(ConfigError, match="namespace"):
            make_app(namespace=name)
    with pytest.raises(ConfigError, match="namespace is empty"):
        make_app(url=f"{store.url}?namespace=").store.get()
    with pytest.raises(ConfigError, match="its URL has another"):
        make_app(url=f"{store.url}?namespace=a", namespace="b").store.get()
    with pytest.raises(Unsupported, match="namespace"):
        make_app(url="tcp://127.0.0.1", namespace="b").store.get()


async def test_a_url_of_the_wrong_kind_names_the_right_one(make_app, pair, store):
    kind = type(pair).__name__.lower()
    is_cluster = kind == "cluster"
    for node in (pair.primary, pair.other) if is_cluster else (pair.sentinel,):
        app = make_app(url=node.url)
        record, _ = recorder(app)
        with pytest.raises(ConfigError, match=rf"redis\+{kind}://127.0.0.1:{node.port}"):
            await drain(app, node)
        with pytest.raises(ConfigError, match=rf"redis\+{kind}://"):
            record.enqueue(1)
        if is_cluster:
            assert node.redis.keys() == []
    url = f"redis+{kind}://127.0.0.1:{store.port}{'/jobs' * (not is_cluster)}"
    with pytest.raises(ConfigError, match="Use redis:// for one server"):
        recorder(make_app(url=url))[0].enqueue(1)


def test_with_no_node_in_reach_an_enqueue_stores_nothing(make_app):
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{free_port()}"
    app = make_app(url=f"redis+sentinel://:hunter2@{hosts}/jobs?failover_timeout=0.3")
    with pytest.raises(
        StoreUnavailable, match=f"primary of redis.sentinel://{hosts}/jobs"
    ) as raised:
        recorder(app)[0].enqueue(1)
    assert type(raised.value) is StoreUnavailable
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("skew", [-300, 300])
async def test_hosts_with_wrong_clocks_follow_redis(make_app, store, monkeypatch, skew):
    true_time, started = time.time, {}
    producer, app = make_app(), make_app()

    def note(name):
        started.setdefault(name, []).append(store.now())

    jobs = [one.job(limit=Limit(rate="3/s"))(note) for one in (producer, app)]
    monkeypatch.setattr(time, "time", lambda: true_time() + skew)
    enqueued_at = store.now()
    jobs[0].using(delay=0.5).enqueue("delayed")
    jobs[0].using(expires=120).enqueue("fresh")
    jobs[0].using(expires=0.001, delay=0.001).enqueue("stale")
    producer.enqueue_many(jobs[0].bind("limited") for _ in range(4))

    monkeypatch.setattr(time, "time", lambda: true_time() - skew)
    ticks = []
    tick = app.job(name="tick")(
        lambda: ticks.append(store.now() - fairkiq.current_job().tick.timestamp())
    )
    app.cron("* * * * * *", tick.bind())
    async with app.worker(lease=5):
        [(_, expiry)] = store.redis.zrange("fairkiq:leases", 0, -1, withscores=True)
        assert abs(expiry - store.now()) < 60
        await until(lambda: ticks and "delayed" in started and len(started.get("limited", ())) == 4)
        await until(lambda: not store.pending())
    store.redis.flushall()
    assert started.keys() == {"delayed", "fresh", "limited"}
    assert started["delayed"][0] >= enqueued_at + 0.5
    assert started["limited"][-1] >= enqueued_at + 1
    assert 0 <= ticks[0] < 60
