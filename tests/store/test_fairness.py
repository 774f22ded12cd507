"""Shares of worker time. The scripts are real, and the jobs take simulated time."""

import heapq
import itertools
import random
from collections import Counter
from contextlib import AsyncExitStack

import pytest
from support.consumer import consumer_of, push

from fairkiq import Limit
from fairkiq.job.catalog import QueueSpec
from fairkiq.job.outcome import Lane, Outcome

A, B = Lane("a", tenant="A"), Lane("a", tenant="B")


class Simulation:
    def __init__(self, app, clock):
        self._app, self._clock = app, clock
        self._stack = AsyncExitStack()
        self._running = []
        self._order = itertools.count()
        self.starts = []

    async def add_workers(self, count, slots, **queues):
        self._slots = slots
        self._workers = [
            await self._stack.enter_async_context(consumer_of(self._app, **queues))
            for _ in range(count)
        ]

    async def run(self, seconds, lengths, arrivals=lambda now: None):
        """`lengths` has each lane's job length in seconds, or a function that draws one."""
        clock, end = self._clock, self._clock.now + seconds
        while clock.now < end:
            arrivals(clock.now)
            ended = []
            while self._running and self._running[0][0] <= clock.now:
                ended.append(heapq.heappop(self._running))
            for worker in self._workers:
                outcomes = [Outcome(claim) for *_, owner, claim in ended if owner is worker]
                free = self._slots - sum(entry[2] is worker for entry in self._running)
                for claim in await worker.ack_and_claim(outcomes, free):
                    length = lengths[claim.lane]
                    length = length() if callable(length) else length
                    self.starts.append((claim.lane, clock.now, length))
                    heapq.heappush(
                        self._running, (clock.now + length, next(self._order), worker, claim)
                    )
            soonest = self._running[0][0] if self._running else end
            clock.now = min(max(soonest, clock.now + 0.002), clock.now + 0.25)

    def share(self, lane, since=0.0):
        used = Counter()
        for who, start, length in self.starts:
            used[who] += max(0, min(start + length, self._clock.now) - max(start, since))
        return used[lane] / used.total()

    def running(self):
        return Counter(claim.lane for *_, claim in self._running)


@pytest.fixture
async def simulation(app, store, steady_clock):
    simulation = Simulation(app, steady_clock)
    async with simulation._stack:
        yield simulation
    store.take_waiting()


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
