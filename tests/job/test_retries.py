"""Failures, retries and the dead set."""

import asyncio
import base64
import json
import sys
import time
import zlib
from contextlib import contextmanager

import pytest
from support.waiting import drain, until

import fairkiq


class Declined(Exception):
    pass


def decline():
    raise Declined("card declined: café")


async def run_out(app, store, **options):
    """Run a job through all of its retries, without the waits."""
    await drain(app, store, **options)
    while store.size("retry"):
        store.make_due("retry")
        await drain(app, store, **options)


async def test_a_failure_is_recorded_as_sidekiq_does(app, job, store):
    job(decline).enqueue()
    before = store.now()
    await drain(app, store)
    [(payload, due)] = store.redis.zrange("retry", 0, -1, withscores=True)
    first = json.loads(payload)
    assert before + 15 <= due <= store.now() + 24
    assert (first["retry_count"], "retried_at" in first) == (0, False)
    assert first["error_class"] == "test_retries.Declined"
    assert first["error_message"] == "card declined: café"
    trace = json.loads(zlib.decompress(base64.b64decode(first["error_backtrace"])))
    assert trace[0].endswith("in `decline'")

    store.make_due("retry")
    await drain(app, store)
    [second] = store.take("retry")
    assert (second["retry_count"], second["failed_at"]) == (1, first["failed_at"])
    assert second["retried_at"] > second["enqueued_at"] > second["failed_at"]
    assert store.redis.mget("stat:processed", "stat:failed") == [b"2", b"2"]


@pytest.mark.parametrize(
    ("option", "in_payload", "runs", "dead"),
    [
        (True, True, 26, 1),
        (2, True, 3, 1),
        (2, None, 3, 1),
        (2, 1, 2, 1),
        (False, 1, 2, 1),
        (2, 0, 1, 1),
        (2, False, 1, 0),
        (False, True, 1, 0),
    ],
)
async def test_the_payloads_retry_wins_unless_it_is_true(
    app, store, option, in_payload, runs, dead
):
    attempts, deaths = [], []
    app.on("error")(lambda job, error: attempts.append(job.attempt))
    app.on("death")(lambda job, error: deaths.append(job.attempt))
    app.job(retry=option, queue="default")(decline)
    store.push("decline", retry=in_payload)
    await run_out(app, store)
    assert (attempts, deaths) == (list(range(1, runs + 1)), [runs])
    assert [job["retry_count"] for job in store.take("dead")] == [runs - 1] * dead


@pytest.mark.parametrize(
    ("retry_on", "place"),
    [
        (Declined, "retry"),
        ((KeyError, Exception), "retry"),
        (KeyError, "dead"),
        (lambda error: "café" in str(error), "retry"),
        (lambda error: False, "dead"),
        (lambda error: 1 / 0, "retry"),
    ],
)
async def test_retry_on_chooses_what_is_retried(app, store, retry_on, place):
    app.job(retry_on=retry_on)(decline).enqueue()
    await drain(app, store)
    assert len(store.take(place)) == 1


@pytest.mark.parametrize(
    ("backoff", "least", "most"),
    [
        (600, 600, 600),
        (lambda attempt, error: attempt * len(error.args) * 100, 100, 100),
        (lambda attempt, error: None, 15, 24),
        (lambda attempt, error: "soon", 15, 24),
        (lambda attempt, error: 1 / 0, 15, 24),
    ],
)
async def test_backoff_sets_the_wait(app, store, backoff, least, most):
    app.job(backoff=backoff)(decline).enqueue()
    before = store.now()
    await drain(app, store)
    [(_, due)] = store.redis.zpopmin("retry")
    assert before + least <= due <= store.now() + most


async def test_a_job_can_steer(app, job, store):
    errors = []
    app.on("error")(lambda job, error: errors.append(error))

    @job(retry_on=KeyError, retry=1)
    def steer(how):
        raise fairkiq.Retry(600) if how == "retry" else fairkiq.Discard("obsolete")

    app.enqueue_many([steer.bind("retry"), steer.bind("discard")])
    before = store.now()
    await drain(app, store)
    assert store.redis.zcount("retry", before + 600, store.now() + 600) == store.size("retry") == 1
    await run_out(app, store)
    assert ([job["args"] for job in store.take("dead")], errors) == ([["retry"]], [])


@pytest.mark.parametrize(("age", "place"), [(50, "retry"), (70, "dead")])
@pytest.mark.parametrize("unit", [float, lambda seconds: int(seconds * 1000)])
async def test_retry_for_replaces_the_count(app, store, age, place, unit):
    app.job(queue="default")(decline)
    store.push("decline", retry=1, retry_count=6, retry_for=60, failed_at=unit(time.time() - age))
    await drain(app, store)
    assert store.take(place)[0]["retry_count"] == 7


async def test_retries_can_go_to_another_queue_and_skip_the_dead_set(app, store):
    queues = []
    app.on("error")(lambda job, error: queues.append(job.queue))
    app.job(retry=1, retry_queue="low", dead=False)(decline).enqueue()
    await run_out(app, store)
    assert (queues, store.size("dead")) == (["decline", "low"], 0)


