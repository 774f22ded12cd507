import asyncio
import codecs
import io
import json
import re
import threading
import time
from decimal import Decimal
from urllib.parse import quote

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support.waiting import drain, until, wait_for

import fairkiq
from fairkiq import ArgumentError, ConfigError, Limit
from fairkiq.cli.main import main
from fairkiq.features.history import figures as history
from fairkiq.job.util.masking import MASK


@pytest.fixture(autouse=True)
def forget_everything(store):
    yield
    store.redis.flushall()


@pytest.fixture
def admin(make_app):
    """From the store's URL alone."""
    return make_app().admin


@pytest.fixture
def ran():
    return []


@pytest.fixture
def work(app, ran):
    @app.job(backoff=3600)
    def work(number, fail=None, password=None):
        ran.append(number)
        if fail and fairkiq.current_job().attempt == 1:
            raise {"key": KeyError, "value": ValueError}[fail](f"No <{number}> é")

    return work


async def fill(app, store, work, place, count=6):
    """Jobs 0, 1, 2... of the tenants a, b, a..."""
    app.tenant_policy(at="run")(lambda request: place != "held")
    job = work.using(delay=3600 * (place == "scheduled"), retry=0 if place == "dead" else 5)
    fails = ("key", "key", "value") if place in ("retrying", "dead") else (None,) * 3
    refs = app.enqueue_many(
        job.using(tenant="ab"[n % 2]).bind(n, fails[n % 3]) for n in range(count)
    )
    if place in ("retrying", "dead", "held"):
        await drain(app, store)
    return refs


def numbers(jobs):
    return sorted(job.args[0] for job in jobs)


PLACES = ["waiting", "scheduled", "retrying", "dead", "held"]


@pytest.mark.parametrize("place", PLACES)
async def test_jobs_are_found_by_each_filter(app, admin, store, work, place):
    refs = await fill(app, store, work, place)

    def found(**filters):
        return numbers(admin.jobs(place, **filters))

    assert found() == found(job="work", queue="work") == [0, 1, 2, 3, 4, 5]
    assert (found(tenant="b"), found(jid=refs[2].jid)) == ([1, 3, 5], [2])
    assert found(tenant="c") == found(job="wor") == found(queue="other") == found(error="zzz") == []
    if place in ("retrying", "dead"):
        assert (found(error="valueerror"), found(error="<4> É", tenant="a")) == ([2, 5], [4])
        job = admin.jobs(place, jid=refs[2].jid).first()
        assert (job.attempt, job.error_message, job.backtrace()[0][-9:]) == (
            2,
            "No <2> é",
            "in `work'",
        )
    assert getattr(admin.totals(), place) == 6


@pytest.mark.parametrize("place", PLACES)
async def test_pages_miss_nothing_and_a_bulk_delete_takes_only_its_own(
    app, admin, store, work, place
):
    await fill(app, store, work, place, 700)
    if key := {"scheduled": "schedule", "retrying": "retry", "dead": "dead"}.get(place):
        for id in store.redis.zrange(timeline := f"fairkiq:set:{key}", 100, 600):  # many ties
            store.redis.zadd(timeline, {id: 4e9})
            store.redis.zadd(f"{timeline}:{id.split()[-1].split(b'|')[0].decode()}", {id: 4e9})
    pages = [admin.jobs(place).page(count=97)]
    while pages[-1].cursor:
        pages.append(admin.jobs(place).page(pages[-1].cursor, 97))
    assert numbers(job for page in pages for job in page) == list(range(700))
    steps = []
    assert admin.jobs(place, tenant="a").delete(steps.append) == steps[-1] == 350
    assert numbers(admin.jobs(place)) == list(range(1, 700, 2))
    assert admin.jobs(place).delete() == 350
    assert set(store.strays()) == set()


