"""Jobs that come too late, take too long, or take long enough to meet a deploy."""

import asyncio
import json
import threading
import time

import psutil
import pytest
from support import jobs
from support.waiting import drain, until, wait_for

import fairkiq
from fairkiq import ArgumentError, ConfigError, JobTimeout

# Expiry


async def test_a_job_that_has_not_started_in_time_is_dropped(app, store):
    ran = []

    @app.job(expires=0.001)
    def remind(label):
        ran.append(label)

    remind.enqueue("late")
    remind.using(expires=3600).enqueue("in time")
    store.push("remind", "Ruby's, late", queue="remind", enqueued_at=time.time() - 5)
    remind.using(delay=1000, expires=50).enqueue("delayed")
    [delayed] = store.take("schedule")
    assert delayed["fairkiq"]["expires_at"] - delayed["created_at"] == pytest.approx(1050, abs=1)
    await drain(app, store)
    assert (ran, store.size("dead")) == (["in time"], 0)


async def test_a_retry_expires_too_but_not_a_job_that_is_under_way(app, store, monkeypatch):
    runs = []

    @app.job(expires=1000, backoff=3600)
    def work(resumable):
        runs.append(resumable)
        if fairkiq.current_job().attempt == 1:
            if resumable:
                fairkiq.checkpoint(0)
            raise ValueError

    app.enqueue_many([work.bind(False), work.bind(True)])
    await drain(app, store)
    monkeypatch.setattr(app.store.get(), "now", lambda: store.now() + 2000)
    store.make_due("retry")
    await drain(app, store)
    assert (sorted(runs), store.size("retry")) == ([False, True, True], 0)


async def test_a_job_that_a_deploy_cuts_off_does_not_expire(app, store, monkeypatch):
    runs = []

    @app.job(expires=1000)
    async def work():
        runs.append(1)
        if len(runs) == 1:
            await asyncio.Event().wait()

    work.enqueue()
    async with app.worker(timeout=0):
        await until(lambda: runs)
    monkeypatch.setattr(app.store.get(), "now", lambda: store.now() + 2000)
    await drain(app, store)
    assert runs == [1, 1]


async def test_a_retry_keeps_its_deadline_unless_it_is_by_hand(app, store, monkeypatch):
    runs = []

    @app.job(expires=1000, backoff=3600, retry=1)
    def work():
        runs.append(1)
        raise ValueError

    store.push("work", queue="work", enqueued_at=(enqueued_at := time.time() - 500))
    await drain(app, store)
    [retry] = app.admin.jobs("retrying")
    assert json.loads(retry.payload)["fairkiq"]["expires_at"] == enqueued_at + 1000
    monkeypatch.setattr(app.store.get(), "now", lambda: store.now() + 2000)
    app.admin.jobs("retrying").retry()
    await drain(app, store)
    assert (runs, len(store.take("retry"))) == ([1, 1], 1)


async def test_a_dead_job_that_sidekiq_revives_has_not_expired(app, store, monkeypatch):
    runs = []
    app.job(name="work", expires=1000, retry=0)(lambda: runs.append(1) or 1 / 0).enqueue()
    await drain(app, store)
    later = store.now() + 2000
    monkeypatch.setattr(app.store.get(), "now", lambda: later)
    [dead] = store.take("dead")
    store.redis.lpush("queue:work", json.dumps(dead))
    await drain(app, store)
    assert (runs, len(store.take("dead"))) == ([1, 1], 1)


# Timeouts


def test_a_constructor_that_hangs_meets_the_timeout(fleet, store):
    jobs.SlowToMake.enqueue()
    fleet.worker("-t", "0")
    assert fleet.noted("death")[0]["error"] == "JobTimeout"
    wait_for(lambda: store.take("dead"))


def test_a_cancelled_async_job_ends_after_its_thread(fleet):
    fleet.worker()
    ref = jobs.offload_until_stopped.enqueue()
    fleet.noted("started")
    assert ref.cancel()
    fleet.noted("stopping")
    assert ref.status().state == "running"
    fleet.open_gate()
    wait_for(lambda: ref.status().state == "cancelled")


