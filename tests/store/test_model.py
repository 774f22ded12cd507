"""Random operations on a real Redis. After each, every job is in the one place that a plain model
says, and every lock, limit and batch count is what follows from that."""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.consumer import consumer_of

from fairkiq import App, Limit, Unique
from fairkiq.features.policy.store import PolicyStore
from fairkiq.job.catalog import QueueSpec
from fairkiq.job.outcome import Hold, Outcome
from fairkiq.job.routing import Router
from fairkiq.sidekiq.stager import Stager
from fairkiq.store.redis.client import RedisClient
from fairkiq.store.redis.sets import SetEntry

CAP, TENANT_CAP = 3, 2
QUEUES = {"a": QueueSpec(limit=Limit(running=CAP), tenant_limit=Limit(running=TENANT_CAP))}
KINDS = {
    "plain": {},
    "tracked": {"track": 600},
    "until_done": {"track": 600, "unique": True},
    "until_start": {"track": 600, "unique": Unique(until="start")},
    "debounced": {"track": 600, "debounce": 3600},
    "large": {"track": 600},
}
MAX_BACKLOG = 6  # acme's
PLACES = {"waiting", "scheduled", "retrying", "held", "running"}
SETS = {"scheduled": "schedule", "retrying": "retry", "failed": "dead"}
EVENTS = ("on_success", "on_complete", "on_death")
TENANTS = st.sampled_from(["acme", "globex"])
WORKERS = st.integers(0, 1)


@dataclass
class Job:
    kind: str
    tenant: str
    batch: str | None
    state: str
    locks: bool
    priority: int
    doomed: bool = False
    has_run: bool = False


