import asyncio
import operator
import pickle
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from support.consumer import consumer_of, leases_of
from support.waiting import drain, until

import fairkiq
from fairkiq import ConfigError, Discard, JobFailed, JobStatus, Limit
from fairkiq.job.status import Progress


@dataclass
class Invoice:
    total: Decimal
    lines: int


async def test_a_result_comes_back_with_its_type(app, make_app, store, job):
    @job(track=600)
    def bill(tenant_id) -> Invoice:
        return Invoice(Decimal("9.90"), 2**70)

    ref = bill.enqueue("a|b")
    assert await ref.astatus() == JobStatus("waiting", "a|b")
    async with app.worker():
        waits = [ref.aresult(), asyncio.to_thread(ref.result), app.ref(ref.jid).aresult(30)]
        assert await asyncio.gather(*waits) == [Invoice(Decimal("9.90"), 2**70)] * 3
    assert (ref.status().state, ref.status().ended) == ("done", True)
    assert 540 < store.redis.ttl(f"fairkiq:job:{ref.jid}") <= 600
    assert make_app().ref(ref.jid).result() == {"total": "9.90", "lines": 2**70}


async def test_the_state_follows_the_job(app, store):
    gate, allowed = threading.Event(), []
    policy = app.tenant_policy(at="run")(lambda request: bool(allowed))

    @app.job(track=60, retry=1, backoff=3600)
    def work(tenant_id):
        fairkiq.progress(1, 3)
        fairkiq.progress(2, 3, "nearly")
        gate.wait()
        raise KeyError("gone")

    async def reaches(state):
        return await until(lambda: (status := ref.status()).state == state and status)

    ref = work.using(delay=3600).enqueue("acme")
    await reaches("scheduled")
    app.admin.tenant("acme").pause()
    async with app.worker():
        try:
            store.make_due("schedule")
            await reaches("waiting")
            app.admin.tenant("acme").resume()
            await reaches("held")
            allowed.append(True)
            policy.invalidate()
            await until(lambda: ref.status().progress == Progress(2, 3, "nearly"))
            await reaches("running")
        finally:
            gate.set()
        assert (await reaches("retrying")).error_class == "KeyError"
        with pytest.raises(TimeoutError, match="still retrying after 0.01 s"):
            await ref.aresult(timedelta(milliseconds=10))
        store.make_due("retry")
        with pytest.raises(JobFailed, match="its state is failed: KeyError: 'gone'") as raised:
            await ref.aresult()
    assert (raised.value.jid, raised.value.status.error_message) == (ref.jid, "'gone'")
    assert pickle.loads(pickle.dumps(raised.value)).status == raised.value.status
    store.take("dead")


async def test_an_ending_with_no_result_says_which(app, store):
    runs = []

    @app.job(track=60)
    def work(how):
        runs.append(how)
        if how == "discard":
            raise Discard
        return {1, 2}

    refs = {
        "is discarded": work.enqueue("discard"),
        "is expired": work.using(expires=datetime(2020, 1, 1, tzinfo=UTC)).enqueue("late"),
        "is done: ArgumentError: The result of work is {1, 2}": work.enqueue("set"),
    }
    await drain(app, store)
    for problem, ref in refs.items():
        with pytest.raises(JobFailed) as raised:
            ref.result()
        assert problem in str(raised.value)
    assert (sorted(runs), store.size("retry")) == (["discard", "set"], 0)


def test_a_job_with_no_record_says_so(app, store):
    ref = app.job(name="plain")(lambda: None).enqueue()
    assert ref.status() == app.ref("a b*").status() == JobStatus("unknown")
    for action in (ref.result, ref.cancel):
        with pytest.raises(ConfigError, match="It needs @app.job\\(track="):
            action()
    copy = pickle.loads(pickle.dumps(ref))
    assert copy == ref
    with pytest.raises(ConfigError, match="Use app.ref"):
        copy.status()
    assert store.redis.keys("fairkiq:job:*") == []
    store.take_waiting()


async def test_many_waits_share_one_connection_and_do_not_poll(app, store):
    double = app.job(name="double", track=60)(lambda number: number * 2)
    refs = app.enqueue_many(double.bind(number) for number in range(300))
    store.redis.config_resetstat()
    results = asyncio.gather(*(ref.aresult() for ref in refs))

    def calls(command):
        return store.redis.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]

    await until(lambda: calls("hgetall") == 300 and calls("blmpop") >= 2)
    assert (calls("hgetall"), store.redis.info()["blocked_clients"] <= 1) == (300, True)
    async with app.worker():
        assert await results == list(range(0, 600, 2))


async def test_a_wait_outlasts_a_lost_connection(app, make_app, store, proxy):
    ref = app.job(name="work", track=60)(lambda: 7).enqueue()
    lost = proxy.lose_replies(1, b"fairkiq:mail")
    waiting = asyncio.create_task(make_app(url=proxy.url).ref(ref.jid).aresult())
    await until(lambda: store.redis.hexists(f"fairkiq:job:{ref.jid}", "waiters"))
    await drain(app, store)
    assert (await waiting, len(lost)) == (7, 1)


