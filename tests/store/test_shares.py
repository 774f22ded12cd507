"""Shares of worker time. The scripts are real, and the jobs take simulated time."""

import itertools
import random
from collections import defaultdict

import pytest
from support.consumer import push

from fairkiq import Limit
from fairkiq.job.catalog import QueueSpec
from fairkiq.job.outcome import Lane

A, B = Lane("a", tenant="A"), Lane("a", tenant="B")


@pytest.mark.parametrize(
    ("workers", "slots", "seconds"), [(1, 1, 20), (1, 10, 6), (1, 200, 4), (4, 3, 5)]
)
@pytest.mark.parametrize(("weight", "share"), [(1, 0.5), (3, 0.75)])
async def test_tenants_share_time_by_weight(
    app, simulation, workers, slots, seconds, weight, share
):
    app.admin.tenant("A").configure(weight=weight)
    push(app, *[A] * 5000, *[B] * 60_000)
    await simulation.add_workers(workers, slots)
    await simulation.run(seconds, {A: 0.2, B: 0.01})
    assert simulation.share(A) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("slots", [1, 10, 200])
@pytest.mark.parametrize(("weight", "share"), [(1, 0.5), (3, 0.75)])
async def test_queues_share_time_by_weight(app, simulation, slots, weight, share):
    slow, quick = Lane("slow"), Lane("quick")
    push(app, *[slow] * 5000, *[quick] * 60_000)
    await simulation.add_workers(1, slots, slow=QueueSpec(weight), quick=QueueSpec())
    await simulation.run(20 if slots == 1 else 4, {slow: 0.2, quick: 0.01})
    assert simulation.share(slow) == pytest.approx(share, abs=0.05)


async def test_uneven_jobs_get_their_share(app, simulation):
    chance = random.Random(1)
    push(app, *[A] * 5000, *[B] * 5000)
    await simulation.add_workers(1, 10)
    await simulation.run(20, {A: lambda: chance.expovariate(10), B: 0.1})
    assert simulation.share(A) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("other", [B, Lane("b")], ids=["tenant", "queue"])
async def test_hour_long_jobs_do_not_end_up_in_every_slot(app, simulation, other):
    push(app, *[A] * 100, *[other] * 5000)
    await simulation.add_workers(1, 10)
    await simulation.run(10, {A: 3600, other: 0.02})
    assert 4 <= simulation.running()[A] <= 6


async def test_an_only_tenant_gets_every_slot_and_a_newcomer_the_next_round(app, simulation):
    push(app, *[A] * 100_000)
    await simulation.add_workers(1, 10)
    for _ in range(3):  # the first time, A's estimates are still wild guesses
        await simulation.run(0.001, {A: 0.01, B: 0.01})
        assert simulation.running() == {A: 10}
        push(app, B)
        before = len(simulation.starts)
        await simulation.run(0.1, {A: 0.01, B: 0.01})
        assert B in [lane for lane, _, _ in simulation.starts[before : before + 10]]


async def test_idling_earns_no_credit(app, simulation):
    push(app, B, *[A] * 5000)
    await simulation.add_workers(1, 4)
    await simulation.run(30, {A: 0.1, B: 0.1})
    push(app, *[B] * 5000)
    await simulation.run(5, {A: 0.1, B: 0.1})
    assert simulation.share(B, since=30) == pytest.approx(0.5, abs=0.05)


async def test_slow_jobs_sent_one_at_a_time_are_still_paid_for(app, store, simulation):
    def trickle(now):
        if not store.redis.exists("fairkiq:lane:A|a|0"):
            push(app, A)

    push(app, *[B] * 5000)
    await simulation.add_workers(1, 10)
    await simulation.run(15, {A: 0.5, B: 0.05}, trickle)
    assert 0.4 < simulation.share(A) < 0.55


async def test_jobs_with_no_tenant_count_as_one_tenant(app, simulation):
    nobody = Lane("a")
    push(app, *[A, B, nobody] * 2000)
    await simulation.add_workers(1, 6)
    await simulation.run(10, {A: 0.1, B: 0.05, nobody: 0.2})
    assert simulation.share(nobody) == pytest.approx(1 / 3, abs=0.05)


