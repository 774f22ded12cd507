"""One suite for every store: a program runs on each by changing its URL."""

import asyncio
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from uuid import UUID, uuid4

import pytest
from support import faktory
from support.deployments import KINDS
from support.waiting import until

import fairkiq
from fairkiq import Denied, Discard, Retry


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with ExitStack() as stack:
        yield cache(
            lambda kind: stack.enter_context(closing(KINDS[kind](tmp_path_factory.mktemp(kind))))
        )


@pytest.fixture(params=["redis", *KINDS, *faktory.KINDS])
def backend(request, store, deployed, tmp_path):
    if request.param == "redis":
        yield store
    elif request.param in KINDS:
        (deployment := deployed(request.param)).redis.flushall()
        yield deployment
        assert deployment.strays() == []
    else:
        with closing(faktory.KINDS[request.param](tmp_path)) as server:
            yield server


@pytest.fixture
def app(backend, make_app):
    return make_app("shop", url=backend.url)


async def run_until(app, condition, **options):
    async with app.worker(**options):
        await until(condition)


def places(backend):
    sizes = {place: backend.size(place) for place in ("schedule", "retry", "dead")}
    sizes |= {"waiting": backend.waiting(), "claimed": backend.claimed()}
    return {place: size for place, size in sizes.items() if size}


def retry_now(backend):
    """Faktory keeps a retry with a delay of our choosing in its schedule."""
    backend.make_due("retry")
    backend.make_due("schedule")


@dataclass
class Order:
    id: UUID
    total: Decimal


async def test_a_job_runs_with_its_types_queue_and_tenant(app, backend, job):
    seen = []

    @job
    def charge(order: Order, *, tenant_id: str):
        now = fairkiq.current_job()
        seen.append((order, now.jid, now.queue, now.tenant, now.attempt, now.custom, now.retry))
        assert abs(now.enqueued_at - time.time()) < 60

    order = Order(uuid4(), Decimal("9.90"))
    first = charge.enqueue(order, tenant_id="acme")
    second = await charge.using(retry=25).aenqueue(order, tenant_id="é|*")
    await run_until(app, lambda: len(seen) == 2, concurrency=1)
    assert sorted(seen, key=lambda run: run[3]) == [
        (order, first.jid, "shop-charge", "acme", 1, {}, True),
        (order, second.jid, "shop-charge", "é|*", 1, {}, 25),
    ]
    assert places(backend) == {}


AWKWARD = [
    2**53 + 1,
    -(10**400),
    1.0,
    -0.0,
    1e16,
    1e300,
    0.1,
    "1234567890123456789",
    {"z": 1, "a": {"y": [2.0], "b": 2**64}},
    "<&>\u2028\x00\r\n😀",
    [],
    {},
]


async def test_values_arrive_exactly_also_after_a_retry(app, backend):
    seen = []

    @app.job(backoff=0)
    def echo(value):
        job = fairkiq.current_job()
        if job.attempt == 1:
            raise ValueError
        seen.append(repr((value, job.custom["value"])))

    for value in AWKWARD:
        echo.using(custom={"value": value}).enqueue(value)
    await run_until(app, lambda: len(seen) == len(AWKWARD))
    assert sorted(seen) == sorted(repr((value, value)) for value in AWKWARD)


@pytest.mark.parametrize("tenant", [None, "acme"])
async def test_custom_may_use_any_key(app, tenant):
    seen = []
    custom = {"tenant_id": "other", "fairkiq": '{"args":[2]}'}

    @app.job
    def look(number):
        seen.append((number, fairkiq.current_job().custom, fairkiq.current_tenant()))

    look.using(custom=custom, tenant=tenant).enqueue(1)
    await run_until(app, lambda: seen)
    assert seen == [(1, custom, tenant)]


async def test_middleware_and_context_reach_jobs_and_their_children(app, job):
    request_id, seen = ContextVar("request_id"), []
    app.propagate(request_id)

    @app.client_middleware.add
    def stamp(job):
        job.custom["by"] = job.name
        yield

    @app.worker_middleware.add
    def read(job):
        yield
        seen.append((job.custom["by"], request_id.get(), job.tenant))

    @job
    def child():
        pass

    @app.job
    def parent():
        child.enqueue()

    request_id.set(2**60 + 1)
    with fairkiq.tenant(7):
        parent.enqueue()
    await run_until(app, lambda: len(seen) == 2)
    assert sorted(seen) == [("child", 2**60 + 1, "7"), ("parent", 2**60 + 1, "7")]


