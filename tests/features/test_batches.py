import random
import tracemalloc

import pytest
from sqlalchemy.orm import Session
from support import jobs
from support.waiting import drain, until, wait_for

import fairkiq
from fairkiq import ArgumentError, ConfigError, Denied
from fairkiq.contrib.sqlalchemy import on_commit
from fairkiq.testing import fake, inline

EVENTS = ("on_success", "on_complete", "on_death")


@pytest.fixture
def heard():
    return []


@pytest.fixture
def batch_of(app, heard):
    """Opens a batch whose callbacks note their event."""

    @app.job
    def notify(event):
        heard.append(event)

    def batch_of(label=""):
        return app.batch(**{event: notify.bind(label + event[3:]) for event in EVENTS})

    return batch_of


@pytest.fixture
def work(app):
    @app.job(backoff=3600, track=60)
    def work(failures=0):
        if fairkiq.current_job().attempt <= failures:
            raise ValueError

    return work


@pytest.fixture
def run_due(app, store):
    async def run_due():
        """Run all that is due."""
        async with app.worker(concurrency=1):
            due = """
                local count = redis.call('ZCOUNT', 'schedule', 0, ARGV[1])
                return count + redis.call('ZCOUNT', 'retry', 0, ARGV[1])
                  + redis.call('ZCOUNT', 'fairkiq:due', 0, ARGV[1])
                  + #redis.call('KEYS', 'fairkiq:lane:*') + #redis.call('KEYS', 'fairkiq:claims:*')
                  + #redis.call('KEYS', 'queue:*')
            """
            await until(lambda: not store.redis.eval(due, 0, store.now() + 1))

    return run_due


async def test_callbacks_wait_for_the_close_and_come_once(app, batch_of, work, heard, run_due):
    with batch_of() as batch:
        work.enqueue()
        await work.aenqueue()
        app.enqueue_many([work.bind()] * 3)
        await run_due()
        assert (heard, batch.status().succeeded, batch.status().closed) == ([], 5, False)
    work.enqueue()  # no member
    batch.close()
    await run_due()
    status = await app.find_batch(batch.id).astatus()
    assert (heard, status.total, status.successful) == (["complete", "success"], 5, True)


async def test_complete_comes_when_each_has_run_and_success_after_the_retries(
    store, batch_of, work, heard, run_due
):
    async with batch_of() as batch:
        await work.aenqueue()
        await work.aenqueue(failures=2)
    for _ in range(2):
        await run_due()
        status = batch.status()
        assert (heard, status.retrying, status.pending, status.complete) == (
            ["complete"],
            1,
            1,
            True,
        )
        store.make_due("retry")
    await run_due()
    assert heard == ["complete", "success"]


async def test_a_death_is_heard_once_and_a_revival_can_still_succeed(
    store, batch_of, work, heard, run_due
):
    with batch_of() as batch:
        for _ in range(2):
            work.using(retry=0).enqueue(failures=1)
        await run_due()
        assert heard == []
    await run_due()
    assert (heard, batch.status().dead) == (["death", "complete"], 2)
    store.redis.lpush("queue:work", *store.take_raw("dead") * 2)  # Sidekiq's UI, clicked twice
    await run_due()
    assert (heard[2:], batch.status().succeeded) == (["success"], 2)


async def test_a_cancelled_member_rules_out_success_and_an_expired_one_does_not(
    batch_of, work, heard, run_due
):
    with batch_of("first ") as batch:
        work.enqueue().cancel()
    with batch_of("second "):
        work.using(expires=1e-6).enqueue(failures=1)
    await run_due()
    assert heard == ["first death", "first complete", "second complete", "second success"]
    assert (batch.status().cancelled, batch.status().successful) == (1, False)


async def test_a_block_that_raises_has_no_success(batch_of, work, heard, run_due):
    with pytest.raises(KeyError), batch_of() as batch:
        work.enqueue()
        raise KeyError
    with batch_of("empty "):
        pass
    await run_due()
    assert sorted(heard) == ["complete", "empty complete", "empty success"]
    assert batch.status().aborted


async def test_members_add_members_and_a_callback_reads_the_batch(app, job, run_due):
    totals = []

    @app.job
    def report():
        totals.append((fairkiq.current_batch().status().succeeded, fairkiq.current_tenant()))
        with pytest.raises(Denied, match="The batch is over"), fairkiq.current_batch():
            split.enqueue(0)
        totals.append("refused")

    @app.job
    def bystander():
        assert fairkiq.current_batch() is None

    @job
    def split(depth):
        bystander.enqueue()
        with fairkiq.current_batch():
            app.enqueue_many([split.bind(depth - 1)] * 2 if depth else [])

    with fairkiq.tenant("acme"), app.batch(on_success=report.bind(), description="a tree") as batch:
        split.enqueue(3)
    await run_due()
    assert (totals, batch.status().description) == ([(15, "acme"), "refused"], "a tree")