@pytest.mark.parametrize("place", ["lane", "schedule", "retry", "held", "sidekiq_list"])
async def test_a_job_that_waits_is_cancelled_at_once(app, store, place):
    app.tenant_policy(at="run")(lambda request: place != "held")
    work = app.job(name="work", track=60, backoff=3600)(lambda number: 1 / 0)
    app.job(name="other")(lambda: None)
    job = work.using(tenant="acme", delay=60 if place in ("schedule", "sidekiq_list") else 0)
    count = 1300 if place == "lane" else 45
    refs = app.enqueue_many(job.bind(number) for number in range(count))
    if place == "sidekiq_list":
        store.make_due("schedule")
        async with app.worker(queues=["other"]):
            await until(lambda: not store.size("schedule"))
    elif place in ("retry", "held"):
        await drain(app, store)

    def left():
        sets = store.size("schedule") + store.size("retry")
        return store.waiting() + store.held() + sets + store.redis.llen("queue:work")

    waiting = asyncio.create_task(refs[count // 2].aresult())
    assert await refs[count // 2].acancel()
    assert left() == count - 1
    with pytest.raises(JobFailed, match="its state is cancelled"):
        await waiting
    assert all(ref.cancel() for ref in refs)
    assert left() == 0


async def test_a_cancelled_job_that_was_not_found_never_runs(app, store):
    @app.job(track=60, limit=Limit(rate="1/h"))
    def work(number):
        return number

    ref = work.using(delay=60).enqueue(1)
    store.redis.lpush("queue:work", *store.take_raw("schedule"))  # as Ruby's scheduler would
    assert (ref.cancel(), ref.status().state) == (True, "cancelled")
    assert store.redis.ttl(f"fairkiq:job:{ref.jid}") == -1
    async with app.worker():
        with pytest.raises(JobFailed, match="cancelled"):
            await ref.aresult()
        assert await work.enqueue(2).aresult(30) == 2  # it took nothing from the rate


async def test_a_running_async_job_is_cancelled(app):
    events = []
    app.on("error")(lambda job, error: events.append("error"))

    @app.job(track=60)
    async def work():
        events.append("started")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("unwound")

    ref = work.enqueue()
    async with app.worker():
        await until(lambda: events)
        assert ref.cancel()
        with pytest.raises(JobFailed, match="cancelled"):
            await ref.aresult()
    assert events == ["started", "unwound"]


@pytest.mark.parametrize(
    ("then", "state"), [("checkpoint", "cancelled"), ("raise", "cancelled"), ("return", "done")]
)
@pytest.mark.parametrize("retry", [0, 1])
async def test_a_running_def_job_is_asked_to_stop(app, store, then, state, retry):
    deaths = []
    app.on("death")(lambda job, error: deaths.append(error))

    @app.job(track=60, retry=retry)
    def work():
        while not fairkiq.stopping():
            threading.Event().wait(0.005)
        if then == "raise":
            raise ValueError
        if then == "checkpoint":
            fairkiq.checkpoint(1)

    ref = work.enqueue()
    async with app.worker():
        await until(lambda: ref.status().state == "running")
        assert ref.cancel()
        await until(lambda: ref.status().ended)
    assert (ref.status().state, ref.cancel()) == (state, state == "cancelled")
    assert not (store.size("retry") or store.waiting() or deaths)


async def test_a_cancel_outlives_a_lost_reply_and_a_crash(make_app, store, proxy):
    app = make_app(url=proxy.url)
    ref = app.job(name="work", queue="a", track=60)(lambda: None).enqueue()
    async with consumer_of(app) as hand, leases_of(app) as leases:
        [claim] = await hand.ack_and_claim([], 1)
        ref.cancel()
        lost = proxy.lose_replies(1, b"$2\r\n 1")
        await hand.ack_and_claim([], 0)
        assert (len(lost), hand.cancelled) == (1, [claim.token])
        await leases.release(hand.identity, crashed=True)
    assert (ref.status().state, store.waiting()) == ("cancelled", 0)


def test_a_bulks_refs_read_like_a_list(app, store):
    work = app.job(name="work")(lambda: None)
    refs = app.enqueue_many([work.bind()] * 3)
    assert [ref.jid for ref in refs] == [job["jid"] for job in store.take_waiting()]
    assert refs == list(refs) == [refs[0], *refs[1:]] == operator.add([], refs)
    assert (refs[-1], len({*refs}), len(refs + refs)) == (refs[2], 3, 6)


async def test_a_result_keeps_its_type_through_a_rename(make_app, store):
    def price() -> Decimal:
        return Decimal("9.99")

    ref = make_app().job(track=60)(price).enqueue()
    (new := make_app()).job(name="cost", aliases=["price"], track=60)(price)
    await drain(new, store)
    assert ref.result() == Decimal("9.99")


async def test_a_job_that_middleware_skips_has_no_result(app, store):
    @app.worker_middleware.add
    def skip(job):
        return
        yield

    @app.job(track=60)
    def count() -> int: ...

    ref = count.enqueue()
    await drain(app, store)
    assert ref.result() is None


async def test_a_job_that_is_revived_after_its_record_has_its_tenant(app, store):
    @app.job(track=60, retry=0)
    def work(tenant_id):
        raise Discard if revived else ValueError

    ref, revived = work.enqueue("a|b"), False
    await drain(app, store)
    store.forget("fairkiq:job:*")
    revived = app.admin.jobs("dead").retry()
    await drain(app, store)
    assert (ref.status().state, ref.status().tenant) == ("discarded", "a|b")
