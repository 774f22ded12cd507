"""A tenant's delayed, retrying and dead jobs are its own, and so is all else that it stores."""

import json
import time

import pytest
from support.consumer import consumer_of, push
from support.waiting import drain, until

import fairkiq
from fairkiq import Denied
from fairkiq.job.outcome import Lane, Outcome


def commands_during(store, action):
    before = store.redis.info("stats")["total_commands_processed"]
    action()
    return store.redis.info("stats")["total_commands_processed"] - before


@pytest.fixture
def work(app):
    return app.job(name="work", queue="a")(lambda number=0: None)


@pytest.fixture
def fail(app):
    return app.job(name="fail", retry=0)(lambda number: 1 / 0)


async def test_a_flood_of_due_jobs_does_not_hold_up_a_neighbours(app, store):
    order = []
    note = app.job(name="note")(lambda: order.append(fairkiq.current_tenant()))
    for tenant, count in (("A", 6000), ("B", 1)):
        app.enqueue_many([note.using(tenant=tenant, delay=3600).bind()] * count)
    store.make_due("schedule")
    app.admin.tenant("A").pause()
    with store.redis.monitor() as monitor:
        async with app.worker():
            while "lane:B|" not in (command := monitor.next_command()["command"]):
                if command.startswith("LPUSH fairkiq:lane:A|"):
                    order.append(command.count('"jid"'))
            await until(lambda: "B" in order and not store.size("schedule"))
    assert sum(count for count in order if count != "B") <= 500
    assert app.admin.tenant("A").purge() == 6000


async def test_any_worker_moves_a_due_job_straight_to_its_lane(app, store, work):
    work.using(tenant="A", delay=3600, queue="elsewhere", priority=3).enqueue()
    store.make_due("schedule")
    async with app.worker():
        await until(store.waiting)
    assert store.keys("fairkiq:lane:*") == [b"fairkiq:lane:A|elsewhere|3"]
    assert store.take_waiting()[0]["enqueued_at"] == pytest.approx(time.time(), abs=60)


def test_only_jobs_with_no_tenant_and_rubys_are_in_sidekiqs_set(app, store, work):
    work.using(delay=60).enqueue(1)
    work.using(delay=61, tenant="A").enqueue(2)
    app.remote("Ruby").using(delay=62, tenant="A").enqueue(3)
    assert [json.loads(job)["args"] for job in store.redis.zrange("schedule", 0, -1)] == [[1], [3]]
    assert [job.args for job in app.admin.jobs("scheduled")] == [[1], [2], [3]]
    assert [job.args for job in app.admin.jobs("scheduled", tenant="A")] == [[2], [3]]
    assert (app.admin.totals().scheduled, app.admin.tenant("A").purge()) == (3, 2)
    store.forget("schedule")


