"""The same rules where so many queues have work that a claim looks at only a few."""

import random
from collections import defaultdict

import pytest
from support.consumer import consumer_of, push

from fairkiq import Limit
from fairkiq.job.catalog import QueueSpec
from fairkiq.job.outcome import Lane, Outcome

NAMES = [f"q{number:03}" for number in range(80)]
QUEUES = dict.fromkeys([*NAMES, "z"], QueueSpec())
A_EVERYWHERE = [Lane(name, tenant="A") for name in NAMES]
ONE_IN_EACH = [Lane(name, tenant=name) for name in NAMES]
B = Lane("z", tenant="B")


async def drain(worker):
    """The lanes of the jobs, in the order of their claims."""
    lanes, outcomes = [], []
    for _ in range(1000):
        claims = await worker.ack_and_claim(outcomes, 5)
        lanes += [claim.lane for claim in claims]
        outcomes = [Outcome(claim) for claim in claims]
    return lanes


@pytest.mark.parametrize(("weight", "share"), [(1, 0.5), (3, 0.75)])
async def test_a_tenant_in_every_queue_gets_one_share(app, simulation, weight, share):
    app.admin.tenant("B").configure(weight=weight)
    push(app, *A_EVERYWHERE * 100, *[B] * 5000)
    await simulation.add_workers(1, 10, **QUEUES)
    await simulation.run(20, defaultdict(lambda: 0.1))
    assert simulation.share(B, since=4) == pytest.approx(share, abs=0.05)


async def test_queues_share_by_weight_whatever_their_jobs_take(app, simulation):
    push(app, *ONE_IN_EACH * 200)
    heavy = ONE_IN_EACH[::4]
    await simulation.add_workers(2, 10, **QUEUES | {lane.queue: QueueSpec(3) for lane in heavy})
    await simulation.run(10, defaultdict(lambda: 0.05, dict.fromkeys(heavy, 0.2)))
    assert simulation.share(*heavy, since=2) == pytest.approx(0.5, abs=0.05)


async def test_every_queue_keeps_its_floor(app, simulation):
    app.admin.tenant("B").configure(weight=100_000)
    push(app, *ONE_IN_EACH * 100, *[B] * 9000)
    await simulation.add_workers(1, 10, **QUEUES)
    await simulation.run(64, defaultdict(lambda: 0.1))
    assert simulation.share(*ONE_IN_EACH, since=4) == pytest.approx(0.2, abs=0.03)
    assert min(simulation.share(lane, since=4) for lane in ONE_IN_EACH) > 0


async def test_a_newcomer_gets_a_spare_slot_at_once(app, simulation):
    push(app, B)
    await simulation.add_workers(1, 10, 1, **QUEUES)
    await simulation.run(0.1, lengths := defaultdict(lambda: 3600, {B: 0.01}))
    push(app, *A_EVERYWHERE * 5)
    await simulation.run(2, lengths)
    assert simulation.running().total() == 9
    push(app, newcomer := Lane(NAMES[50], tenant="B"))
    await simulation.run(0.001, lengths)
    assert simulation.running()[newcomer] == 1


async def test_queues_share_a_tenants_cap_by_weight(app, simulation):
    first, last = Lane("aaa", tenant="A"), Lane("zzz", tenant="A")
    app.admin.tenant("A").configure(limit=Limit(running=1))
    push(app, *ONE_IN_EACH, *[first, last] * 500)
    await simulation.add_workers(1, 5, aaa=QueueSpec(), zzz=QueueSpec(3))
    await simulation.run(4, {first: 0.02, last: 0.02})
    assert simulation.share(last) == pytest.approx(0.75, abs=0.05)


async def test_priorities_hold_and_nothing_is_left(app, store):
    chance = random.Random(1)
    lanes = [Lane(chance.choice(NAMES), chance.randrange(3), "A") for _ in range(600)]
    push(app, *lanes)
    async with consumer_of(app, **QUEUES) as worker:
        ran = await drain(worker)
        assert [lane.priority for lane in ran] == sorted(lane.priority for lane in lanes)[::-1]
        assert store.keys("fairkiq:index:*") == []


async def test_a_higher_priority_that_arrives_goes_next(app, store):
    push(app, *ONE_IN_EACH * 5)
    async with consumer_of(app, **QUEUES) as worker:
        for name in NAMES[::10]:
            await worker.ack_and_claim([], 3)
            push(app, urgent := Lane(name, 1))
            assert [claim.lane for claim in await worker.ack_and_claim([], 1)] == [urgent]
    store.take_waiting()


async def test_a_worker_finds_its_few_queues_among_those_of_others(app, store):
    push(app, *(Lane(f"other{number}", 1) for number in range(500)), *[B] * 7)
    async with consumer_of(app, z=QueueSpec()) as worker:
        assert await drain(worker) == [B] * 7
    store.take_waiting()


@pytest.mark.parametrize("block", ["pause", "cap"])
async def test_a_blocked_queue_comes_back_at_once(app, store, block):
    push(app, *ONE_IN_EACH * 5, *[urgent := Lane("z", 1)] * 2)
    app.admin.queue("z").configure(limit=Limit(running=1))
    async with consumer_of(app, **QUEUES) as worker:
        [first] = await worker.ack_and_claim([], 1)
        if block == "pause":
            app.admin.queue("z").pause()
            await worker.ack_and_claim([Outcome(first)], 0)
        push(app, Lane("other", 2))  # so that nothing but the announcement leads to it
        for _ in range(3):
            assert urgent not in [claim.lane for claim in await worker.ack_and_claim([], 1)]
        app.admin.queue("z").resume()
        [second] = await worker.ack_and_claim([Outcome(first)], 1)
        assert (first.lane, second.lane) == (urgent, urgent)
    store.take_waiting()


async def test_a_claim_takes_no_more_commands_for_ten_times_the_queues(app, store):
    async def commands(count):
        names = [f"q{number}" for number in range(count)]
        push(app, *[Lane(name, tenant=name) for name in names] * 3)
        async with consumer_of(app, **dict.fromkeys(names, QueueSpec())) as worker:
            for _ in range(count // 100 + 2):
                await worker.ack_and_claim([], 1)
            before = store.redis.info("stats")["total_commands_processed"]
            assert len(await worker.ack_and_claim([], 5)) == 5
            used = store.redis.info("stats")["total_commands_processed"] - before
        store.take_waiting()
        return used

    assert await commands(1000) < 1.25 * await commands(100)