@pytest.mark.parametrize("fails", [False, True])
async def test_a_batch_inside_another_is_one_member(store, batch_of, work, heard, run_due, fails):
    with batch_of("outer ") as outer:
        with batch_of("inner "):
            work.using(retry=False).enqueue(failures=fails)
            work.enqueue()
        work.enqueue()
    await run_due()
    events = ["death", "complete"] if fails else ["complete", "success"]
    assert sorted(heard) == sorted(
        f"{who} {event}" for who in ("inner", "outer") for event in events
    )
    assert all(heard.index(f"inner {event}") < heard.index(f"outer {event}") for event in events)
    assert (outer.status().total, outer.status().dead) == (2, fails)
    store.forget("fairkiq:batch*")


async def test_duplicates_and_replaced_jobs_do_not_hold_a_batch_up(
    app, store, batch_of, heard, run_due
):
    unique = app.job(name="once", unique=True)(lambda: None)
    debounced = app.job(name="last", debounce=0.05)(lambda: None)
    with batch_of() as batch:
        app.enqueue_many([unique.bind(), unique.bind(), debounced.bind(), debounced.bind()])
    await run_due()
    assert (heard, batch.status().total) == (["complete", "success"], 3)


def test_the_callback_comes_once_through_retries_and_kills(fleet, store):
    worker = fleet.worker("-p", "2", "-c", "5").logs("Serving", 2)
    with jobs.app.batch(on_success=jobs.quick.bind("callback")) as batch:
        jobs.app.enqueue_many(jobs.brief.bind(number) for number in range(1000))
        jobs.hang.enqueue("sleep")
    rng = random.Random(1)
    for done in (100, 400):
        fleet.noted("done", done)
        rng.choice(worker.children()).kill()
    wait_for(
        lambda: batch.status().successful and not store.size("schedule") and not store.pending()
    )
    runs = [note["args"] for note in fleet.notes("done")]
    assert (runs.count(["callback"]), runs[-1], batch.status().total) == (1, ["callback"], 1001)
    assert {args[0] for args in runs} == {*range(1000), "sleep", "callback"}


def test_client_memory_does_not_grow_with_the_batch(app, store):
    work = app.job(name="work")(lambda number: None)

    def peak(count):
        tracemalloc.start()
        try:
            with app.batch() as batch:
                refs = app.enqueue_many(work.bind(number) for number in range(count))
            assert len(refs) == batch.status().total == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    work.enqueue(0)
    assert peak(20_000) < peak(3000) + 200_000
    store.redis.flushall()


async def test_a_batch_that_is_left_open_is_forgotten_after_a_month(app, store, batch_of, work):
    batch = batch_of().__enter__()
    work.using(delay=40 * 86_400).enqueue()
    batch._leave()
    assert store.redis.zscore("fairkiq:batches", batch.id) > store.now() + 39 * 86_400
    assert store.redis.ttl(f"fairkiq:batch:{batch.id}") == -1  # it holds payloads
    store.redis.zadd("fairkiq:batches", {batch.id: store.now() - 31 * 86_400})
    async with app.worker():
        await until(lambda: not store.redis.keys("fairkiq:batch*"))
    with pytest.raises(ConfigError, match="There is no batch"):
        batch.status()
    store.take("schedule")


def test_what_cannot_be_in_a_batch_is_refused(app, work):
    with pytest.raises(ArgumentError, match="on_success takes job.bind"):
        app.batch(on_success=work)
    with pytest.raises(ConfigError, match="no job with a fixed time"):
        app.batch(on_death=work.using(at=5).bind())
    with pytest.raises(ConfigError, match="24 hexadecimal digits"):
        app.find_batch("x:unrun")
    with pytest.raises(ArgumentError, match="Ruby is a remote job"), app.batch():
        app.remote("Ruby").enqueue()


@pytest.mark.parametrize("mode", [fake, inline])
async def test_the_testing_kit_has_batches(app, batch_of, work, heard, mode):
    with mode(app) as recorded:
        with batch_of("outer "):
            async with batch_of("inner ") as inner:
                work.enqueue()
            assert ("inner success" in heard) is (mode is inline)
        recorded.drain()
        assert inner.status().successful
    assert heard == ["inner complete", "inner success", "outer complete", "outer success"]


async def test_a_member_that_fails_inside_its_own_batch_costs_the_outer_nothing(
    app, store, batch_of, work, heard, run_due
):
    @app.job(backoff=0)
    def step():
        attempt = fairkiq.current_job().attempt
        with fairkiq.current_batch():
            inner = app.batch().__enter__()
            work.enqueue()
            inner._leave()
            if attempt > 1:  # the first time, as if its process had died
                inner.close(aborted=attempt == 2)
            assert attempt == 3

    with batch_of():
        step.enqueue()
    await run_due()
    assert heard == ["complete", "success"]
    store.forget("fairkiq:batch*")


