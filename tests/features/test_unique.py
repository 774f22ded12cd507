import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import pydantic
import pytest
from support.consumer import consumer_of
from support.waiting import drain, until, wait_for

from fairkiq import ArgumentError, ConfigError, Debounce, Discard, JobRef, Unique
from fairkiq.job.outcome import Outcome


def test_a_duplicate_gets_the_first_jobs_jid_however_it_was_written(app, store):
    @app.job(unique=True)
    def sync(account: int, tags: set[str], price: float = 1, **more): ...

    first = sync.enqueue(1, {"a", "b", "c"}, z={"x": 1, "y": 2}, a=0)
    duplicate = JobRef(first.jid, False, "duplicate")
    assert sync.enqueue(a=0, z={"y": 2, "x": 1}, tags={"c", "b", "a"}, account=1) == duplicate
    elsewhere = sync.using(queue="other", priority=5, delay=60)
    assert elsewhere.enqueue(1, {"a", "b", "c"}, 1.0, z={"x": 1, "y": 2}, a=0) == duplicate
    assert sync.enqueue(2, {"a"}).enqueued
    assert sync.using(tenant="acme").enqueue(2, {"a"}).enqueued
    assert app.job(name="other", unique=True)(sync.__wrapped__).enqueue(2, {"a"}).enqueued
    assert len(store.take_waiting()) == 4


async def test_one_of_many_at_once_is_stored(app, store):
    sync = app.job(name="sync", unique=True)(lambda number: None)
    with ThreadPoolExecutor(8) as pool:
        refs = list(pool.map(sync.enqueue, [1] * 50))
    refs += await asyncio.gather(*(sync.aenqueue(number) for number in [1, 2] * 25))
    refs += app.enqueue_many(sync.bind(number) for number in [1, 2, 3, 3])
    assert sum(ref.enqueued for ref in refs) == 3
    assert {ref.jid for ref in refs} == {job["jid"] for job in store.take_waiting()}


def test_a_key_says_what_counts(app, store):
    @app.job(unique=Unique(key=lambda order, amount: order))
    def charge(order: int, amount: Decimal): ...

    enqueued = [
        charge.enqueue(*args).enqueued
        for args in [(1, Decimal(5)), (1, Decimal(6)), (2, Decimal(5))]
    ]
    assert enqueued == [True, False, True]
    with pytest.raises(ArgumentError, match="The key of odd must be fit for JSON"):
        app.job(name="odd", unique=Unique(key=object))(lambda: None).enqueue()
    store.take_waiting()


class Subscribe(msgspec.Struct, tag=True):
    user: int
    plan: str | msgspec.UnsetType = msgspec.UNSET


class Unsubscribe(Subscribe): ...


class Hook(pydantic.BaseModel, extra="allow"):
    topics: set[str] = set()
    numbers: dict[str, list[set[int]]] = {}
    url: pydantic.HttpUrl | None = None


class Links(pydantic.RootModel[dict[str, list[pydantic.HttpUrl]]]): ...


@dataclass
class Point:
    x: int
    guard: ClassVar[object] = object()


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        (Subscribe | Unsubscribe, Subscribe(1), Unsubscribe(1)),
        (Hook, Hook(topics=set("abc"), order=1), Hook(topics=set("abc"), order=2)),
        (Hook, Hook(url="https://a.test"), Hook(url="https://b.test")),
        (Links, Links({"x": ["https://a.test"]}), Links({"x": ["https://b.test"]})),
        (Hook, Hook(steps=[1, 2]), Hook(steps=[2, 1])),
        (Point, Point(1), Point(2)),
    ],
)
def test_typed_arguments_are_the_same_only_if_all_of_them_is(app, store, kind, one, other):
    @app.job(unique=True)
    def handle(event: kind): ...

    assert [handle.enqueue(event).enqueued for event in (one, other, one)] == [True, True, False]
    store.take_waiting()


async def test_a_job_that_is_held_has_not_started(app, store):
    app.tenant_policy(at="run")(lambda request: False)
    sync = app.job(name="sync", unique=Unique(until="start"))(lambda tenant_id: None)
    sync.enqueue("acme")
    await drain(app, store)
    assert (sync.enqueue("acme").reason, app.admin.tenant("acme").purge()) == ("duplicate", 1)
    assert store.locks() == 0


@pytest.mark.parametrize("by_hand", [False, True])
async def test_a_job_that_is_held_after_a_run_takes_no_lock(app, store, by_hand):
    runs = []
    app.tenant_policy(at="run", ttl=0)(lambda request: not runs)

    @app.job(unique=Unique(until="start"), backoff=3600 * by_hand)
    def sync(tenant_id):
        runs.append(1)
        raise ValueError

    sync.enqueue("acme")
    async with app.worker():
        if by_hand:
            await until(app.admin.jobs("retrying").retry)
        await until(app.admin.jobs("held").count)
    assert (sync.enqueue("acme").enqueued, app.admin.tenant("acme").purge()) == (True, 2)


