"""SQLAlchemy, Flask and resources, and the examples for FastAPI and Ruby."""

import asyncio
import base64
import http.client
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context

import fastapi
import flask
import pytest
from sqlalchemy import create_engine, event, select, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from support.fleet import TESTS
from support.server import free_port
from support.waiting import drain, until, wait_for

import fairkiq
from fairkiq import ConfigError, StoreUnavailable
from fairkiq.contrib.fastapi import JobContext
from fairkiq.contrib.flask import background_worker, init_app, mount, request_id
from fairkiq.contrib.sqlalchemy import on_commit
from fairkiq.web import Dashboard


@pytest.fixture
def session():
    engine = create_engine("sqlite://")
    with Session(engine) as session:
        yield session
    engine.dispose()


@pytest.fixture
def once(app):
    return app.job(name="once", unique=True)(lambda number: None)


def stored(store):
    return [job["args"][0] for job in store.take_waiting() + store.take("schedule")]


def test_jobs_follow_a_sessions_commits_and_savepoints(app, store, session, once):
    with on_commit(session):
        once.enqueue(1)
        with session.begin_nested():
            app.enqueue_many([once.bind(2)])
            with suppress(KeyError), session.begin_nested():
                once.enqueue("rolled back")
                raise KeyError
        with suppress(KeyError), session.begin_nested():
            with session.begin_nested():
                once.enqueue("released, and then rolled back")
            raise KeyError
        once.using(delay=60).enqueue(3)
    assert (stored(store), store.locks()) == ([], 0)
    session.commit()
    assert stored(store) == [1, 2, 3]

    for end in (session.rollback, session.close):
        with on_commit(session):
            once.enqueue(4)
        end()
        session.commit()
    assert (stored(store), store.locks()) == ([], 3)


def test_after_a_commit_jobs_go_at_once_until_the_next_write(store, session, once, caplog):
    event.listen(session, "after_commit", lambda _: once.enqueue("listener"), once=True)
    with on_commit(session):
        session.commit()
        session.execute(select(1))  # as reading an expired attribute does
        with on_commit(session):
            session.execute(text(" select 1"))
        assert [once.enqueue(1).reason for _ in range(2)] == [None, "duplicate"]
        assert stored(store) == ["listener", 1]
        session.connection().execute(text("CREATE TABLE orders (id)"))
        once.enqueue("never committed")
        outliving = copy_context()
    session.close()
    outliving.run(once.enqueue, 2)
    assert (stored(store), "closed with no commit" in caplog.text) == ([2], True)


def test_after_a_rollback_too_but_not_once_rows_are_locked(store, session, once):
    with on_commit(session):
        session.execute(select(1))
        session.rollback()
        once.enqueue("it has failed")
        assert stored(store) == ["it has failed"]
        session.execute(text("SELECT 1 -- FOR UPDATE, which SQLite lacks"))
        once.enqueue("it is paid")
        session.rollback()
    assert stored(store) == []


def test_a_job_waits_for_each_session_and_a_batch_for_its_members(app, store, session, once):
    with Session(session.bind) as other, on_commit(session), on_commit(other):
        once.enqueue("rolled back")
        other.commit()
        session.rollback()
    with app.batch(on_success=once.bind("too soon")) as late, on_commit(session):
        once.enqueue(1)
    session.commit()
    with on_commit(session), app.batch() as early:
        once.enqueue(2)
        session.commit()
    assert stored(store) == [1, 2]
    assert [(one.status().closed, one.status().total) for one in (late, early)] == [(True, 1)] * 2
    store.forget("fairkiq:batch*")


def test_a_rollback_leaves_no_batch_open_and_no_later_member_out(app, store, session, once):
    with app.batch(on_success=once.bind("undeserved")) as outlasted, on_commit(session):
        once.enqueue("rolled back")
    session.rollback()
    with on_commit(session), app.batch() as reopened:
        session.rollback()
        once.enqueue(1)
        session.commit()
    assert stored(store) == [1]
    facts = [(s.closed, s.aborted, s.total) for s in (outlasted.status(), reopened.status())]
    assert facts == [(True, True, 0), (True, False, 1)]
    store.forget("fairkiq:batch*")


async def test_a_cancel_after_the_commit_stops_no_push(store, once):
    engine = create_async_engine("sqlite+aiosqlite://")
    async with AsyncSession(engine) as session:
        with on_commit(session):
            for number in range(50):
                await once.aenqueue(number)
        event.listen(session.sync_session, "after_commit", lambda _: committing.cancel())
        await asyncio.wait([committing := asyncio.create_task(session.commit())])
        await until(lambda: store.waiting() == 50)
    await engine.dispose()
    assert (committing.cancelled(), stored(store)) == (True, list(range(50)))


async def test_and_an_async_sessions(store, once):
    engine = create_async_engine("sqlite+aiosqlite://")
    async with AsyncSession(engine) as session:
        await session.execute(text("SELECT 1"))
        with on_commit(session):
            await once.aenqueue(1)
            savepoint = await session.begin_nested()
            await once.aenqueue(2)
            await savepoint.rollback()
            assert stored(store) == []
            await session.commit()
    await engine.dispose()
    assert stored(store) == [1]


def test_a_store_that_is_away_at_the_commit_raises_and_leaves_the_session_sound(make_app, session):
    with on_commit(session):
        make_app(url="redis://127.0.0.1:1").remote("Job").enqueue()
    with pytest.raises(StoreUnavailable) as raised:
        session.commit()
    assert "has committed" in raised.value.__notes__[0]
    assert session.scalar(text("SELECT 1")) == 1
    with pytest.raises(ConfigError, match="a Session or an AsyncSession"), on_commit("engine"):
        pass