async def test_a_bulk_runs_once_and_in_order(app, backend):
    seen = []

    @app.job
    async def note(number):
        seen.append(number)

    refs = app.enqueue_many(note.bind(number) for number in range(1100))
    refs += await app.aenqueue_many(note.bind(number) for number in range(1100, 1200))
    assert len({ref.jid for ref in refs if ref.enqueued}) == 1200
    await run_until(app, lambda: len(seen) == 1200, concurrency=1)
    assert seen == list(range(1200))
    assert places(backend) == {}


async def test_a_delayed_job_waits_for_its_time(app, backend):
    ran = []

    @app.job
    def note(name):
        ran.append((name, time.time()))

    started = time.time()
    note.using(delay=3600).enqueue("late")
    note.using(at=started + 3600).enqueue("late")
    note.using(delay=0.3).enqueue("soon")
    note.using(at=1).enqueue("past")
    await run_until(app, lambda: len(ran) == 2)
    assert [name for name, _ in ran] == ["past", "soon"]
    assert ran[1][1] >= started + 0.29
    assert places(backend) == {"schedule": 2}
    backend.make_due("schedule")
    await run_until(app, lambda: len(ran) == 4)


@pytest.mark.parametrize("options", [{}, {"backoff": 3600}, {"retry_queue": "again"}], ids=str)
async def test_retries_end_in_the_dead_set_under_one_jid(app, backend, options):
    runs, deaths = [], []
    app.on("death")(lambda job, error: deaths.append(job.attempt))

    @app.job(retry=2, **options)
    def fail():
        job = fairkiq.current_job()
        runs.append((job.jid, job.attempt, job.queue))
        raise ValueError("no")

    jid = fail.enqueue().jid
    async with app.worker():
        for count in (1, 2):
            await until(lambda n=count: len(runs) == n and not backend.claimed())
            assert sum(places(backend).values()) == 1
            retry_now(backend)
        await until(lambda: backend.size("dead"))
    again = options.get("retry_queue", "shop-fail")
    assert runs == [(jid, 1, "shop-fail"), (jid, 2, again), (jid, 3, again)]
    assert (deaths, places(backend)) == ([3], {"dead": 1})
    forget(backend, "dead")


def forget(backend, place):
    if hasattr(backend, "take"):
        backend.take(place)


@pytest.mark.parametrize(
    ("options", "error", "fate"),
    [
        ({"retry": 0}, ValueError(), "dead"),
        ({"retry": False}, ValueError(), None),
        ({"retry": False}, Retry(), "dead"),
        ({"retry": 0, "dead": False}, ValueError(), None),
        ({"retry_on": KeyError}, ValueError(), "dead"),
        ({}, Discard(), None),
    ],
    ids=str,
)
async def test_a_failure_with_no_retry_has_its_fate(app, backend, options, error, fate):
    runs = []

    @app.job(**options)
    def fail():
        runs.append(1)
        raise error

    fail.enqueue()
    await run_until(app, lambda: runs and (not fate or backend.size(fate)))
    assert (runs, places(backend)) == ([1], {fate: 1} if fate else {})
    forget(backend, "dead")


async def test_a_job_can_ask_for_its_retry(app):
    attempts = []

    @app.job(retry=1, retry_for=3600)
    def poll():
        attempts.append(fairkiq.current_job().attempt)
        if len(attempts) < 4:
            raise Retry(0)

    poll.enqueue()
    await run_until(app, lambda: len(attempts) == 4)
    assert attempts == [1, 2, 3, 4]


async def test_an_unknown_job_is_retried(app, backend):
    app.job(name="known")(lambda: None)
    backend.push("NewJob", queue="shop-known")
    await run_until(app, lambda: backend.size("retry"))
    assert places(backend) == {"retry": 1}
    forget(backend, "retry")


async def test_another_languages_job_has_its_tenant_and_keywords(app, backend):
    seen = []

    @app.job(name="Bill", queue="billing")
    def bill(*, tenant_id, amount: Decimal):
        seen.append((fairkiq.current_tenant(), amount, fairkiq.current_job().custom))

    backend.push("Bill", {"tenant_id": 7, "amount": "1.50"}, queue="billing", custom={"uid": 3})
    await run_until(app, lambda: seen)
    assert seen == [("7", Decimal("1.50"), {"uid": 3})]


