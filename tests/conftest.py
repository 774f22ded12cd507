import asyncio
import functools
import os
import shutil
import subprocess
import threading
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import settings
from support import faktory, jobs
from support.fleet import Fleet
from support.programs import lacking
from support.proxy import Proxy
from support.server import Server
from support.waiting import wait_for

from fairkiq import App

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("redis"))
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def nothing_left_behind(store, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("FAIRKIQ_", "REDIS_", "FAKTORY_", "DD_", "DATADOG_")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    store.redis.flushall()
    threads = set(threading.enumerate())

    def processes():
        # By folder, which also finds those that have been detached or orphaned.
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.cwd().startswith(str(tmp_path)):
                    found.append(process.cmdline())
        return found

    yield
    with suppress(AssertionError):
        wait_for(lambda: not processes() and set(threading.enumerate()) <= threads, deadline=10)
    assert processes() == []
    assert set(threading.enumerate()) - threads == set()
    assert store.strays() == []


@pytest.fixture
def make_app(store):
    apps = []

    def make(*args, **options):
        apps.append(App(*args, **{"url": store.url, "jobs": [], **options}))
        return apps[-1]

    yield make
    for app in apps:
        app.close()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def make_server(tmp_path):
    """For tests that stop, fill or reconfigure their Redis."""
    servers = []

    def make(*options, **more):
        folder = tmp_path / f"redis-{len(servers)}"
        folder.mkdir()
        servers.append(Server(folder, *options, **more))
        return servers[-1]

    yield make
    for server in servers:
        server.stop()


@pytest.fixture(params=faktory.KINDS)
def make_faktory(request, tmp_path):
    """The double and, if a `faktory` program is on PATH, the real server."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            closing(faktory.KINDS[request.param](tmp_path, **options))
        )


@pytest.fixture
def proxy(store):
    with closing(Proxy(store)) as proxy:
        yield proxy


@pytest.fixture
def fleet(store, tmp_path, monkeypatch):
    with closing(Fleet(tmp_path, store.url)) as fleet, closing(jobs.app):
        monkeypatch.setenv("FAIRKIQ_URL", store.url)
        yield fleet


@pytest.fixture(scope="session")
def sidekiq():
    probe = ["ruby", "-e", 'require "sidekiq"']
    if not shutil.which("ruby") or subprocess.run(probe, capture_output=True).returncode:
        lacking("Ruby's sidekiq")


@pytest.fixture(params=["def", "async def"])
def job(request, app):
    """`@job` registers a plain function as each kind of job in turn."""

    def register(function=None, **options):
        if function is None:
            return lambda function: register(function, **options)
        if request.param == "def":
            return app.job(**options)(function)

        @functools.wraps(function)
        async def twin(*args, **kwargs):
            await asyncio.sleep(0)
            return function(*args, **kwargs)

        return app.job(**options)(twin)

    return register


@pytest.fixture
def steady_clock(monkeypatch):
    """Jobs take exactly the time that they add to `.now`, on any machine."""
    clock = SimpleNamespace(now=0.0)
    for module in ("redis.claim", "faktory.consumer"):
        monkeypatch.setattr(f"fairkiq.store.{module}.monotonic", lambda: clock.now)
    return clock
