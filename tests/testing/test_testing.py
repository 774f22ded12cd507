import asyncio
import threading
from contextlib import suppress
from contextvars import ContextVar
from decimal import Decimal
from uuid import UUID, uuid4

import pytest

import fairkiq
from fairkiq import App, ArgumentError, ConfigError, Denied, Discard, Retry, Unsupported
from fairkiq.testing import fake, inline, live


@pytest.fixture
def app():
    """It has no store."""
    app = App("shop", jobs=[])
    yield app
    app.close()


@pytest.fixture
def jobs(app):
    with fake(app) as jobs:
        yield jobs


@pytest.fixture
def ran():
    return []


@pytest.fixture
def charge(job, ran):
    @job
    def charge(order: UUID, amount: Decimal = Decimal(1), *, tenant_id: str | None = None):
        ran.append((order, amount, fairkiq.current_tenant()))
        return amount * 2

    return charge


def test_jobs_are_recorded_with_their_types_and_not_run(app, jobs, charge, ran):
    order = uuid4()
    ref = charge.using(priority=5, delay=60, custom={"by": "ada"}).enqueue(order, tenant_id="acme")
    [job] = jobs
    assert (job.jid, job.name, job.queue, job.tenant) == (ref.jid, "charge", "shop-charge", "acme")
    assert (job.args, job.kwargs, job.custom) == ([order], {"tenant_id": "acme"}, {"by": "ada"})
    assert (job.priority, job.delay, ran) == (5, 60, [])


def test_the_real_store_is_back_after_the_block(app, charge):
    with fairkiq.testing.fake(app) as outer:
        with fake(app) as inner:
            charge.enqueue(uuid4())
        thread = threading.Thread(target=charge.enqueue, args=[uuid4()])
        thread.start()
        thread.join()
    assert (len(inner), len(outer)) == (1, 1)
    with pytest.raises(ConfigError, match="No store is configured"):
        charge.enqueue(uuid4())


def test_views_list_run_and_clear_their_own(app, jobs, charge, ran):
    mail = app.job(name="mail")(lambda: None)
    app.enqueue_many(charge.bind(uuid4(), tenant_id=tenant) for tenant in ("7", "b", "7"))
    mail.using(tenant=7).enqueue()
    assert [len(jobs.where(charge)), len(jobs.where("mail")), len(jobs.where(tenant=7))] == [
        3,
        1,
        3,
    ]
    assert jobs.where(queue="shop-mail")[0].name == "mail"
    assert jobs.where(charge).where(tenant=7).drain() == 2
    jobs.where(mail).clear()
    assert ([job.tenant for job in jobs], [run[2] for run in ran]) == (["b"], ["7", "7"])
    with pytest.raises(ConfigError, match="its queue is 'shop-mail'"):
        jobs.where(queue="mail")


def test_run_one_gives_the_result_in_a_workers_order(jobs, charge):
    for amount, options in enumerate([{"delay": 9}, {"delay": 5}, {}, {"priority": 1}, {}]):
        charge.using(**options).enqueue(uuid4(), Decimal(amount))
    assert [jobs.run_one() / 2 for _ in range(5)] == [3, 2, 4, 1, 0]
    with pytest.raises(AssertionError, match="no job to run. Enqueued: nothing"):
        jobs.run_one()


async def test_drain_follows_children_in_sync_and_async_tests(app, jobs, charge, ran):
    @app.job
    def order():
        charge.using(delay=5).enqueue(uuid4())
        app.remote("Ruby").enqueue(1)

    for drain in (jobs.adrain, lambda: asyncio.to_thread(jobs.drain)):
        order.using(tenant="acme").enqueue()
        assert await drain() == 2
    order.using(tenant="acme").enqueue()
    assert jobs.drain() == 2
    assert [run[2] for run in ran] == ["acme"] * 3
    assert [job.name for job in jobs] == ["Ruby"] * 3


async def test_an_async_job_runs_on_the_tests_loop(app, jobs):
    @app.job
    async def where():
        return asyncio.get_running_loop()

    await where.aenqueue()
    assert await jobs.arun_one() is asyncio.get_running_loop()


def test_def_code_runs_on_the_tests_thread(app):
    threads = []

    def note(*args):
        threads.append(threading.current_thread())
        return True

    @app.worker_middleware.add
    async def outermost(job):
        yield

    app.tenant_policy(ttl=0)(note)
    app.on("error")(note)
    child = app.job(name="child")(lambda: note() / 0)
    parent = app.job(name="parent")(lambda: note() and child.enqueue())
    with inline(app), pytest.raises(ZeroDivisionError):
        parent.using(tenant="acme").enqueue()
    assert threads == [threading.current_thread()] * 8