def test_the_thread_of_a_cancelled_job_is_still_under_its_timeout(fleet):
    fleet.worker("-t", "0")
    ref = jobs.offload_for_good.enqueue()
    fleet.noted("started")
    assert ref.cancel()
    wait_for(lambda: ref.status().state == "cancelled")


def test_a_retry_does_not_overlap_the_thread_of_an_async_job(fleet):
    fleet.worker()
    jobs.offload.enqueue()
    fleet.noted("done", 2)
    events = [json.loads(line)["event"] for line in fleet.ledger.read_text().splitlines()]
    assert [event for event in events if event in ("started", "done")] == ["started", "done"] * 2


async def test_an_async_job_is_cancelled_at_its_timeout_and_retried(app, store):
    seen = []

    @app.worker_middleware.add
    def watch(job):
        try:
            yield
        except TimeoutError as error:
            seen.append(error)
            raise

    @app.job(timeout=0.01)
    async def stall(own):
        if own:
            raise TimeoutError("its own")
        await asyncio.Event().wait()

    app.enqueue_many([stall.bind(False), stall.bind(True)])
    await drain(app, store, concurrency=1)
    assert [type(error) for error in seen] == [JobTimeout, TimeoutError]
    messages = {job["error_message"] for job in store.take("retry")}
    assert messages == {"stall ran past its timeout of 0.01 s.", "its own"}


async def test_a_def_job_that_looks_can_end_itself_in_time(app, store):
    @app.job(timeout=0.01)
    def crawl():
        while not fairkiq.stopping():
            time.sleep(0.001)
        fairkiq.checkpoint("page 2")

    crawl.enqueue()
    await drain(app, store)
    [job] = store.take("retry")
    assert (job["error_class"], job["fairkiq"]["cursor"]) == ("JobTimeout", "page 2")


@pytest.mark.parametrize("how", ["sleep", "gil"])
def test_capacity_comes_back_when_every_slot_is_stuck(fleet, how):
    count = 2 if how == "sleep" else 1
    refs = [jobs.hang.enqueue(how) for _ in range(count)]
    jobs.quick.enqueue("next")
    worker = fleet.worker("-c", str(count), "-t", "0" if how == "gil" else "600")
    stuck = {note["pid"] for note in fleet.noted("started", count)[:count]}
    wait_for(lambda: len(fleet.notes("started")) > count)
    assert not any(map(psutil.pid_exists, stuck))  # no retry overlaps a run that is alive
    for ref in refs:
        ref.result(30)
    done = fleet.noted("done", count + 1)
    assert sorted((note["args"], note["attempt"]) for note in done) == sorted(
        [([how], 2)] * count + [(["next"], 1)]
    )
    assert "JobTimeout: hang ran past its timeout of 0.2 s." in worker.log
    assert how == "gil" or "in hang" in worker.log  # where it was stuck


def test_the_jobs_beside_a_stuck_one_finish_while_it_keeps_its_claim(fleet, store):
    worker = fleet.worker("-c", "2", "-t", "600")
    jobs.gated.enqueue()
    ref = jobs.hang.enqueue("sleep")
    worker.logs("Serving", 2)
    jobs.quick.enqueue()
    fleet.noted("done")
    assert (ref.status().state, store.claimed() >= 2, len(fleet.notes("started"))) == (
        "running",
        True,
        2,
    )
    fleet.open_gate()
    ref.result(30)
    assert sorted(note["attempt"] for note in fleet.notes("started")) == [1, 1, 2]


def test_an_async_job_that_blocks_the_loop_meets_its_timeout_too(fleet, store):
    fleet.worker("-t", "0")
    jobs.async_hang.enqueue()
    assert fleet.noted("death")[0]["error"] == "JobTimeout"
    wait_for(lambda: store.size("dead"))
    assert (len(store.take("dead")), len(fleet.notes("started"))) == (1, 1)


async def test_with_no_supervisor_a_stuck_job_gives_up_its_slot_but_not_its_claim(app, store):
    gate, ran = threading.Event(), []
    stuck = app.job(name="stuck", timeout=0.01, track=60)(lambda: gate.wait()).enqueue()
    other = app.job(name="other")(lambda: ran.append(1))
    async with app.worker(concurrency=1):
        try:
            await until(lambda: stuck.status().state == "running")
            other.enqueue()
            await until(lambda: ran)
            assert stuck.status().state == "running"
        finally:
            gate.set()
        assert await stuck.aresult() is True


