"""The dashboard: its guards over plain HTTP, and its use in Chromium."""

import base64
import html
import http.client
import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from socketserver import ThreadingMixIn
from urllib.parse import unquote, urlencode
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.util import shift_path_info

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount
from support import jobs
from support.programs import lacking
from support.waiting import wait_for

from fairkiq import ConfigError, Limit
from fairkiq.features.history.store import HistoryStore
from fairkiq.web import Dashboard, pages, server
from fairkiq.web.dashboard import LocalDashboard

HOSTILE = "\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}\u202e\n&x=1#"


@pytest.fixture(autouse=True)
def forget_everything(store):
    yield
    store.redis.flushall()


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve(application):
            listener = stack.enter_context(server.listen("127.0.0.1", 0))
            stack.enter_context(server.in_the_background(application, listener))
            return listener.getsockname()[1]

        def serve_wsgi(application):
            class Quiet(WSGIRequestHandler):
                def log_message(self, *args): ...

            threaded = type("Threaded", (ThreadingMixIn, WSGIServer), {})
            web = stack.enter_context(make_server("127.0.0.1", 0, application, threaded, Quiet))
            threading.Thread(target=web.serve_forever, args=[0.01]).start()
            stack.callback(web.shutdown)
            return web.server_port

        serve.wsgi = serve_wsgi
        yield serve


def ask(port, path, form=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as web:
        web.request("GET" if form is None else "POST", path, form and urlencode(form), headers)
        response = web.getresponse()
        response.text = response.read().decode()
        return response


TOKEN = "a" * 32
PAUSE = {"token": TOKEN, "action": "pause", "which": "id=acme", "back": "tenants?order=name"}


def is_paused(app):
    return app.admin.tenant("acme").status().paused


def test_with_no_login_it_answers_only_on_loopback(app, serve, fleet):
    port = serve(LocalDashboard(app))
    for host in (f"127.0.0.1:{port}", "localhost", "[::1]:1"):
        assert ask(port, "/", Host=host).status == 200
    for host in ("evil.test", "localhost.evil.test", "[", ""):
        assert ask(port, "/", Host=host).status == 403
    assert ask(port, "/", X_Forwarded_For="127.0.0.1").status == 403
    with pytest.raises(ConfigError, match="needs password= or authorize="):
        Dashboard(app)
    with pytest.raises(ConfigError, match="non-empty"):
        Dashboard(app, password="")
    refused = fleet.fairkiq("web", "--host", "0.0.0.0")
    assert (refused.wait(), "Set FAIRKIQ_WEB_PASSWORD" in refused.log) == (1, True)


@pytest.mark.parametrize("kind", ["asgi", "wsgi"])
def test_mounted_under_a_prefix_it_needs_its_login(app, serve, kind):
    dashboard = Dashboard(
        app,
        password="sésame",
        authorize=lambda request: request.cookies.get("staff") == "1" or "no",
    )

    def mounted(environ, start_response):
        assert [shift_path_info(environ) for _ in range(2)] == ["ops", "jobs"]
        return dashboard.wsgi(environ, start_response)

    port = (
        serve.wsgi(mounted)
        if kind == "wsgi"
        else serve(Starlette(routes=[Mount("/ops/jobs", dashboard)]))
    )
    login = {"Authorization": f"Basic {base64.b64encode('any:sésame'.encode()).decode()}"}
    staff = {"Cookie": f'odd={{"a b"}}; staff=1; fairkiq_token={TOKEN}'}
    assert ask(port, "/ops/jobs/", **login).status == 403
    assert [
        ask(port, "/ops/jobs/", **staff, Authorization=a).status
        for a in ("", "Basic !", "Basic OnNl")
    ] == [401] * 3
    page = ask(port, "/ops/jobs/queues", **login, **staff)
    links = re.findall(r'(?:href|src|action)="([^#"][^"]*)"', page.text)
    assert links and all(link.startswith("/ops/jobs/") for link in links)
    assert {ask(port, link, **login, **staff).status for link in links} == {200}
    done = ask(port, "/ops/jobs/tenant", PAUSE, **login, **staff)
    assert (done.status, done.getheader("Location"), is_paused(app)) == (
        303,
        "/ops/jobs/tenants?order=name",
        True,
    )


def test_an_async_authorize_is_awaited(app, serve):
    async def authorize(request):
        return request.native["query_string"] == b"yes"

    port = serve(Dashboard(app, authorize=authorize))
    assert [ask(port, path).status for path in ("/?yes", "/")] == [200, 403]


def test_only_its_own_forms_change_anything(app, serve):
    port, cookie = serve(LocalDashboard(app)), {"Cookie": f"fairkiq_token={TOKEN}"}
    for form, headers in [
        (PAUSE, {}),
        (PAUSE | {"token": ""}, {"Cookie": "fairkiq_token="}),
        (PAUSE | {"token": "b" * 32}, cookie),
        (PAUSE, cookie | {"Sec_Fetch_Site": "same-site"}),
        (PAUSE, cookie | {"Origin": "http://127.0.0.1:1"}),
    ]:
        assert ask(port, "/tenant", form, **headers).status == 403
    ask(port, f"/tenant?id=acme&{urlencode(PAUSE)}", **cookie)
    read_only = serve(LocalDashboard(app, read_only=True))
    assert ask(read_only, "/tenant", PAUSE, **cookie).status == 403
    assert 'method="post"' not in ask(read_only, "/tenant?id=acme").text
    assert not is_paused(app)
    elsewhere = ask(port, "/tenant", PAUSE | {"back": "//evil.test"}, **cookie)
    assert (elsewhere.getheader("Location"), is_paused(app)) == ("/", True)
    policy = ask(port, "/").getheader("Content-Security-Policy")
    assert "default-src 'none'" in policy and "unsafe" not in policy


def submit(port, path, action, **more):
    """The last form of a page that has this button. Call the result to press it."""
    cookie = {"Cookie": f"fairkiq_token={TOKEN}"}
    forms = re.findall(
        r'<form method="post" action="(.*?)".*?>(.*?)</form>', ask(port, path, **cookie).text, re.S
    )
    target, form = [form for form in forms if f'value="{action}"' in form[1]][-1]
    hidden = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form)
    fields = {name: html.unescape(value) for name, value in hidden} | {"action": action} | more
    return lambda: ask(port, target, fields, **cookie)


