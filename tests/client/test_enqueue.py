"""Enqueueing: singly and in bulk, now and later, from threads, loops and forks."""

import asyncio
import json
import threading
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.waiting import until

import fairkiq
from fairkiq import App, ArgumentError, testing


@pytest.mark.parametrize("is_async", [False, True])
async def test_bulk_keeps_its_order_across_chunks(app, store, is_async):
    @app.job
    def count(number): ...

    calls = (count.bind(number) for number in range(2500))
    refs = await app.aenqueue_many(calls) if is_async else app.enqueue_many(calls)

    stored = store.take_waiting()
    assert [job["args"] for job in stored] == [[number] for number in range(2500)]
    assert [job["jid"] for job in stored] == [ref.jid for ref in refs]
    assert app.enqueue_many([]) == []


def test_a_bad_call_in_bulk_says_how_many_are_stored(app, store):
    @app.job
    def count(number: int): ...

    with pytest.raises(ArgumentError) as raised:
        app.enqueue_many(count.bind(number) for number in [*range(1200), "x"])
    assert "first 1,000" in raised.value.__notes__[0]
    assert len(store.take_waiting()) == 1000


@pytest.mark.parametrize("with_middleware", [False, True])
def test_a_call_keeps_what_it_was_bound_with(app, store, with_middleware):
    @app.job(priority=lambda data: data["rush"])
    def sync(data): ...

    def pass_through(job):
        yield

    if with_middleware:
        app.client_middleware.add(pass_through)
    data, calls = {}, []
    for rush, tenant in enumerate("ab"):
        data["rush"] = rush
        with fairkiq.tenant(tenant):
            calls.append(sync.bind(data))
    unowned = sync.bind({"rush": 0})
    with fairkiq.tenant("c"):
        app.enqueue_many([*calls, unowned])
    assert [(job["tenant_id"], job["args"], job["fairkiq"]) for job in store.take_waiting()] == [
        (tenant, [{"rush": rush}], {"priority": rush})
        for tenant, rush in zip("abc", (0, 1, 0), strict=True)
    ]


def test_bulk_says_how_many_are_stored_when_middleware_fails_after_a_push(app, store):
    @app.client_middleware.add
    def fail_afterwards(job):
        yield
        raise KeyError

    count = app.job(name="count")(lambda number: None)
    with pytest.raises(KeyError) as raised:
        app.enqueue_many(map(count.bind, range(2500)))
    assert "first 1,000" in raised.value.__notes__[0]
    assert len(store.take_waiting()) == 1000


def test_bulk_takes_only_this_apps_calls(app, make_app):
    other = make_app().job(name="other")(lambda: None)
    for call in (other.bind(), other, None):
        with pytest.raises(ArgumentError, match="bind"):
            app.enqueue_many([call])


async def test_concurrent_async_enqueues_share_a_connection(app, store):
    @app.job
    def count(number): ...

    before = store.redis.info()["total_connections_received"]
    await asyncio.gather(*(count.aenqueue(number) for number in range(3000)))
    assert store.redis.info()["total_connections_received"] == before + 1
    assert [job["args"][0] for job in store.take_waiting()] == list(range(3000))


def test_async_enqueue_works_from_one_loop_after_another(app, store):
    @app.job
    def count(number): ...

    for number in range(3):
        asyncio.run(count.aenqueue(number))
    assert len(store.take_waiting()) == 3


