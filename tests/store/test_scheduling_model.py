"""Random changes to who is backlogged, weighted and paused. After each, the real scripts must share
out simulated time as a plain model of the rules says, and keep a slot for a newcomer."""

import asyncio
import itertools
from collections import Counter, defaultdict

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.consumer import push
from support.simulation import Simulation

from fairkiq import App
from fairkiq.job.catalog import QueueSpec
from fairkiq.job.outcome import Lane

QUEUES = {"a": 1, "b": 1, "c": 1, "d": 3}
TENANTS = st.sampled_from("ABC")
LANES = st.builds(Lane, st.sampled_from(list(QUEUES)), st.just(0), st.none() | TENANTS)
SLOTS, JOBS = 9, 500


class Machine(RuleBasedStateMachine):
    store = clock = None

    @initialize(
        lanes=st.lists(LANES, min_size=3, max_size=7),
        crowd=st.sampled_from([0, 40]),
        spare=st.integers(0, 1),
    )
    def start(self, lanes, crowd, spare):
        """The crowd is other workers' queues, so many that this one keeps an index."""
        self.store.redis.flushall()
        self.app, self.runner = App(url=self.store.url, jobs=[]), asyncio.Runner()
        self.simulation = Simulation(self.app, self.clock)
        specs = {name: QueueSpec(weight) for name, weight in QUEUES.items()}
        self.runner.run(self.simulation.add_workers(1, SLOTS, spare, **specs))
        self.backlogged, self.weights, self.paused = dict.fromkeys(lanes), {}, set()
        self.spare = spare
        self.newcomers = (Lane("a", tenant=f"new {number}") for number in itertools.count())
        # Only slow jobs leave the spare slot free.
        lengths = itertools.cycle([1.3, 2.1, 1.7] if spare else [0.13, 0.21, 0.17])
        self.lengths = defaultdict(lambda: next(lengths))
        push(self.app, *(Lane(f"other{number}") for number in range(crowd)))
        self.visit()

    def teardown(self):
        if hasattr(self, "runner"):
            self.runner.run(self.simulation._stack.aclose())
            self.runner.close()
            self.app.close()
        self.store.redis.flushall()

    def run(self, seconds):
        for lane in self.backlogged:
            key = f"fairkiq:lane:{lane.tenant or ''}|{lane.queue}|0"
            push(self.app, *[lane] * (JOBS - self.store.redis.llen(key)))
        self.runner.run(self.simulation.run(seconds, self.lengths))

    def visit(self):
        push(self.app, newcomer := next(self.newcomers))
        self.lengths[newcomer] = 0.001
        self.runner.run(self.simulation.run(0.001, self.lengths))
        return newcomer

    @rule(lane=LANES)
    def a_lane_is_backlogged(self, lane):
        self.backlogged[lane] = None

    @rule(tenant=TENANTS)
    def a_tenant_leaves(self, tenant):
        self.app.admin.tenant(tenant).purge()
        self.backlogged = {lane: None for lane in self.backlogged if lane.tenant != tenant}

    @rule(tenant=TENANTS, weight=st.sampled_from([1, 5, 50]))
    def a_weight_changes(self, tenant, weight):
        self.weights[tenant] = weight
        self.app.admin.tenant(tenant).configure(weight=weight)

    @rule(tenant=TENANTS)
    def a_tenant_is_paused_or_resumed(self, tenant):
        self.paused ^= {tenant}
        getattr(self.app.admin.tenant(tenant), "pause" if tenant in self.paused else "resume")()

    def rivals(self):
        return [lane for lane in self.backlogged if lane.tenant not in self.paused]

    @precondition(lambda self: self.rivals() and not self.spare)  # shares leave spare slots out
    @rule()
    def time_is_shared_as_the_rules_say(self):
        self.run(4)
        since = self.simulation.now
        self.run(6)
        for lane, share in shares_by_the_rules(self.rivals(), self.weights, QUEUES).items():
            assert self.simulation.share(lane, since=since) == pytest.approx(share, abs=0.05)

    @precondition(lambda self: self.spare)
    @rule()
    def a_newcomer_starts_at_once_if_a_slot_is_free(self):
        self.run(3)
        has_room, before = self.simulation.running().total() < SLOTS, len(self.simulation.starts)
        newcomer = self.visit()
        started = Counter(lane.tenant for lane, *_ in self.simulation.starts[before:])
        running = Counter(lane.tenant for lane in self.simulation.running().elements())
        # The slot may go to another tenant that has nothing running.
        assert not has_room or any(started[tenant] == running[tenant] for tenant in started)
        assert running.total() < SLOTS or len(running) > 1
        self.app.admin.tenant(newcomer.tenant).purge()


def shares_by_the_rules(lanes, tenants, queues):
    spread = Counter(lane.tenant for lane in lanes)
    weight = {
        one: tenants.get(one.tenant, 1) * queues[one.queue] / spread[one.tenant] for one in lanes
    }
    members = {one.queue: [lane for lane in lanes if lane.queue == one.queue] for one in lanes}
    total = {queue: sum(map(weight.get, own)) for queue, own in members.items()}
    floor = {
        queue: (0.2 if any(one.tenant for one in own) else 1)
        * queues[queue]
        / sum(map(queues.get, members))
        for queue, own in members.items()
    }
    rate = 1 / sum(total.values())
    for _ in range(200):  # until the shares, with some raised to their floors, add up to one
        rate /= sum(max(floor[queue], rate * total[queue]) for queue in members)
    return {one: max(floor[one.queue] / total[one.queue], rate) * weight[one] for one in lanes}


def test_shares_floors_and_spare_slots_follow_the_model(store, steady_clock, monkeypatch):
    monkeypatch.setattr(Machine, "store", store)
    monkeypatch.setattr(Machine, "clock", steady_clock)
    chosen = settings(
        max_examples=30,
        stateful_step_count=10,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(Machine, settings=chosen)
