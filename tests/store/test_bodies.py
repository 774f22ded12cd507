"""Large arguments stay out of scripts, arrive whole, and never outlive their job."""

import json
import threading

import pytest
from support.consumer import consumer_of
from support.waiting import drain, until

import fairkiq
from fairkiq import StoreFull
from fairkiq.store.redis import body_loader

TEXT = "é" + "x" * 200_000
either_tenant = pytest.mark.parametrize("tenant", ["A", None])


def bodies(store):
    return len(store.keys("fairkiq:body:*"))


@pytest.fixture
def got():
    return []


@pytest.fixture
def define(app, got):
    def work(text, *, failures=0):
        got.append(text)
        if len(got) <= failures:
            raise ValueError("no")

    return lambda **options: app.job(**{"name": "work", "backoff": 3600, **options})(work)


@either_tenant
async def test_no_script_sees_a_large_argument(app, store, define, got, tenant):
    work = define().using(tenant=tenant)
    with store.redis.monitor() as monitor:
        work.enqueue(TEXT)
        await work.aenqueue(text=TEXT)
        app.enqueue_many([work.bind(TEXT), work.bind("small"), work.bind(TEXT)])
        await drain(app, store, concurrency=1)
        store.redis.echo("the end")
        large = []
        while (one := monitor.next_command())["command"] != "ECHO the end":
            if len(one["command"]) > len(TEXT):
                large.append((one["client_type"], one["command"].split()[0]))
    assert large == [("tcp", "SET")] * 4
    assert (got, bodies(store)) == ([TEXT] * 3 + ["small", TEXT], 0)


@either_tenant
async def test_it_follows_its_job_through_every_place(app, store, define, got, tenant):
    ref = define(retry=1, track=60).using(tenant=tenant, delay=3600).enqueue(TEXT, failures=2)
    for place, name in (("scheduled", "schedule"), ("retrying", "retry"), ("dead", None)):
        [job] = app.admin.jobs(place)
        assert (job.args, job.kwargs, job.jid) == ([TEXT], {"failures": 2}, ref.jid)
        assert bodies(store) == bool(tenant)  # Sidekiq's sets hold whole payloads
        if name:
            store.make_due(name)
            async with app.worker():
                await until(lambda name=name: not store.pending(name))
    assert app.admin.jobs("dead").retry() == 1
    assert app.admin.jobs("waiting").set_priority(3) == 1
    await drain(app, store)
    assert (got, ref.status().state, bodies(store)) == ([TEXT] * 3, "done", 0)


@pytest.mark.parametrize("delay", [None, 3600])
@pytest.mark.parametrize("way", ["cancel", "delete", "purge"])
def test_it_goes_with_a_job_that_is_removed(app, store, define, way, delay):
    ref = define(track=60).using(tenant="A", delay=delay).enqueue(TEXT)
    assert bodies(store) == 1
    place = "scheduled" if delay else "waiting"
    {
        "cancel": ref.cancel,
        "delete": app.admin.jobs(place).delete,
        "purge": app.admin.tenant("A").purge,
    }[way]()
    assert bodies(store) == 0


async def test_it_goes_with_a_dead_job(app, store, define):
    app.enqueue_many([define(retry=0).using(tenant="A").bind(TEXT, failures=9)] * 3)
    await drain(app, store, dead_max_jobs=2)
    assert (bodies(store), app.admin.jobs("dead").delete(), bodies(store)) == (2, 2, 0)


@pytest.mark.parametrize("why", ["unique", "debounce", "backlog"])
def test_a_job_that_is_refused_or_replaced_leaves_none(app, store, define, why):
    app.admin.tenant("A").configure(max_backlog=1 if why == "backlog" else None)
    work = define(**{"unique": {"unique": True}, "debounce": {"debounce": 60}}.get(why, {}))
    app.enqueue_many([work.using(tenant="A").bind(TEXT)] * 3)
    assert (bodies(store), app.admin.tenant("A").purge()) == (1, 1)


async def test_a_resend_keeps_it_and_a_push_that_never_ran_does_not(make_app, proxy, store, got):
    app = make_app(url=proxy.url)
    work = app.job(name="work")(lambda text: got.append(text))
    work.enqueue("so that Redis knows the script")
    lost = proxy.lose_replies(1, b"+OK")
    work.enqueue(TEXT)
    assert (len(lost), [store.redis.ttl(key) for key in store.keys("fairkiq:body:*")]) == (1, [-1])
    await drain(app, store)
    assert got[1:] == [TEXT]

    store.redis.execute_command("ACL", "SETUSER", "default", "-evalsha")
    try:
        with pytest.raises(fairkiq.StoreError):
            work.enqueue(TEXT)
    finally:
        store.redis.execute_command("ACL", "SETUSER", "default", "+evalsha")
    assert [0 < store.redis.ttl(key) <= 60 for key in store.keys("fairkiq:body:*")] == [True]


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
def test_a_full_redis_stores_no_job_without_its_body(make_app, make_server, policy):
    server = make_server("--maxmemory", "4mb", "--maxmemory-policy", policy)
    work = make_app(url=server.url).job(name="work")(lambda text: None)
    with pytest.raises(StoreFull):
        for _ in range(100):
            work.enqueue(TEXT)
    lasting = [key for key in server.keys("fairkiq:body:*") if server.redis.ttl(key) == -1]
    assert 0 < server.waiting() == len(lasting)


