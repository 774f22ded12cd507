import asyncio
import random
import threading
from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from support.waiting import until, wait_for

import fairkiq
from fairkiq import ArgumentError, ConfigError
from fairkiq.features.cron import service as scheduler
from fairkiq.features.cron.timing import Timing, checked_timing

HOUR = 3600


@pytest.fixture(autouse=True)
def forget_schedules(store):
    yield
    store.forget("fairkiq:apps", "fairkiq:cron:*", "fairkiq:ticks:*", "fairkiq:declared:*")
    store.forget("fairkiq:owners:*", "fairkiq:owned:*")


def reporter(app, ran):
    @app.job(name="report", queue="reports")
    def report(label="", tenant_id=None):
        ran.append((label, fairkiq.current_tenant(), fairkiq.current_job().tick))

    return report


def rewind(store, name, seconds, app=""):
    """As if its next tick had been this much earlier, with no worker there."""
    store.forget("fairkiq:fired:*")
    store.redis.zincrby(f"fairkiq:ticks:{app}", -seconds, name)


def yearly():
    """An expression whose tick is half a year away, so that no test meets one."""
    return f"0 0 1 {(datetime.now().month + 5) % 12 + 1} *"


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "Australia/Lord_Howe"])
@pytest.mark.parametrize("time", [(1, 30), (2, 15), (2, 30), (12, 0)], ids=str)
def test_a_daily_job_runs_once_on_each_local_day(zone, time):
    daily = checked_timing(f"{time[1]} {time[0]} * * *", zone, "latest")
    start = datetime(2027, 1, 1, tzinfo=ZoneInfo(zone)).timestamp()
    due, moments = daily.next_after(start), []
    while len(moments) < 365:
        ticks, due = daily.plan(due, now=due + 0.01, watched_since=0)
        moments += map(daily.moment, ticks)
    assert [moment.date() for moment in moments] == [
        moments[0].date() + timedelta(n) for n in range(365)
    ]
    moved = [moment for moment in moments if (moment.hour, moment.minute) != time]
    for moment in moved:  # a time that was skipped runs right after the gap
        assert daily.moment(moment.timestamp() - 1).utcoffset() < moment.utcoffset()
    assert len(moved) <= 1


def test_the_hour_that_a_clock_repeats():
    zone = ZoneInfo("America/New_York")
    second_pass = datetime(2027, 11, 7, 1, 15, fold=1, tzinfo=zone).timestamp()
    daily, quarterly = (
        checked_timing(text, zone, "all") for text in ("30 1 * * *", "*/15 * * * *")
    )
    assert daily.moment(daily.next_after(second_pass)).day == 8
    ticks, _ = quarterly.plan(second_pass - 2 * HOUR, second_pass + HOUR, 0)
    assert [tick - ticks[0] for tick in ticks] == list(range(0, 3 * HOUR + 1, 900))


@pytest.mark.parametrize(
    ("catch_up", "late", "watched", "hours"),
    [
        ("latest", 1800, False, [3]),
        ("all", 1800, False, [1, 2, 3]),
        ("skip", 1800, False, []),
        ("skip", 30, False, [3]),
        ("latest", 30, True, [2, 3]),
    ],
)
def test_which_missed_ticks_get_a_job(catch_up, late, watched, hours):
    now = 3 * HOUR + late
    ticks, next_tick = Timing("0 * * * *", "UTC", catch_up).plan(HOUR, now, 0 if watched else now)
    assert ([tick / HOUR for tick in ticks], next_tick) == (hours, 4 * HOUR)


def test_a_long_gap_is_bounded():
    year = 365 * 24 * HOUR
    assert Timing("* * * * * *").plan(1, year + 0.5, year + 0.5) == ([year], year + 1)
    ticks, next_tick = Timing("* * * * * *", "UTC", "all").plan(1, year, year)
    assert (len(ticks), next_tick) == (501, 502)


