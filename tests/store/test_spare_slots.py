"""A worker keeps its last slots from slow jobs, so that a tenant that arrives starts at once."""

import asyncio
import random
from collections import Counter
from functools import partial

import pytest
from support.consumer import consumer_of, push
from support.waiting import until

from fairkiq import ConfigError
from fairkiq.job.outcome import Lane

A, B, C = (Lane("a", tenant=name) for name in "ABC")


async def after_another_tenant(app, simulation, slots=10, spare=None):
    await simulation.add_workers(1, slots, spare)
    push(app, C)
    await simulation.run(0.1, {C: 0.01})


@pytest.mark.parametrize(
    ("slots", "spare", "taken"),
    [(10, None, 9), (29, None, 27), (9, None, 9), (10, 0, 10), (4, 3, 1)],
)
async def test_slow_jobs_leave_the_last_tenth(app, simulation, slots, spare, taken):
    await after_another_tenant(app, simulation, slots, spare)
    push(app, *[A] * 100)
    await simulation.run(3, {A: 600})
    assert simulation.running() == {A: taken}


@pytest.mark.parametrize("long_ago", [False, True])
async def test_an_only_tenant_gets_every_slot(app, store, simulation, long_ago):
    await simulation.add_workers(1, 10, None)
    if long_ago:
        store.redis.zadd("fairkiq:recent", {"C": store.now() - 601})
    push(app, *[A] * 100)
    await simulation.run(1, {A: 600})
    assert simulation.running() == {A: 10}


@pytest.mark.parametrize(
    "newcomer", [B, Lane("b", tenant="B"), Lane("a", -5, "B"), Lane("a")], ids=repr
)
async def test_a_newcomer_starts_at_once_and_takes_one_spare_slot(app, simulation, newcomer):
    await after_another_tenant(app, simulation, 30)
    flood = [Lane("a", priority, "A") for priority in range(4)]
    push(app, *flood * 100)
    await simulation.run(2, lengths := dict.fromkeys([*flood, newcomer], 600))
    push(app, *[newcomer] * 100)
    await simulation.run(0.001, lengths)
    assert simulation.running() == {flood[-1]: 27, newcomer: 1}


async def test_quick_jobs_use_every_spare_slot(app, simulation):
    await after_another_tenant(app, simulation, 30)
    push(app, *[A] * 100)
    await simulation.run(2, lengths := {A: 600, B: 0.1})
    push(app, *[B] * 100)
    await simulation.run(1, lengths)
    assert simulation.running() == {A: 27, B: 3}


async def test_quick_jobs_that_turn_slow_count_as_slow(app, simulation):
    await after_another_tenant(app, simulation)
    push(app, *[A] * 200)
    lengths = iter([0.1] * 30 + [600] * 9 + [2] + [600])
    await simulation.run(5, {A: lambda: next(lengths)})
    assert simulation.running() == {A: 9}


async def test_quick_jobs_in_spare_slots_do_not_starve_slow_ones(app, simulation):
    await after_another_tenant(app, simulation)
    push(app, *[B] * 2000)
    await simulation.run(2, lengths := {A: 1.5, B: random.Random(1).random})
    push(app, *[A] * 2000)
    await simulation.run(40, lengths)
    assert simulation.share(A, since=5) > 0.45


async def test_a_crowd_of_newcomers_gets_only_the_spare_slots(app, simulation):
    crowd, urgent = [Lane("a", tenant=str(n)) for n in range(30)], Lane("a", 5, "B")
    lengths = dict.fromkeys([*crowd, urgent], partial(random.Random(1).uniform, 2, 4))
    push(app, *crowd * 50)
    await simulation.add_workers(1, 10, None)
    await simulation.run(10, lengths)
    push(app, *[urgent] * 1000)
    await simulation.run(20, lengths)
    assert simulation.running()[urgent] == 9


async def test_a_tenants_quick_jobs_start_beside_its_own_slow_ones(app, simulation):
    await after_another_tenant(app, simulation)
    push(app, receipt := Lane("b", tenant="A"))
    await simulation.run(0.1, lengths := {A: 600, receipt: 0.01})
    push(app, *[A] * 100)
    await simulation.run(2, lengths)
    push(app, receipt)
    await simulation.run(0.001, lengths)
    assert simulation.running() == {A: 9, receipt: 1}