async def test_a_weight_for_one_queue_beats_the_tenants_own_from_the_next_claim(app, simulation):
    app.admin.tenant("A").configure(weight=9)
    push(app, *[A, B] * 2000)
    await simulation.add_workers(1, 4)
    await simulation.run(5, {A: 0.05, B: 0.05})
    app.admin.tenant("A").configure(weight=0.25, queue="a")
    await simulation.run(10, {A: 0.05, B: 0.05})
    assert simulation.share(A, since=5) == pytest.approx(0.2, abs=0.05)


async def test_a_capped_tenant_leaves_the_other_slots_to_others(app, simulation):
    app.admin.tenant("A").configure(limit=Limit(running=2), weight=100)
    push(app, *[A, B] * 2000)
    await simulation.add_workers(2, 5)
    await simulation.run(5, {A: 0.1, B: 0.07})
    assert simulation.share(A) == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("length", [0.02, 0.6])
async def test_queues_share_a_tenants_cap_by_weight(app, simulation, length):
    first, last = Lane("aaa", tenant="A"), Lane("zzz", tenant="A")
    app.admin.tenant("A").configure(limit=Limit(running=1))
    push(app, *[first, last] * 500)
    await simulation.add_workers(1, 5, aaa=QueueSpec(), zzz=QueueSpec(3))
    await simulation.run(200 * length, {first: length, last: length})
    assert simulation.share(last) == pytest.approx(0.75, abs=0.05)


async def test_a_queue_earns_no_credit_while_another_fills_the_worker(app, simulation):
    other = Lane("b")
    lengths = iter([60] * 4)
    push(app, *[A] * 2000)
    await simulation.add_workers(1, 4)
    await simulation.run(59.5, {A: lambda: next(lengths)})
    push(app, *[other] * 2000)
    await simulation.run(15.5, {A: 0.1, other: 0.1})
    assert simulation.share(other, since=60) == pytest.approx(0.5, abs=0.05)


async def test_slow_newcomers_in_a_quick_queue_leave_another_queue_its_half(app, simulation):
    newcomers = [Lane("a", tenant=f"new {number}") for number in range(200)]
    push(app, *[A] * 20_000)
    await simulation.add_workers(1, 50)
    await simulation.run(0.05, {A: 0.001})
    push(app, *newcomers, *[other := Lane("b")] * 200)
    await simulation.run(0.15, {A: 0.001, **dict.fromkeys([other, *newcomers], 3600)})
    assert 20 <= simulation.running()[other] <= 30


async def test_tenants_that_have_gone_leave_nothing(app, store, simulation):
    visitors = [Lane("a", tenant=str(number)) for number in range(2000)]
    push(app, *visitors, *[A] * 50_000)
    await simulation.add_workers(1, 100)
    await simulation.run(2, dict.fromkeys([A, *visitors], 0.01))
    assert store.redis.zrange("fairkiq:lanes", 0, -1) == [b"A|a|0"]
    assert store.redis.hkeys("fairkiq:estimates:a|0") == [b"A"]
    assert store.size("fairkiq:debts:a|0") == 0


# Across queues


def weights(**queues):
    return {name: QueueSpec(weight) for name, weight in queues.items()}


A_IN_THREE, B_IN_A_FOURTH = [Lane(queue, tenant="A") for queue in "abc"], Lane("d", tenant="B")


@pytest.mark.parametrize(
    ("workers", "slots", "length"), [(1, 1, 0.05), (1, 10, 0.05), (3, 4, 0.2), (1, 10, 5)]
)
@pytest.mark.parametrize(("weight", "share"), [(1, 0.5), (5, 0.83)])
async def test_more_queues_earn_a_tenant_no_more_time(
    app, simulation, workers, slots, length, weight, share
):
    app.admin.tenant("B").configure(weight=weight)
    push(app, *A_IN_THREE * 1000, *[B_IN_A_FOURTH] * 3000)
    await simulation.add_workers(workers, slots, **weights(a=1, b=1, c=1, d=1))
    lengths = {**dict.fromkeys(A_IN_THREE, length), B_IN_A_FOURTH: 0.7 * length}
    await simulation.run(400 * length / (workers * slots), lengths)
    assert simulation.share(B_IN_A_FOURTH) == pytest.approx(share, abs=0.05)


async def test_tenants_in_queues_of_their_own_share_by_queue_weight(app, simulation):
    other = Lane("b", tenant="B")
    push(app, *[A, other] * 2000)
    await simulation.add_workers(1, 10, **weights(a=3, b=1))
    await simulation.run(5, {A: 0.1, other: 0.03})
    assert simulation.share(A) == pytest.approx(0.75, abs=0.05)