async def test_rubys_large_job_gets_a_body_and_ours_for_ruby_does_not(app, store, define, got):
    define(queue="work")
    app.admin.queue("work").pause()
    store.push("work", TEXT, queue="work")
    async with app.worker():
        await until(store.waiting)
        assert bodies(store) == 1
        app.admin.queue("work").resume()
        await until(lambda: not store.pending())
    app.remote("Ruby").enqueue(TEXT)
    assert (got, bodies(store)) == ([TEXT], 0)
    assert store.take("queue:default")[0]["args"] == [TEXT]


async def test_a_policy_reads_it_while_the_job_is_held(app, store, define, got):
    allowed = []
    policy = app.tenant_policy(at="run")(lambda request: request.args[0] in allowed)
    define().using(tenant="A").enqueue(TEXT)
    async with app.worker():
        await until(store.held)
        allowed.append(TEXT)
        await policy.ainvalidate("A")
        await until(lambda: got == [TEXT] and not store.pending())


async def test_it_survives_a_checkpoint_and_a_shutdown(app, store, got):
    @app.job
    async def long(text):
        got.append((text, fairkiq.cursor(0)))
        await fairkiq.acheckpoint(1)
        await until(lambda: len(got) == 2)

    long.enqueue(TEXT)
    async with app.worker(timeout=0):
        await until(lambda: b'"cursor":1' in b"".join(j.payload for j in app.admin.jobs("running")))
        assert [job.args for job in app.admin.jobs("running")] == [[TEXT]]
    await drain(app, store)
    assert got == [(TEXT, 0), (TEXT, 1)]


async def test_an_export_has_it_and_imports(app, store, define, got, tmp_path):
    define().using(tenant="A").enqueue(TEXT)
    [line] = app.admin.export_jobs(app.admin.jobs("waiting"))
    assert (json.loads(line)["args"], app.admin.tenant("A").purge()) == ([TEXT], 1)
    (file := tmp_path / "jobs.jsonl").write_bytes(line)
    with file.open("rb") as lines:
        app.admin.import_jobs(lines)
    await drain(app, store)
    assert got == [TEXT]


async def test_a_job_whose_body_is_gone_does_not_run(app, store, define, got):
    define().using(tenant="A").enqueue(TEXT)
    store.forget("fairkiq:body:*")
    await drain(app, store)
    assert (got, [job["class"] for job in store.take("dead")]) == ([], ["work"])


async def test_a_cancel_that_comes_while_it_is_read_is_not_forgotten(
    app, store, define, got, monkeypatch
):
    release, read = threading.Event(), body_loader.with_bodies
    monkeypatch.setattr(body_loader, "with_bodies", lambda *args: release.wait() and read(*args))
    ref, small = define(track=60).enqueue(TEXT), define(name="small", track=60)
    async with app.worker():
        await until(store.claimed)
        assert await ref.acancel()
        for _ in range(3):  # nor do other jobs wait for it
            await small.enqueue("small").aresult(30)
        release.set()
        await until(lambda: not store.pending())
    assert (got, ref.status().state) == (["small"] * 3, "cancelled")


async def test_a_job_goes_back_while_its_body_cannot_be_read(make_app, proxy, store, got, caplog):
    app = make_app(url=proxy.url)
    app.job(name="work")(lambda text: got.append(text)).enqueue(TEXT)
    lost = proxy.lose_replies(2, b"xxxxxxxx")
    await drain(app, store)
    assert (len(lost), got) == (2, [TEXT])
    assert "Cannot read a job's arguments, so it goes back" in caplog.text


async def test_a_copy_of_a_payload_gets_a_body_of_its_own(app, store, define, got):
    define().using(tenant="A").enqueue(TEXT)
    [job] = app.admin.jobs("waiting")
    store.redis.lpush("queue:work", job.payload)
    await drain(app, store)
    assert got == [TEXT, TEXT]


async def test_a_claim_takes_few_payloads_that_are_large_in_another_way(app, store, define):
    work = define(queue="a").using(custom={"context": TEXT * 3})
    app.enqueue_many([work.using(tenant="A").bind("")] * 10)
    async with consumer_of(app) as worker:
        assert [len(await worker.ack_and_claim([], 10)) for _ in range(5)] == [2] * 5
    assert app.admin.tenant("A").purge() == 10
    app.enqueue_many([work.using(tenant="A", delay=60).bind("")] * 10)
    assert app.admin.tenant("A").purge() == 10