def test_pages_list_all_sets_as_one_in_order(app, store, work):
    for number in range(300):
        tenant = [None, "A", "B"][number % 3]
        work.using(tenant=tenant, at=4e9 + number // 40).enqueue(number)
    pages = [app.admin.jobs("scheduled").page(count=7)]
    while pages[-1].cursor:
        pages.append(app.admin.jobs("scheduled").page(pages[-1].cursor, 7))
    listed = [job for page in pages for job in page]
    assert sorted(job.args[0] for job in listed) == list(range(300))
    assert [job.at for job in listed] == sorted(job.at for job in listed)
    assert app.admin.jobs("scheduled").delete() == 300


@pytest.mark.parametrize(("flooder", "neighbour"), [("A", "B"), (None, "B"), ("A", None)])
async def test_the_dead_of_the_tenant_with_the_most_are_trimmed(
    app, store, fail, flooder, neighbour
):
    fail.using(tenant=neighbour).enqueue(-1)
    await drain(app, store)
    app.enqueue_many(fail.using(tenant=flooder).bind(number) for number in range(50))
    await drain(app, store, dead_max_jobs=10, concurrency=1)
    assert [job.args[0] for job in app.admin.jobs("dead")] == [*range(49, 40, -1), -1]
    store.forget("dead")


async def test_of_tenants_with_as_many_dead_the_oldest_job_goes(app, store, fail):
    for number, tenant in enumerate("ZAYBX"):
        fail.using(tenant=tenant).enqueue(number)
        await drain(app, store, dead_max_jobs=3)
    assert [job.tenant for job in app.admin.jobs("dead")] == list("XBY")
    store.forget("dead")


async def test_a_tenants_dead_jobs_are_trimmed_by_age(app, store, fail):
    fail.using(tenant="A").enqueue(1)
    await drain(app, store)
    store.make_due("dead")  # which dates it to 1970
    fail.using(tenant="B").enqueue(2)
    await drain(app, store)
    assert [job["args"] for job in store.take("dead")] == [[2]]


@pytest.mark.parametrize("tenant", ["A", None])
def test_a_cancel_among_jobs_due_at_once_does_not_look_through_them(app, store, tenant):
    tracked = app.job(name="tracked", track=60)(lambda: None).using(tenant=tenant, at=4e9)
    refs = [tracked.enqueue() for _ in range(1000)]
    for ref in refs[::100]:
        assert commands_during(store, ref.cancel) < 40
    left = {job["jid"] for job in store.take("schedule")}
    assert left == {ref.jid for ref in refs} - {ref.jid for ref in refs[::100]}


async def test_a_cancel_finds_a_held_job_at_once(app, store):
    app.tenant_policy(at="run")(lambda request: False)
    tracked = app.job(name="tracked", track=60)(lambda: None).using(tenant="A")
    refs = app.enqueue_many([tracked.bind()] * 2000)
    await drain(app, store)
    assert commands_during(store, refs[1000].cancel) < 25
    assert (refs[1000].status().state, app.admin.tenant("A").purge()) == ("cancelled", 1999)


async def test_max_backlog_counts_every_job_that_has_yet_to_run(app, store, work):
    app.admin.tenant("A").configure(max_backlog=3)
    own = work.using(tenant="A")
    own.enqueue()
    own.using(delay=3600).enqueue()
    own.enqueue()
    async with consumer_of(app) as worker:
        first, second = await worker.ack_and_claim([], 2)
        assert [ref.enqueued for ref in app.enqueue_many([own.bind()] * 3)] == [True, True, False]
        await worker.ack_and_claim([Outcome(first, "retry", delay=3600), Outcome(second)], 0)
        claims = await worker.ack_and_claim([], 1)
        with pytest.raises(Denied):
            own.enqueue()  # the retry was not refused, and counts
        await worker.ack_and_claim([Outcome(claims[0])], 0)
    assert app.admin.jobs("retrying").delete() == 1
    own.enqueue()
    assert app.admin.tenant("A").purge() == 3


def test_jobs_that_an_old_release_has_deleted_do_not_fill_a_backlog(app, store, work):
    app.admin.tenant("A").configure(max_backlog=2)
    for _ in range(2):
        assert all(ref.enqueued for ref in app.enqueue_many([work.using(tenant="A").bind()] * 2))
        store.take_waiting()


def test_a_debounced_job_replaces_another_in_a_full_backlog(app, store):
    app.admin.tenant("A").configure(max_backlog=1)
    debounced = app.job(name="debounced", debounce=60)(lambda key: None).using(tenant="A")
    refs = app.enqueue_many(map(debounced.bind, "aaba"))
    assert [ref.reason for ref in refs] == [None, None, "backlog", None]
    assert [job["jid"] for job in store.take("schedule")] == [refs[3].jid]


def test_max_backlog_costs_the_same_at_any_number_of_priorities(app, store, work):
    push(app, *(Lane("a", priority, "A") for priority in range(6000)))
    app.admin.tenant("A").configure(max_backlog=6003)
    own = work.using(tenant="A")
    own.enqueue()
    own.enqueue()
    assert commands_during(store, own.enqueue) < 30
    with pytest.raises(Denied):
        own.enqueue()
    assert app.admin.tenant("A").status().waiting == app.admin.tenant("A").purge() == 6003
    own.enqueue()
    store.take_waiting()
    store.forget("fairkiq:timers")


async def test_what_no_job_leads_to_is_in_the_tenants_index(app, store, work):
    def owned():
        return [one.decode() for one in store.redis.zrange("fairkiq:owned:a%20b", 0, -1)]

    tracked = app.job(name="tracked", track=60)(lambda: None)
    with fairkiq.tenant("a b"):
        app.admin.cron.add("yearly report", "@yearly", work.bind())
        with app.batch() as batch:
            ref = tracked.enqueue()
    assert owned() == [f"batch {batch.id}", "cron  yearly report"]
    await drain(app, store)
    assert owned() == [f"job {ref.jid}", f"batch {batch.id}", "cron  yearly report"]
    app.admin.cron.remove("yearly report")
    assert owned() == [f"job {ref.jid}", f"batch {batch.id}"]
    assert store.redis.ttl("fairkiq:owned:a%20b") == pytest.approx(86_400, abs=60)


def test_a_jid_ends_in_its_tenants_hash(app, store, work):
    tenants = ["123456789", None, "é", "123456789"]
    refs = app.enqueue_many(work.using(tenant=tenant).bind() for tenant in tenants)
    assert [ref.jid[20:] for ref in refs[:2] + refs[3:]] == ["31c3", "0000", "31c3"]  # CRC-16
    assert {job["jid"] for job in store.take_waiting()} == {ref.jid for ref in refs}
