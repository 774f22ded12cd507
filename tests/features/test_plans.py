"""A tenant's terms come from the app, and hold across the fleet from its first job."""

import asyncio
import threading

import pytest
from support.consumer import consumer_of
from support.waiting import drain, until, wait_for

import fairkiq
from fairkiq import ConfigError, Denied, Limit, Plan, Unsupported


@pytest.fixture
def work(app, store):
    yield app.job(name="work", queue="a")(lambda tenant_id: None)
    store.take_waiting()
    store.forget("fairkiq:timers")


@pytest.fixture
def plans():
    return {}


def accepted(app, work, tenant, count=10):
    return sum(ref.enqueued for ref in app.enqueue_many([work.bind(tenant)] * count))


def test_a_plan_holds_from_the_first_job_for_every_producer(app, make_app, work):
    asked = []

    @app.tenant_plan
    def plan(tenant):
        asked.append(tenant)
        return Plan(max_backlog=3) if tenant == "free" else None

    assert [accepted(app, work, tenant) for tenant in ("free", "paid", None, "free")] == [
        3,
        10,
        10,
        0,
    ]
    assert asked == ["free", "paid"]
    with pytest.raises(Denied, match="max_backlog"):
        make_app().job(name="work")(lambda tenant_id: None).enqueue("free")
    assert app.admin.tenant("free").status().plan == plan("free")
    assert app.admin.tenants(search="free")[0].settings() == "by its plan: backlog up to 3"


async def test_its_weight_and_limit_rule_the_claims(app, work, plans):
    plans |= {"big": Plan(weight=3), "capped": Plan(weight=100, limit=Limit(running=2))}

    @app.tenant_plan
    async def plan(tenant):
        return plans.get(tenant)

    await app.aenqueue_many([work.bind(tenant) for tenant in ("big", "capped", "small")] * 50)
    async with consumer_of(app) as worker:
        tenants = [(await worker.ack_and_claim([], 1))[0].lane.tenant for _ in range(42)]
    assert [tenants.count(one) for one in ("big", "capped", "small")] == [30, 2, 10]
    with pytest.raises(ConfigError, match="The tenant plan plan is async"):
        work.enqueue("big")


def test_an_operators_setting_outranks_it(app, work):
    app.tenant_plan(lambda tenant: Plan(max_backlog=2))
    app.admin.tenant("A").configure(max_backlog=5)
    assert accepted(app, work, "A") == 5
    app.admin.tenant("A").configure(max_backlog=None)
    app.admin.tenant("A").purge()
    assert accepted(app, work, "A") == 2


async def test_an_invalidation_frees_jobs_that_wait_behind_the_old_limit(app, store, work, plans):
    plans["A"] = Plan(limit=Limit(rate="1/h"))
    plan = app.tenant_plan(ttl=3600)(lambda tenant: plans.get(tenant))
    accepted(app, work, "A")
    async with app.worker():
        await until(lambda: store.waiting() == 9)
        plans.clear()
        await plan.ainvalidate("A")
        await until(lambda: not store.pending())
    assert app.admin.tenant("A").status().plan is None


def test_invalidating_everyone_takes_effect_at_their_next_job(app, work, plans):
    plan = app.tenant_plan(ttl=3600)(lambda tenant: plans.get(tenant))
    assert accepted(app, work, "A") == 10
    plans["A"] = Plan(max_backlog=25)
    assert accepted(app, work, "A") == 10
    plan.invalidate()
    assert accepted(app, work, "A") == 5


@pytest.mark.parametrize("fault", ["raises", "returns nonsense", "hangs"])
def test_a_plan_that_fails_keeps_the_last_terms_and_every_job(app, work, caplog, fault):
    is_broken, release, asked = False, threading.Event(), []

    @app.tenant_plan(timeout=0.2 if fault == "hangs" else 30)
    def plan(tenant):
        asked.append(tenant)
        if is_broken and tenant != "C":
            return {"raises": lambda: 1 / 0, "returns nonsense": dict, "hangs": release.wait}[
                fault
            ]()
        return Plan(max_backlog=15)

    assert accepted(app, work, "A") == 10
    wait_for(lambda: app.admin.tenant("A").status().plan)
    is_broken = True
    plan.invalidate("A")
    assert [accepted(app, work, tenant) for tenant in "ABBC"] == [5, 10, 10, 10]
    release.set()
    assert asked == list("AABC")  # and not again at each enqueue
    assert "The plan of 'A' is unknown, so it keeps its last terms" in caplog.text