@pytest.mark.parametrize("count", [10, 1500])
def test_deleting_all_spares_the_jobs_that_came_after_the_question(app, serve, store, count):
    work = app.job(name="work")(lambda: None)
    app.enqueue_many(work.bind() for _ in range(count))
    confirm = submit(serve(LocalDashboard(app)), "/confirm?place=waiting&action=delete", "delete")
    late = work.enqueue()
    confirm()
    assert [job["jid"] for job in store.take_waiting()] == [late.jid]


def test_a_pause_in_one_queue_can_be_undone_and_a_purge_takes_sidekiq_lists(app, serve, store):
    port, acme = serve(LocalDashboard(app)), app.admin.tenant("acme")
    acme.pause(queue="mail")
    assert "Partly paused" in ask(port, "/tenants").text
    submit(port, "/tenant?id=acme", "resume")()
    assert not acme.status(queue="mail").paused
    app.remote("Mail").using(tenant="acme").enqueue()
    submit(port, "/tenant?id=acme", "purge", sure="on")()
    assert not store.pending()


def test_a_wrong_request_or_a_store_that_is_away_gets_a_page(app, make_app, serve):
    port = serve(LocalDashboard(app))
    for path, status in {
        "/nowhere": 404,
        "/static/../app.py": 404,
        "/job?place=dead&jid=gone": 404,
        "/job": 400,
        "/jobs?place=x": 400,
        "/jobs?cursor=%ff": 400,
        "/tenant": 400,
        "/confirm?place=running&action=delete": 400,
        "/history?range=1y": 400,
    }.items():
        assert ask(port, path).status == status, path
    away = ask(serve(LocalDashboard(make_app(url="redis://127.0.0.1:1"))), "/")
    assert (away.status, "Cannot reach Redis" in away.text) == (503, True)