@pytest.mark.parametrize("place", ["scheduled", "retrying", "dead"])
async def test_jobs_are_enqueued_now_with_no_retry_spent(app, admin, store, work, ran, place):
    await fill(app, store, work, place)
    ran.clear()
    assert admin.jobs(place, tenant="b").run_now() == 3
    assert {(job.attempt, job.tenant) for job in admin.jobs("waiting")} == {(1, "b")}
    await drain(app, store)
    assert sorted(ran) == [1, 3, 5]


async def test_a_bulk_retry_does_not_chase_jobs_that_fail_again(app, admin, store, work, ran):
    await fill(app, store, work, "retrying", 900)
    async with app.worker():
        assert await asyncio.to_thread(admin.jobs("retrying").retry) == 900
        await until(lambda: len(ran) == 1800 and not store.pending())


async def test_a_held_job_is_asked_about_again(app, admin, store, ran):
    allowed = []
    app.tenant_policy(at="run", ttl=3600)(lambda request: bool(allowed))
    app.job(name="work")(lambda: ran.append(fairkiq.current_job().priority)).using(
        tenant="a", priority=7
    ).enqueue()
    async with app.worker():
        await until(store.held)
        allowed.append(True)
        assert admin.jobs("held").run_now() == 1
        await until(lambda: ran == [7])


async def test_a_waiting_job_gets_another_priority(app, admin, store, ran):
    work = app.job(name="work", track=60)(lambda number: ran.append(number))
    refs = app.enqueue_many(work.bind(number) for number in range(4000))
    store.push("work", "ruby", queue="work", jid="r" * 24)
    store.redis.sadd("queues", "work")
    deep = admin.jobs("waiting", jid=refs[3500].jid)
    assert (deep.set_priority(5, near=deep.first().cursor), deep.set_priority(5)) == (1, 0)
    assert admin.jobs("waiting", jid="r" * 24).set_priority(9) == 1
    assert admin.queues()[0].priorities == {5: 1, 0: 4000}
    assert refs[1].cancel()
    async with app.worker(concurrency=1):
        await until(lambda: len(ran) >= 4)
    assert ran[:4] == ["ruby", 3500, 0, 2]
    assert admin.jobs("waiting").delete() == 4000 - len(ran)


async def test_a_delete_frees_locks_and_tells_the_batch(app, admin, store):
    work = app.job(name="work", unique=True, track=60)(lambda number: None)
    with app.batch() as batch:
        refs = [work.enqueue(1), work.using(delay=60).enqueue(2)]
    assert [admin.jobs(place).delete() for place in ("waiting", "scheduled")] == [1, 1]
    assert [ref.status().state for ref in refs] == ["cancelled"] * 2
    assert (store.locks(), batch.status().cancelled) == (0, 2)


def test_what_is_no_job_is_shown_and_can_only_be_deleted(admin, store):
    store.redis.zadd(
        "dead",
        {
            b"\xff not json": 1,
            "null": 2,
            '{"class":"A","args":[],"error_backtrace":7}': float("inf"),
        },
    )
    odd, null, junk = admin.jobs("dead")
    assert (odd.job, odd.backtrace(), null.job, junk.error_class) == (
        "A",
        [],
        "(unreadable)",
        "BadPayload",
    )
    assert admin.jobs("dead").retry() == 1
    assert admin.jobs("dead", jid=junk.jid).delete() == 1
    assert store.size("dead") == 1


def test_a_long_search_can_be_cut_into_moments(app, admin, work):
    refs = app.enqueue_many(work.using(delay=60).bind(number) for number in range(5000))
    selection, cursor, steps = admin.jobs("scheduled", jid=refs[-1].jid), None, 0
    while not (page := selection.page(cursor, within=0)).items:
        cursor, steps = page.cursor, steps + 1
    assert (steps >= 2, page[0].args) == (
        True,
        [
            4999,
        ],
    ), steps