def test_flask_passes_on_its_request_and_its_app(app):
    site = flask.Flask("site")
    init_app(site, app, tenant=lambda: flask.request.args.get("shop"))
    mount(site, "/jobs/", Dashboard(app, password="sesame"))

    app.tenant_policy(at="run")(lambda request: flask.current_app.name == "site")

    @app.job(track=60)
    def look():
        return [flask.current_app.name, fairkiq.current_tenant(), request_id.get()]

    site.get("/")(lambda: look.enqueue().result(30))
    web = site.test_client()
    with background_worker(app):
        assert web.get("/?shop=acme", headers={"X-Request-ID": "r-1"}).json == [
            "site",
            "acme",
            "r-1",
        ]
        _, tenant, made_up = web.get("/", headers={"X-Request-ID": "a \x1b"}).json
    assert (tenant, len(made_up), fairkiq.current_tenant()) == (None, 32, None)
    assert [web.get("/jobs/", auth=("", password)).status_code for password in ("sesame", "x")] == [
        200,
        401,
    ]


@pytest.mark.parametrize("async_layer", [False, True])
async def test_flasks_teardown_follows_each_job_and_sees_its_error(app, store, async_layer):
    site, endings, hooked = flask.Flask("site"), [], []
    site.teardown_appcontext(lambda error: endings.append(type(error)))
    if async_layer:

        @app.worker_middleware.add
        async def layer(job):
            yield

    @app.worker_middleware.add
    def added_earlier(job):
        flask.g.job = job
        yield

    init_app(site, app)
    divide = app.job(name="divide", retry=False)(lambda by: 1 / by)
    app.enqueue_many(map(divide.bind, [1, 0]))
    await drain(app, store, concurrency=1)
    assert endings == [type(None), ZeroDivisionError]

    app.on("error")(lambda job, error: hooked.append(flask.current_app.name))
    store.push("unknown", queue="divide", retry=0, dead=False)
    await drain(app, store)
    assert hooked == ["site"]


def test_a_copied_flask_request_leaves_no_tenant_behind(app):
    site = flask.Flask("site")
    init_app(site, app, tenant=lambda: "acme")

    @site.get("/")
    def view():
        with ThreadPoolExecutor() as threads:
            threads.submit(flask.copy_current_request_context(lambda: None)).result()
        return fairkiq.current_tenant()

    assert (site.test_client().get("/").text, fairkiq.current_tenant()) == ("acme", None)


def test_the_tenant_function_can_refuse_a_request_as_a_view_can(app):
    def tenant(request):
        raise fastapi.HTTPException(401, "Log in")

    async def send(message):
        sent.append(message)

    api, sent = fastapi.FastAPI(), []
    api.add_middleware(JobContext, jobs=app, tenant=tenant)
    request = {"type": "http", "method": "GET", "path": "/", "headers": [], "query_string": b""}
    asyncio.run(api(request, None, send))
    assert (sent[0]["status"], sent[1]["body"]) == (401, b'{"detail":"Log in"}')


def test_celerys_names_lead_to_ours(app, once):
    with pytest.raises(AttributeError, match=r"job.enqueue\("):
        once.delay(1)
    with pytest.raises(ConfigError, match="use timeout="):
        app.job(time_limit=5)(lambda: None)


async def test_a_resource_is_opened_once_and_closed_after_the_jobs(app, store, job):
    events = []
    app.on("shutdown")(lambda: events.append("shutdown"))

    @app.resource
    def model():
        events.append(threading.current_thread() is threading.main_thread())
        yield "model"
        events.append("model closed")

    @app.resource
    async def pool():
        yield f"pool for {model.get()}"
        events.append("pool closed")

    @job
    def use():
        events.append(pool.get())

    app.enqueue_many([use.bind()] * 2)
    await drain(app, store)
    assert events == [False, *["pool for model"] * 2, "shutdown", "pool closed", "model closed"]
    with pytest.raises(ConfigError, match="only a worker can open it"):
        pool.get()
    with pool.override("stand-in"):
        assert (pool.get(), model.get()) == ("stand-in", "model")
    app.close()
    assert events[-2:] == [True, "model closed"]


def example(fleet, name):
    shutil.copytree(TESTS.parent / "examples" / name, fleet.folder, dirs_exist_ok=True)


def test_the_fastapi_example(fleet):
    example(fleet, "fastapi_service")
    port = free_port()
    serve = ("-m", "uvicorn", "main:api", "--port", str(port))
    server = fleet.python(*serve, FAIRKIQ_URL=None, DASHBOARD_PASSWORD="sesame").logs("running on")

    def ask(method, path, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as web:
            web.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
            response = web.getresponse()
            return response.status, response.read()

    jid = json.loads(
        ask("POST", "/counts?text=A+cup+of+tea", x_tenant="acme", x_request_id="r-1")[1]
    )
    result = json.loads(ask("GET", f"/counts/{jid}", x_tenant="acme")[1])
    assert result == {"words": 2, "tenant": "acme", "request": "r-1"}
    assert ask("GET", f"/counts/{jid}", x_tenant="globex")[0] == 404
    login = f"Basic {base64.b64encode(b':sesame').decode()}"
    wait_for(lambda: b"words-count_words" in ask("GET", "/jobs/queues", authorization=login)[1])
    server.stop()


def test_the_ruby_example(fleet, store, sidekiq):
    example(fleet, "ruby_sidekiq")
    fleet.env |= {"REDIS_URL": store.url}
    fleet.fairkiq("worker", "scoring")
    ruby = fleet.spawn("sidekiq", "-r", "./reviews.rb")
    assert fleet.spawn("ruby", "reviews.rb", "Great tea and good cake").wait() == 0
    ruby.logs('"Great tea and good cake" scores 2')
    fleet.close()
    store.redis.flushall()