async def test_a_denied_job_is_put_off_and_spends_no_retry(app, backend, job):
    suspended, seen = set(), []

    @app.tenant_policy(ttl=0)
    def policy(request):
        return request.tenant not in suspended

    @job(retry=False)
    def work(tenant_id):
        seen.append((tenant_id, fairkiq.current_job().attempt, fairkiq.current_job().jid))

    denied, allowed = work.enqueue("acme"), work.enqueue("globex")
    suspended.add("acme")
    with pytest.raises(Denied):
        work.enqueue("acme")
    async with app.worker():
        await until(lambda: seen and policy.stats().denied >= 2)
        assert seen == [("globex", 1, allowed.jid)]
        suspended.clear()
        await until(lambda: len(seen) == 2)
    assert seen[1] == ("acme", 1, denied.jid)
    assert places(backend) == {}


async def test_a_denied_job_can_be_dropped(app, backend):
    policy = app.tenant_policy(at="run", on_deny="drop")(lambda request: False)
    app.job(name="work")(lambda tenant_id: pytest.fail("it ran")).enqueue("acme")
    await run_until(app, lambda: policy.stats().denied)
    assert places(backend) == {}


async def test_no_more_jobs_are_taken_than_there_are_slots(app, backend):
    started, gate = [], threading.Event()

    @app.job
    def wait(number):
        started.append(number)
        gate.wait()

    app.enqueue_many(wait.bind(number) for number in range(50))
    async with app.worker(concurrency=20):
        try:
            await until(lambda: len(started) == 20)
            assert places(backend) == {"claimed": 20, "waiting": 30}
        finally:
            gate.set()
        await until(lambda: len(started) == 50)
    assert places(backend) == {}


async def test_a_job_cut_off_by_a_shutdown_spends_no_retry(app, backend):
    runs = []

    @app.job(retry=False)
    async def slow():
        runs.append((fairkiq.current_job().jid, fairkiq.current_job().attempt))
        if len(runs) < 3:
            await asyncio.Event().wait()

    jid = slow.enqueue().jid
    for count in (1, 2, 3):
        await run_until(app, lambda n=count: len(runs) == n, timeout=0)
        assert places(backend) == ({"waiting": 1} if count < 3 else {})
    assert runs == [(jid, 1)] * 3


async def test_strict_order_serves_the_first_queue_first(app):
    seen = []
    note = app.job(name="note", queue="low")(lambda name: seen.append(name))
    for queue in ("low", "high") * 3:
        note.using(queue=queue).enqueue(queue)
    await run_until(app, lambda: len(seen) == 6, concurrency=1, queues=["high", "low"], strict=True)
    assert seen == ["high"] * 3 + ["low"] * 3


async def test_queues_share_worker_time_by_weight(app, steady_clock):
    runs = []

    def define(name, length, weight):
        @app.job(name=name, queue_weight=weight)
        async def work():
            steady_clock.now += length
            runs.append((name, length))

        return work

    slow, quick = define("slow", 0.2, 3), define("quick", 0.02, 1)
    define("idle", 1, 100)
    app.enqueue_many([slow.bind()] * 100 + [quick.bind()] * 400)
    await run_until(app, lambda: len(runs) == 500, concurrency=1)
    used = Counter()
    for name, length in runs[:350]:
        used[name] += length
    assert used["slow"] / used.total() == pytest.approx(0.75, abs=0.03)


async def test_a_paused_queue_is_left_alone(app, backend):
    seen = []
    first, second = (app.job(name=name)(lambda name=name: seen.append(name)) for name in "ab")
    first.enqueue()
    app.admin.queue(first.queue).pause()
    second.enqueue()
    async with app.worker(queues=[first.queue, second.queue], strict=True, concurrency=1):
        await until(lambda: seen)
        app.admin.queue(first.queue).resume()
        await until(lambda: len(seen) == 2)
    assert seen == ["b", "a"]


async def test_the_load_is_what_waits_now(app):
    seen = []
    work = app.job(name="work")(lambda: seen.append(1))
    app.enqueue_many([work.bind()] * 3)
    loads_of = app.store.get().queue_loads
    await until(lambda: loads_of([work.queue])[work.queue].latency > 0.01)
    loads = loads_of([work.queue, "none"])
    assert [load.backlog for load in loads.values()] == [3, 0]
    assert loads[work.queue].latency < 60
    await run_until(app, lambda: len(seen) == 3)


async def test_a_tenants_large_job_is_delayed_retried_and_run(app, backend):
    seen, text = [], "é" * 100_000

    @app.job(backoff=3600)
    def work(value):
        seen.append(value)
        assert len(seen) > 1

    work.using(tenant="acme", delay=3600).enqueue(text)
    backend.make_due("schedule")
    await run_until(app, lambda: len(seen) == 1 and not {"claimed", "waiting"} & {*places(backend)})
    retry_now(backend)
    await run_until(app, lambda: len(seen) == 2 and not places(backend))
    assert seen == [text, text]