def test_dev_serves_it_for_the_apps_own_store(fleet, store):
    fleet.write(
        "shop.py",
        f"import fairkiq\napp = fairkiq.App(url={store.url!r})\napp.job(name='mail')(print)",
    )
    dev = fleet.fairkiq("dev", "shop", "--port", "0", FAIRKIQ_URL=None).logs("Serving")
    port = int(re.search(r"dashboard is at http://127.0.0.1:(\d+)/", dev.log)[1])
    wait_for(lambda: "Pause mail" in ask(port, "/queues").text)


def notice_in(response):
    return unquote(response.getheader("Set-Cookie").split(";")[0].partition("=")[2])


def test_a_repeat_does_nothing_and_says_that_it_was_done(app, serve, store):
    bury(store, 1)
    port, path = serve(LocalDashboard(app)), f"/job?place=dead&jid={1:024}"
    retry, in_another_tab = submit(port, path, "retry"), submit(port, path, "retry")
    with ThreadPoolExecutor(2) as clicks:
        notices = sorted(notice_in(one.result()) for one in [clicks.submit(retry) for _ in "ab"])
    assert notices == [
        "Retried 1 job.",
        "Retried 1 job. That was already done, and was not repeated.",
    ]
    assert len(store.take("queue:mail")) == 1
    bury(store, 1, retried_at=1)  # it has failed again
    assert "already done" in notice_in(retry())
    assert "Nothing was done" in notice_in(in_another_tab())
    assert (store.size("dead"), store.pending()) == (1, False)


def test_two_operators_save_only_what_each_changed(app, serve):
    port, acme = serve(LocalDashboard(app)), app.admin.tenant("acme")
    acme.configure(max_backlog=9)
    shown = {"weight": "", "running": "", "rate": "", "max_backlog": "9"}
    edits = ({"running": "2", "max_backlog": ""}, {"weight": "3"}, {"rate": "5/s"})
    for save in [submit(port, "/tenant?id=acme", "configure", **shown | edit) for edit in edits]:
        save()
    status = acme.status()
    assert (status.weight, status.limit, status.max_backlog) == (3, Limit(2, "5/s"), None)


def test_no_page_shows_a_secret_that_an_error_repeats(app, serve, store):
    bury(store, 1, args=[{"password": "hunter2"}], error_message="hunter2 is wrong")
    port = serve(LocalDashboard(app))
    for path in ("/", "/jobs?place=dead", f"/job?place=dead&jid={1:024}"):
        text = ask(port, path).text
        assert "is wrong" in text and "hunter2" not in text


# In a browser


@pytest.fixture
def page(fleet):
    """On `fairkiq web`, which has only the store's URL."""
    if not (chromium := shutil.which("chromium")):
        lacking("chromium")
    web = fleet.fairkiq("web", "--port", "0").logs("is at")
    address = re.search(r"is at (\S+)", web.log)[1]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(base_url=address)
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on(
            "dialog",
            lambda dialog: (
                dialog.accept() if dialog.type == "confirm" else complaints.append(dialog)
            ),
        )
        yield page
        browser.close()
    assert complaints == []