def test_a_late_answer_counts_unless_a_newer_one_has_come(app, make_app, store, work):
    release, asked, answered, weights = threading.Event(), [], [], {"A": 2, "B": 2}

    @app.tenant_plan(timeout=0.2)
    def plan(tenant):
        asked.append(answer := Plan(weight=weights[tenant]))
        release.wait()
        answered.append(tenant)
        return answer

    app.enqueue_many([work.bind("A"), work.bind("B")])
    wait_for(lambda: len(asked) == 2)
    weights["A"] = 7
    make_app().tenant_plan(timeout=30)(lambda tenant: Plan(weight=7)).invalidate("A")
    release.set()
    wait_for(lambda: len(answered) == 3 and not app.plans.caller._threads._lines)
    assert [app.admin.tenant(one).status().plan.weight for one in "AB"] == [7, 2]


def test_a_plan_holds_just_after_another_process_has_invalidated(app, make_app, work):
    app.tenant_plan(timeout=30)(lambda tenant: Plan(max_backlog=3))
    assert accepted(app, work, "A") == 3
    make_app().tenant_plan(lambda tenant: None).invalidate()
    assert accepted(app, work, "B") == 3


def test_plans_can_be_forgotten_once_the_function_has_gone(app, make_app, fleet, work):
    before = make_app()
    before.tenant_plan(timeout=30)(lambda tenant: Plan(max_backlog=3)).invalidate("A")
    assert accepted(app, work, "A") == 3
    fleet.fairkiq("tenants", "configure", "A").logs("backlog up to 3")
    fleet.fairkiq("tenants", "forget-plans").logs("Forgot the plans of 1 tenant.")
    assert accepted(app, work, "A") == 10


async def test_a_worker_asks_about_the_tenants_of_rubys_jobs(app, store, work, monkeypatch):
    monkeypatch.setattr("fairkiq.features.plans.service.PATIENCE", 30)
    app.tenant_plan(timeout=30)(lambda tenant: Plan(limit=Limit(rate="2/h")))
    for _ in range(5):
        store.push("work", "A", queue="a")
    async with app.worker() as worker:
        await worker.idle()
    assert store.waiting() == 3


async def test_a_plan_that_hangs_holds_up_none_of_rubys_jobs(app, store, work):
    app.tenant_plan(timeout=3600)(hang := _Hang())
    store.push("work", "A", queue="a")
    store.push("work", "B", queue="a")
    await drain(app, store)
    assert sorted(hang.asked) == ["A", "B"]


class _Hang:
    def __init__(self):
        self.asked = []

    async def __call__(self, tenant):
        self.asked.append(tenant)
        await asyncio.Event().wait()


async def test_a_worker_keeps_the_plan_of_a_backlog_fresh(app, make_app, store, work):
    make_app().job(name="work", queue="a")(lambda tenant_id: None).enqueue("A")
    app.tenant_plan(lambda tenant: Plan(weight=4))
    async with app.worker():
        await until(lambda: app.admin.tenant("A").status().plan == Plan(weight=4))


def test_a_plan_may_enqueue_and_the_policy_still_applies(app, work, store):
    app.tenant_policy(lambda request: request.tenant != "denied")
    refs = []
    app.tenant_plan(timeout=30)(
        lambda tenant: refs.extend(app.enqueue_many([work.bind(tenant), work.bind("denied")]))
    )
    work.enqueue("A")
    assert [ref.reason for ref in refs] == [None, "denied"]


def test_the_testing_kit_refuses_what_a_plan_would(app, work):
    app.tenant_plan(timeout=30)(lambda tenant: Plan(max_backlog=3))
    with fairkiq.testing.fake(app) as jobs:
        assert accepted(app, work, "A") == 3
        jobs.drain()
        assert accepted(app, work, "A") == 3
    assert accepted(app, work, "A") == 3


def test_faktory_refuses_it_by_name(make_app):
    app = make_app(url="faktory://127.0.0.1:1")
    app.tenant_plan(lambda tenant: None)
    for use in (app.job(name="work")(lambda: None).enqueue, app.worker):
        with pytest.raises(Unsupported, match="tenant_plan"):
            use()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda app: Plan(weight=0), "weight"),
        (lambda app: Plan(limit=5), "a Limit"),
        (lambda app: Plan(max_backlog="10"), "max_backlog"),
        (lambda app: app.tenant_plan(on_deny="drop"), "on_deny"),
        (lambda app: app.tenant_plan(lambda: None), "tenant"),
        (lambda app: [app.tenant_plan(lambda tenant: None) for _ in "12"], "already has"),
    ],
)
def test_a_mistake_is_named(app, make, message):
    with pytest.raises(ConfigError, match=message):
        make(app)
