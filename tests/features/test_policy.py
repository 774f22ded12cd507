"""The tenant policy: its cache, its counters, and what becomes of a job that it denies."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest
from support import jobs
from support.waiting import drain, until, wait_for

import fairkiq
from fairkiq import ConfigError, Denied
from fairkiq.features.policy.counters import PolicyStats


@pytest.fixture
def ran():
    return []


@pytest.fixture
def work(app, ran):
    @app.job
    async def work(tenant_id, number=0):
        ran.append(number)

    return work


@pytest.fixture(params=["def", "async def"])
def define(request, app):
    """`define(function, **options)` makes a policy of each kind in turn."""

    def define(function, **options):
        async def twin(request):
            await asyncio.sleep(0)
            return function(request)

        return app.tenant_policy(**options)(function if request.param == "def" else twin)

    return define


@pytest.fixture
def clock(monkeypatch):
    """The cache's clock, which stands still."""
    now = [0.0]
    for module in ("cache", "cached", "evaluator"):
        monkeypatch.setattr(f"fairkiq.features.policy.{module}.monotonic", lambda: now[0])
    return now


def test_one_miss_and_exact_counts_under_threads(app, store, work):
    calls, everyone = [], threading.Barrier(10)
    policy = app.tenant_policy(lambda request: calls.append(request) or True)

    def enqueue(_):
        everyone.wait()
        for _ in range(2500):
            work.enqueue("acme")

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(enqueue, range(10)))
    assert policy.stats() == PolicyStats(cache_hits=24_999, cache_misses=1, allowed=25_000)
    assert [(r.tenant, r.job_class, r.queue) for r in calls] == [("acme", "work", "work")]
    assert app.admin.tenant("acme").purge() == 25_000


async def test_many_misses_at_once_share_one_lookup(app, store, work, define):
    policy = define(lambda request: True)
    await asyncio.gather(*(work.aenqueue(tenant) for tenant in [7, "7"] * 50))
    assert policy.stats() == PolicyStats(cache_hits=99, cache_misses=1, allowed=100)
    assert len(store.take_waiting()) == 100


async def test_a_denied_enqueue_raises_and_in_bulk_stops_no_other(app, store, work, define):
    policy = define(lambda request: request.tenant != "bad")
    with pytest.raises(Denied, match="denies work of the tenant 'bad'"):
        await work.aenqueue("bad")
    refs = await app.aenqueue_many(map(work.bind, ["good", "bad", None]))
    assert [ref.reason for ref in refs] == [None, "denied", None]
    assert policy.stats() == PolicyStats(1, 2, allowed=1, denied=2, bypassed=1)
    assert len(store.take_waiting()) == 2


def test_the_policy_judges_the_job_that_middleware_made(app, work):
    refs = []

    @app.client_middleware.add
    def reassign(job):
        job.tenant = "bad"
        refs.append((yield))

    app.tenant_policy(lambda request: request.tenant != "bad")
    with pytest.raises(Denied):
        work.enqueue("good")
    assert [ref.reason for ref in refs] == ["denied"]


def test_the_cache_is_keyed_bounded_and_expiring(app, store, work, clock):
    policy = app.tenant_policy(ttl=60, max_size=3)(lambda request: request.queue != "closed")
    other = app.job(name="other", queue="work")(lambda tenant_id: None)
    app.enqueue_many([work.bind("first"), work.bind("a"), other.bind("a")])
    clock[0] = 50
    app.enqueue_many([work.using(queue="closed").bind("a"), work.bind("a")])
    assert [(d.tenant, d.job_class, d.queue, d.allowed, d.expires_in) for d in policy.cache()] == [
        ("a", "work", "work", True, 10),
        ("a", "other", "work", True, 10),
        ("a", "work", "closed", False, 60),
    ]
    clock[0] = 60
    work.enqueue("a")
    assert (len(policy.cache()), policy.stats().cache_misses) == (2, 5)
    store.take_waiting()


@pytest.mark.parametrize(
    "read",
    [lambda r: r.args[1], lambda r: r.kwargs["size"], lambda r: r.payload["args"][1]],
    ids=["args", "kwargs", "payload"],
)
async def test_a_decision_that_read_the_job_is_for_that_job_alone(app, store, define, read):
    policy = define(lambda request: read(request) % 2 == 0)
    work = app.job(name="work")(lambda tenant_id, number, size: None)
    calls = (work.aenqueue("acme", number, size=number) for number in range(10))
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert [isinstance(result, Denied) for result in results] == [False, True] * 5
    assert (policy.cache(), policy.stats().cache_misses) == ([], 10)
    assert len(store.take_waiting()) == 5