async def test_a_queue_gets_the_shares_of_all_its_tenants(app, simulation):
    three, one = [Lane("a", tenant=name) for name in "XYZ"], Lane("b", tenant="B")
    push(app, *[*three, one] * 500)
    await simulation.add_workers(1, 10)
    await simulation.run(5, dict.fromkeys([*three, one], 0.1))
    assert simulation.share(one) == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("why", ["not served", "lower priority", "paused", "its queue is paused"])
async def test_work_that_a_worker_cannot_take_costs_its_tenant_no_share(app, simulation, why):
    other = Lane("b", tenant="B")
    idle = Lane("x" if why == "not served" else "c", -(why == "lower priority"), "A")
    if why == "paused":
        app.admin.tenant("A").pause(queue="c")
        push(app, *[Lane("c", tenant="C")] * 1000)
    elif why == "its queue is paused":
        app.admin.queue("c").pause()
    push(app, *[A, idle, other] * 1000)
    await simulation.add_workers(1, 10, **weights(a=1, b=1, c=1))
    await simulation.run(6, dict.fromkeys([A, other, Lane("c", tenant="C")], 0.1))
    assert simulation.share(A) == pytest.approx(simulation.share(other), abs=0.05)


def exports(app, count=2000):
    push(app, *(lanes := [Lane("a", tenant=str(number)) for number in range(count)]) * 2)
    return dict.fromkeys(lanes, 0.2)


@pytest.mark.parametrize(("tenant", "floor"), [("7", 0.1), (None, 0.5)])
async def test_no_queue_starves_beside_one_with_many_tenants(app, simulation, tenant, floor):
    lengths, receipts = exports(app), Lane("b", tenant=tenant)
    push(app, *[receipts] * 5000)
    await simulation.add_workers(1, 10)
    await simulation.run(12, {**lengths, receipts: 0.05})
    assert simulation.share(receipts, since=2) == pytest.approx(floor, abs=0.03)


async def test_within_its_floor_a_job_takes_the_next_free_slot(app, simulation):
    receipt = Lane("b", tenant="7")
    lengths = {**exports(app), receipt: 0.05}
    await simulation.add_workers(1, 10)
    for _ in range(8):
        await simulation.run(0.7, lengths)
        push(app, receipt)
        before = len(simulation.starts)
        await simulation.run(0.3, lengths)
        assert simulation.starts[before][0] == receipt


async def test_a_queue_that_has_lived_on_its_floor_is_not_left_in_debt(app, store, simulation):
    lengths, receipts = exports(app, 500), Lane("b", tenant="B")
    push(app, *[receipts] * 5000, *[A] * 2000)
    await simulation.add_workers(1, 10)
    while store.size("fairkiq:lanes") > 2:
        await simulation.run(1, lengths := {**lengths, receipts: 0.1, A: 0.1})
    since = simulation.now + 1
    await simulation.run(4, lengths)
    assert simulation.share(receipts, since=since) == pytest.approx(0.5, abs=0.05)


async def test_tenants_that_come_and_go_share_like_those_that_stay(app, store, simulation):
    """Each of their lanes is new, and so is first charged far too much."""
    visitors, chance = itertools.count(), random.Random(1)
    lengths = defaultdict(lambda: chance.uniform(0.01, 0.03))

    def top_up(now):
        for queue, count in (("a", 60), ("b", 20)):
            short = count - store.redis.zcard(f"fairkiq:ranking:{queue}|0")
            push(app, *(Lane(queue, tenant=str(next(visitors))) for _ in range(short)))

    await simulation.add_workers(1, 10)
    await simulation.run(3, lengths, top_up)
    in_a = [lane for lane in lengths if lane.queue == "a"]
    assert simulation.share(*in_a, since=0.5) == pytest.approx(0.75, abs=0.05)


async def test_long_jobs_in_many_queues_take_only_their_tenants_half(app, simulation):
    push(app, *A_IN_THREE * 100, *[B_IN_A_FOURTH] * 5000)
    await simulation.add_workers(1, 20, **weights(a=1, b=1, c=1, d=1))
    await simulation.run(10, {**dict.fromkeys(A_IN_THREE, 3600), B_IN_A_FOURTH: 0.1})
    assert 8 <= simulation.running()[B_IN_A_FOURTH] <= 12


