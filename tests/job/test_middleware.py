"""Both chains, the context that they carry, and the hooks."""

import asyncio
import copy
import threading
from contextvars import ContextVar
from uuid import UUID, uuid4

import msgspec
import pytest
from support.server import free_port
from support.waiting import drain, until

import fairkiq
from fairkiq import ArgumentError, ConfigError, StoreUnavailable

user = ContextVar("user", default=None)


class Tracer:
    def __init__(self, name, trace):
        self.name, self.trace = name, trace

    def __call__(self, job):
        self.trace.append(f"{self.name}(")
        yield
        self.trace.append(f"){self.name}")


def test_a_chain_can_be_edited(app):
    chain = app.worker_middleware
    a, b, c, d = (Tracer(name, []) for name in "abcd")

    def order():
        return "".join(layer.name for layer in chain)

    assert chain.add(a) is a
    chain.prepend(b)
    chain.insert_before(a, c)
    assert chain.insert_after(b)(d) is d
    assert order() == "bdca"
    chain.add(b)
    chain.insert_before(d, a)
    assert order() == "adcb"
    chain.remove(d)
    chain.remove(d)
    assert (order(), d in chain, a in chain, Tracer in chain) == ("acb", False, True, True)
    chain.insert_before(d, b)
    chain.insert_after(d, a)
    assert order() == "bca"
    chain.remove(Tracer)
    assert order() == ""


def test_what_cannot_be_middleware_is_refused(app):
    async def awaiting(job):
        yield

    def two_parameters(job, queue):
        yield

    for layer, message in [
        (lambda job: None, "has no yield"),
        (Tracer, r"pass Tracer\(\)"),
        (two_parameters, r"takes \(job\)"),
        (awaiting, "plain generator"),
    ]:
        with pytest.raises(ConfigError, match=message):
            app.client_middleware.add(layer)


async def test_layers_nest_and_carry_context(app, job, store):
    trace = []

    @app.client_middleware.add
    def remember(job):
        job.custom["uid"] = user.get()
        ref = yield
        trace.append((ref.jid == job.jid, store.waiting()))

    @app.worker_middleware.add
    def restore(job):
        user.set(job.custom["uid"])
        trace.append(((yield), threading.current_thread()))

    app.worker_middleware.add(Tracer("inner", trace))
    app.worker_middleware.prepend(Tracer("outer", trace))

    @job
    def work():
        return user.get(), threading.current_thread()

    user.set("u7")
    work.enqueue()
    await drain(app, store)
    thread = trace[4][1]
    assert trace == [(True, 1), "outer(", "inner(", ")inner", (("u7", thread), thread), ")outer"]


async def test_client_middleware_may_change_where_and_what(app, store):
    seen = []

    @app.client_middleware.add
    def reroute(job):
        job.queue, job.priority, job.tenant, job.delay = "other", 7, 42, 0.01
        job.args[0] += 1
        job.kwargs["extra"] = "added"
        yield

    @app.job
    def work(number, extra=None):
        job = fairkiq.current_job()
        seen.append((number, extra, job.queue, job.priority, job.tenant, job.app))

    work.enqueue(1)
    async with app.worker(queues=["other"]):
        await until(lambda: seen)
    assert seen == [(2, "added", "other", 7, "42", app)]


@pytest.mark.parametrize(
    ("field", "value"),
    [("queue", "a b"), ("priority", "high"), ("args", [object()]), ("delay", "1")],
)
def test_what_client_middleware_changes_is_checked(app, field, value):
    @app.client_middleware.add
    def spoil(job):
        setattr(job, field, value)
        yield

    with pytest.raises((ConfigError, ArgumentError)):
        app.job(name="work")(lambda number: None).enqueue(1)


@pytest.mark.parametrize("delay", [None, 0.001])
async def test_a_delay_does_not_undo_client_middleware(app, store, delay):
    seen = []

    @app.client_middleware.add
    def disown(job):
        job.tenant, job.priority = None, 10
        yield

    @app.job(min_priority=50, priority=60)
    def work(tenant_id):
        seen.append((fairkiq.current_tenant(), fairkiq.current_job().priority))

    work.using(delay=delay).enqueue("acme")
    async with app.worker():
        assert await until(lambda: seen) == [(None, 0)]


