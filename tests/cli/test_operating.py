"""The commands that read and change a store, and the probes."""

import http.client
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from click.testing import CliRunner
from support import jobs
from support.server import free_port
from support.waiting import drain, until, wait_for

import fairkiq
from fairkiq.cli.main import main
from fairkiq.features.history.store import HistoryStore

HOSTILE = "\x1b]0;x\x07\x9b2J\u202e[bold red]"


@pytest.fixture
def run(store, monkeypatch):
    monkeypatch.setenv("FAIRKIQ_URL", store.url)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*args, status=0, **options):
        result = CliRunner().invoke(main, args, catch_exceptions=False, color=True, **options)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in args else result.output

    yield run
    store.redis.flushall()


@pytest.fixture
async def failed(app, store):
    @app.job(retry=0)
    def charge(card_token, note):
        raise ValueError(f"declined {note}")

    refs = app.enqueue_many(
        charge.using(tenant=t).bind("hunter2", "x") for t in ("acme", "acme", "globex")
    )
    await drain(app, store)
    return refs


def test_tables_for_people_and_json_for_scripts(run, failed):
    assert re.search(r"Dead +3\n", run("stats"))
    assert run("stats", "--json")["dead"] == 3
    table = run("jobs", "dead", "-t", "acme").splitlines()
    assert (table[0].split(), len(table)) == (["Jid", "Job", "Tenant", "Queue", "When", "Error"], 3)
    assert "charge('********', 'x')" in table[1] and "ValueError: declined x" in table[1]
    assert "Showing 2. Use -n for more." in run("jobs", "dead", "-n", "2")
    [job] = run("jobs", "list", "dead", "--tenant", "globex", "--json", "--reveal")
    assert (job["jid"], job["args"]) == (failed[2].jid, ["hunter2", "x"])
    assert "in `charge'" in run("jobs", "show", job["jid"])
    assert run("history", "--json")[0]["total"]["failures"] == 3
    assert {row["id"] for row in run("tenants", "--json")} == {"acme", "globex"}
    assert "3 dead" in run("top") and run("top", "--json")["totals"]["dead"] == 3
    for command in ("workers", "cron", "batches", "queues"):
        assert (run(command), run(command, "--json")) == ("None.\n", [])


def test_a_bulk_change_needs_a_yes(run, failed, store):
    retry = ("jobs", "retry", "dead", "-t", "acme")
    assert run(*retry, "--dry-run") == "Would retry 2 dead jobs.\n"
    assert "This would retry 2 dead jobs. Add --yes" in run(*retry, status=1)
    assert "must be a non-empty string" in run(
        "jobs", "delete", "dead", "--job", "", "-y", status=1
    )
    assert store.size("dead") == 3
    assert run(*retry, "--yes", "--json") == {"count": 2, "changed": 2}
    assert "--to" in run("jobs", "priority", "waiting", "--to", "9" * 20, "--dry-run", status=1)
    assert run("jobs", "priority", "waiting", "--to", "5", "-y") == "Done: 2 of 2.\n"
    assert run("tenants", "purge", "acme", "-y") == "Deleted 2 jobs.\n"
    assert run(*retry, "-y") == "There is nothing to do.\n"


@pytest.mark.parametrize(("answer", "left"), [(b"n\n", 3), (b"y\n", 0)])
def test_at_a_terminal_it_asks_and_shows_progress(run, failed, store, answer, left):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "fairkiq", "jobs", "delete", "dead"]
    with subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(theirs)
        os.write(ours, answer)
        screen = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert (b"Delete 3 dead jobs? [y/N]" in screen, b"3/3" in screen, store.size("dead")) == (
        True,
        not left,
        left,
    )


@pytest.mark.parametrize("flag", ["-u", "-a"])
def test_an_empty_store_or_app_does_not_lead_to_another(run, failed, store, flag):
    assert "is empty" in run("jobs", "delete", "dead", flag, "", "-y", status=2)
    assert store.size("dead") == 3


async def test_the_url_alone_finds_tenants_under_the_apps_own_key(run, make_app, store):
    app, tenants = make_app(tenant_key="org"), []
    ping = app.job(name="ping")(lambda: tenants.append(fairkiq.current_tenant()))
    ping.using(tenant="acme", delay=600).enqueue()
    async with app.worker():
        await until(lambda: store.redis.exists("fairkiq:tenant_keys"))
        run("enqueue", "ping", "-t", "acme", "-q", "ping")
        await until(lambda: tenants)
    assert [job["tenant"] for job in run("jobs", "scheduled", "-t", "acme", "--json")] == tenants
    assert make_app().admin.tenant("acme").purge() == 1


