"""Limits, pauses, purges and max_backlog."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import jobs
from support.consumer import consumer_of, leases_of, push
from support.waiting import drain, until, wait_for

import fairkiq
from fairkiq import ConfigError, Denied, Limit
from fairkiq.job.catalog import QueueSpec
from fairkiq.job.outcome import Lane, Outcome

A, B = Lane("a", tenant="A"), Lane("a", tenant="B")
A_ELSEWHERE = Lane("b", 5, "A")


def lanes(claims):
    return Counter(claim.lane for claim in claims)


@pytest.fixture
async def worker(app, store):
    async with consumer_of(app) as worker:
        yield worker
    for tenant in "AB":
        app.admin.tenant(tenant).purge()
    store.redis.delete("fairkiq:timers")  # which the next claim would clear, once they are due


@pytest.mark.parametrize(
    ("text", "canonical"),
    [("100/m", "100/m"), ("5 / second", "5/s"), ("10/30s", "10/30s"), ("1/120min", "1/2h")],
)
def test_a_rate_has_one_spelling(text, canonical):
    assert Limit(rate=text).rate == canonical


@pytest.mark.parametrize(
    "rate", ["100", "0/m", "1/0s", "1/fortnight", "1.5/s", "2000000/d", 100, ""]
)
def test_a_wrong_rate_is_explained(rate):
    with pytest.raises(ConfigError, match='rate must be .* as in "100/m"'):
        Limit(rate=rate)


def test_wrong_settings_are_explained(app):
    tenant = app.admin.tenant("A")
    for attempt, message in [
        (lambda: Limit(running=0), "running must be"),
        (lambda: tenant.configure(wieght=2), "Did you mean 'weight'"),
        (lambda: tenant.configure(limit=5), "must be a Limit"),
        (lambda: tenant.pause(queue="a|b"), "queue name"),
        (lambda: app.admin.tenant(None), "tenant's id"),
        (lambda: app.job(limit="5/s"), "must be a Limit"),
    ]:
        with pytest.raises(ConfigError, match=message):
            attempt()
    app.job(name="one", queue="q", limit=Limit(running=1))(lambda: None)
    with pytest.raises(ConfigError, match="one and two share the queue 'q' but give it limit"):
        app.job(name="two", queue="q", limit=Limit(running=2))(lambda: None)


@pytest.mark.parametrize("limit", [Limit(running=2), Limit(rate="2/h")], ids=["running", "rate"])
@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ("queue", {A: 1, B: 1, A_ELSEWHERE: 9}),
        ("each tenant", {A: 2, B: 2, A_ELSEWHERE: 9}),
        ("tenant", {B: 9, A_ELSEWHERE: 2}),
        ("tenant in queue", {A: 2, B: 9, A_ELSEWHERE: 9}),
    ],
)
async def test_a_limit_covers_its_scope_across_workers(app, worker, limit, scope, expected):
    {
        "queue": lambda: app.admin.queue("a").configure(limit=limit),
        "each tenant": lambda: app.admin.queue("a").configure(tenant_limit=limit),
        "tenant": lambda: app.admin.tenant("A").configure(limit=limit),
        "tenant in queue": lambda: app.admin.tenant("A").configure(limit=limit, queue="a"),
    }[scope]()
    push(app, *[A, B, A_ELSEWHERE] * 9)
    async with consumer_of(app) as other:
        claims = await worker.ack_and_claim([], 1) + await other.ack_and_claim([], 50)
        assert lanes(claims + await worker.ack_and_claim([], 50)) == expected


@pytest.mark.parametrize("move", ["done", "retry", "dead", "return"])
async def test_every_way_out_frees_the_place(app, store, worker, move):
    app.admin.tenant("A").configure(limit=Limit(running=1))
    push(app, A, A)
    [claim] = await worker.ack_and_claim([], 5)
    assert len(await worker.ack_and_claim([Outcome(claim, move)], 5)) == 1
    store.forget("retry", "dead")


async def test_a_crash_frees_the_place(app, worker):
    app.admin.queue("a").configure(tenant_limit=Limit(running=2))
    push(app, A, A, A)
    async with consumer_of(app) as doomed, leases_of(app) as leases:
        assert len(await doomed.ack_and_claim([], 5)) == 2
        assert await worker.ack_and_claim([], 5) == []
        await leases.release(doomed.identity, crashed=True)
        assert [claim.payload for claim in await worker.ack_and_claim([], 5)] == [b"0", b"1"]


async def test_a_tenants_cap_does_not_starve_the_queues_of_other_workers(app, store):
    app.admin.tenant("A").configure(limit=Limit(running=1))
    push(app, A, A)
    async with consumer_of(app, a=QueueSpec()) as one, consumer_of(app, b=QueueSpec()) as other:
        [claim] = await one.ack_and_claim([], 5)
        push(app, A_ELSEWHERE)
        assert await other.ack_and_claim([], 5) == []
        assert await one.ack_and_claim([Outcome(claim)], 5) == []
        [urgent] = await other.ack_and_claim([], 5)
        await other.ack_and_claim([Outcome(urgent)], 0)
        async with asyncio.timeout(30):
            while not (claims := await one.ack_and_claim([], 5)):
                await asyncio.sleep(0.01)
        await one.ack_and_claim([Outcome(claims[0])], 0)
    store.redis.delete("fairkiq:timers")


@pytest.mark.parametrize("on_deny", ["hold", "drop"])
@pytest.mark.parametrize("option", ["limit", "tenant_limit"])
async def test_a_denied_job_spends_no_rate(app, store, option, on_deny):
    ran = []
    app.tenant_policy(at="run", on_deny=on_deny)(lambda request: request.args[0] >= 100)
    work = app.job(name="work", **{option: Limit(rate="5/h")})(lambda number: ran.append(number))
    app.enqueue_many(map(work.using(tenant="A").bind, range(110)))
    async with app.worker():
        await until(lambda: len(ran) == 5)
    assert (sorted(ran), store.redis.get("stat:processed")) == ([*range(100, 105)], b"5")
    app.admin.tenant("A").purge()
    store.redis.delete("fairkiq:timers")


async def test_a_declared_limit_lasts_while_any_worker_declares_it(app):
    queue, old, new = app.admin.queue("a"), Limit(running=1), Limit(running=2)
    async with AsyncExitStack() as lasting:
        async with consumer_of(app, a=QueueSpec(limit=old)):
            await lasting.enter_async_context(consumer_of(app, a=QueueSpec()))
            assert queue.status().limit == old
            async with consumer_of(app, a=QueueSpec(limit=new)):
                assert queue.status().limit == new
            assert queue.status().limit == old
        assert queue.status().limit is None


def test_a_jobs_name_is_not_taken_for_its_queue(make_app):
    app = make_app("shop")
    app.job(name="export")(lambda: None)
    with pytest.raises(ConfigError, match="its queue is 'shop-export'"):
        app.admin.queue("export")


async def test_a_new_cap_counts_the_jobs_already_running(app, worker):
    push(app, *[A] * 20)
    claims = await worker.ack_and_claim([], 5)
    app.admin.tenant("A").configure(limit=Limit(running=3))
    assert await worker.ack_and_claim(map(Outcome, claims[:2]), 9) == []
    assert len(await worker.ack_and_claim([Outcome(claims[2])], 9)) == 1
    app.admin.tenant("A").configure(limit=Limit(running=4))
    assert len(await worker.ack_and_claim([], 9)) == 1
    app.admin.tenant("A").configure(limit=None)
    assert len(await worker.ack_and_claim([], 9)) == 9


async def test_a_limit_that_refuses_costs_the_other_nothing(app, worker):
    app.admin.queue("a").configure(limit=Limit(rate="10/h"))
    app.admin.tenant("A").configure(limit=Limit(rate="5/h"))
    app.admin.tenant("A").configure(limit=Limit(running=1), queue="a")
    push(app, *[A] * 20)
    assert [len(await worker.ack_and_claim([], 20)) for _ in range(3)] == [1, 0, 0]
    push(app, *[B, A_ELSEWHERE] * 20)
    assert lanes(await worker.ack_and_claim([], 40)) == {B: 9, A_ELSEWHERE: 4}


async def test_a_blocked_backlog_is_left_alone(app, store, worker):
    app.admin.queue("a").configure(tenant_limit=Limit(rate="10/h"))
    push(app, *[Lane("a", 9, "A")] * 50_000, B)
    assert lanes(await worker.ack_and_claim([], 50)) == {Lane("a", 9, "A"): 10, B: 1}
    store.redis.config_resetstat()
    for _ in range(10):
        assert await worker.ack_and_claim([], 50) == []
    touched = store.redis.info("commandstats").keys()
    assert not touched & {f"cmdstat_{name}" for name in ("lrange", "ltrim", "lpush", "rpush")}
    assert store.redis.lindex("fairkiq:lane:A|a|9", -1) == b"10"


@pytest.mark.parametrize("option", ["limit", "tenant_limit"])
async def test_no_window_holds_more_starts_than_the_rate(app, store, option):
    starts = []
    work = app.job(name="work", **{option: Limit(rate="20/s")})(
        lambda number: starts.append(number)
    )
    app.enqueue_many(map(work.using(tenant="A").bind, range(60)))
    key = f"fairkiq:starts:{'*' if option == 'limit' else 'A'}|work|"
    times = []
    async with AsyncExitStack() as stack:
        for _ in range(3):
            await stack.enter_async_context(app.worker(concurrency=30))
        for count in (20, 40, 60):
            await until(lambda count=count: len(starts) >= count)
            times.append(Counter(map(float, store.redis.lrange(key, 0, -1))))
    claimed = sorted((times[0] | times[1] | times[2]).elements())
    assert all(later - earlier >= 1 for earlier, later in zip(claimed, claimed[20:], strict=False))
    assert (len(claimed) > 20, sorted(starts)) == (True, list(range(60)))
    store.redis.delete("fairkiq:timers")


async def test_an_operators_limit_outranks_the_code_and_outlives_a_deploy(app):
    queue, declared = app.admin.queue("a"), QueueSpec(limit=Limit(running=1))
    async with consumer_of(app, a=declared):
        assert queue.status().limit == Limit(running=1)
    queue.configure(limit=Limit())
    async with consumer_of(app, a=declared) as worker:
        push(app, A, A, A)
        await worker.ack_and_claim(
            list(map(Outcome, claims := await worker.ack_and_claim([], 5))), 0
        )
        assert len(claims) == 3
    queue.configure(limit=None)
    assert queue.status().limit == Limit(running=1)
    async with consumer_of(app, a=QueueSpec()):
        assert queue.status().limit is None


async def test_a_tenants_own_limit_replaces_the_one_for_each_tenant(app, worker):
    app.admin.queue("a").configure(tenant_limit=Limit(running=1))
    app.admin.tenant("A").configure(limit=Limit(running=3), queue="a")
    push(app, *[A, B] * 5)
    assert lanes(await worker.ack_and_claim([], 10)) == {A: 3, B: 1}


async def test_lifting_a_limit_reaches_thousands_of_parked_tenants(app, store):
    gate, started = asyncio.Event(), []

    @app.job(tenant_limit=Limit(running=1))
    async def hold():
        started.append(fairkiq.current_tenant())
        await gate.wait()

    app.enqueue_many(hold.using(tenant=number).bind() for number in [*range(1500)] * 2)
    async with app.worker(concurrency=4000):
        await until(lambda: len(started) >= 1500 and not store.size("fairkiq:ready"))
        assert len(set(started)) == len(started) == 1500
        app.admin.queue("hold").configure(tenant_limit=Limit())
        await until(lambda: len(started) == 3000)
        gate.set()


@pytest.mark.parametrize(
    ("who", "narrowing", "still"),
    [
        ("tenant", {}, {B}),
        ("tenant", {"queue": "a"}, {B, A_ELSEWHERE}),
        ("queue", {}, {A_ELSEWHERE}),
    ],
)
async def test_a_pause_holds_at_every_priority_until_resumed(app, worker, who, narrowing, still):
    target = app.admin.tenant("A") if who == "tenant" else app.admin.queue("a")
    target.pause(**narrowing)
    assert target.status(**narrowing).paused
    push(app, A, B, A_ELSEWHERE)
    assert lanes(await worker.ack_and_claim([], 9)).keys() == still
    push(app, A)
    assert await worker.ack_and_claim([], 9) == []
    worker.woken = False
    target.resume(**narrowing)
    await until(lambda: worker.woken)
    assert lanes(await worker.ack_and_claim([], 9)).keys() == {A, B, A_ELSEWHERE} - still


async def test_a_paused_queue_does_not_keep_waking_workers(app, store, worker):
    app.admin.queue("a").pause()
    await worker.ack_and_claim([], 9)
    push(app, A)
    await until(lambda: worker.woken)
    assert await worker.ack_and_claim([], 9) == []
    assert not store.redis.exists("fairkiq:bell:a")


async def test_a_purge_takes_all_of_one_tenants_pending_jobs(app, store):
    app.tenant_policy(at="run")(lambda request: request.job_class != "denied")
    denied = app.job(name="denied")(lambda tenant_id: None)
    fail = app.job(name="fail")(lambda tenant_id: 1 / 0)
    app.enqueue_many(job.bind(tenant) for job in (denied, fail) for tenant in ("7", "77"))
    await drain(app, store)
    for tenant in ("7", "77"):
        app.enqueue_many(fail.using(priority=number).bind(tenant) for number in range(500))
        fail.using(delay=3600).enqueue(tenant)
    store.redis.zadd("schedule", {'{"class":"fail","args":[7],"queue":"fail"}': 2e9, "junk": 2e9})

    assert app.admin.tenant(7).purge(queue="denied") == 1
    assert app.admin.tenant(7).purge() == 503
    status = app.admin.tenant(77).status()
    assert (status.waiting, status.held) == (500, 1)
    assert app.admin.tenant(77).purge() == 503
    assert store.take_raw("schedule") == [b"junk"]


async def test_max_backlog_refuses_only_what_is_over(app, store):
    work = app.job(name="work")(lambda tenant_id: None)
    app.admin.tenant("A").configure(max_backlog=3)
    refs = app.enqueue_many(work.using(priority=n % 2).bind(t) for n in range(5) for t in "AB")
    assert [ref.reason for ref in refs] == [None] * 6 + ["backlog", None] * 2
    with pytest.raises(Denied, match="max_backlog .* work of the tenant 'A'") as raised:
        work.using(delay=60).enqueue("A")
    assert raised.value.reason == "backlog"

    await drain(app, store)
    later = app.enqueue_many(work.using(delay=3600).bind("A") for _ in range(9))
    assert [ref.reason for ref in later] == [None] * 3 + ["backlog"] * 6
    with pytest.raises(Denied):
        work.enqueue("A")
    assert len(store.take("schedule")) == 3
    results = await asyncio.gather(*(work.aenqueue("A") for _ in range(5)), return_exceptions=True)
    assert [isinstance(result, Denied) for result in results] == [False] * 3 + [True] * 2
    assert len(store.take_waiting()) == 3


def test_max_backlog_can_be_narrowed_and_survives_a_lost_reply(make_app, proxy, store):
    app = make_app(url=proxy.url)
    work = app.job(name="work")(lambda tenant_id: None)
    app.admin.tenant("A").configure(max_backlog=1, queue="work")
    lost = proxy.lose_replies(1, b"=backlog")
    refs = app.enqueue_many([work.bind("A"), work.bind("A"), work.using(queue="other").bind("A")])
    assert (len(lost), [ref.enqueued for ref in refs]) == (1, [True, False, True])
    assert len(store.take_waiting()) == 2


def test_a_cap_holds_across_processes_and_a_kill(fleet, store):
    jobs.app.admin.tenant("A").configure(limit=Limit(running=3))
    jobs.app.enqueue_many(map(jobs.gated.using(tenant="A").bind, range(10)))
    first = fleet.worker(lease=2)
    fleet.noted("started", 3)
    fleet.worker(lease=2)
    jobs.quick.using(tenant="B").enqueue("B")
    fleet.noted("done")
    first.kill()
    assert sorted(note["args"][0] for note in fleet.noted("started", 6)) == [0, 0, 1, 1, 2, 2]
    fleet.open_gate()
    fleet.noted("done", 11)
    wait_for(lambda: not store.claimed())


tenants, queues = st.sampled_from("AB"), st.sampled_from("ab")
caps = st.none() | st.integers(1, 3)
operations = st.one_of(
    st.tuples(
        st.just("push"), st.lists(st.builds(Lane, queues, st.integers(0, 1), tenants), min_size=1)
    ),
    st.tuples(st.just("claim"), st.integers(0, 1), st.integers(0, 3), st.integers(0, 6)),
    st.tuples(st.just("cap"), st.none() | tenants, queues, st.booleans(), caps),
    st.tuples(st.just("pause"), tenants, st.booleans()),
    st.tuples(st.just("crash"), st.integers(0, 1)),
)


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(operations, min_size=8, max_size=30))
def test_a_claim_takes_all_that_the_rules_allow_and_no_more(app, store, script):
    store.redis.flushall()
    waiting, caps, paused = Counter(), {}, set()

    def may_start(lane, running):
        def under(cap, covers):
            return cap is None or sum(covers(claim.lane) for claim in running) < cap

        tenant, queue = lane.tenant, lane.queue
        here = caps.get((tenant, queue)) or caps.get(("each", queue))
        return (
            tenant not in paused
            and under(caps.get((None, queue)), lambda other: other.queue == queue)
            and under(caps.get((tenant, None)), lambda other: other.tenant == tenant)
            and under(here, lambda other: (other.tenant, other.queue) == (tenant, queue))
        )

    def set_cap(tenant, queue, narrow, cap):
        limit = cap and Limit(running=cap)
        if tenant:
            app.admin.tenant(tenant).configure(limit=limit, queue=queue if narrow else None)
            caps[tenant, queue if narrow else None] = cap
        else:
            app.admin.queue(queue).configure(**{"tenant_limit" if narrow else "limit": limit})
            caps["each" if narrow else None, queue] = cap

    async def play(stack):
        workers = [await stack.enter_async_context(consumer_of(app)) for _ in range(2)]
        held = [[], []]
        for operation in script:
            match operation:
                case "push", pushed:
                    push(app, *pushed)
                    waiting.update(pushed)
                case "cap", *setting:
                    set_cap(*setting)
                case "pause", tenant, on:
                    (app.admin.tenant(tenant).pause if on else app.admin.tenant(tenant).resume)()
                    (paused.add if on else paused.discard)(tenant)
                case "crash", who:
                    async with leases_of(app) as leases:
                        await leases.release(workers[who].identity, crashed=True)
                    await workers[who].ack_and_claim([], 0)
                    waiting.update(lanes(held[who]))
                    held[who] = []
                case "claim", who, finished, want:
                    done, held[who] = held[who][:finished], held[who][finished:]
                    claims = await workers[who].ack_and_claim(list(map(Outcome, done)), want)
                    for claim in claims:
                        running = held[0] + held[1]
                        eligible = [lane for lane in +waiting if may_start(lane, running)]
                        assert claim.lane in eligible
                        assert claim.lane.priority == max(lane.priority for lane in eligible)
                        waiting[claim.lane] -= 1
                        held[who].append(claim)
                    if len(claims) < want:
                        assert not any(may_start(lane, held[0] + held[1]) for lane in +waiting)
        waiting.update(lanes(held[0] + held[1]))

    async def main():
        async with AsyncExitStack() as stack:
            await play(stack)

    asyncio.run(main())
    assert sum(app.admin.tenant(tenant).purge() for tenant in "AB") == waiting.total()
    assert store.strays() == []