def test_find_a_failed_job_by_tenant_retry_it_and_pause_a_tenant(fleet, page, store):
    fleet.worker()
    for tenant in ("acme", "globex", "globex", "globex"):
        jobs.fail.using(tenant=tenant, retry=0, custom={"session": "hunter2"}).enqueue(
            f"no luck at {tenant}"
        )
    fleet.noted("death", 4)
    wait_for(lambda: store.size("dead") == 4)

    page.goto("/")
    page.get_by_role("link", name="Dead 4").click()
    page.wait_for_url("/jobs?place=dead")  # a key does not wait for the page, as a click does
    page.keyboard.press("/")
    page.keyboard.type("acme\n")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="fail", exact=True).click()
    expect(page.locator("main")).to_contain_text("no luck at acme")
    expect(page.get_by_label("Traceback")).to_contain_text("in `fail'")
    assert "hunter2" not in page.content()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("status")).to_have_text("Retried 1 job.")
    assert fleet.noted("death", 5)[4]["args"] == ["no luck at acme"]

    page.goto("/jobs?place=dead&tenant=globex")
    page.get_by_label("Tick fail").first.check()
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("status")).to_have_text("Deleted 1 job.")
    page.get_by_role("link", name="Delete all that match").click()
    expect(page.get_by_role("heading", name="Delete 2 dead jobs?")).to_be_visible()
    page.get_by_role("button", name="Delete them").click()
    expect(page.locator("main")).to_contain_text("No dead jobs match.")

    page.get_by_role("link", name="Tenants").click()
    page.get_by_role("button", name="Pause globex").click()  # it appears as the page refreshes
    expect(page.get_by_role("button", name="Resume globex")).to_be_visible()
    jobs.quick.using(tenant="globex").enqueue("paused")
    jobs.quick.using(tenant="acme").enqueue("free")
    assert ([note["args"] for note in fleet.noted("done")], store.waiting()) == ([["free"]], 1)
    page.get_by_role("link", name="globex").click()
    page.get_by_label("Rate").fill("100/m")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_label("Rate")).to_have_value("100/m")


def bury(store, number, tenant="acme", error_class="errs.Timeout", **more):
    job = {"class": "mail", "args": [number], "queue": "mail", "jid": f"{number:024}"}
    fields = {"tenant_id": tenant, "error_class": error_class, "retry_count": 0, **more}
    store.redis.zadd("dead", {json.dumps(job | fields): store.now()})


def test_back_restores_no_tick_and_the_prompt_says_whose(page, store):
    prompts = []
    page.on("dialog", lambda dialog: prompts.append(dialog.message))
    bury(store, 1)
    page.goto("/jobs?place=dead")
    page.get_by_label("Tick mail").check()
    page.get_by_role("link", name="mail", exact=True).first.click()
    page.wait_for_url("/job?*")
    bury(store, 2, "globex")
    bury(store, 3, "globex")
    page.go_back()
    expect(page.get_by_label("Tick mail")).to_have_count(3)
    expect(page.locator("[name=pick]:checked")).to_have_count(0)
    for number in (1, 3):
        page.get_by_label(f"Tick mail {number:024}").check()
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("status")).to_have_text("Deleted 2 jobs.")
    assert prompts == ["Delete 2 jobs of globex (1), acme (1) for good?"]
    assert [job["args"] for job in store.take("dead")] == [[2]]


@pytest.mark.parametrize("by_link", [True, False])
def test_back_leads_to_no_second_confirmation(page, store, by_link):
    bury(store, 1)
    page.goto("/jobs?place=dead" if by_link else "/confirm?place=dead&action=retry")
    if by_link:
        page.get_by_role("link", name="Retry all").click()
    page.get_by_role("button", name="Retry them").click()
    expect(page.get_by_role("status")).to_have_text("Retried 1 job.")
    bury(store, 2)
    page.go_back()
    expect(page.get_by_role("status")).to_contain_text("Retried 1 job. That was already done")
    expect(page.get_by_role("button", name="Retry them")).to_have_count(0)


def test_a_click_on_a_class_chooses_only_that_class(page, store):
    bury(store, 1)
    bury(store, 2, error_class="errs.TimeoutExpired")
    bury(store, 3, error_class="Other", error_message="after errs.Timeout")
    page.goto("/jobs?place=dead")
    page.get_by_role("link", name="errs.Timeout", exact=True).click()
    page.get_by_role("link", name="Retry all that match").click()
    page.get_by_role("button", name="Retry them").click()
    expect(page.get_by_role("status")).to_have_text("Retried 1 job.")
    assert [job["args"] for job in store.take("queue:mail")] == [[1]]