async def test_any_block_that_raises_rules_out_success(app, batch_of, work, heard, run_due):
    with batch_of() as batch, pytest.raises(KeyError), app.find_batch(batch.id):
        work.enqueue()
        raise KeyError
    await run_due()
    assert heard == ["complete"]


def test_a_callback_is_never_a_duplicate(app, store):
    notify = app.job(name="notify", unique=True)(lambda: None)
    for _ in range(2):
        with app.batch(on_success=notify.bind()):
            pass
    assert len(store.take("schedule")) == 2


def test_a_job_cannot_resume_inside_the_block_that_opens_a_batch(app):
    @app.job
    def split(opens):
        with app.batch() if opens else fairkiq.current_batch():
            fairkiq.checkpoint(1)

    with inline(app), app.batch():
        split.enqueue(False)
        with pytest.raises(ConfigError, match="cannot resume inside"):
            split.enqueue(True)


def test_an_outer_batch_is_kept_while_an_inner_one_has_work_due(app, work, store):
    day = 86_400
    with app.batch() as outer, app.batch() as inner:
        refs = [work.using(delay=45 * day).enqueue()]
    for days in (45, 90):
        kept_from = store.redis.zscore("fairkiq:batches", outer.id) - store.now()
        assert kept_from == pytest.approx(days * day, abs=600)
        with inner:
            refs.append(work.using(delay=90 * day).enqueue())
    assert all(ref.cancel() for ref in refs)


async def test_a_dead_member_that_is_deleted_ends_its_batch(app, batch_of, work, heard, run_due):
    with batch_of() as batch:
        work.using(retry=0).enqueue(1)
    await run_due()
    assert app.admin.jobs("dead").delete() == 1
    await run_due()
    status = batch.status()
    assert (status.dead, status.cancelled, app.admin.batches().total) == (0, 1, 0)
    assert sorted(heard) == ["complete", "death"]


@pytest.mark.parametrize("how", ["dropped", "trimmed"])
async def test_a_member_that_cannot_be_revived_ends_its_batch(
    app, store, batch_of, work, heard, how
):
    with batch_of() as outer, app.batch() as inner:
        work.using(retry=False if how == "dropped" else 0).enqueue(1)
    await drain(app, store)
    assert app.admin.batches().total == (0 if how == "dropped" else 2)
    work.using(retry=0).enqueue(1)
    await drain(app, store, dead_max_jobs=1)
    for status in (outer.status(), inner.status()):
        assert (status.total, status.dead, status.successful) == (1, 1, False)
    assert (app.admin.batches().total, len(store.take("dead"))) == (0, 1)
    assert sorted(heard) == ["complete", "death"]


@pytest.mark.parametrize("way", ["denied", "backlog", "async", "at the commit", "caught"])
async def test_a_job_that_is_refused_in_silence_rules_out_success(
    app, batch_of, heard, run_due, way
):
    app.tenant_policy(at="enqueue")(lambda request: request.tenant != "banned")
    app.admin.tenant("acme").configure(max_backlog=1)
    bill = app.job(name="bill", unique=True)(lambda tenant_id, number: None)
    last = bill.bind("banned" if way == "denied" else "acme", 2)
    calls = [bill.bind("acme", 1), bill.bind("acme", 1), last]
    if way == "async":
        async with batch_of():
            await app.aenqueue_many(calls)
    elif way == "at the commit":
        with Session() as session, on_commit(session):
            with batch_of():
                app.enqueue_many(calls)
            session.commit()
    elif way == "caught":
        with batch_of():
            app.enqueue_many(calls[:2])
            with pytest.raises(Denied):
                bill.enqueue("acme", 2)
    else:
        with batch_of():
            app.enqueue_many(calls)
    await run_due()
    assert sorted(heard) == ["complete", "success"][: 2 if way == "caught" else 1]
    app.admin.tenant("acme").configure(max_backlog=None)


async def test_a_rejection_rules_out_success_before_a_later_commit(app, batch_of, heard, run_due):
    app.tenant_policy(at="enqueue")(lambda request: request.tenant != "banned")
    bill = app.job(name="bill")(lambda tenant_id: None)
    with Session() as session:
        with batch_of(), on_commit(session):
            app.enqueue_many([bill.bind("banned")])
        session.commit()
    await run_due()
    assert heard == ["complete"]


@pytest.mark.parametrize("tries_again", [False, True])
async def test_a_member_can_make_up_for_a_rejection(app, batch_of, heard, run_due, tries_again):
    answers = [True, False]
    app.tenant_policy(at="enqueue", ttl=0)(lambda request: answers.pop())
    bill = app.job(name="bill")(lambda tenant_id: None)

    @app.job(backoff=0)
    def split():
        with fairkiq.current_batch():
            [ref] = app.enqueue_many([bill.bind("acme")])
            assert ref.enqueued or not tries_again

    with batch_of():
        split.enqueue()
    await run_due()
    assert ("success" in heard) == tries_again