@pytest.mark.parametrize(("retry", "place"), [(True, "retry"), (False, "dead")])
async def test_an_unknown_job_is_kept_and_nothing_is_imported(app, store, retry, place):
    app.job(queue="default")(decline)
    store.push("os.system", "touch owned", retry=retry)
    await drain(app, store)
    [kept] = store.take(place)
    assert kept["error_class"] == "UnknownJob"
    assert "'os.system'" in kept["error_message"]


@pytest.mark.parametrize(
    ("options", "place"), [({"retry": False}, "dead"), ({"retry_on": OSError}, "retry")]
)
async def test_a_job_from_a_newer_deploy_is_kept(app, store, options, place):
    app.job(queue="default", **options)(decline)
    store.push("decline", "a parameter that this worker's code lacks")
    await drain(app, store)
    assert store.take(place)[0]["error_class"] == "ArgumentError"


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "error",
    [
        SystemExit(3),
        KeyboardInterrupt(),
        asyncio.CancelledError(),
        StopIteration(),
        GeneratorExit(),
        Unprintable(),
        ValueError("\ud800" + "x" * 50_000),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_no_exception_takes_the_worker_down(app, job, store, error, caplog):
    caplog.set_level("CRITICAL", "fairkiq")

    @app.worker_middleware.add
    def pass_through(job):
        yield

    @job
    def explode():
        raise error

    app.enqueue_many([explode.bind(), explode.bind()])
    await drain(app, store, concurrency=1)
    assert [len(job["error_message"]) <= 10_000 for job in store.take("retry")] == [True, True]


NOT_JOBS = [
    b"\xff\xfe not text",
    b"",
    b"null",
    b"[1, 2]",
    b'{"class": "work", "args": [',
    b'{"class": "work"}',
    b'{"class": 7, "args": []}',
    b'{"class": "work", "args": [NaN]}',
    b'{"class": "work", "args": ["\\ud800"]}',
    b'{"class": "work", "args": [], "fairkiq": {"kwargs": true}}',
    b'{"class": "work", "args": [], "cattr": 7}',
    b'{"class": "Sidekiq::ActiveJob::Wrapper", "args": [7]}',
    b'{"class": "work", "args": [' + b"9" * 5000 + b"]}",
    b'{"class": "work", "args": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
]


@pytest.mark.parametrize("place", ["sidekiq_list", "schedule", "lane"])
async def test_what_is_not_a_job_goes_to_the_dead_set_intact(app, store, place):
    ran = []
    app.job(name="work", queue="default")(lambda: ran.append(1)).enqueue()
    if place == "schedule":
        store.redis.zadd("schedule", dict.fromkeys(NOT_JOBS, 1))
    else:
        key = "queue:default" if place == "sidekiq_list" else "fairkiq:lane:|default|0"
        store.redis.lpush(key, *NOT_JOBS)
    store.push("work")
    await drain(app, store)
    assert (sorted(store.take_raw("dead")), ran) == (sorted(NOT_JOBS), [1, 1])


async def test_the_dead_set_is_trimmed(app, store):
    store.redis.zadd("dead", {"ancient": 1})
    fail = app.job(name="fail", retry=0)(lambda number: 1 / 0)
    fail.enqueue(0)
    await drain(app, store)
    assert store.size("dead") == 1
    app.enqueue_many(fail.bind(number) for number in range(1, 6))
    await drain(app, store, concurrency=1, dead_max_jobs=3)
    assert [job["args"] for job in store.take("dead")] == [[3], [4], [5]]


async def test_many_workers_promote_and_stage_each_job_once(app, store):
    ran = []
    work = app.job(name="work", queue="default")(lambda number: ran.append(number))
    app.enqueue_many(work.using(delay=3600).bind(number) for number in range(2000))
    async with app.worker(), app.worker(), app.worker():
        store.make_due("schedule")
        for number in range(2000, 4000):
            store.push("work", number)
        await until(lambda: len(ran) >= 4000)
    assert sorted(ran) == list(range(4000))


class Exits:
    def __str__(self):
        raise SystemExit

    __repr__ = __str__


@pytest.mark.parametrize("base", [Exception, fairkiq.Discard, None])
async def test_text_that_exits_leaves_no_job_running(app, store, job, base, caplog):
    @job(retry=0, track=60)
    def odd():
        if base:
            raise type("Odd", (Exits, base), {})
        return Exits()

    ref = odd.enqueue()
    await drain(app, store)
    expected = {Exception: "failed", fairkiq.Discard: "discarded", None: "done"}[base]
    assert (ref.status().state, len(store.take("dead"))) == (expected, base is Exception)


@pytest.mark.parametrize("option", ["retry_on", "backoff"])
async def test_an_option_that_exits_leaves_the_job_its_retry(app, store, option):
    app.job(name="fail", **{option: lambda *_: sys.exit()})(lambda: 1 / 0).enqueue()
    await drain(app, store)
    assert len(store.take("retry")) == 1


def generates():
    yield


async def generates_later():
    yield


async def waits(): ...


@pytest.mark.parametrize("body", [generates, generates_later, waits, contextmanager(generates)])
async def test_a_body_that_a_decorator_never_runs_is_no_success(app, store, job, body):
    job(name="wrapped", retry=0)(lambda: body()).enqueue()
    await drain(app, store)
    assert "its work was not done" in store.take("dead")[0]["error_message"]


def test_a_hook_that_yields_is_refused(app):
    for add in (app.on("startup"), app.configure_worker):
        with pytest.raises(fairkiq.ConfigError, match="no yield"):
            add(generates)