async def test_the_policy_sees_the_same_request_at_both_ends(app, store):
    seen = []

    @app.job(name="Report", queue="default")
    def report(order: UUID): ...

    @app.tenant_policy
    def policy(request):
        seen.append((request.job_class, request.args, fairkiq.current_tenant()))
        return threading.current_thread() is not threading.main_thread()

    report.using(tenant="acme").enqueue(order := UUID(int=1))  # on the loop's own thread
    wrapped = {"job_class": "Report", "arguments": [str(order)]}
    store.push("Sidekiq::ActiveJob::Wrapper", wrapped, tenant_id="acme")
    await drain(app, store)
    assert (seen, store.held()) == ([("Report", [order], "acme")] * 3, 0)


@pytest.mark.parametrize("tenant", ["acme", None])
def test_a_lookup_older_than_an_invalidation_does_not_refill_the_cache(app, store, work, tenant):
    asked, invalidated = threading.Event(), threading.Event()

    @app.tenant_policy
    def policy(request):
        answer = not invalidated.is_set()
        asked.set()
        return invalidated.wait(30) and answer

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(work.enqueue, "acme")
        asked.wait(30)
        policy.invalidate(tenant)
        invalidated.set()
    assert (slow.result().enqueued, policy.cache()) == (True, [])
    with pytest.raises(Denied):
        work.enqueue("acme")
    store.take_waiting()


@pytest.mark.parametrize(
    ("invalidated", "left"), [(["a"], ["b"]), ([None], []), (["a", *range(1000)], [])]
)
def test_an_invalidation_reaches_another_process_within_a_second(
    app, make_app, store, work, clock, invalidated, left
):
    policy = app.tenant_policy(lambda request: True)
    app.enqueue_many([work.bind("a"), work.bind("b")])
    elsewhere = make_app().tenant_policy(lambda request: True)
    for tenant in invalidated:
        elsewhere.invalidate(tenant)
    clock[0] = 1
    work.enqueue("c")
    assert [decision.tenant for decision in policy.cache()] == [*left, "c"]
    store.take_waiting()


@pytest.mark.parametrize(
    ("answer", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: None, ConfigError)]
)
async def test_a_policy_that_fails_allows_nothing_and_is_not_cached(work, define, answer, error):
    policy = define(lambda request: answer())
    for _ in range(2):
        with pytest.raises(error):
            await work.aenqueue("acme")
    assert policy.stats() == PolicyStats(cache_misses=2)


async def test_a_policy_that_hangs_times_out(app, store, work):
    release = threading.Event()
    app.tenant_policy(timeout=0.05)(lambda request: release.wait(30))
    with pytest.raises(TimeoutError, match="did not answer in 0.05 s"):
        await work.aenqueue("acme")
    with pytest.raises(TimeoutError):
        work.enqueue("acme")
    release.set()


async def test_a_policy_that_hangs_for_one_tenant_stops_no_other(app, store, work):
    release = threading.Event()
    app.tenant_policy(timeout=1)(lambda request: request.args[0] == "well" or release.wait(60))
    hanging = [asyncio.create_task(work.aenqueue("hung", number)) for number in range(200)]
    assert {type(e) for e in await asyncio.gather(*hanging, return_exceptions=True)} == {
        TimeoutError
    }
    await asyncio.gather(*(work.aenqueue("hung") for _ in range(200)), return_exceptions=True)
    assert (await work.aenqueue("well")).enqueued
    release.set()
    store.take_waiting()


async def test_a_long_review_delays_no_other_tenant(app, store, work, ran):
    stuck, release, open_to = threading.Event(), threading.Event(), set()

    @app.tenant_policy(at="run", timeout=60)
    def policy(request):
        if request.tenant == "slow" and open_to:
            stuck.set()
            release.wait(60)
        return request.tenant in open_to

    app.enqueue_many([work.bind("slow", 1), work.bind("quick", 2)])
    async with app.worker():
        await until(lambda: store.held() == 2)
        open_to.update(["slow", "quick"])
        await policy.ainvalidate("slow")
        await until(stuck.is_set)
        await policy.ainvalidate("quick")
        assert await until(lambda: ran) == [2]
        release.set()
        await until(lambda: len(ran) == 2)