def test_wrong_requests_are_refused(admin):
    for action, problem in [
        (lambda: admin.jobs("failed"), "The place must be 'waiting' or"),
        (lambda: admin.jobs("dead", tenant=""), "The tenant must be"),
        (lambda: admin.jobs("dead", job=""), "job must be a non-empty string"),
        (lambda: admin.jobs("dead").page("nonsense"), "cursor must be"),
        (lambda: admin.jobs("dead").page("WyJzZXQiLCJwcm9jZXNzZXMiLCIiLDBd"), "cursor must be"),
        (lambda: admin.queues("-1"), "cursor must be"),
        (lambda: admin.tenants(count=5000), "at most 1,000"),
        (admin.jobs("waiting").retry, "retry is for jobs that are retrying or dead"),
        (lambda: admin.stop_worker("nobody"), "There is no worker"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            action()


async def test_the_overview_shows_who_is_using_the_workers(app, admin, store):
    gate = threading.Event()
    slow = app.job(name="slow", limit=Limit(running=9))(lambda tenant_id: gate.wait())
    app.job(name="idle")(lambda: None).using(priority=3).enqueue()
    app.enqueue_many(slow.bind(tenant) for tenant in ("a", "a", "a", "a", "b", "paused"))
    admin.tenant("paused").pause()
    admin.tenant("quiet").configure(weight=2, limit=Limit(rate="5/s"))
    async with app.worker(concurrency=4, queues=["slow"], tag="blue", lease=1) as worker:
        try:
            await until(lambda: admin.totals().running == 4 and admin.workers().items)
            totals, [info] = admin.totals(), admin.workers()
            assert (totals.waiting, totals.workers, totals.slots) == (3, 1, 4)
            assert (info.kind, info.tag, info.running, info.queues) == (
                "fairkiq",
                "blue",
                4,
                ["slow"],
            )
            queues = [(q.name, q.waiting, q.running, q.unserved, q.limit) for q in admin.queues()]
            assert queues == [("slow", 2, 4, False, Limit(running=9)), ("idle", 1, 0, True, None)]
            a, b = admin.tenants(count=2, order="share")
            assert (a.id, a.running, a.waiting, b.id, a.share + b.share) == (
                "a",
                3,
                1,
                "b",
                pytest.approx(1),
            )
            assert [tenant.id for tenant in admin.tenants(order="name")] == [
                None,
                "a",
                "b",
                "paused",
                "quiet",
            ]
            assert [(t.paused, t.weight) for t in admin.tenants(search="U")] == [
                (True, None),
                (False, 2),
            ]
            assert {job.worker for job in admin.jobs("running", tenant="b")} == {info.identity}
            admin.quiet_worker(info.identity)
            await until(lambda: admin.workers()[0].quiet)
        finally:
            gate.set()
        admin.stop_worker(info.identity)
        await until(worker._serving.done)


def test_a_real_sidekiq_and_its_work_are_shown(fleet, admin, store, sidekiq):
    fleet.write(
        "slow.rb",
        'require "sidekiq"\nclass Slow; include Sidekiq::Worker; def perform(_) = sleep(600) end',
    )
    for _ in range(3):
        store.push("Slow", {"tenant_id": "acme"}, queue="ruby")
    store.redis.sadd("queues", "ruby")
    ruby = fleet.spawn(
        "sidekiq", "-r", "./slow.rb", "-q", "ruby", "-c", "1", "-t", "1", REDIS_URL=store.url
    )
    [job] = wait_for(lambda: list(admin.jobs("running")))
    [worker], [queue] = admin.workers(), admin.queues()
    assert (job.job, job.tenant, job.worker, worker.kind) == (
        "Slow",
        "acme",
        worker.identity,
        "sidekiq",
    )
    assert (queue.name, queue.waiting, queue.running, queue.unserved) == ("ruby", 2, 1, False)
    admin.stop_worker(worker.identity)
    assert ruby.wait() == 0


async def test_history_has_counts_failures_and_percentiles(app, admin, store, work):
    app.job(name="slow")(lambda: time.sleep(0.05)).using(tenant="a").enqueue()
    app.enqueue_many(work.bind(number, "key" if number < 3 else None) for number in range(10))
    store.push("Gone", queue="work")
    await drain(app, store)
    by_job = {row.job: row for row in admin.history.jobs()}
    counts = {
        job: (row.total.count, row.total.failures, sum(row.counts)) for job, row in by_job.items()
    }
    assert counts == {"slow": (1, 0, 1), "work": (10, 3, 10), "(unknown)": (1, 1, 1)}
    assert by_job["slow"].total.p50 >= 0.045 and by_job["slow"].total.busy >= 0.049
    for periods in (
        admin.history.minutes(),
        admin.history.minutes(count=1440, width=15),
        admin.history.pulse(),
    ):
        assert sum(period.count for period in periods) == 12
        assert any(period.wait_p95 for period in periods)
    assert sum(period.failures for period in admin.history.minutes("work")) == 3
    assert admin.overview().tenants_named(["a"])[0].share > 0


@given(st.lists(st.floats(1e-4, 1e5), min_size=1))
def test_a_percentile_is_right_to_within_a_tenth(times):
    period = history.period(None, history.bands("r", times))
    assert period.p50 == pytest.approx(sorted(times)[(len(times) - 1) // 2], rel=0.1)


async def test_secrets_are_masked_by_name_also_without_the_code(app, admin, store, work):
    await drain(app, store)
    work.using(custom={"user": {"Api-Key": "k"}}).enqueue(
        [{"token": "t", "author": "ada"}], None, "hunter2"
    )
    work.enqueue(1, password="hunter2")
    first, second = (job.masked(admin.job_names()) for job in admin.jobs("waiting"))
    assert (first.args, first.custom) == (
        [[{"token": MASK, "author": "ada"}], None, MASK],
        {"user": {"Api-Key": MASK}},
    )
    assert second.summary() == f"1, password='{MASK}'"


def test_schedules_of_every_app_and_batches_are_listed(make_app, admin):
    for name in ("one", "two"):
        app = make_app(name)
        for number in range(3):
            app.admin.cron.add(f"s{number}", "@yearly", app.remote("Job").bind())
    first = admin.schedules(count=4)
    listed = [
        (row.app, row.name) for page in (first, admin.schedules(first.cursor, 4)) for row in page
    ]
    assert (listed, first.total) == ([(a, f"s{n}") for a in ("one", "two") for n in range(3)], 6)
    with app.batch(description="May") as batch:
        assert [(row.id, row.status.description) for row in admin.batches()] == [(batch.id, "May")]


# Export and import


@pytest.mark.parametrize("place", PLACES)
async def test_exported_jobs_import_as_new_ones(app, admin, store, work, place):
    refs = await fill(app, store, work, place)
    lines = b"".join(admin.export_jobs(admin.jobs(place)))
    store.redis.flushall()
    assert admin.import_jobs(io.BytesIO(lines)) == 6
    found = admin.jobs("scheduled" if place in ("scheduled", "retrying") else "waiting")
    expected = {(ref.jid, "ab"[n % 2], n, 1, None) for n, ref in enumerate(refs)}
    assert {(j.jid, j.tenant, j.args[0], j.attempt, j.error_class) for j in found} == expected


def test_an_expiry_is_imported_unless_it_has_passed(admin, store):
    job = {"class": "J", "args": [], "queue": "q"}
    lines = (json.dumps(job | {"fairkiq": {"expires_at": moment}}) for moment in (1, 4e9))
    admin.import_jobs(io.BytesIO("\n".join(lines).encode()))
    assert [job.get("fairkiq") for job in store.take("queue:q")] == [None, {"expires_at": 4e9}]


async def test_a_file_as_people_save_it_reads_the_same(app, store, ran):
    @app.job
    def bill(amount: Decimal, big, *, note=""):
        ran.append((amount, big, fairkiq.current_job().priority))

    line = json.dumps(
        {"class": "bill", "args": ["1.50", 2**70], "fairkiq": {"priority": 4, "ties": "x"}}
    )
    text = codecs.BOM_UTF8 + f"{line}\r\n\r\n  \t\r\n {line} ".encode()
    assert app.admin.import_jobs(io.BytesIO(text)) == 2
    await drain(app, store)
    assert ran == [(Decimal("1.50"), 2**70, 4)] * 2


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"class": "bill", "args": [1', "is not a job: .*truncated"),
        (b'[{"class": "bill"}]', "is not a job: Expected `object`"),
        (b'{"class": "bill"}', "is not a job: .*`args`"),
        (b'{"class": "bill", "args": ["x"]}', "is not a job: Argument 'amount'"),
        (b'{"class": "Other", "args": []}', "is not a job: it names no queue"),
        (b'{"class": "Other", "args": [], "queue": "a b"}', "is not a job: queue must be"),
        (b'{"class": "bill", "args": [1], "at": "noon"}', "is not a job: at must be"),
        (b'{"class": "bill", "args": [1], "tenant_id": 1.5}', "is not a job: tenant_id must be"),
        ('{"class": "é"}'.encode("cp1252"), "is not UTF-8"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_enqueued(app, store, line, problem):
    @app.job
    def bill(amount: int): ...

    good = b'{"class": "bill", "args": [1]}\n'
    with pytest.raises(ArgumentError, match=f"Line 1,502 {problem}"):
        app.admin.import_jobs(io.BytesIO(good * 1500 + b"\n" + line))
    assert store.redis.keys("queue:*") == []


# The doctor


def test_the_doctor_finds_what_loses_or_strands_jobs(make_app, make_server):
    server = make_server("--maxmemory-policy", "allkeys-lru")
    app = make_app(url=server.url)
    app.job(name="known")(lambda: None).enqueue()
    app.remote("Renamed", queue="known").enqueue()
    found = {finding.check: (finding.verdict, finding.message) for finding in app.admin.doctor()}
    assert {check: verdict for check, (verdict, _) in found.items()} == {
        "store": "ok",
        "eviction": "problem",
        "persistence": "warning",
        "queues": "problem",
        "jobs": "warning",
    }
    assert "known (2)" in found["queues"][1] and "for Renamed." in found["jobs"][1]
    server.stop()
    assert [(finding.check, finding.verdict) for finding in app.admin.doctor()] == [
        ("store", "problem")
    ]
    server = make_server("--appendonly", "yes")
    assert {finding.verdict for finding in make_app(url=server.url).admin.doctor()} == {"ok"}


def test_the_doctor_finds_a_store_that_takes_no_job(make_app, make_server):
    server = make_server()
    replica = make_server("--replicaof", "127.0.0.1", str(make_server().port))
    for url, cause in (
        (replica.url, "read only"),
        (make_server("--maxmemory", "1").url, "memory"),
        (f"{server.url}?replicas=1&socket_timeout=0.5", "0 of 1"),
    ):
        [finding] = make_app(url=url).admin.doctor()
        assert (finding.verdict, cause in finding.message) == ("problem", True)


async def test_the_doctor_finds_a_job_that_a_deploy_has_renamed(make_app, store):
    old, new, tool = make_app(), make_app(), make_app()
    old.job(name="remind")(lambda: None).using(delay=600).enqueue()
    new.job(name="send_reminder")(lambda: None)
    for app, verdict in ((old, "ok"), (new, "warning")):
        async with app.worker():
            await until(lambda: "remind" in tool.admin.job_names())
            assert tool.admin.doctor()[-1].verdict == verdict
    assert "for remind." in new.admin.doctor()[-1].message


async def test_a_secret_stays_masked_when_another_job_takes_its_name(make_app, store):
    first, second, tool = make_app("first"), make_app("second"), make_app()
    first.job(name="mail")(lambda to, reset_token: None).using(delay=600).enqueue("ada", "x")
    second.job(name="mail")(lambda to, subject, body: None)
    for count, app in enumerate((first, second), 1):
        async with app.worker():
            await until(lambda: store.redis.hlen("fairkiq:parameters") == count)  # noqa: B023
    for admin in (second.admin, tool.admin):
        assert admin.jobs("scheduled").first().masked(admin.job_names()).args == ["ada", MASK]


def test_a_bulk_change_leaves_the_jobs_that_come_meanwhile(app, admin, work):
    later = work.using(delay=3600)
    app.enqueue_many(later.bind(n) for n in range(400))
    assert admin.jobs("scheduled").run_now(lambda count: later.enqueue(-1)) == 400
    assert numbers(admin.jobs("waiting")) == list(range(400))


def test_a_bulk_change_misses_none_when_others_remove_jobs_of_the_same_time(admin, store):
    jobs = [{"class": "J", "args": [n], "tenant_id": "ab"[n % 2]} for n in range(1000)]
    store.redis.zadd("schedule", dict.fromkeys(map(json.dumps, jobs), 4e9))
    other = admin.jobs("scheduled", tenant="a")
    assert admin.jobs("scheduled", tenant="b").delete(lambda count: other.delete()) == 500


def test_a_jid_selects_each_copy(admin, store):
    for n in range(1200):
        store.push("J", n, jid="twin" if n in (0, 1199) else str(n))
    assert admin.jobs("waiting", jid="twin").delete() == 2


def test_secrets_are_masked_by_any_spelling_and_in_any_position(app, admin, store):
    @app.job
    def revoke(user, *tokens, **more): ...

    headers = [["Authorization", "x"], ["Accept", "json"]]
    revoke.enqueue("ada", "x", "x", adminPass="x", headers=headers, passenger="bo")
    store.push("Ruby", 1, "x", encrypt=True, cattr=[[1, 2]])
    ours, rubys = (job.masked(app.admin.job_names()) for job in admin.jobs("waiting"))
    assert (ours.args, rubys.args) == (["ada", MASK, MASK], [1, MASK])
    assert ours.kwargs == {
        "adminPass": MASK,
        "headers": [["Authorization", MASK], ["Accept", "json"]],
        "passenger": "bo",
    }


async def test_a_secret_is_masked_wherever_it_recurs(app, admin, store):
    @app.job(retry=0)
    def call(url, password, headers=None, max_tokens=0, tokenizer=""):
        raise ValueError(f"{url} {password!r} {headers} and alone: S1, S2, {quote(password)}")

    url = "https://bob:S1@example.test/?page=2&access_token=S2"
    headers = {"X-Forwarded": "Bearer S4.x"}
    call.enqueue(url, password="S3 'q\\", headers=headers, max_tokens=500, tokenizer="gpt2")
    await drain(app, store)
    [dead] = store.take("dead")
    store.redis.zadd("dead", {json.dumps(dead | {"error_backtrace": ["in login(S1)"]}): 1})
    shown = admin.jobs("dead").first().masked(app.admin.job_names())
    assert shown.args == [f"https://bob:{MASK}@example.test/?page=2&access_token={MASK}"]
    assert (shown.kwargs["max_tokens"], shown.kwargs["tokenizer"]) == (500, "gpt2")
    assert shown.backtrace() == [f"in login({MASK})"]
    assert "example.test" in shown.error_message
    assert not re.search(r"S\d", f"{shown.summary(500)} {shown.error_message}")
    assert not re.search(
        r"S\d", CliRunner().invoke(main, ["jobs", "show", shown.jid, "-u", store.url]).output
    )


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("redis://:p@ss@host:1/0", "redis://:#@host:1/0"),
        ("https://ghp_1@example.test/a", "https://#@example.test/a"),
        ("host=db password='a b' user=bo", "host=db password='#' user=bo"),
        ('{"api_key": "k1", "n": 1}', '{"api_key": "#", "n": 1}'),
        ("/get?key=k&X-Amz-Signature=s&max_tokens=5", "/get?key=#&X-Amz-Signature=#&max_tokens=5"),
        ("Authorization: Basic Ym86cHc=", "Authorization: Basic #"),
        ("ssh://git@host:22/a?x=b@c", "ssh://git@host:22/a?x=b@c"),
        ("Invalid token: expired, key=7", "Invalid token: expired, key=7"),
        ("postgres://bo:a/b?c@db/shop", "postgres://bo:#@db/shop"),
        ("http://[::1]:80/a@b http://host:80/a@b", "http://[::1]:80/a@b http://host:80/a@b"),
        ("X-Api-Key: k1 and password: p1", "X-Api-Key: # and password: #"),
        ("Cookie: a=1; b=2\nAccept: text", "Cookie: #\nAccept: text"),
        ("password = 'p 1', secret=b'p2'", "password = '#', secret=b'#'"),
        ("/login?user[password]=p1&token=a,b&n=1", "/login?user[password]=#&token=#&n=1"),
        ('body "{\\"token\\": \\"t1\\", \\"n\\": 1}"', 'body "{\\"token\\": \\"#\\", \\"n\\": 1}"'),
    ],
)
def test_what_is_a_secret_in_a_text(admin, store, text, shown):
    store.push("Job", text)
    assert admin.jobs("waiting").first().masked({}).args == [shown.replace("#", MASK)]


@pytest.mark.parametrize(
    ("argument", "error", "shown"),
    [
        ({"token": "sk-live-0123456789abcdef"}, "got 'sk-live-01...89abcdef'", "got '#...#'"),
        (["psql", "--password", "hunter2", "shop"], "hunter2 is not for shop", "# is not for shop"),
        ({"tokens": list(range(1000, 1600))}, "1007 is no word", "1007 is no word"),
        ({"session_id": 17}, "line 17", "line 17"),
    ],
)
def test_what_is_a_secret_in_an_error(admin, store, argument, error, shown):
    store.push("Job", argument, error_message=error, error_class="E")
    assert admin.jobs("waiting").first().masked({}).error_message == shown.replace("#", MASK)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kwargs": {"dry_run": True}}, "'kwargs' would have no effect. Put keyword"),
        ({"kwargs": {}, "created_at": 1}, "'kwargs'"),
        ({"kwarg": {}}, "'kwarg'.*Put keyword"),
        ({"dry_run": True}, "'dry_run'.*Put keyword"),
        ({"delay": 60, "created_at": "today"}, "'delay'"),
        ({"scheduled_at": 4e9}, "'scheduled_at'.*\"at\""),
        ({"delay": 60}, "'delay'.*\"at\""),
        ({"priority": 5}, "'priority'"),
        ({"tenant": "acme"}, "tenant_id"),
        ({"Retry": False}, "Did you mean 'retry'"),
        ({"retry": "3"}, "retry must be"),
        ({"fairkiq": {"priorty": 5}}, "Did you mean 'priority'"),
        ({"at": "2040-01-01 09:00"}, "with its offset"),
    ],
)
def test_an_import_refuses_a_field_that_it_would_ignore(app, fields, message):
    app.job(name="mail")(lambda to, dry_run=False: None)
    line = json.dumps({"class": "mail", "args": [7], "queue": "mail"} | fields).encode()
    with pytest.raises(fairkiq.ArgumentError, match=f"Line 1 .*{message}"):
        app.admin.import_jobs(io.BytesIO(line))


def test_an_import_takes_a_time_as_text(admin, store):
    line = b'{"class": "mail", "args": [], "queue": "mail", "at": "2040-01-01T09:00:00Z", "x": 1}'
    admin.import_jobs(io.BytesIO(line))
    assert admin.jobs("scheduled").first().at.isoformat() == "2040-01-01T09:00:00+00:00"
    [stored] = store.take("schedule")
    assert (stored["x"], "retry" in stored) == (1, False)