@pytest.mark.parametrize("url", [None, "https://a.test"])
def test_a_models_sets_count_in_any_order(app, store, url):
    @app.job(unique=True)
    def handle(hook: Hook): ...

    hooks = [Hook(url=url, numbers={"a": [order]}) for order in ([0, 8], [8, 0])]
    assert hooks[0].model_dump_json() != hooks[1].model_dump_json()
    assert [handle.enqueue(hook).enqueued for hook in hooks] == [True, False]
    store.take_waiting()


def test_a_lost_reply_does_not_make_a_job_its_own_duplicate(make_app, store, proxy):
    sync = make_app(url=proxy.url).job(name="sync", unique=True)(lambda number: None)
    sync.enqueue(0)
    lost = proxy.lose_replies(1, b"$0")
    assert (sync.enqueue(1).enqueued, len(lost)) == (True, 1)
    assert len(store.take_waiting()) == 2


@pytest.mark.parametrize("until_", ["start", "done"])
async def test_the_lock_lasts_until_start_or_done(app, store, until_):
    again = []

    @app.job(unique=Unique(until=until_), backoff=3600)
    def sync():
        again.append(sync.using(delay=3600).enqueue().enqueued)
        raise ValueError

    sync.enqueue()
    await drain(app, store)
    assert again == [until_ == "start"]
    assert not sync.enqueue().enqueued  # held by its retry, or by the new job
    store.forget("retry", "schedule")


ENDINGS = ["success", "dead", "dropped", "discard", "expiry", "denial", "cancel", "purge"]
ENDINGS += ["purge held", "purge scheduled", "purge retrying", "unreadable"]


@pytest.mark.parametrize("ending", ENDINGS)
async def test_every_ending_frees_the_lock(app, store, ending):
    on_deny = "drop" if ending == "denial" else "hold"
    app.tenant_policy(at="run", on_deny=on_deny)(
        lambda request: ending not in ("denial", "purge held")
    )
    retry = {"dead": 0, "dropped": False}.get(ending, True)

    @app.job(unique=True, retry=retry, track=60, expires=1e-6 if ending == "expiry" else None)
    def sync(tenant_id):
        if ending != "success":
            raise Discard if ending == "discard" else ValueError

    ref = sync.using(delay=60 * (ending == "purge scheduled")).enqueue("acme")
    assert store.locks() == 1
    if ending == "unreadable":
        [lane] = store.redis.keys("fairkiq:lane:*")
        store.redis.lset(lane, 0, store.redis.lindex(lane, 0)[:-1])
    if ending == "cancel":
        ref.cancel()
    elif ending not in ("purge", "purge scheduled"):
        await drain(app, store)
    if ending.startswith("purge"):
        assert (store.locks(), app.admin.tenant("acme").purge()) == (1, 1)
    assert (store.locks(), ref.status().ended) == (0, True)
    assert sync.enqueue("acme").enqueued
    store.take_waiting()
    store.forget("dead")


async def test_only_its_owner_frees_a_lock(app, store):
    sync = app.job(name="sync", queue="a", unique=Unique(ttl=0.01))(lambda: None)
    sync.enqueue()
    await until(lambda: not store.locks())
    second = sync.using(delay=3600).enqueue()
    async with consumer_of(app) as hand:
        [claim] = await hand.ack_and_claim([], 1)
        await hand.ack_and_claim([Outcome(claim)], 0)
    assert sync.enqueue().jid == second.jid
    store.take("schedule")


async def test_the_ttl_counts_from_when_the_job_or_its_retry_is_due(app, store):
    sync = app.job(name="sync", unique=Unique(ttl=100), backoff=5000)(lambda: 1 / 0)
    sync.using(delay=1000).enqueue()
    [lock] = store.redis.keys("fairkiq:lock:*")
    assert 1040 < store.redis.ttl(lock) <= 1100
    store.make_due("schedule")
    async with app.worker():
        await until(lambda: store.size("retry"))
    assert 5040 < store.redis.ttl(lock) <= 5100
    store.take("retry")


async def test_ties_survive_a_trip_through_ruby(app, store):
    """Sidekiq's scheduler and its UI put their own fields first."""
    sync = app.job(name="sync", unique=True, track=60)(lambda: 7)
    ref = sync.using(delay=60).enqueue()
    [job] = store.take("schedule")
    store.redis.lpush("queue:sync", json.dumps({"retry": True, **job}, separators=(",", ":")))
    await drain(app, store)
    assert (store.locks(), ref.result()) == (0, 7)