async def test_a_new_job_that_is_allowed_brings_the_held_ones_with_it(app, store, work, ran, clock):
    open_to = set()
    app.tenant_policy(at="run", ttl=3600)(lambda request: request.tenant in open_to)
    work.enqueue("acme", 1)
    async with app.worker():
        await until(store.held)
        open_to.add("acme")
        clock[0] = 3600
        work.enqueue("acme", 2)
        await until(lambda: len(ran) == 2)


async def test_a_job_that_waits_for_the_policy_does_not_start_after_quiet(app, store, work, ran):
    asked, quiet = asyncio.Event(), asyncio.Event()
    app.on("quiet")(quiet.set)

    @app.tenant_policy(at="run")
    async def policy(request):
        asked.set()
        return await quiet.wait()

    work.enqueue("acme")
    async with app.worker():
        await asked.wait()
    assert (ran, len(store.take_waiting())) == ([], 1)


async def test_a_plain_enqueue_can_use_an_async_policy_only_in_a_worker(app, store, work, ran):
    @app.tenant_policy
    async def entitled(request):
        return True

    @app.job
    def parent():
        work.enqueue("acme", 1)

    for place in (lambda call: call(), asyncio.to_thread):
        with pytest.raises(ConfigError, match="entitled is async.*aenqueue"):
            await place(parent.enqueue)
    await parent.aenqueue()
    await drain(app, store)
    assert ran == [1]


def test_a_policy_may_enqueue(app, store, work):
    app.tenant_policy(lambda request: work.enqueue(request.tenant, 1).enqueued)
    work.enqueue("acme", 2)
    assert [job["args"][1] for job in store.take_waiting()] == [1, 2]


def test_a_wrong_policy_is_refused(app):
    for attempt, message in [
        (lambda: app.tenant_policy(at="start"), "at must be 'enqueue' or 'run' or 'both'"),
        (lambda: app.tenant_policy(tll=5), "Did you mean 'ttl'"),
        (lambda: app.tenant_policy(lambda: True), r"takes \(request\)"),
        (lambda: [app.tenant_policy(lambda request: True) for _ in range(2)], "already has"),
    ]:
        with pytest.raises(ConfigError, match=message):
            attempt()


async def test_a_policy_at_enqueue_does_not_run_in_the_worker(app, store, work, ran):
    app.tenant_policy(at="enqueue")(lambda request: False)
    store.push("work", "acme", 1, queue="work")
    await drain(app, store)
    assert ran == [1]


@pytest.mark.parametrize("count", [30, 2500])
@pytest.mark.parametrize("invalidated", ["bad", None])
async def test_denied_jobs_are_held_and_released_in_order(
    app, store, work, ran, define, count, invalidated
):
    suspended = {"bad"}
    policy = define(lambda request: request.tenant not in suspended, at="run", ttl=3600)
    app.enqueue_many(work.bind("bad", number) for number in range(count))
    work.using(priority=9).enqueue("bad", "urgent")
    work.enqueue("good", "other")
    async with app.worker():
        await until(lambda: store.held() == count + 1 and ran == ["other"])
        assert app.admin.tenant("bad").status().held == count + 1
        suspended.clear()
        await policy.ainvalidate(invalidated)
        await until(lambda: len(ran) == count + 2)
    assert ran == ["other", "urgent", *range(count)]
    assert store.redis.mget("stat:processed", "stat:failed") == [b"%d" % (count + 2), None]


async def test_held_jobs_are_asked_about_every_ttl_and_go_before_newer_ones(app, store, work, ran):
    calls = []
    app.tenant_policy(at="run", ttl=1)(lambda request: calls.append(1) or len(calls) > 2)
    app.enqueue_many(work.bind("acme", number) for number in range(3))
    async with app.worker():
        await until(lambda: store.held() == 3)
        app.admin.queue("work").pause()
        work.enqueue("acme", 3)
        await until(lambda: not store.held())
        app.admin.queue("work").resume()
        await until(lambda: len(ran) == 4)
    assert (ran, len(calls)) == ([0, 1, 2, 3], 4)