# Two backlogged tenants get equal shares, whatever else goes on in the queue of one of them.

B_ELSEWHERE, X = Lane("b", tenant="B"), Lane("a", tenant="X")


async def check_a_and_b_are_level(simulation, seconds, lengths, arrivals=lambda now: None):
    await simulation.run(seconds / 4, lengths := {A: 0.2, B_ELSEWHERE: 0.2, **lengths}, arrivals)
    since = simulation.now
    await simulation.run(seconds, lengths, arrivals)
    a, b = (simulation.share(lane, since=since) for lane in (A, B_ELSEWHERE))
    assert a == pytest.approx(b, abs=0.07)


@pytest.mark.parametrize("has_more", [False, True])
async def test_a_tenant_does_not_pay_for_a_neighbours_long_jobs(app, simulation, has_more):
    push(app, *[X] * 5)
    await simulation.add_workers(1, 10)
    await simulation.run(0.1, {X: 3600})
    push(app, *[X] * 5 * has_more, *[B_ELSEWHERE] * 3000)
    await simulation.run(15, {X: 3600, B_ELSEWHERE: 0.2})
    push(app, *[A] * 3000)
    await check_a_and_b_are_level(simulation, 30, {X: 3600})


@pytest.mark.parametrize(
    ("visitors", "every", "weight"),
    [
        ([X], 0.5, 100),
        ([Lane("a", 5, "X")], 0.08, 1),
        ([Lane("a", tenant=name) for name in "VWXYZ"], 0.4, 1),
    ],
    ids=["light", "of a higher priority", "several"],
)
async def test_a_tenant_does_not_pay_for_visitors(app, simulation, visitors, every, weight):
    due = [0.0]

    def visit(now):
        while now >= due[0]:
            push(app, *visitors)
            due[0] = due[0] + every

    for tenant in "AB":
        app.admin.tenant(tenant).configure(weight=weight)
    push(app, *[A, B_ELSEWHERE] * 2000)
    await simulation.add_workers(1, 10)
    await check_a_and_b_are_level(simulation, 12, dict.fromkeys(visitors, 0.2), visit)


async def test_a_tenant_does_not_pay_for_a_capped_neighbour(app, simulation):
    app.admin.tenant("X").configure(limit=Limit(running=2))
    push(app, *[A, B_ELSEWHERE, X] * 2000)
    await simulation.add_workers(1, 10)
    await check_a_and_b_are_level(simulation, 12, {X: 0.17})


@pytest.mark.parametrize("queue", ["a", "c"])
async def test_sending_jobs_one_at_a_time_gains_nothing(app, store, simulation, queue):
    sly = Lane(queue, tenant="X")

    def trickle(now):
        if not store.redis.exists(f"fairkiq:lane:X|{queue}|0"):
            push(app, sly)

    push(app, *[A, B_ELSEWHERE] * 2000)
    await simulation.add_workers(1, 10, **weights(a=1, b=1, c=1))
    await check_a_and_b_are_level(simulation, 16, {sly: 0.53}, trickle)
    assert simulation.share(sly, since=4) < 0.38


@pytest.mark.parametrize("seed", range(3))
async def test_no_job_is_left_behind_at_any_weights(app, store, simulation, seed):
    chance, any_weight = random.Random(seed), [0.001, 1, 1, 7, 1e6]
    lanes = [Lane(q, rank, t) for q in "abc" for rank in (-1, 0, 1) for t in (*"ABCD", None)]
    lengths = dict.fromkeys(lanes, lambda: chance.choice([0.001, 0.05, 0.3, 1.5]))
    await simulation.add_workers(
        2, 10, 2, **{q: QueueSpec(chance.choice(any_weight)) for q in "abc"}
    )
    pushed = 0
    for _ in range(60):
        push(app, *[chance.choice(lanes)] * (count := chance.randint(1, 10)))
        pushed += count
        limit = chance.choice([None, None, Limit(running=3)])
        tenant = app.admin.tenant(chance.choice("ABCD"))
        tenant.configure(weight=chance.choice(any_weight), limit=limit)
        await simulation.run(0.1, lengths)
    while simulation.running():
        await simulation.run(1, lengths)
    assert (len(simulation.starts), store.size("fairkiq:lanes")) == (pushed, 0)