def test_duplicates_do_not_use_up_the_backlog(app, store):
    sync = app.job(name="sync", unique=True)(lambda tenant_id, number: None)
    app.admin.tenant("acme").configure(max_backlog=2)
    refs = app.enqueue_many(sync.bind("acme", number) for number in (1, 1, 2, 3, 2))
    assert [ref.reason for ref in refs] == [None, "duplicate", None, "backlog", "duplicate"]
    assert (store.locks(), len(store.take_waiting())) == (2, 2)


async def test_the_last_of_a_burst_runs(app, store):
    ran = []

    @app.job(debounce=Debounce(3600, key=lambda document, text: document), track=60)
    def index(document, text):
        ran.append((document, text))

    refs = [
        index.enqueue(1, "a"),
        *app.enqueue_many(index.bind(*a) for a in [(2, "x"), (1, "b"), (1, "c")]),
    ]
    assert [ref.status().state for ref in refs] == [
        "replaced",
        "scheduled",
        "replaced",
        "scheduled",
    ]
    store.make_due("schedule")
    async with app.worker():
        await until(lambda: len(ran) == 2)
    assert (sorted(ran), store.locks()) == ([(1, "c"), (2, "x")], 0)


def test_each_job_of_a_burst_starts_the_wait_again_up_to_max_wait(app, store):
    index = app.job(name="index", debounce=Debounce(100, max_wait=150))(lambda: None)

    def due_in():
        [(_, score)] = store.redis.zrange("schedule", 0, -1, withscores=True)
        return score - store.now()

    index.enqueue()
    assert 70 < due_in() <= 100.01
    index.using(delay=500).enqueue()
    assert 120 < due_in() <= 150.01
    store.take("schedule")


async def test_a_job_that_has_started_is_not_replaced(app, store):
    started, gate = [], threading.Event()

    @app.job(debounce=0.01)
    def index():
        started.append(1)
        gate.wait()

    index.enqueue()
    async with app.worker():
        try:
            await until(lambda: started)
            index.enqueue()
            await until(lambda: len(started) == 2)
        finally:
            gate.set()
    wait_for(lambda: not store.locks())


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: {"unique": "yes"}, "unique must be True, or a Unique"),
        (lambda: {"unique": Unique(until="executed")}, "until must be 'start' or 'done'"),
        (lambda: {"unique": Unique(ttl=0)}, "ttl must be more than zero"),
        (lambda: {"unique": Unique(key="order_id")}, "key must be a plain function"),
        (lambda: {"debounce": True}, "debounce must be a number of seconds"),
        (lambda: {"debounce": Debounce(5, max_wait=1)}, "no shorter than the wait"),
        (lambda: {"unique": True, "debounce": 5}, "not both"),
        (lambda: {"track": True}, "track must be a number of seconds"),
        (lambda: {"timeout": 0}, "timeout must be more than zero"),
    ],
)
def test_a_wrong_option_is_named(app, make, problem):
    with pytest.raises(ConfigError, match=problem):
        app.job(**make())


def test_keys_of_any_kind_are_put_in_order(app, store):
    @app.job(unique=True)
    def sync(names: dict[int, str], levels: set[HTTPStatus]): ...

    assert sync.enqueue({1: "a", 2: "b"}, {HTTPStatus.OK, HTTPStatus.GONE}).enqueued
    assert not sync.enqueue({2: "b", 1: "a"}, {HTTPStatus.GONE, HTTPStatus.OK}).enqueued
    store.take_waiting()


def test_many_bursts_that_are_due_together_keep_one_job_each(app, store):
    index = app.job(name="index", debounce=5)(lambda page: None).using(at=4e9)
    for page in [*range(150)] * 2:
        index.enqueue(page)
    assert len(store.take("schedule")) == 150


class Patch(pydantic.BaseModel):
    price: Decimal
    note: str | None = None


NOON = datetime(2027, 1, 5, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("annotation", "one", "equal", "other"),
    [
        (Decimal, Decimal("5"), Decimal("5.00"), Decimal("50")),
        (Decimal, Decimal("0.10"), Decimal("0.1"), Decimal("0.1" + "0" * 40 + "1")),
        (Decimal, Decimal("-0"), Decimal("0E+3"), Decimal("1E+999999")),
        (Any, {"n": [1]}, {"n": [1.0]}, {"n": [1.5]}),
        (datetime, NOON, NOON.astimezone(timezone(timedelta(hours=2))), NOON.replace(tzinfo=None)),
        (Path, Path("a/b"), Path("a//b/"), Path("a")),
        (Patch, Patch(price="5"), Patch(price="5.0"), Patch(price="5", note=None)),
    ],
)
def test_equal_arguments_are_one_job_however_they_are_spelt(
    app, store, annotation, one, equal, other
):
    def sync(value: annotation): ...

    sync = app.job(unique=True)(sync)
    assert [sync.enqueue(value).enqueued for value in (one, equal, other)] == [True, False, True]
    store.take_waiting()