def test_a_job_that_never_ends_is_caught(app):
    @app.job
    def again():
        again.using(delay=60).enqueue()

    with fake(app) as jobs, pytest.raises(AssertionError, match="1,000 generations"):
        again.enqueue()
        jobs.drain()
    with inline(app), pytest.raises(AssertionError, match="25 deep, down to again"):
        again.enqueue()


@pytest.mark.parametrize("error", [ValueError("no"), Retry(5), SystemExit(3)], ids=repr)
def test_an_error_reaches_the_test_and_nothing_is_retried(app, job, error):
    deaths = []
    app.on("death")(lambda job, error: deaths.append(error))

    @job(retry=0)
    def fail(discard):
        raise Discard if discard else error

    with fake(app) as jobs:
        app.enqueue_many([fail.bind(True), fail.bind(False), fail.bind(True)])
        with pytest.raises(type(error)):
            jobs.drain()
        assert len(jobs) == 1
    with inline(app), pytest.raises(type(error)):
        fail.enqueue(False)
    assert deaths == [error, error]


async def test_inline_runs_at_once_from_any_kind_of_code(app, charge, ran):
    order = uuid4()
    with inline(app) as jobs:
        assert charge.using(delay=60).enqueue(order).enqueued
        await charge.aenqueue(order, Decimal("2.50"))
        await app.aenqueue_many([charge.bind(order, tenant_id="acme")])
        app.remote("Ruby").enqueue()
    assert ran == [(order, 1, None), (order, Decimal("2.50"), None), (order, 1, "acme")]
    assert [job.name for job in jobs] == ["Ruby"]


@pytest.mark.parametrize("mode", [fake, inline])
def test_what_production_refuses_is_refused(app, make_app, mode):
    echo = app.job(name="echo")(lambda value: None)
    app.tenant_policy(lambda request: False)
    with mode(app) as jobs:
        with pytest.raises(ArgumentError, match="'value' of echo"):
            echo.enqueue(uuid4())
        with pytest.raises(Denied):
            echo.using(tenant="acme").enqueue(1)
        with pytest.raises(Unsupported, match="live"):
            app.admin.queue(echo.queue).pause()
        assert not jobs

    on_faktory = make_app(url="faktory://127.0.0.1:1")
    with mode(on_faktory), pytest.raises(Unsupported, match="priority"):
        on_faktory.remote("Job").using(priority=1).enqueue()


def test_both_roles_middleware_runs_and_only_sent_context_arrives(app, job):
    sent, local = ContextVar("sent"), ContextVar("local", default=None)
    app.propagate(sent)

    @app.configure_client
    def client():
        @app.client_middleware.add
        def double(job):
            job.args[0] *= 2
            yield

    @app.configure_worker
    def worker():
        @app.worker_middleware.add
        def increment(job):
            job.args[0] += 1
            yield

    @job
    def look(number):
        local.set(found := (number, sent.get(), local.get()))
        return found

    sent.set("yes")
    local.set("no")
    for _ in range(2):
        with fake(app) as jobs:
            look.enqueue(10)
            assert jobs.run_one() == (21, "yes", None)
    assert local.get() == "no"


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_the_policy_holds_a_job_until_an_invalidation(app, jobs, kind, ran):
    suspended = set()

    def allowed(request):
        return request.tenant not in suspended

    async def async_allowed(request):
        return allowed(request)

    policy = app.tenant_policy(allowed if kind == "def" else async_allowed)
    child = app.job(name="child")(lambda: ran.append(1))
    parent = app.job(name="parent")(lambda: child.enqueue())
    await parent.using(tenant="acme").aenqueue()
    suspended.add("acme")
    policy.invalidate("acme")
    assert (await jobs.adrain(), len(jobs), [job.name for job in jobs.held]) == (0, 0, ["parent"])
    suspended.clear()
    policy.invalidate("acme")
    assert (await jobs.adrain(), jobs.held, ran) == (2, [], [1])
    assert (policy.stats().denied, policy.stats().completed) == (1, 2)


def test_no_decision_outlives_its_block(app, charge):
    answers = [True, False]
    app.tenant_policy(lambda request: answers.pop(0))
    with fake(app):
        charge.enqueue(uuid4(), tenant_id="acme")
    with fake(app), pytest.raises(Denied):
        charge.enqueue(uuid4(), tenant_id="acme")