def test_a_stopped_job_does_not_stop_the_others(app, store):
    @app.client_middleware.add
    def only_even(job):
        if job.args[0] % 2 == 0:
            yield

    work = app.job(name="work")(lambda number: None)
    refs = app.enqueue_many(work.bind(number) for number in range(4))
    assert [(ref.enqueued, ref.reason) for ref in refs] == [(True, None), (False, "stopped")] * 2
    assert not work.enqueue(5).enqueued
    assert [job["args"] for job in store.take_waiting()] == [[0], [2]]


def test_in_bulk_no_job_sees_anothers_context(app, store):
    @app.client_middleware.add
    def span(job):
        job.custom["parent"] = user.get()
        token = user.set(job.jid)
        yield
        user.reset(token)

    work = app.job(name="work")(lambda: None)
    app.enqueue_many([work.bind(), work.bind()])
    assert [job["custom"] for job in store.take_waiting()] == [{"parent": None}] * 2


def test_client_middleware_sees_a_failed_push(make_app):
    app = make_app(url=f"redis://127.0.0.1:{free_port()}")
    outbox = []

    @app.client_middleware.add
    def keep_for_later(job):
        try:
            yield
        except StoreUnavailable:
            outbox.append(job.args)
            if job.args == ["raise"]:
                raise

    work = app.job(name="work")(lambda what: None)
    assert not work.enqueue("swallow").enqueued
    with pytest.raises(StoreUnavailable):
        app.enqueue_many([work.bind("raise"), work.bind("swallow")])
    assert outbox == [["swallow"], ["raise"], ["swallow"]]


async def test_client_middleware_runs_once_whatever_follows(app, store):
    trace = []
    app.client_middleware.add(Tracer("once", trace))
    app.job(name="fail", retry=1, backoff=0)(lambda: 1 / 0).using(delay=0.01).enqueue()
    async with app.worker():
        await until(lambda: store.size("dead"))
    assert (trace, len(store.take("dead"))) == (["once(", ")once"], 1)


async def test_worker_middleware_steers_the_run(app, job, store):
    ran = []

    @app.worker_middleware.add
    def steer(job):
        match job.args[0]:
            case "skip":
                return
            case "swallow":
                with pytest.raises(ValueError):
                    yield
            case "change":
                job.args[0] = "changed"
                yield
            case "twice":
                yield
                yield
            case "raise":
                raise KeyError

    @job
    def work(what):
        ran.append(what)
        if what != "twice":
            raise ValueError

    app.enqueue_many(work.bind(what) for what in ("skip", "swallow", "change", "twice", "raise"))
    await drain(app, store, concurrency=1)
    assert ran == ["swallow", "changed", "twice"]
    assert {job["args"][0]: job["error_class"] for job in store.take("retry")} == {
        "change": "ValueError",
        "twice": "ConfigError",
        "raise": "KeyError",
    }


async def test_async_layers_wrap_both_kinds_of_job(app, job, store):
    trace = []

    @app.worker_middleware.add
    async def outer(job):
        await asyncio.sleep(0)
        token = user.set("from the loop")
        try:
            trace.append((yield))
        except ZeroDivisionError as error:
            trace.append(type(error))
        user.reset(token)

    app.worker_middleware.add(Tracer("inner", trace))

    @job
    def work(number):
        return user.get(), 1 / number

    app.enqueue_many([work.bind(1), work.bind(0)])
    await drain(app, store, concurrency=1)
    assert trace == ["inner(", ")inner", ("from the loop", 1), "inner(", ZeroDivisionError]


async def test_an_async_layer_inside_a_plain_one_stops_the_start(app):
    app.job(name="work")(lambda: None)
    app.worker_middleware.add(Tracer("plain", []))

    @app.worker_middleware.add
    async def late(job):
        yield

    with pytest.raises(ConfigError, match="late lies inside Tracer.*prepend"):
        async with app.worker():
            pass


async def test_nothing_that_one_run_sets_reaches_the_next(app, job, store):
    seen = []

    @job(retry=False)
    def work():
        seen.append((user.get(), fairkiq.current_tenant()))
        user.set("leak")
        raise ValueError

    app.enqueue_many([work.using(tenant="acme").bind(), work.using(priority=-1).bind()])
    user.set("the program around the worker")
    with fairkiq.tenant("host"):
        await drain(app, store, concurrency=1)
    assert seen == [(None, "acme"), (None, None)]