async def test_apps_in_one_store_may_each_have_their_own_tenant_key(run, make_app, store):
    for key in ("org", "shop"):
        app = make_app(tenant_key=key)
        app.job(name=f"{key}_ping")(lambda: None).using(tenant="acme", delay=600).enqueue()
        async with app.worker():
            await until(lambda key=key: store.redis.hget("fairkiq:tenant_keys", f"{key}_ping"))
    run("enqueue", "org_ping", "-t", "acme", "-q", "org_ping", "-d", "600")
    assert len(run("jobs", "scheduled", "-t", "acme", "--json")) == 3
    assert app.admin.jobs("scheduled", tenant="acme").count() == 3
    stored = [(job["class"], job.get("org"), job.get("shop")) for job in store.take("schedule")]
    assert set(stored) == {("org_ping", "acme", None), ("shop_ping", None, "acme")}


def test_top_and_the_doctor_show_who_fails_and_who_is_paused(run, app, failed, store):
    busy = {f"busy {number}": 1e6 for number in range(30)}
    app.store.feature(HistoryStore).record({"": {"n": 1}}, busy, {})
    for tenant in ("forgotten", "idle"):
        app.admin.tenant(tenant).pause()
    app.job(name="later")(lambda: None).using(tenant="forgotten").enqueue()
    screen = run("top")
    assert re.search(r"\nacme +\S+ +2 ", screen) and re.search(r"forgotten .* PAUSED", screen)
    assert ("busy" in screen.split("Tenant")[1], "idle" in screen) == (True, False)
    worst = run("tenants", "--by", "failures", "-n", "2", "--json")
    assert [(one["id"], one["failures"]) for one in worst] == [("acme", 2), ("globex", 1)]
    store.redis.zadd("dead", dict.fromkeys(range(9000), 0))
    findings = {finding.check: finding.message for finding in app.admin.doctor()}
    assert findings["pauses"] == "Jobs wait in a pause of the tenant forgotten (1)."
    assert findings["dead"].startswith("9,003 jobs are dead.")


def test_a_slip_does_not_read_as_good_news(run, app, failed):
    assert "Did you mean 'charge'?" in run("jobs", "dead", "-j", "billing.tasks.charge")
    app.remote("charge", queue="charge").enqueue()
    assert "Did you mean 'charge'?" in run("jobs", "dead", "-q", "charges")
    assert run("jobs", "retrying", "-j", "charge") == "None.\n"
    assert "Did you mean 'acme'?" in run("tenants", "pause", "Acme")


def test_a_running_job_shows_its_progress_and_can_be_cancelled(run, fleet):
    worker = fleet.worker()
    ref = jobs.report_until_stopped.enqueue("rows")
    wait_for(lambda: ref.status().progress)
    assert re.search(r"progress +1 of 2,000: rows\n", run("jobs", "show", ref.jid))
    run("jobs", "cancel", ref.jid)
    wait_for(lambda: ref.status().state == "cancelled")
    assert "track=seconds" in run("jobs", "cancel", "unknown", status=1)
    assert worker.stop() == 0


def test_what_is_narrowed_to_a_queue_is_shown(run):
    run("tenants", "pause", "acme", "-q", "mail")
    run("tenants", "configure", "acme", "-q", "export", "--running", "1")
    assert "PAUSED in mail; in export: 1 at once" in run("tenants")
    assert "no such pause. It is still paused in mail." in run("tenants", "resume", "acme")
    run("tenants", "pause", "acme")
    assert "in mail. It is still paused in all" in run("tenants", "resume", "acme", "-q", "mail")
    assert run("tenants", "resume", "acme") == "Resumed acme.\n"
    assert run("queues", "resume", "mail") == "mail was not paused.\n"


def test_pauses_and_settings(run, app):
    run("tenants", "pause", "acme")
    run("tenants", "configure", "acme", "--weight", "3", "--rate", "5/s")
    assert "2 at once, 5/s" in run("tenants", "configure", "acme", "--running", "2")
    assert "PAUSED; weight 3, 2 at once, 5/s" in run("tenants", "ac")
    run("tenants", "resume", "acme")
    assert run("tenants", "configure", "acme", "--reset", "--json")["limit"] is None
    run("queues", "pause", "mail")
    assert (run("tenants"), app.admin.queue("mail").status().paused) == ("None.\n", True)
    app.admin.cron.add("daily", "@daily", app.remote("Job").bind(token="hunter2"))
    assert run("cron", "--json")[0]["args"] == [{"token": "********"}]
    run("cron", "remove", "daily")
    assert "no schedule 'daily'" in run("cron", "remove", "daily", status=1)


def test_enqueue_with_the_app_or_with_a_queue(run, store):
    run(
        "enqueue",
        "-a",
        "support.jobs:app",
        "quick",
        "7",
        "text",
        '{"a": [1]}',
        "-t",
        "acme",
        "-p",
        "3",
    )
    [job] = store.take_waiting()
    assert (job["args"], job["tenant_id"], job["fairkiq"]) == (
        [7, "text", {"a": [1]}],
        "acme",
        {"priority": 3},
    )
    jid = run("enqueue", "Ruby::Job", "-k", "id=7", "-q", "ruby").strip()
    assert [(job["jid"], job["args"]) for job in store.take("queue:ruby")] == [(jid, [{"id": 7}])]
    assert "Did you mean 'quick'?" in run("enqueue", "-a", "support.jobs", "quik", status=1)
    assert "missing a required argument" in run("enqueue", "-a", "support.jobs", "brief", status=1)


