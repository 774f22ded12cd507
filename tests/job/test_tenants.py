"""Which tenant a job belongs to."""

from dataclasses import dataclass
from uuid import UUID

import pytest
from support.waiting import drain, until

import fairkiq
from fairkiq import ArgumentError, ConfigError, Limit


@dataclass
class Event:
    tenant_id: str


@pytest.fixture
def seen():
    return []


@pytest.fixture
def work(app, seen):
    @app.job(queue="default")
    def work(data=None, tenant_id=None):
        seen.append(fairkiq.current_tenant())

    return work


@pytest.mark.parametrize(
    ("using", "args", "kwargs", "surrounding", "tenant"),
    [
        ("using", [{"tenant_id": "map"}, "parameter"], {}, "around", "using"),
        (None, [{"tenant_id": "map"}, "parameter"], {}, "around", "parameter"),
        (None, [], {"tenant_id": 7}, None, "7"),
        (None, [{"tenant_id": 7}], {}, None, "7"),
        (None, [], {"data": {"tenant_id": 7}}, "7", "7"),
        (None, [{"tenant_id": ""}, ""], {}, "around", "around"),
        (None, [["tenant_id"]], {}, UUID(int=1), str(UUID(int=1))),
        (0, ["text"], {}, None, "0"),
        (None, [5], {}, None, None),
    ],
)
async def test_the_first_source_names_the_tenant(
    app, store, work, seen, using, args, kwargs, surrounding, tenant
):
    with fairkiq.tenant(surrounding):
        work.using(tenant=using, delay=3600).enqueue(*args, **kwargs)
        work.using(tenant=using).enqueue(*args, **kwargs)
    assert fairkiq.current_tenant() is None
    await drain(app, store)
    assert [store.take("schedule")[0].get("tenant_id"), *seen] == [tenant, tenant]


@pytest.mark.parametrize(
    ("args", "fields", "tenant"),
    [
        ([{"tenant_id": "map"}, "parameter"], {"tenant_id": 7}, "7"),
        ([None, "parameter"], {"tenant_id": "", "cattr": {"tenant_id": "around"}}, "parameter"),
        ([{"tenant_id": 7}], {}, "7"),
        ([1], {"cattr": {"tenant_id": "around"}}, "around"),
        ([{"tenant_id": "customer's data"}], {"cattr": {"tenant_id": "around"}}, "around"),
        ([{"tenant_id": ["odd"]}], {}, None),
        ([], {}, None),
    ],
)
async def test_rubys_jobs_get_a_tenant_too(app, store, work, seen, args, fields, tenant):
    store.push("work", *args, **fields)
    await drain(app, store)
    assert seen == [tenant]


def test_customer_data_cannot_switch_tenants(app, work):
    with fairkiq.tenant("acme"), pytest.raises(ArgumentError, match="'evil'.*'acme'.*using"):
        work.enqueue({"tenant_id": "evil"})
    bound_outside = work.bind({"tenant_id": "evil"})
    with fairkiq.tenant("acme"), pytest.raises(ArgumentError, match="'evil'.*'acme'"):
        app.enqueue_many([bound_outside])


async def test_a_job_with_no_tenant_gains_none_when_it_comes_due(app, seen):
    @app.job
    def handle(event: Event):
        seen.append(fairkiq.current_tenant())

    handle.using(delay=0.001).enqueue(Event("data, not a mapping"))
    async with app.worker():
        assert await until(lambda: seen) == [None]


def test_the_field_can_be_renamed(make_app, store):
    app = make_app(tenant_key="account")
    app.job(name="work")(lambda account, tenant_id: None).enqueue("acme", "not this")
    [job] = store.take_waiting()
    assert (job["account"], "tenant_id" in job) == ("acme", False)
    with pytest.raises(ConfigError, match="payloads use that field"):
        make_app(tenant_key="queue")


async def test_children_and_hooks_inherit_the_tenant(app, job, store, work, seen):
    app.on("death")(lambda job, error: work.enqueue())

    @job(retry=False)
    def parent():
        work.enqueue()
        with fairkiq.tenant(None):
            work.using(priority=-1).enqueue()
        raise ValueError

    parent.using(tenant="acme").enqueue()
    await drain(app, store, concurrency=1)
    assert seen == ["acme", "acme", None]


ODD = [
    "*",
    "a",
    "a|",
    "a|default|",
    "a%7C",
    "a b",
    "\n",
    "\0",
    "{x}",
    "ü",
    "ÿ",
    "🦊",
    "-1",
    "x" * 1000,
]


@pytest.mark.parametrize("paused", ODD, ids=lambda tenant: ascii(tenant[:12]))
async def test_any_string_is_a_tenant_apart_from_all_others(app, store, work, seen, paused):
    app.admin.queue("default").configure(tenant_limit=Limit(running=1))
    app.admin.tenant(paused).pause()
    app.enqueue_many(work.using(tenant=tenant).bind() for tenant in ODD * 2)
    async with app.worker():
        await until(lambda: len(seen) == 2 * len(ODD) - 2)
    assert set(seen) == set(ODD) - {paused}
    assert app.admin.tenant(paused).purge() == 2


@pytest.mark.parametrize(
    "long", ["x" * 1001, "é" * 3_000_000, 10**1000], ids=["ascii", "huge", "int"]
)
def test_an_id_past_the_limit_is_refused(app, long):
    report = app.job(name="report")(lambda tenant_id=None: None)
    for enqueue in (
        lambda: report.enqueue(long),
        lambda: report.using(tenant=long),
        lambda: fairkiq.tenant(long).__enter__(),
    ):
        with pytest.raises(fairkiq.ConfigError, match="at most 1,000 characters") as error:
            enqueue()
        assert len(str(error.value)) < 300


def test_names_have_the_same_limit(app, make_app):
    long, call = "x" * 1001, app.job(name="report")(lambda: None).bind()
    for name in (
        lambda: make_app(long),
        lambda: make_app(tenant_key=long),
        lambda: app.job(name=long, queue="q"),
        lambda: app.remote(long),
        lambda: app.batch(description=long),
        lambda: app.cron("@daily", call, name=long),
        lambda: app.admin.cron.add(long, "@daily", call),
    ):
        with pytest.raises(fairkiq.ConfigError, match="at most 1,000 characters"):
            name()


async def test_a_longer_id_that_was_stored_before_the_limit_keeps_its_jobs(app, store):
    long, seen = "x" * 2000, []
    app.job(name="report")(lambda: seen.append(fairkiq.current_tenant()))
    store.push("report", queue="report", tenant_id=long)
    assert app.admin.jobs("waiting", tenant=long).count() == 1
    await drain(app, store)
    assert seen == [long]