async def test_a_policy_that_reads_arguments_releases_job_by_job(app, store, work, ran, define):
    allowed = {0}
    policy = define(lambda request: request.args[1] % 3 in allowed, at="run")
    app.enqueue_many(work.bind("acme", number) for number in range(60))
    async with app.worker():
        await until(lambda: store.held() == 40 and len(ran) == 20)
        allowed.add(2)
        await policy.ainvalidate("acme")
        await until(lambda: len(ran) == 40)
    assert ran == [*range(0, 60, 3), *range(2, 60, 3)]
    assert app.admin.tenant("acme").purge() == 20


async def test_a_denial_that_an_invalidation_overtook_holds_nothing(
    app, make_app, store, work, ran
):
    answers = [False]
    elsewhere = make_app().tenant_policy(lambda request: True)

    @app.tenant_policy(at="run", ttl=3600)
    def policy(request):
        if answers:
            elsewhere.invalidate("acme")
        return answers.pop() if answers else True

    work.enqueue("acme")
    async with app.worker():
        await until(lambda: ran)


async def test_denied_jobs_can_be_dropped(app, store, work, ran):
    app.tenant_policy(at="run", on_deny="drop")(lambda request: request.tenant == "good")
    app.enqueue_many([work.bind("bad", 1), work.bind("good", 2)])
    await drain(app, store)
    assert (ran, store.held()) == ([2], 0)


@pytest.mark.parametrize("on_deny", ["hold", "drop"])
async def test_a_failing_policy_puts_the_run_off(app, store, monkeypatch, on_deny, caplog):
    monkeypatch.setattr("fairkiq.features.policy.check.ASK_AGAIN_AFTER_ERROR", 0.01)
    monkeypatch.setattr("fairkiq.features.policy.held_jobs.ASK_AGAIN_AFTER_ERROR", 0.01)
    divisors, attempts = [1, 1, 0, 0], []
    app.tenant_policy(at="run", ttl=3600, on_deny=on_deny)(lambda request: 1 // divisors.pop())
    work = app.job(name="work", retry=False)(lambda: attempts.append(fairkiq.current_job().attempt))
    work.using(tenant="acme").enqueue()
    async with app.worker():
        assert await until(lambda: attempts) == [1]
    assert caplog.text.count("The tenant policy failed for 'acme'") == 2


async def test_removing_the_policy_strands_no_job(app, make_app, store, work):
    app.tenant_policy(at="run", ttl=0)(lambda request: False)
    work.enqueue("acme")
    await drain(app, store)
    ran, after_deploy = [], make_app()
    after_deploy.job(name="work")(lambda tenant_id: ran.append(tenant_id))
    async with after_deploy.worker():
        await until(lambda: ran)


async def test_the_counters_cover_runs_and_add_up_across_the_fleet(app, make_app, store):
    def set_up(app):
        policy = app.tenant_policy(lambda request: True)
        return policy, app.job(name="divide")(lambda tenant_id, by: 1 / by)

    producer = make_app()
    _, divide = set_up(producer)
    producer.enqueue_many([divide.bind("a", 1), divide.bind("a", 0), divide.bind(None, 1)])
    divide.using(retry=False).enqueue("a", 0)
    producer.close()

    policy, _ = set_up(app)
    await drain(app, store)
    runs = {"completed": 1, "errors": 2, "retried": 1}
    assert policy.stats() == PolicyStats(2, 1, allowed=3, bypassed=1, **runs)
    assert app.admin.policy_stats() == PolicyStats(4, 2, allowed=6, bypassed=2, **runs)
    assert len(store.take("retry")) == 1


def test_worker_processes_hold_and_release_together(fleet, store):
    jobs.app.enqueue_many(map(jobs.quick.using(tenant="acme").bind, range(200)))
    fleet.write("suspended-acme", "")
    fleet.worker("-p", "2").logs("Serving", 2)
    wait_for(lambda: store.held() == 200 and jobs.app.admin.policy_stats().denied == 200)
    (fleet.folder / "suspended-acme").unlink()
    jobs.policy.invalidate("acme")
    assert sorted(note["args"][0] for note in fleet.noted("done", 200)) == list(range(200))


def test_a_forked_child_decides_and_counts_for_itself(fleet, store):
    script = """
import os
from support.jobs import policy, quick
quick.using(tenant="acme").enqueue()
if not os.fork():
    quick.using(tenant="acme").enqueue()
    os._exit(policy.stats().allowed)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
"""
    assert fleet.python("-c", script).wait() == 0
    assert len(store.take_waiting()) == 2