def test_a_typed_value_is_text_where_its_parameter_takes_only_that(run, fleet, store):
    code = "app = fairkiq.App()\n@app.job\ndef mail(number: int, code: str): ..."
    fleet.write("typed_jobs.py", f"import fairkiq\n{code}")
    assert fleet.fairkiq("enqueue", "-a", "typed_jobs", "mail", "7", "7").wait() == 0
    assert store.take_waiting()[0]["args"] == [7, "7"]


def test_export_and_import(run, failed, store):
    run("jobs", "export", "dead", "-o", "dead.jsonl")
    assert run("jobs", "import", "dead.jsonl", "--dry-run") == "Would enqueue 3 jobs.\n"
    with open("dead.jsonl", "rb") as file:
        lines = file.read()
    assert "Line 4 is not a job" in run(
        "jobs", "import", "-", "-y", input=lines + b"oops", status=1
    )
    assert run("jobs", "import", "-", "-y", input=lines) == "Enqueued 3.\n"
    assert {job["jid"] for job in store.take("queue:charge")} == {ref.jid for ref in failed}


def test_job_text_cannot_drive_the_terminal(run, app, store):
    fields = {
        "jid": HOSTILE,
        "tenant_id": HOSTILE,
        "error_class": HOSTILE,
        "error_backtrace": [HOSTILE],
    }
    payload = {"class": HOSTILE, "args": [HOSTILE, {HOSTILE: 1}], "queue": HOSTILE, **fields}
    store.redis.zadd("dead", {json.dumps(payload): 1})
    store.redis.lpush(f"queue:{HOSTILE}", json.dumps(payload))
    store.redis.sadd("queues", HOSTILE)
    store.redis.sadd("processes", HOSTILE)
    store.redis.hset(HOSTILE, "info", json.dumps({"tag": HOSTILE, "queues": ["a"]}))
    app.admin.tenant(HOSTILE).pause()
    app.admin.cron.add(HOSTILE, "@daily", app.remote(HOSTILE).bind())
    commands = [
        ("jobs", "dead"),
        ("jobs", "waiting"),
        ("jobs", "show", HOSTILE),
        ("queues",),
        ("tenants",),
    ]
    commands += [("workers",), ("cron",), ("top",), ("tenants", "resume", HOSTILE)]
    for command in commands:
        for output in (run(*command), CliRunner().invoke(main, [*command, "--json"]).output):
            assert "[bold red]" in output and not re.search("[\x07\x9b\u202e]|\x1b]", output), (
                command
            )
    assert "\x9b" not in run("doctor", status=1)


def test_a_missing_store_is_one_line(run, monkeypatch):
    assert "Cannot reach Redis" in run("stats", "-u", f"redis://127.0.0.1:{free_port()}", status=1)
    monkeypatch.delenv("FAIRKIQ_URL")
    assert run("queues", status=1).startswith("Error: No store is configured.")


def get(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as web:
        web.request("GET", path)
        return web.getresponse().status


def test_probes_pass_when_busy_and_tell_an_outage_from_a_wedge(fleet, make_server):
    server, port = make_server(), free_port()
    flags = ("-c", "2", "-t", "0", "--probe-port", str(port), "--probe-host", "127.0.0.1")
    worker = fleet.worker(*flags, lease=1, FAIRKIQ_URL=server.url)

    def probes():
        return get(port, "/live"), get(port, "/ready")

    server.push("gated", queue="work")
    fleet.noted("started")
    wait_for(lambda: probes() == (200, 200))
    server.stop()
    wait_for(lambda: probes() == (200, 503))
    server.start()
    wait_for(lambda: probes() == (200, 200))
    server.push("block_loop", 600, queue="work")
    wait_for(lambda: probes() == (503, 503))
    assert get(port, "/") == 404
    worker.kill()


def test_only_the_jobs_that_were_counted_are_deleted(run, store, monkeypatch):
    def agree_late(*details):
        store.push("Late")
        return True

    store.push("Early")
    monkeypatch.setattr("fairkiq.cli.operate.common.Output.agreed", agree_late)
    assert "1 of 1" in run("jobs", "delete", "waiting")
    assert [job["class"] for job in store.take("queue:default")] == ["Late"]


def test_an_export_says_what_it_leaves_out_and_a_failed_one_spoils_no_file(run, store, tmp_path):
    store.push("Sound")
    store.redis.lpush("queue:default", "null")
    assert "1 payloads" in run("jobs", "export", "waiting", "-o", "backup", status=1)
    nowhere = f"redis://127.0.0.1:{free_port()}"
    run("jobs", "export", "waiting", "-o", "backup", "-u", nowhere, status=1)
    assert json.loads((tmp_path / "backup").read_text())["class"] == "Sound"
