"""The Redis consumer, driven by hand: tokens, leases and the order of claims."""

import asyncio
import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.consumer import consumer_of, leases_of, push
from support.waiting import until

from fairkiq.job.outcome import Lane, Outcome
from fairkiq.store.protocol import ProcessInfo


@pytest.mark.parametrize("move", ["done", "retry", "dead", "return"])
async def test_a_late_word_changes_nothing(app, store, move):
    push(app, Lane("a"))
    async with consumer_of(app) as late, leases_of(app) as leases:
        [claim] = await late.ack_and_claim([], 1)
        await leases.release(late.identity, crashed=False)
        assert await late.ack_and_claim([Outcome(claim, move)], 1) == []
        assert await late.ack_and_claim([Outcome(claim, move)], 0) == []
    assert store.take_waiting() == [0]


async def test_a_beat_never_revives_a_reaped_lease(app, store):
    async with consumer_of(app) as worker, leases_of(app) as leases:
        await leases.release(worker.identity, crashed=True)
        await leases.beat([ProcessInfo(worker.identity, 1, 0.0, worker.config, "running", 0)])
        assert store.strays() == []


async def test_claims_need_a_live_lease(app, store):
    push(app, Lane("a"))
    async with consumer_of(app) as worker, leases_of(app) as leases:
        store.redis.hset(f"fairkiq:worker:{worker.identity}", "expires", 1)
        assert await worker.ack_and_claim([], 1) == []
        await leases.beat([ProcessInfo(worker.identity, 1, 0.0, worker.config, "running", 0)])
        [claim] = await worker.ack_and_claim([], 1)
        await worker.ack_and_claim([Outcome(claim)], 0)


async def test_a_tireless_reaper_takes_nothing_from_healthy_workers(app, store):
    ran = []

    @app.job
    async def count(number):
        ran.append(number)

    app.enqueue_many(map(count.bind, range(100_000)))
    async with consumer_of(app) as reaper, leases_of(app) as leases:
        store.redis.hset("fairkiq:steady", "beats", f"1 {store.now() + 60}")
        async with app.worker(concurrency=200), app.worker(concurrency=200):
            while len(ran) < 100_000:
                await leases.beat(
                    [ProcessInfo(reaper.identity, 1, 0.0, reaper.config, "running", 0)]
                )
    assert sorted(ran) == list(range(100_000))


async def test_a_push_wakes_an_idle_worker_and_a_full_one_passes_the_word_on(app, store):
    async with consumer_of(app) as one, consumer_of(app) as other:
        for worker in (one, other):
            assert await worker.ack_and_claim([], 1) == []
        await until(lambda: store.redis.info()["blocked_clients"] == 2)
        push(app, Lane("a"), Lane("a"))

        await until(lambda: one.woken or other.woken)
        first, second = (one, other) if one.woken else (other, one)
        assert len(await first.ack_and_claim([], 1)) == 1
        await until(lambda: second.woken)
        assert len(await second.ack_and_claim([], 1)) == 1
    assert len(store.take_waiting()) == 2


async def test_thousands_of_slots_fill_and_empty(app, store):
    everyone = asyncio.Barrier(9001)

    @app.job
    async def hold():
        await everyone.wait()

    app.enqueue_many(hold.using(tenant=number).bind() for number in range(9000))
    async with app.worker(concurrency=9000):
        await asyncio.wait_for(everyone.wait(), 60)
    assert store.redis.get("stat:processed") == b"9000"


lanes = st.builds(
    Lane, st.sampled_from("ab"), st.integers(-1, 1), st.sampled_from([None, "x", "y|1|\n", "é%20"])
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(lanes, min_size=1, max_size=40), st.lists(st.integers(1, 7), min_size=1))
def test_every_job_is_claimed_once_by_priority_and_in_lane_order(app, store, pushed, wants):
    async def claim_all():
        claimed, claims = [], []
        async with consumer_of(app) as worker:
            for want in itertools.cycle(wants):
                claims = await worker.ack_and_claim([Outcome(claim) for claim in claims], want)
                assert len(claims) == min(want, len(pushed) - len(claimed))
                claimed += claims
                if not claims:
                    break
        return claimed

    push(app, *pushed)
    claimed = asyncio.run(claim_all())
    priorities = [claim.lane.priority for claim in claimed]
    assert priorities == sorted(priorities, reverse=True)
    for lane in set(pushed):
        in_lane = [int(claim.payload) for claim in claimed if claim.lane == lane]
        assert in_lane == [number for number, other in enumerate(pushed) if other == lane]
    assert store.strays() == []