@pytest.mark.parametrize(("catch_up", "count"), [("latest", 1), ("all", 3), ("skip", 0)])
async def test_after_a_stop_across_three_ticks_the_policy_applies(app, store, catch_up, count):
    ran, zone = [], "Asia/Kolkata"
    minute = (datetime.now(ZoneInfo(zone)).minute + 30) % 60
    app.cron(f"{minute} * * * *", reporter(app, ran).bind(), tz=zone, catch_up=catch_up, name="it")
    async with app.worker():
        [listed] = await until(app.admin.cron.list)
    rewind(store, "it", 3 * HOUR)
    async with app.worker(concurrency=1):
        await until(lambda: app.admin.cron.list() == [listed] and not store.pending())
    assert [tick for _, _, tick in ran] == [
        listed.next_tick - timedelta(hours=n) for n in range(count, 0, -1)
    ]
    assert all(tick.utcoffset() == timedelta(hours=5.5) for _, _, tick in ran)


def test_each_tick_comes_once_while_workers_are_killed(fleet, store):
    workers = [fleet.worker("-c", "1", lease=1, TEST_CRON="* * * * * *") for _ in range(3)]
    [name] = wait_for(lambda: store.redis.hkeys("fairkiq:cron:"))
    rng = random.Random(5)
    for count in (1, 2, 3):
        fleet.noted("tick", count)
        rng.choice(rng.choice(workers).children() or workers[0].children()).kill()
    fleet.noted("tick", 5)
    for worker in workers:
        worker.stop()
    due = store.redis.zscore("fairkiq:ticks:", name)
    ticks = [note["tick"] for note in fleet.notes("tick")]
    ticks += [
        datetime.fromisoformat(job["fairkiq"]["tick"]).timestamp() for job in store.take_waiting()
    ]
    assert set(ticks) == set(range(int(min(ticks)), int(due)))


async def test_racing_workers_enqueue_each_tick_once(make_app, store, monkeypatch):
    """None waits for its turn, and each is stopped at random moments."""
    monkeypatch.setattr("fairkiq.features.cron.timing.MAX_TICKS", 0)
    monkeypatch.setattr(scheduler, "POLL", 0.001)
    ran, rng = [], random.Random(3)
    apps = [make_app() for _ in range(5)]
    for app in apps:
        app.cron(yearly(), reporter(app, ran).bind(), catch_up="all", name="it")

        @app.client_middleware.add
        def give_up_the_turn(job):
            store.forget("fairkiq:firing:*")
            yield

    async with apps[0].worker():
        [listed] = await until(apps[0].admin.cron.list)
    first = listed.next_tick.replace(year=listed.next_tick.year - 50)
    store.redis.zadd("fairkiq:ticks:", {"it": first.timestamp()})

    async def come_and_go(app):
        while app.admin.cron.list() != [listed] or store.pending():
            async with app.worker():
                await asyncio.sleep(rng.random() / 20)

    await asyncio.gather(*map(come_and_go, apps))
    assert Counter(tick.year for _, _, tick in ran) == Counter(range(first.year, first.year + 50))


async def test_schedules_are_added_and_removed_at_run_time(make_app, store):
    ran, web, worker = [], make_app("shop"), make_app("shop")
    report, stranger = reporter(web, []), make_app("other")
    reporter(worker, ran), reporter(stranger, ran)

    @worker.client_middleware.add
    def relabel(job):
        job.args[0] += f" of {job.tick.year}"
        yield

    for tenant, zone in {"acme": "Asia/Tokyo", "globex": "America/Lima"}.items():
        with fairkiq.tenant(tenant):
            web.admin.cron.add(f"{tenant} | yearly", yearly(), report.bind("sales"), tz=zone)
    acme, globex = web.admin.cron.list()
    assert (acme.tenant, acme.job, acme.args, acme.declared) == ("acme", "report", ["sales"], False)
    assert globex.next_tick - acme.next_tick == timedelta(hours=14)
    assert (web.admin.cron.list(skip=1), stranger.admin.cron.list()) == ([globex], [])

    for schedule in (acme, globex):
        last = schedule.next_tick.replace(year=schedule.next_tick.year - 1)
        store.redis.zadd("fairkiq:ticks:shop", {schedule.name: last.timestamp()})
    web.admin.cron.add(acme.name, yearly(), report.using(tenant="acme").bind("costs"), tz=acme.tz)
    assert [web.admin.cron.remove(globex.name) for _ in range(2)] == [True, False]
    async with worker.worker():
        await until(lambda: ran)
    year = acme.next_tick.year - 1
    assert ran == [(f"costs of {year}", "acme", acme.next_tick.replace(year=year))]