# Checkpoints


def rows(fleet):
    return [note["row"] for note in fleet.notes("row")]


def test_a_job_goes_on_from_its_cursor_after_a_deploy(fleet):
    jobs.export.enqueue(6)
    old = fleet.worker("-t", "600")
    fleet.noted("row", 3)
    assert old.stop() == 0
    assert not fleet.notes("done")
    fleet.worker()
    assert (fleet.noted("done")[0]["attempt"], rows(fleet)) == (1, list(range(6)))


def test_and_after_any_number_of_crashes_that_it_gets_past(fleet):
    fleet.open_gate()
    jobs.export.enqueue(6, crash_at=[0, 1, 2, 3, 4])
    fleet.worker()
    assert (fleet.noted("done")[0]["attempt"], rows(fleet)) == (1, list(range(6)))


async def test_an_async_job_resumes_with_its_exact_cursor(app, store):
    cursors, errors = [], []
    app.on("error")(lambda job, error: errors.append(error))

    async def step():
        while True:
            await fairkiq.acheckpoint({"z": 2**70, "a": [1.0]})

    @app.job(retry=False)
    async def export():
        cursors.append(fairkiq.cursor("start"))
        with pytest.raises(ConfigError, match="await acheckpoint"):
            fairkiq.checkpoint(1)
        with pytest.raises(ArgumentError, match="The cursor is"):
            await fairkiq.acheckpoint({1, 2})
        if len(cursors) == 1:
            async with asyncio.TaskGroup() as group:
                group.create_task(step())

    export.enqueue()
    async with app.worker():
        await until(lambda: cursors)
    await drain(app, store)
    assert (repr(cursors), errors) == (repr(["start", {"z": 2**70, "a": [1.0]}]), [])


async def test_a_run_whose_lease_is_gone_stops_at_its_next_checkpoint(app, store):
    runs = []

    @app.job
    def export():
        runs.append("started")
        try:
            while runs.count("started") == 1 or fairkiq.cursor() is None:
                fairkiq.checkpoint(1)
        except fairkiq.Interrupted:
            runs.append("interrupted")
            raise

    export.enqueue()
    async with app.worker(concurrency=1):
        await until(lambda: runs)
        leases = app.store.get().leases()
        await leases.release(store.redis.zrange("fairkiq:leases", 0, 0)[0].decode(), True)
        await leases.close()
        await until(lambda: len(runs) == 3 and not store.pending())
    assert runs == ["started", "interrupted", "started"]


def test_outside_a_job_these_do_nothing():
    fairkiq.checkpoint(5)
    fairkiq.progress(1, 2)
    assert (fairkiq.cursor(0), fairkiq.stopping(), fairkiq.current_batch()) == (0, False, None)
    with pytest.raises(ConfigError, match="done must be a number"):
        fairkiq.progress(float("nan"))


# Recycling


def test_a_process_is_replaced_after_its_count_of_jobs(fleet):
    jobs.app.enqueue_many(jobs.brief.bind(number) for number in range(25))
    worker = fleet.worker("--max-jobs", "10", "-c", "4")
    done = fleet.noted("done", 25)
    pids = [note["pid"] for note in done]
    assert sorted(map(pids.count, set(pids))) == [5, 10, 10]
    assert sorted(note["args"] for note in done) == [[number] for number in range(25)]
    assert worker.stop() == 0
    assert "ERROR" not in worker.log and "Put back" not in worker.log


def test_a_process_over_its_memory_lets_its_jobs_end_beside_its_successor(fleet):
    worker = fleet.worker("--max-memory", "150", "-t", "0")
    jobs.gated.enqueue()
    [first] = fleet.noted("started")
    jobs.leak.enqueue(160)
    worker.logs("Making way for a new process, since it uses").logs("Serving", 2)
    jobs.quick.enqueue()
    assert fleet.noted("done", 2)[1]["pid"] != first["pid"]
    fleet.open_gate()
    assert fleet.noted("done", 3)[2]["pid"] == first["pid"]
    wait_for(lambda: len(worker.children()) == 1)
    assert len(fleet.notes("started")) == 1