class Machine(RuleBasedStateMachine):
    store = None

    def __init__(self):
        super().__init__()
        self.redis = self.store.redis
        self.redis.flushall()
        self.app = App(url=self.store.url, jobs=[], defaults={"queue": "a"})
        self.kinds = {
            kind: self.app.job(name=kind, **KINDS[kind])(lambda text: None) for kind in KINDS
        }
        self.app.admin.tenant("acme").configure(max_backlog=MAX_BACKLOG)
        self.notify = self.app.remote("Notify").using(delay=7200)
        self.runner = asyncio.Runner()
        self.stacks = [AsyncExitStack(), AsyncExitStack()]
        self.workers = [self.join(stack) for stack in self.stacks]
        self.claims = [{}, {}]
        self.jobs, self.batches, self.paused = {}, {}, set()
        self.open = None

    def join(self, stack):
        worker = self.runner.run(stack.enter_async_context(consumer_of(self.app, **QUEUES)))
        for task in worker.consumer._tasks:  # nothing moves but by a rule
            task.cancel()
        self.runner.run(asyncio.wait(worker.consumer._tasks))
        worker.consumer._tasks = []
        return worker

    def teardown(self):
        for stack in self.stacks:
            self.runner.run(stack.aclose())
        self.runner.close()
        self.app.close()
        self.redis.flushall()

    def having(self, *states, **fields):
        return {
            jid: job
            for jid, job in self.jobs.items()
            if job.state in states and all(getattr(job, name) == fields[name] for name in fields)
        }

    def leave_run(self, job, state):
        job.state = "cancelled" if job.doomed and state != "done" else state

    @rule(
        kind=st.sampled_from(list(KINDS)),
        tenant=TENANTS,
        later=st.booleans(),
        priority=st.integers(0, 1),
    )
    def enqueue(self, kind, tenant, later, priority):
        job = self.kinds[kind].using(
            tenant=tenant, priority=priority, delay=3600 if later else None
        )
        owners = self.having(*PLACES, kind=kind, tenant=tenant, locks=True)
        call = job.bind("x" * 40_000 * (kind == "large"))
        is_full = len(self.having(*PLACES - {"running"}, tenant="acme")) >= MAX_BACKLOG
        adds = not any(kind != "debounced" or one.state == "scheduled" for one in owners.values())
        if tenant == "acme" and is_full and adds:
            assert self.app.enqueue_many([call])[0].reason == "backlog"
            return
        with self.app.find_batch(self.open) if self.open else nullcontext():
            [ref] = self.app.enqueue_many([call])
        if owners and kind != "debounced":
            assert (ref.reason, [ref.jid]) == ("duplicate", list(owners))
            return
        for owner in owners.values():
            owner.locks, owner.state = (
                False,
                "replaced" if owner.state == "scheduled" else owner.state,
            )
        state = "scheduled" if later or kind == "debounced" else "waiting"
        self.jobs[ref.jid] = Job(
            kind, tenant, self.open, state, kind not in ("plain", "tracked", "large"), priority
        )

    @rule(aborted=st.booleans())
    def open_or_close_a_batch(self, aborted):
        if self.open:
            self.app.find_batch(self.open).close(aborted)
            self.batches[self.open], self.open = "aborted" if aborted else "closed", None
        else:
            batch = self.app.batch(
                **{event: self.notify.bind(event, len(self.batches)) for event in EVENTS}
            )
            batch.__enter__()._leave()
            self.batches[batch.id], self.open = "open", batch.id

    @rule(worker=WORKERS, want=st.integers(1, 4))
    def claim(self, worker, want):
        running = Counter(job.tenant for job in self.having("running").values())
        waiting = Counter(job.tenant for job in self.having("waiting").values())
        room = sum(
            min(waiting[t], TENANT_CAP - running[t]) for t in waiting if t not in self.paused
        )
        claims = self.runner.run(self.workers[worker].ack_and_claim([], want))
        assert len(claims) == min(want, room, CAP - running.total())
        for claim in claims:
            job = self.jobs[jid := json.loads(claim.payload)["jid"]]
            assert job.priority == max(
                other.priority
                for other in self.having("waiting").values()
                if other.tenant not in self.paused and running[other.tenant] < TENANT_CAP
            )
            running[job.tenant] += 1
            assert job.state == "waiting" and job.tenant not in self.paused
            job.state, job.locks = "running", job.kind == "until_done" and job.locks
            self.claims[worker][jid] = claim

    @precondition(lambda self: any(self.claims))
    @rule(
        data=st.data(),
        move=st.sampled_from(["done", "done", "retry", "dead", "return", "hold", "drop"]),
    )
    def ack(self, data, move):
        worker = data.draw(st.sampled_from([n for n in (0, 1) if self.claims[n]]))
        claim = self.claims[worker].pop(jid := pick(data, self.claims[worker]))
        job = self.jobs[jid]
        hold = Hold(job.kind, 2**53) if move == "hold" else None
        outcome = Outcome(claim, move, delay=3600, failed=move in ("retry", "dead"), hold=hold)
        self.runner.run(self.workers[worker].ack_and_claim([outcome], 0))
        states = {
            "retry": "retrying",
            "dead": "failed",
            "return": "waiting",
            "hold": "held",
            "drop": "cancelled",
        }
        self.leave_run(job, states.get(move, move))
        job.has_run |= move == "retry"

    @rule(worker=WORKERS)
    def crash(self, worker):
        """It is reaped, and then wakes to report its jobs as done, which is too late."""
        crashed, leases = self.workers[worker], self.app.store.get().leases()
        self.runner.run(leases.release(crashed.identity, crashed=True))
        self.runner.run(leases.close())
        self.runner.run(
            crashed.ack_and_claim([Outcome(claim) for claim in self.claims[worker].values()], 0)
        )
        for jid in self.claims[worker]:
            self.leave_run(self.jobs[jid], "waiting")
        self.claims[worker].clear()

    @precondition(lambda self: any(job.kind != "plain" for job in self.jobs.values()))
    @rule(data=st.data())
    def cancel(self, data):
        job = self.jobs[
            jid := pick(data, [jid for jid, job in self.jobs.items() if job.kind != "plain"])
        ]
        assert self.app.ref(jid).cancel() == (job.state in (*PLACES, "cancelled"))
        job.doomed = job.state == "running"
        if job.state in PLACES - {"running"}:
            job.state = "cancelled"

    @rule(tenant=TENANTS)
    def delete(self, tenant):
        doomed = self.having(*PLACES - {"running"}, tenant=tenant)
        assert self.app.admin.tenant(tenant).purge() == len(doomed)
        for job in doomed.values():
            job.state = "cancelled"

    @rule(tenant=TENANTS)
    def pause_or_resume(self, tenant):
        self.paused ^= {tenant}
        getattr(self.app.admin.tenant(tenant), "pause" if tenant in self.paused else "resume")()

    @rule()
    def time_passes(self):
        """What is delayed comes due, and what is held is released."""
        store, catalog, config = self.app.store, self.app.catalog, self.workers[0].config
        router = Router(catalog.jobs, catalog.serializer)
        stager = Stager(store.feature(RedisClient), config, router, asyncio.to_thread)
        for key in ("schedule", "retry"):
            ids = self.redis.zrange(f"fairkiq:set:{key}", 0, -1)
            payloads = [
                self.redis.hget(b"fairkiq:payloads:" + id.split()[-1].split(b"|")[0], id)
                for id in ids
            ]
            entries = [SetEntry.parse(b"%b\n%b" % pair) for pair in zip(ids, payloads, strict=True)]
            self.runner.run(stager._promote(key, entries))
        self.runner.run(stager._connection.close())
        held = store.feature(PolicyStore).held_jobs(config.queues)
        for tenant, kind in {(job.tenant, job.kind) for job in self.having("held").values()}:
            self.runner.run(held.release((tenant, kind, "a"), None))
        self.runner.run(held.aclose())
        for job in self.having("scheduled", "retrying", "held").values():
            job.state = "waiting"

    def stored(self):
        redis = self.redis
        for state, pattern, read in [
            ("waiting", "fairkiq:lane:*", lambda key: redis.lrange(key, 0, -1)),
            ("running", "fairkiq:claims:*", redis.hvals),
            ("held", "fairkiq:held:*", lambda key: redis.zrange(key, 0, -1)),
        ]:
            for text in (text for key in redis.keys(pattern) for text in read(key)):
                yield state, json.loads(text[text.index(b"{") :])
        for state, name in SETS.items():
            for text, _ in self.store.in_set(name):
                yield state, json.loads(text)

    @invariant()
    def all_is_as_the_model_says(self):
        stored = list(self.stored())
        places = Counter((job["jid"], state) for state, job in stored if job["class"] != "Notify")
        assert places == Counter(
            (jid, job.state) for jid, job in self.having(*PLACES, "failed").items()
        )
        for jid, job in self.jobs.items():
            assert self.app.ref(jid).status().state == (
                "unknown" if job.kind == "plain" else job.state
            )

        owners = [
            self.redis.get(key).split()[0].decode() for key in self.redis.keys("fairkiq:lock:*")
        ]
        assert sorted(owners) == sorted(self.having(*PLACES, locks=True))
        running = self.having("running").values()
        scopes = Counter(
            s for job in running for s in ("*|a|", f"{job.tenant}|", f"{job.tenant}|a|")
        )
        assert {
            k.decode(): int(n) for k, n in self.redis.hgetall("fairkiq:running").items()
        } == scopes
        lanes = {key.removeprefix(b"fairkiq:lane:") for key in self.redis.keys("fairkiq:lane:*")}
        assert set(self.redis.zrange("fairkiq:lanes", 0, -1)) == lanes
        bodies = self.having(*PLACES, "failed", kind="large")
        assert len(self.redis.keys("fairkiq:body:*")) == len(bodies)
        delayed = self.having("scheduled", "retrying").values()
        sets = {f"{SETS[job.state]}:{job.tenant}" for job in delayed}
        assert {name.decode() for name in self.redis.zrange("fairkiq:due", 0, -1)} == sets
        totals = self.app.admin.totals()
        counts = Counter(state for state, _ in stored)
        assert [totals.scheduled, totals.retrying, totals.dead] == [counts[one] for one in SETS]
        assert self.redis.zcard("fairkiq:holds") == len(self.redis.keys("fairkiq:held:*"))

        called = Counter(tuple(job["args"]) for _, job in stored if job["class"] == "Notify")
        due = Counter()
        for number, (batch, state) in enumerate(self.batches.items()):
            counts = Counter(stage_of(job) for job in self.jobs.values() if job.batch == batch)
            status = self.app.find_batch(batch).status()
            stages = ("unrun", "retrying", "dead", "cancelled", "succeeded")
            assert {name: getattr(status, name) for name in stages} == {
                name: counts[name] for name in stages
            }
            assert status.total == counts.total()
            events = {
                "on_complete": not counts["unrun"],
                "on_death": counts["dead"] or counts["cancelled"],
                "on_success": state == "closed" and counts["succeeded"] == counts.total(),
            }
            due.update((event, number) for event in events if events[event] and state != "open")
        assert called == due


def stage_of(job):
    if job.state in PLACES:
        return "retrying" if job.has_run else "unrun"
    return {"failed": "dead", "cancelled": "cancelled"}.get(job.state, "succeeded")


def pick(data, jids):
    """By position, since jids differ from one run to the next."""
    return list(jids)[data.draw(st.integers(0, len(jids) - 1))]


def test_no_job_lock_slot_or_count_goes_astray(store, monkeypatch):
    monkeypatch.setattr(Machine, "store", store)
    chosen = settings(
        max_examples=60, stateful_step_count=60, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(Machine, settings=chosen)