async def test_propagated_variables_reach_children(app, job, store):
    request = ContextVar("request")
    app.propagate(user)
    app.propagate(request, UUID)
    seen = []

    @job
    def work(depth):
        seen.append((user.get(), request.get(None)))
        if depth:
            work.enqueue(depth - 1)

    work.enqueue(0)
    user.set("u7")
    request.set(request_id := uuid4())
    work.enqueue(1)
    await drain(app, store, concurrency=1)
    assert seen == [(None, None), ("u7", request_id), ("u7", request_id)]

    user.set(uuid4())
    with pytest.raises(ArgumentError, match="Context variable 'user'"):
        work.enqueue(0)
    with pytest.raises(ConfigError, match="Two propagated variables"):
        app.propagate(ContextVar("user"))


@pytest.mark.parametrize(("role", "expected"), [("client", ["client"]), ("worker", ["worker"])])
async def test_configuration_follows_the_role_of_the_process(app, store, role, expected):
    calls = []
    app.configure_client(lambda: calls.append("client"))
    app.configure_worker(lambda: calls.append("worker"))
    work = app.job(name="work")(lambda: None)
    assert calls == []
    if role == "worker":
        await drain(app, store)
        await drain(app, store)
    work.enqueue()
    work.enqueue()
    assert (calls, len(store.take_waiting())) == (expected, 2)


def test_no_job_is_pushed_half_configured(app, store):
    trace, faults = [], [OSError()]

    @app.configure_client
    def configure():
        if faults:
            raise faults.pop()
        app.client_middleware.add(Tracer("layer", trace))

    work = app.job(name="work")(lambda: None)
    with pytest.raises(OSError):
        work.enqueue()
    work.enqueue()
    assert (trace, len(store.take_waiting())) == (["layer(", ")layer"], 1)


async def test_error_and_death_hooks_see_the_context_of_the_raise(app, job, store):
    seen = []

    @app.worker_middleware.add
    def act_as(job):
        token = user.set("u7")
        try:
            yield
        finally:
            user.reset(token)

    def note(event, job, error):
        on_loop = threading.current_thread() is threading.main_thread()
        seen.append((event, job.attempt, str(error), user.get(), fairkiq.current_tenant(), on_loop))

    app.on("error")(lambda job, error: 1 / 0)
    app.on("error")(lambda job, error: note("error", job, error))

    @app.on("death")
    async def death(job, error):
        note("death", job, error)

    @job(retry=1, backoff=0)
    def fail():
        raise ValueError("no")

    fail.using(tenant="acme").enqueue()
    async with app.worker():
        await until(lambda: store.size("dead"))
    assert seen == [
        ("error", 1, "no", "u7", "acme", False),
        ("error", 2, "no", "u7", "acme", False),
        ("death", 2, "no", "u7", "acme", True),
    ]
    assert len(store.take("dead")) == 1


async def test_lifecycle_hooks_unwind_in_reverse(app):
    trace = []
    app.job(name="work")(lambda: None)
    for event in ("startup", "quiet", "shutdown"):
        app.on(event)(lambda event=event: trace.append(f"{event} 1"))

        @app.on(event)
        async def second(event=event):
            trace.append(f"{event} 2")

    async with app.worker():
        assert trace == ["startup 1", "startup 2"]
    assert trace[2:] == ["quiet 2", "quiet 1", "shutdown 2", "shutdown 1"]


async def test_a_quiet_hook_cannot_hold_up_the_stop(app):
    app.job(name="work")(lambda: None)
    app.on("quiet")(asyncio.Event().wait)
    async with asyncio.timeout(30), app.worker(timeout=0):
        pass


async def test_a_failed_startup_hook_runs_no_job(app, store):
    app.job(name="work")(lambda: None).enqueue()
    app.on("startup")(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        async with app.worker():
            pass
    assert len(store.take_waiting()) == 1


def test_a_wrong_hook_is_refused(app):
    with pytest.raises(ConfigError, match="Did you mean 'startup'"):
        app.on("start")
    with pytest.raises(ConfigError, match=r"takes \(job, error\)"):
        app.on("error")(lambda error: None)


def test_client_middleware_gets_a_plain_job_whose_copies_are_its_own(app, store):
    @app.client_middleware.add
    def redact(job):
        assert type(job) is fairkiq.Job
        assert msgspec.structs.asdict(job)["kwargs"] == {"card": 1}
        copy.copy(job).kwargs = {"card": "***"}
        job.args[0] = True  # which is equal to what it was
        yield

    app.job(name="pay")(lambda flag, card: None).enqueue(1, card=1)
    assert repr(store.take_waiting()[0]["args"]) == "[True, {'card': 1}]"