async def test_a_rolling_deploy_drops_none_and_a_removed_schedule_stops(
    make_app, store, monkeypatch
):
    ran, old, new = [], make_app(), make_app()
    old_report, new_report = reporter(old, ran), reporter(new, ran)
    old.cron(yearly(), old_report.bind("kept"))
    old.cron(yearly(), old_report.bind("removed"), name="removed")
    new.cron(yearly(), new_report.bind("changed"))

    def make_all_due():
        for schedule in old.admin.cron.list():
            rewind(store, schedule.name, 365 * 24 * HOUR)

    async with new.worker():
        async with old.worker():
            await until(lambda: len(old.admin.cron.list()) == 2)
            with pytest.raises(ConfigError, match="declared in code"):
                old.admin.cron.remove("removed")
            make_all_due()
            await until(lambda: len(ran) == 2)
        assert [label for label, _, _ in ran].count("removed") == 1
        make_all_due()
        await until(lambda: len(ran) == 3)

    monkeypatch.setattr(scheduler, "FORGET_AFTER", 0.001)
    monkeypatch.setattr(scheduler, "DECLARE_EVERY", 0)
    async with new.worker():
        await until(lambda: len(new.admin.cron.list()) == 1)
    assert [label for label, _, _ in ran[2:]] == ["changed"]


@pytest.mark.parametrize("change", ["a sibling", "a rename"])
async def test_a_deploy_that_changes_a_schedules_name_doubles_no_tick(make_app, change):
    ticks, old, new = [], make_app(), make_app()

    def report(kind):
        ticks.append((kind, fairkiq.current_job().tick))

    names = {"name": "summary", "aliases": ["report"]} if change == "a rename" else {}
    old.cron("* * * * * *", old.job(report).bind("sales"))
    new.cron("* * * * * *", (renewed := new.job(**names)(report)).bind("sales"))
    if change == "a sibling":
        new.cron("* * * * * *", renewed.bind("stock"))
    async with old.worker(), new.worker():
        await until(lambda: len({tick for _, tick in ticks}) >= 3)
        assert len(new.admin.cron.list()) == len(new.declared.schedules) + 1
    assert len(ticks) == len(set(ticks))
    new.admin.jobs("waiting").delete()


