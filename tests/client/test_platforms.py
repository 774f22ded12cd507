"""Producers under real web servers, and where Python lacks what Unix has."""

import http.client
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support.programs import lacking
from support.server import free_port
from support.waiting import wait_for

SITE = """
import asyncio, json, os, time, fairkiq, prometheus_client
app = fairkiq.App(jobs=[])
app.metrics.prometheus()
app.tenant_policy(lambda request: time.sleep(0.01) or True)
mail = app.job(name="mail")(lambda: None)
mail.using(tenant="at import").enqueue()
if os.environ.get("ASYNC"):
    asyncio.run(mail.using(tenant="at import, on a loop").aenqueue())

def application(environ, start_response):
    if tenant := environ["QUERY_STRING"]:
        job = mail.using(tenant=tenant)
        asyncio.run(job.aenqueue()) if os.environ.get("ASYNC") else job.enqueue()
    labels = {"name": "mail", "queue": "mail"}
    count = prometheus_client.REGISTRY.get_sample_value("fairkiq_jobs_enqueued_total", labels)
    start_response("200 OK", [])
    return [json.dumps(count or 0).encode()]
"""


def get(port, query=""):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as web:
        web.request("GET", f"/?{query}")
        return json.loads(web.getresponse().read())


def wait_until_it_answers(port):
    def answers():
        with suppress(ConnectionError):
            return get(port) == 0  # what the parent enqueued is the parent's to report

    wait_for(answers)


@pytest.mark.parametrize("preload", [True, False])
def test_greenlets_share_the_connections_under_gunicorn(fleet, store, preload):
    fleet.write("site_.py", SITE)
    port, requests = free_port(), 100
    flags = ["-k", "gevent", "-b", f"127.0.0.1:{port}", "--no-control-socket"]
    fleet.python("-m", "gunicorn", *flags, *["--preload"] * preload, "site_")
    wait_for(lambda: store.waiting() == 1)
    before = wait_for(lambda: [get(port)] if listening(port) else None)[0]
    get(port, "first")

    store.redis.client_pause(30_000, all=False)  # so that every request needs a connection at once
    with ThreadPoolExecutor(requests) as clients:
        answers = [clients.submit(get, port, "first") for _ in range(requests)]
        wait_for(lambda: store.redis.info("clients")["blocked_clients"])
        get(port)  # the process is not blocked
        store.redis.client_unpause()
        for answer in answers:
            answer.result()
    assert (before, get(port)) == (1 - preload, before + requests + 1)
    assert len(store.take_waiting()) == requests + 2


def listening(port):
    with suppress(ConnectionError):
        get(port)
        return True


@pytest.mark.parametrize("on_a_loop", ["", "yes"])
def test_uwsgi_forks_with_no_hooks(fleet, store, on_a_loop):
    if not (uwsgi := Path(sys.executable).with_name("uwsgi")).exists():
        lacking("uwsgi")
    fleet.write("site_.py", SITE)
    port = free_port()
    flags = ["--master", "--die-on-term", "--need-app", "--home", sys.prefix, "--module", "site_"]
    flags += ["--worker-reload-mercy", "1"]
    fleet.spawn(uwsgi, "--http-socket", f"127.0.0.1:{port}", *flags, ASYNC=on_a_loop)
    wait_until_it_answers(port)
    assert [get(port, tenant) for tenant in ("acme", "globex")] == [1, 2]
    assert len(store.take_waiting()) == 3 + bool(on_a_loop)


def test_a_worker_refuses_gevents_threads_by_name(fleet):
    patch = "from gevent import monkey; monkey.patch_all()"
    fleet.write(
        "shop.py", f"{patch}\nimport fairkiq\napp = fairkiq.App()\napp.job(name='a')(print)"
    )
    worker = fleet.fairkiq("worker", "shop")
    assert (worker.wait(), "monkey.patch_all()" in worker.log.splitlines()[-1]) == (1, True)


WINDOWS = """
import asyncio, os, socket, subprocess, sys, uuid, random, concurrent.futures.thread, click
for name in ("fork", "register_at_fork", "getuid", "killpg"):
    delattr(os, name)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "uvloop"]))

import fairkiq, fairkiq.testing, fairkiq.contrib.flask
from fairkiq.cli.main import main
app = fairkiq.App(jobs=[])
app.metrics.prometheus()
app.tenant_policy(lambda request: True)
mail = app.job(name="mail")(lambda: "sent").using(tenant="acme")
mail.enqueue()
asyncio.run(mail.aenqueue())
with fairkiq.testing.fake(app) as jobs:
    mail.enqueue()
    print(jobs.run_one())
main(["stats"], standalone_mode=False)
del os.environ["FAIRKIQ_URL"]
for refused in (
    app.worker,
    lambda: main(["worker", "shop"], standalone_mode=False),
    lambda: main(["dev", "shop"], standalone_mode=False),
    lambda: fairkiq.App(url="embedded://jobs").admin.totals(),
    lambda: fairkiq.App().admin.totals(),
):
    try:
        refused()
    except (fairkiq.ConfigError, click.ClickException) as error:
        print(error)
"""


def test_a_producer_needs_nothing_that_windows_lacks(fleet, store):
    process = fleet.python("-c", WINDOWS)
    assert process.wait() == 0, process.log
    assert (process.log.count("not supported on Windows"), process.log[:4]) == (4, "sent")
    assert "No store is configured" in process.log
    assert len(store.take_waiting()) == 2