async def test_a_quick_job_does_not_clear_a_lane_whose_slow_ones_still_run(app, simulation):
    await after_another_tenant(app, simulation)
    push(app, *[A] * 8)
    await simulation.run(2, {A: 600})
    push(app, *[A] * 100)
    lengths = iter([0.05, 0.05, 600, 600])
    await simulation.run(2, {A: lambda: next(lengths)})
    assert simulation.running() == {A: 9}


@pytest.mark.parametrize("seed", range(4))
async def test_a_slot_idles_only_if_it_is_spare_and_no_newcomer_waits(app, simulation, seed):
    chance, slots, spare = random.Random(seed), 8, 3
    lanes = [Lane(queue, rank, tenant) for queue in "ab" for rank in (0, 1) for tenant in "ABCDE"]
    lengths = dict.fromkeys(lanes, lambda: chance.uniform(1.1, 5))
    await after_another_tenant(app, simulation, slots, spare)
    pushed, had_spare_jobs = Counter(), False
    for _ in range(250):
        if chance.random() < 0.15:
            push(app, *(burst := [chance.choice(lanes)] * chance.randint(1, 8)))
            pushed.update(burst)
        before = len(simulation.starts)
        await simulation.run(0.001, lengths)
        new = Counter(lane.tenant for lane, *_ in simulation.starts[before:])
        running = Counter(lane.tenant for lane in simulation.running().elements())
        waiting = {lane.tenant for lane in pushed - Counter(s[0] for s in simulation.starts)}
        newcomers = sum(new[tenant] == running[tenant] for tenant in new)
        if new and not had_spare_jobs:
            assert running.total() - newcomers <= slots - spare or new.total() == newcomers
        had_spare_jobs = bool(running) and (had_spare_jobs or running.total() > slots - spare)
        if waiting and running.total() < slots:
            assert running.total() >= slots - spare and waiting <= running.keys()


async def test_a_worker_with_only_spare_slots_passes_a_notification_on(app, store):
    async with consumer_of(app, 2, 1) as busy, consumer_of(app, 2, 1) as idle:
        push(app, A, B)
        assert len(await busy.ack_and_claim([], 2)) == 2
        for count, worker in enumerate((busy, idle), 1):
            assert await worker.ack_and_claim([], 1) == []
            await until(lambda n=count: store.redis.info("clients")["blocked_clients"] == n)
        push(app, A)
        await until(lambda: busy.woken)
        assert not idle.woken and await busy.ack_and_claim([], 1) == []
        await until(lambda: idle.woken)
        assert len(await idle.ack_and_claim([], 1)) == 1
    store.take_waiting()


async def test_a_notification_that_nobody_can_use_is_dropped(app, store):
    async with consumer_of(app, 2, 1) as only:
        push(app, A, B)
        await only.ack_and_claim([], 2)
        await only.ack_and_claim([], 1)
        push(app, A)
        await until(lambda: only.woken)
        assert (await only.ack_and_claim([], 1), store.size("fairkiq:bell:a")) == ([], 0)
    store.take_waiting()


async def test_a_real_worker_has_a_slot_for_a_newcomer(app, store):
    started, gate = Counter(), asyncio.Event()

    @app.job(track=60)
    async def work(tenant_id, is_slow):
        started[tenant_id] += 1
        if is_slow:
            await gate.wait()

    async with app.worker() as worker:
        await work.enqueue("B", False).aresult(timeout=30)
        app.enqueue_many(work.bind("A", True) for _ in range(50))
        await until(lambda: started["A"] >= 9)
        await work.enqueue("B", False).aresult(timeout=30)
        assert started == {"A": 9, "B": 2}
        gate.set()
        await worker.idle()


@pytest.mark.parametrize("spare", [-1, 10, 0.5, True])
def test_a_wrong_number_of_spare_slots_is_refused(app, spare):
    with pytest.raises(ConfigError, match="spare_slots must be"):
        app.worker(spare_slots=spare)