async def test_a_policy_that_hangs_for_one_tenant_stops_no_other_schedule(app, store, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAIT", 0.01)
    ran, released = [], threading.Event()
    app.tenant_policy(at="enqueue")(lambda request: request.tenant != "a" or released.wait())
    report = reporter(app, ran)
    for tenant in "ab":
        app.admin.cron.add(tenant, yearly(), report.bind(tenant_id=tenant))
        rewind(store, tenant, 365 * 24 * HOUR)
    async with app.worker():
        await until(lambda: ran)
        released.set()
        await until(lambda: len(ran) == 2)
    assert [tenant for _, tenant, _ in ran] == ["b", "a"]


async def test_a_worker_that_is_stuck_on_a_schedule_leaves_it_to_others(app, store, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAIT", 0.01)
    ran, asked, released = [], threading.Event(), threading.Event()
    app.tenant_policy(at="enqueue")(lambda request: asked.set() or released.wait())
    report = reporter(app, ran)
    app.admin.cron.add("stuck", yearly(), report.bind(tenant_id="a"))
    rewind(store, "stuck", 365 * 24 * HOUR)
    async with app.worker():
        await until(asked.is_set)
        store.forget("fairkiq:firing:*")
        app.admin.cron.add("later", yearly(), report.bind())
        rewind(store, "later", 365 * 24 * HOUR)
        await until(lambda: ran)
        is_taken = store.has("fairkiq:firing:*")
        released.set()
        await until(lambda: len(ran) == 2)
    assert not is_taken


@pytest.mark.parametrize("change", ["a sibling", "a rename"])
async def test_a_schedule_that_a_deploy_renames_keeps_its_overdue_tick(make_app, store, change):
    kinds, old, new = [], make_app(), make_app()

    def report(kind):
        kinds.append(kind)

    old.cron(yearly(), old.job(report).bind("sales"))
    async with old.worker():
        [schedule] = await until(old.admin.cron.list)
    rewind(store, schedule.name, 365 * 24 * HOUR)
    names = {"name": "summary", "aliases": ["report"]} if change == "a rename" else {}
    renewed = new.job(**names)(report)
    for kind in ["sales", "stock"] if change == "a sibling" else ["sales"]:
        new.cron(yearly(), renewed.bind(kind))
    async with new.worker():
        await until(lambda: kinds)
    assert (kinds, store.waiting()) == (["sales"], 0)


async def test_removed_schedules_starve_none_and_are_forgotten_across_processes(app, store):
    ran, long_ago = [], store.now() - 2 * scheduler.FORGET_AFTER
    removed = {f"removed {number}": long_ago for number in range(1100)}
    store.redis.hset("fairkiq:cron:", mapping=removed)
    store.redis.zadd("fairkiq:declared:", removed)
    store.redis.zadd("fairkiq:ticks:", removed)
    app.cron("* * * * * *", reporter(app, ran).bind())
    async with app.worker():
        await until(lambda: ran)
    assert store.redis.zcard("fairkiq:ticks:") == 1101
    # As if by one short-lived process after another.
    store.redis.hset("fairkiq:steady", "declared ", f"{long_ago} {store.now() + 60}")
    async with app.worker():
        await until(lambda: store.redis.zcard("fairkiq:ticks:") < 1101)
    app.admin.jobs("waiting").delete()


async def test_a_worker_without_the_job_leaves_its_tick_to_others_for_a_while(make_app, store):
    old, new = make_app(), make_app()
    old.job(name="other")(lambda: None)
    new.admin.cron.add("it", yearly(), new.job(name="sync", unique=True)(lambda: None).bind())
    store.redis.zadd("fairkiq:ticks:", {"it": int(store.now())})
    async with old.worker():
        await until(lambda: store.has("fairkiq:firing:*"))
        store.forget("fairkiq:firing:*")
        async with new.worker(queues=["elsewhere"]):
            await until(store.waiting)
        assert (store.locks(), len(store.take_waiting())) == (1, 1)
        rewind(store, "it", 365 * 24 * HOUR)
        await until(lambda: store.take("queue:sync"))


async def test_a_new_timing_keeps_a_tick_that_is_due(app, store):
    ran = []
    report = reporter(app, ran)
    app.admin.cron.add("it", yearly(), report.bind())
    app.admin.cron.add("it", "@hourly", report.bind())
    assert app.admin.cron.list()[0].next_tick.timestamp() <= store.now() + HOUR
    rewind(store, "it", HOUR)
    app.admin.cron.add("it", yearly(), report.bind())
    async with app.worker():
        await until(
            lambda: ran and app.admin.cron.list()[0].next_tick.timestamp() > store.now() + 48 * HOUR
        )
    assert len(ran) == 1


async def test_a_denied_tick_is_passed_over_and_a_failing_one_waits(app, store, caplog):
    ran, answers = [], {"denied": False}
    app.tenant_policy(at="enqueue")(lambda request: answers[request.tenant])
    report = reporter(app, ran)
    for tenant in ("denied", "failing"):
        app.admin.cron.add(tenant, yearly(), report.bind(tenant_id=tenant))
        rewind(store, tenant, 365 * 24 * HOUR)
    async with app.worker():
        await until(lambda: "'failing' cannot enqueue its job" in caplog.text)
        answers["failing"] = True
        store.forget("fairkiq:firing:*")
        await until(lambda: ran)
    assert [tenant for _, tenant, _ in ran] == ["failing"]
    assert all(schedule.next_tick.timestamp() > store.now() for schedule in app.admin.cron.list())


@pytest.mark.parametrize(
    ("expression", "options", "problem"),
    [
        ("0 3 * *", {}, "wrong number of fields"),
        ("0 25 * * *", {}, "bad hour"),
        ("0 0 30 2 *", {}, "bad day"),
        ("0 3 * * *", {"tz": "Berlin"}, "tz must be a time zone's name"),
        ("0 3 * * *", {"tz": "../etc/passwd"}, "tz must be a time zone's name"),
        ("0 3 * * *", {"catch_up": True}, "catch_up must be 'latest' or"),
        ("0 3 * * *", {"name": "taken"}, "Two schedules are named 'taken'"),
    ],
)
def test_a_wrong_schedule_fails_at_import(app, expression, options, problem):
    report = reporter(app, [])
    app.cron("@daily", report.bind(), name="taken")
    with pytest.raises(ConfigError, match=problem):
        app.cron(expression, report.bind(), **options)
    with pytest.raises(ArgumentError, match="A schedule takes job.bind"):
        app.cron("@daily", report)


def test_schedules_name_themselves_whatever_their_order(make_app):
    def names(*labels):
        report = reporter(app := make_app(), [])
        for label in labels:
            app.cron("0  3 * * *", report.bind(label))
        return {bytes(mine.call.args): name for name, mine in app.declared.schedules.items()}

    assert names("eu") == {b'["eu"]': "report 0 3 * * * UTC"}
    assert names("eu", "us").items() < names("asia", "us", "eu").items()
    with pytest.raises(ConfigError, match="Two schedules"):
        names("eu", "eu")


async def test_the_newest_workers_timing_stands(make_app, monkeypatch):
    monkeypatch.setattr(scheduler, "DECLARE_EVERY", 0)
    monkeypatch.setattr(scheduler, "POLL", 0.001)
    old, new = make_app(), make_app()
    old.cron(yearly(), reporter(old, []).bind(), name="it")
    new.cron(yearly(), reporter(new, []).bind(), name="it", tz="Asia/Tokyo")
    async with old.worker():
        await until(old.admin.cron.list)
        async with new.worker():
            await until(lambda: old.admin.cron.list()[0].tz == "Asia/Tokyo")
        zones = {(await asyncio.to_thread(old.admin.cron.list))[0].tz for _ in range(200)}
    assert zones == {"Asia/Tokyo"}


def test_one_tick_is_the_latest_in_the_hour_that_repeats():
    now = datetime(2027, 10, 31, 2, 10, fold=1, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
    daily = Timing("30 2 * * *", "Europe/Berlin")
    [tick], _ = daily.plan(daily.next_after(now - 100 * HOUR), now, now)
    assert daily.moment(tick).day == 31


def test_a_schedule_may_go_by_any_of_crons_names(app):
    call = app.remote("Report").bind()
    for name, expression in {"@midnight": "0 0 * * *", "@Annually": "0 0 1 1 *"}.items():
        app.admin.cron.add("it", name, call)
        assert [one.expression for one in app.admin.cron.list()] == [expression]
    app.admin.cron.remove("it")
    for text, hint in {
        "@reboot": "startup",
        "@every 5m": "@hourly",
        "TZ=UTC 0 0 * * *": "tz=",
    }.items():
        with pytest.raises(fairkiq.ConfigError, match=hint):
            app.cron(text, call)
