"""Priority: where it comes from, and that it decides who runs next."""

import asyncio
from contextlib import AsyncExitStack
from datetime import date

import pytest
from support.waiting import drain, until

import fairkiq
from fairkiq import ConfigError

PUSHED = [80, 90, 100, 70]
RUN = [100, 90, 80, 70]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def define(app, ran):
    def work(number=0):
        ran.append(fairkiq.current_job().priority)

    return lambda **options: app.job(**{"queue": "default", **options})(work)


@pytest.mark.parametrize("way", ["using", "with_priority", "function", "ruby", "delay"])
async def test_higher_priorities_run_first(app, store, define, ran, way):
    work = define(priority=lambda number=0: number)
    for number in PUSHED:
        match way:
            case "using":
                work.using(priority=number).enqueue()
            case "with_priority":
                work.enqueue(0, {"with_priority": number})
            case "function":
                work.enqueue(number)
            case "ruby":
                store.push("work", 0, {"with_priority": str(number)})
            case "delay":
                work.using(priority=number, delay=3600).enqueue()
                store.make_due("schedule")
    await drain(app, store, concurrency=1)
    assert ran == RUN


async def test_priority_survives_a_retry(app, store, ran):
    @app.job(backoff=3600)
    def flaky():
        job = fairkiq.current_job()
        assert job.attempt > 1
        ran.append(job.priority)

    app.enqueue_many(flaky.using(priority=number).bind() for number in PUSHED)
    await drain(app, store)
    store.make_due("retry")
    await drain(app, store, concurrency=1)
    assert ran == RUN


async def test_priority_survives_rubys_scheduler(app, store, define, ran):
    work = define(priority=95)
    for number in (*PUSHED, 0):
        work.using(priority=number, delay=3600).enqueue()
    store.redis.lpush("queue:default", *store.take_raw("schedule"))
    await drain(app, store, concurrency=1)
    assert ran == [*RUN, 0]


async def test_priority_spans_queues_and_may_be_negative(app, store, define, ran):
    heavy, light = define(name="heavy", queue="heavy", queue_weight=100), define()
    for job, number in ((heavy, -5), (heavy, 0), (light, 1), (light, -(2**52)), (heavy, 2**52 + 1)):
        job.using(priority=number).enqueue()
    await drain(app, store, concurrency=1)
    assert ran == [2**52 + 1, 1, 0, -5, -(2**52)]


@pytest.mark.parametrize(
    ("options", "requested", "priority"),
    [
        ({}, None, 0),
        ({"priority": 5}, None, 5),
        ({"priority": 5}, 0, 0),
        ({"priority": 5, "ignore_priority": True}, 80, 0),
        ({"priority": lambda number: 7.9}, None, 7),
        ({"priority": lambda number: True}, None, 1),
        ({"priority": lambda number: True, "min_priority": 50}, None, 51),
        ({"priority": lambda number: False, "min_priority": -9}, None, 0),
        ({"priority": lambda number: 1 / 0}, 3, 3),
        ({"min_priority": 50}, 50, 0),
        ({"min_priority": 50}, 51, 51),
        ({"min_priority": 50}, -5, 0),
    ],
)
async def test_the_rules_are_the_same_for_both_languages(
    app, store, define, ran, options, requested, priority
):
    define(**options).using(priority=requested).enqueue(1)
    store.push("work", 1, *([] if requested is None else [{"with_priority": requested}]))
    await drain(app, store)
    assert ran == [priority, priority]


def test_min_priority_can_be_an_app_default(make_app, store):
    work = make_app(defaults={"min_priority": 50}).job(name="work")(lambda: None)
    work.using(priority=40).enqueue()
    assert "fairkiq" not in store.take_waiting()[0]


async def test_a_dict_that_the_function_takes_is_data(app, store, ran):
    @app.job(queue="default")
    def save(form=None):
        ran.append((form, fairkiq.current_job().priority))

    save.enqueue({"with_priority": 80})
    store.push("save", {"with_priority": 80})
    await drain(app, store)
    assert ran == [({"with_priority": 80}, 0)] * 2


async def test_with_priority_beside_keyword_arguments(app, store, ran):
    @app.job(queue="default", priority=lambda *, day: day.day)
    def report(*, day: date):
        ran.append(fairkiq.current_job().priority)

    report.enqueue({"with_priority": 80}, day=date(2027, 1, 1))
    store.push("report", {"day": "2027-01-01", "with_priority": 70})
    store.push("report", {"day": "2027-01-09"})
    await drain(app, store, concurrency=1)
    assert ran == [80, 70, 9]


async def test_a_bad_priority_is_refused_in_python_and_strands_no_ruby_job(app, store, define, ran):
    work = define(priority=lambda number: "high")
    with pytest.raises(ConfigError, match="with_priority must be an integer"):
        work.enqueue(0, {"with_priority": "high"})
    with pytest.raises(ConfigError, match="function's result must be .* not 'high'"):
        work.enqueue(0)
    store.push("work", 0, {"with_priority": "high"})
    await drain(app, store)
    assert ran == [0]


async def test_an_urgent_job_takes_the_next_free_slot(app, store, ran):
    @app.job
    async def work(number):
        ran.append(number)
        if number == 5:
            await work.using(priority=1).aenqueue("urgent")

    app.enqueue_many(work.bind(number) for number in range(10_000))
    async with app.worker(concurrency=1):
        await until(lambda: len(ran) > 8)
    assert ran[4:8] == [4, 5, "urgent", 6]
    assert len(store.take_waiting()) == 10_001 - len(ran)


async def test_no_worker_holds_a_job_that_another_could_run(app, store):
    everyone = asyncio.Barrier(16)

    @app.job
    async def slow():
        await everyone.wait()

    async with AsyncExitStack() as stack:
        for _ in range(15):
            await stack.enter_async_context(app.worker(concurrency=1))
        app.enqueue_many(slow.bind() for _ in range(15))
        await asyncio.wait_for(everyone.wait(), 30)
    assert int(store.redis.get("stat:processed")) == 15


async def test_the_first_claim_sees_what_came_during_a_slow_start(app, store):
    ran = []
    note = app.job(name="note")(lambda name: ran.append(name))
    note.enqueue("low")
    app.on("startup")(lambda: store.push("note", "high", queue="note", fairkiq={"priority": 9}))
    await drain(app, store, concurrency=1)
    assert ran == ["high", "low"]