def test_assert_enqueued_matches_a_call_however_it_was_written(jobs, charge):
    order = uuid4()
    jid = charge.using(priority=5, custom={"a": 1, "b": 2}).enqueue(order, tenant_id="acme").jid
    for wanted in (
        charge,
        "charge",
        charge.using(priority=5, tenant="acme", custom={"a": 1}),
        charge.bind(order=order, amount=Decimal(1), tenant_id="acme"),
    ):
        assert jobs.assert_enqueued(wanted, times=1).jid == jid
        with pytest.raises(AssertionError):
            jobs.assert_not_enqueued(wanted)
    for other in (
        charge.using(priority=6),
        charge.using(custom={"c": 1}),
        charge.bind(order),
        charge.bind(uuid4(), tenant_id="acme"),
        charge.using(delay=5).bind(order, tenant_id="acme"),
    ):
        jobs.assert_not_enqueued(other)
        with pytest.raises(AssertionError):
            jobs.assert_enqueued(other)


def test_a_failed_assertion_shows_what_was_enqueued(app, jobs):
    mail = app.job(name="mail")(lambda to, urgent=False: None)
    mail.using(delay=60, tenant="acme").enqueue("ada", urgent=True)
    app.remote("Ruby", retry=3).enqueue("\x1b[2J")
    with pytest.raises(AssertionError) as raised:
        jobs.where(mail).assert_enqueued(mail.using(priority=9).bind("bob"), times=2)
    assert str(raised.value).splitlines() == [
        "Expected mail('bob') with priority=9 to be enqueued 2 times, but found 0. Enqueued:",
        "  mail('ada', urgent=True) with delay=60.0, queue='shop-mail', tenant='acme'",
        "  Ruby('\\x1b[2J') with queue='default', retry=3",
    ]


def flaky(app, ran):
    @app.job(backoff=0)
    async def work():
        ran.append(threading.current_thread())
        if fairkiq.current_job().attempt < 3:
            raise ValueError

    return work


def test_live_has_retries_and_admin(app, ran):
    work = flaky(app, ran)
    with live(app, concurrency=2) as jobs:
        app.admin.tenant("acme").pause()
        work.using(tenant="acme").enqueue()
        work.using(delay=3600).enqueue()
        jobs.drain()
        assert ran == []
        app.admin.tenant("acme").resume()
        jobs.drain()
        assert len(ran) == 3
    assert [(job.attempt, type(error)) for job, error in jobs.errors] == [
        (1, ValueError),
        (2, ValueError),
    ]
    assert app.hooks["error"] == []


async def test_live_can_share_the_tests_loop(app, ran):
    work = flaky(app, ran)
    stuck = app.job(name="stuck")(asyncio.Event().wait)
    async with live(app, timeout=0) as jobs:
        await work.aenqueue()
        await jobs.adrain()
        assert ran == [threading.current_thread()] * 3
        with pytest.raises(RuntimeError, match="adrain"):
            jobs.drain()
        await stuck.aenqueue()
        with pytest.raises(AssertionError, match="still running after 0.05 s"):
            await jobs.adrain(0.05)


def test_live_says_why_it_cannot_start(app):
    with pytest.raises(ConfigError, match="no jobs"), live(app):
        pass


def test_the_plugin_gives_its_fixtures(fleet):
    fleet.write(
        "shop.py",
        "import fairkiq\napp = fairkiq.App()\nran = []\n"
        "@app.job\ndef greet(name):\n    ran.append(name)\n",
    )
    fleet.write(
        "tests/test_shop.py",
        """from shop import greet, ran
def test_fake(fake_jobs):
    greet.enqueue("fake")
    fake_jobs.assert_enqueued(greet.bind("fake"))
def test_inline(inline_jobs):
    greet.enqueue("inline")
def test_live(live_jobs):
    greet.enqueue("live")
    live_jobs.drain()
    assert ran == ["inline", "live"]
""",
    )
    fleet.write("pytest.ini", "[pytest]")
    unnamed = fleet.python("-m", "pytest")
    assert unnamed.wait() == 1
    assert "Name the app" in unnamed.log
    fleet.write("pytest.ini", "[pytest]\nfairkiq_app = shop:app")
    named = fleet.python("-m", "pytest")
    assert (named.wait(), "3 passed" in named.log) == (0, True), named.log


def test_delayed_jobs_run_in_the_order_of_their_times(app, jobs, ran):
    note = app.job(name="note")(lambda label: ran.append(label))
    app.job(name="charge")(lambda: note.using(delay=60).enqueue("paid")).using(delay=10).enqueue()
    note.using(delay=86_400).enqueue("cancel if unpaid")
    note.using(delay=65).enqueue("remind")
    jobs.drain()
    assert ran == ["remind", "paid", "cancel if unpaid"]


def test_no_assertion_passes_for_want_of_looking(app, charge):
    app.tenant_policy(at="run")(lambda request: False)
    with inline(app) as jobs:
        charge.enqueue(uuid4())
        charge.enqueue(uuid4(), tenant_id="held")
        jobs.assert_enqueued(charge, times=2)
        with pytest.raises(ConfigError, match="no job named 'chrage'. Did you mean 'charge'"):
            jobs.assert_not_enqueued("chrage")
        with pytest.warns(match="No job has the queue 'typo'"):
            charge.using(queue="typo").enqueue(uuid4())