def test_more_threads_than_connections_wait_their_turn(app, store):
    @app.job
    def count(): ...

    threads = [
        threading.Thread(target=lambda: [count.enqueue() for _ in range(5)]) for _ in range(150)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({job["jid"] for job in store.take_waiting()}) == 750


def test_forked_children_share_no_connection_and_no_jid(fleet, store):
    script = """
import os
from support.jobs import quick
quick.enqueue("parent")
for child in range(8):
    if not os.fork():
        for number in range(50):
            quick.enqueue(child, number)
        os._exit(0)
assert all(os.wait()[1] == 0 for _ in range(8))
quick.enqueue("parent")
"""
    assert fleet.python("-c", script).wait() == 0
    assert len({job["jid"] for job in store.take_waiting()}) == 402
    assert len(store.redis.keys("fairkiq:sent:*")) == 9


@pytest.mark.parametrize("delay", [3600, timedelta(hours=1)])
def test_a_delay_follows_the_redis_clock(app, store, monkeypatch, delay):
    @app.job
    def later(): ...

    before = store.now()
    with monkeypatch.context() as skew:
        skew.setattr("time.time", lambda: before - 300)
        later.using(delay=delay).enqueue()
    [(_, due)] = store.redis.zrange("schedule", 0, -1, withscores=True)
    assert before + 3600 <= due <= store.now() + 3600
    assert not {"at", "enqueued_at"} & store.take("schedule")[0].keys()


async def test_delayed_jobs_run_when_due_and_in_order(app, store):
    ran = []

    @app.job
    def later(number):
        ran.append((number, store.now(), fairkiq.current_job().enqueued_at))

    due = store.now() + 0.3
    async with app.worker(concurrency=1):
        app.enqueue_many(later.using(at=due).bind(number) for number in range(20))
        await until(lambda: len(ran) == 20)
    assert [number for number, _, _ in ran] == list(range(20))
    assert all(started >= due and enqueued_at for _, started, enqueued_at in ran)


async def test_a_far_off_job_stays_in_redis_while_workers_come_and_go(app, store):
    ran = []
    later = app.job(name="later")(lambda: ran.append(1))
    later.using(at=datetime.now(UTC) + timedelta(seconds=2000)).enqueue()
    for _ in range(3):
        async with app.worker():
            assert (store.size("schedule"), store.claimed(), ran) == (1, 0, [])
    store.make_due("schedule")
    async with app.worker(), app.worker():
        await until(lambda: ran)
    assert ran == [1]


@pytest.mark.parametrize(
    "when", [{"delay": 0}, {"delay": -5}, {"at": datetime(2001, 1, 1, tzinfo=UTC)}]
)
def test_a_time_that_has_passed_means_now(app, store, when):
    app.job(name="soon")(lambda: None).using(**when).enqueue()
    assert len(store.take_waiting()) == 1


def test_using_stacks_and_leaves_the_job_alone(app, store):
    @app.job
    def report(): ...

    base = report.using(queue="slow", delay=60, custom={"a": 1})
    base.using(at=1, retry=2, custom={"b": 2}).enqueue()
    report.enqueue()
    plain, changed = store.take_waiting()
    assert (changed["queue"], changed["retry"], changed["custom"]) == ("slow", 2, {"a": 1, "b": 2})
    assert plain.keys() == {"class", "args", "queue", "jid", "retry", "created_at", "enqueued_at"}


@dataclass
class Row:
    tenant_id: int


VALUES = st.sampled_from([1, True, "%b", '"jid":"', "tenant_id", [1.5], {"tenant_id": "x"}])


@given(st.lists(st.tuples(st.integers(0, 7), VALUES, st.integers(0, 3), st.integers(1, 3))))
def test_bulk_writes_what_single_enqueues_would(runs):
    app = App(jobs=[])
    app.propagate(variable := ContextVar("variable"))
    plain = app.job(name='a"args":')(lambda value: None)
    ranked = app.job(name="ranked", priority=lambda value: value == 1)(lambda value: None)

    @app.job
    def typed(value: Row | int): ...

    options = ({"tenant": "x"}, {"delay": 5}, {"retry": 1}, {"retry": True})
    jobs = [plain, ranked, typed, app.remote("Theirs"), *(plain.using(**one) for one in options)]

    def bind(job, value, how):
        variable.set(value) if how == 1 else None
        value = (Row(7) if value == 1 else 7) if job is typed else value
        return job.bind(value=value) if how == 2 else job.bind(value)

    def fields(encoded):
        payload = json.loads(encoded.payload)
        assert payload.pop("jid") == encoded.jid
        times = [name for name in ("created_at", "enqueued_at") if payload.pop(name, None)]
        return json.dumps(payload), times, encoded.lane, encoded.delay, encoded.remote

    calls = [
        copy_context().run(bind, jobs[which], value, how)
        for which, value, how, times in runs
        for _ in range(times)
    ]
    with testing.fake(app):
        singly = [app.client.prepare([call])[0] for call in calls]
        assert list(map(fields, app.client.prepare(calls))) == list(map(fields, singly))