def test_a_large_set_is_counted_before_and_the_result_shown_after(page, store):
    for number in range(40):
        bury(store, number)
    other = {"class": "mail", "args": ["acme"], "queue": "mail", "tenant_id": "globex"}
    store.redis.zadd("dead", {json.dumps(other | {"jid": str(n)}): 4e9 + n for n in range(20_000)})
    page.goto("/confirm?place=dead&action=delete&tenant=acme")
    expect(page.get_by_role("heading", name="Delete 40 dead jobs?")).to_be_visible()
    expect(page.locator("main")).to_contain_text("They belong to acme (40).")
    page.get_by_role("button", name="Delete them").click()
    expect(page.locator("main")).to_contain_text("dead jobs match.", timeout=30_000)
    expect(page.get_by_role("status")).to_have_text("Deleted 40 jobs.")
    assert store.size("dead") == 20_000


def test_a_stray_space_finds_the_real_tenant(page, app, store):
    app.job(name="mail")(lambda: None).using(tenant="t137").enqueue()
    page.goto("/tenants?search=t137+")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("status")).to_contain_text("Paused t137.")
    assert app.admin.tenant("t137").status().paused
    page.goto("/jobs?place=waiting")
    page.get_by_label("Tenant").fill(" t137 ")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_label("Tenant")).to_have_value("t137")
    page.goto("/tenant?id=t137+")
    expect(page.locator("main")).to_contain_text("It has no jobs just now. Did you mean 't137'?")


def test_follow_a_running_job_and_cancel_it(fleet, page):
    fleet.worker()
    ref = jobs.report_until_stopped.enqueue(HOSTILE)
    wait_for(lambda: ref.status().progress)
    page.goto(f"/job?place=running&jid={ref.jid}")
    expect(page.locator("main")).to_contain_text("1 of 2,000: \"'><img")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("status")).to_contain_text("Asked the job to stop.")
    wait_for(lambda: ref.status().state == "cancelled")


def test_hostile_text_is_text_in_every_field_on_a_phone(page, make_app, store):
    app = make_app(HOSTILE)
    errors = {"error_class": HOSTILE, "error_message": HOSTILE, "error_backtrace": [HOSTILE]}
    payload = {
        "class": HOSTILE,
        "args": [HOSTILE, {HOSTILE: HOSTILE}],
        "queue": HOSTILE,
        "jid": HOSTILE,
    }
    payload = json.dumps(payload | errors | {"tenant_id": HOSTILE, "custom": {HOSTILE: HOSTILE}})
    for key in ("dead", "retry", "schedule"):
        store.redis.zadd(key, {payload: 4e9})
    store.redis.lpush(f"queue:{HOSTILE}", payload)
    store.redis.sadd("queues", HOSTILE)
    store.redis.sadd("processes", HOSTILE)
    info = {"hostname": HOSTILE, "tag": HOSTILE, "version": HOSTILE, "queues": [HOSTILE]}
    store.redis.hset(HOSTILE, "info", json.dumps(info))
    store.redis.hset(f"{HOSTILE}:work", "1", json.dumps({"queue": HOSTILE, "payload": payload}))
    figures = {HOSTILE: {"n": 1, "f": 1, "ms": 1, "r9": 1}}
    app.store.feature(HistoryStore).record(figures, {HOSTILE: 1}, {HOSTILE: 1})
    app.admin.cron.add(HOSTILE, "@daily", app.remote(HOSTILE).using(tenant=HOSTILE).bind())
    app.batch(description=HOSTILE).__enter__()._leave()

    asked = urlencode(dict.fromkeys(("id", "jid", "tenant", "error", "search"), HOSTILE))
    paths = [f"/{name}?{asked}&place=dead&action=delete" for name in pages.PAGES]
    paths += [f"/jobs?place={place}" for place in ("waiting", "running", "scheduled", "retrying")]
    paths.append(f"/history?{urlencode({'job': HOSTILE})}")
    page.set_viewport_size({"width": 375, "height": 700})
    for path in paths:
        assert page.goto(path).status == 200, path
        assert "<img src=x" in page.locator("main").inner_text(), path
        assert (page.locator("main img, main script").count(), "\u202e" in page.content()) == (
            0,
            False,
        ), path
        assert page.locator("html").evaluate("root => root.scrollWidth") == 375, path

    page.goto("/tenants")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("status")).to_contain_text("<img src=x")
    assert app.admin.tenant(HOSTILE).status().paused