def test_inline_errors_pass_by_client_middleware_and_stop_no_other_job(app, ran):
    @app.client_middleware.add
    def forgiving(job):
        with suppress(ZeroDivisionError):
            yield

    divide = app.job(name="divide")(lambda number: ran.append(1 / number))
    with inline(app), pytest.raises(ZeroDivisionError):
        app.enqueue_many([divide.bind(0), divide.bind(1)])
    assert ran == [1]


def test_a_blocks_async_jobs_share_one_loop(app, jobs):
    @app.job
    async def where():
        return asyncio.get_running_loop()

    app.enqueue_many([where.bind()] * 2)
    assert (len(jobs[:1]), jobs.run_one()) == (1, jobs.run_one())


def test_a_job_that_outlives_its_block_reaches_no_store(app, ran):
    started, gate, ended = (threading.Event() for _ in range(3))

    @app.job
    def straggle():
        started.set()
        gate.wait()
        with pytest.raises(ConfigError, match="has outlived its test") as raised:
            straggle.enqueue()
        ran.append(raised)
        ended.set()

    with live(app, timeout=0):
        straggle.enqueue()
        assert started.wait(30)
    with fake(app) as jobs:
        gate.set()
        assert (ended.wait(30), len(jobs), len(ran)) == (True, 0, 1)


def test_live_waits_for_released_jobs_and_for_sidekiq_lists(app, ran):
    allowed = []
    policy = app.tenant_policy(at="run")(lambda request: bool(allowed))
    work = app.job(name="work")(lambda: ran.append(1))
    with live(app) as jobs:
        work.using(tenant="acme").enqueue()
        jobs.drain()
        allowed.append(True)
        policy.invalidate("acme")
        jobs.drain()
        assert ran == [1]
        app.remote("work", queue=work.queue).enqueue()
        jobs.drain()
        assert ran == [1, 1]


def test_locks_and_records_work_with_no_store(app, jobs):
    @app.job(unique=True, track=60)
    def total(number) -> Decimal:
        fairkiq.progress(1, 2)
        fairkiq.checkpoint(number)
        return Decimal(fairkiq.cursor())

    first, again, doomed = total.enqueue(1), total.enqueue(1), total.enqueue(2)
    assert (again.jid, again.reason, doomed.cancel()) == (first.jid, "duplicate", True)
    with pytest.raises(AssertionError, match="Run it before you wait"):
        first.result()
    assert (jobs.drain(), first.result(), first.status().progress.total) == (1, Decimal(1), 2)
    assert total.enqueue(1).enqueued

    index = app.job(name="index", debounce=5)(lambda: None)
    last = [index.enqueue() for _ in range(3)][-1]
    assert [job.jid for job in jobs.where(index)] == [last.jid]


@pytest.mark.parametrize("feature", ["timeout on a def job", "cron", "namespace"])
def test_an_app_that_faktory_refuses_is_refused(make_app, feature):
    app = make_app(url="faktory://127.0.0.1:1", namespace="a" if feature == "namespace" else None)
    work = app.job(name="work", timeout=1 if "timeout" in feature else None)(lambda: None)
    if feature == "cron":
        app.cron("@daily", work.bind())
    with inline(app), pytest.raises(Unsupported, match=feature):
        work.enqueue()


def test_an_urgent_child_goes_before_older_jobs(app, jobs, ran):
    @app.job
    def work(name):
        ran.append(name)
        if name == "a":
            work.using(priority=90).enqueue("urgent")

    app.enqueue_many(map(work.bind, "abc"))
    assert (jobs.drain(), ran) == (4, ["a", "urgent", "b", "c"])


def test_an_expiry_must_match_and_clearing_leaves_no_callback(app, jobs):
    work = app.job(name="work")(lambda number: None)
    with app.batch(on_complete=work.bind(0), on_death=work.bind(0)):
        work.enqueue(1)
        work.using(delay=600, expires=60).enqueue(2)
    assert jobs.assert_enqueued(work.using(expires=60), times=1).args == [2]
    jobs.assert_not_enqueued(work.using(expires=3600))
    jobs.clear()
    assert not jobs


def test_another_process_joins_live_in_the_apps_namespace(make_app, ran):
    app = make_app(namespace="shop")
    app.job(name="work")(lambda: ran.append(1))
    with live(app) as jobs:
        (other := make_app(url=jobs.url, namespace="shop")).remote("work", queue="work").enqueue()
        other.close()
        jobs.drain()
    assert ran == [1]
