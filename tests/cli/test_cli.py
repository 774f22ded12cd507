"""The command line: its config, its errors, `dev` and `demo`."""

import codecs
import json
import re
from pathlib import Path

import pytest
from support.fleet import TESTS
from support.server import free_port

from fairkiq import ConfigError
from fairkiq.cli.config import load


def test_flags_beat_the_file_which_beats_the_defaults():
    Path("pyproject.toml").write_text(
        '[tool.fairkiq]\napp = "a:b"\nconcurrency = 3\nprocesses = 2\nskip-queues = ["x"]'
    )
    config = load(None, {"concurrency": 7, "skip_queues": (), "processes": None})
    assert (config.app, config.processes, config.log_format) == ("a:b", 2, None)
    assert (config.settings.concurrency, config.settings.skip_queues) == (7, ("x",))


@pytest.mark.parametrize(
    "content",
    [
        b"concurrency = 3\n",
        b"[tool.fairkiq]\nconcurrency = 3\n",
        codecs.BOM_UTF8 + b"# saved on Windows\r\n\r\nconcurrency = 3\r\n",
    ],
)
def test_a_config_file_reads_as_people_save_it(content):
    (path := Path("worker.toml")).write_bytes(content)
    assert load(path, {"app": "a"}).settings.concurrency == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('queues = ["a"]', "lists `queues`, but a worker finds its queues from the jobs"),
        ("concurency = 3", "worker.toml: .*Did you mean 'concurrency'"),
        ('concurrency = "3"', "worker.toml: concurrency must be .* not '3'"),
        (":concurrency: 3", "cannot be read as UTF-8 TOML.*line 1"),
        ("", "Name the app"),
    ],
)
def test_a_wrong_config_is_explained(content, message):
    (path := Path("worker.toml")).write_text(content)
    with pytest.raises(ConfigError, match=message):
        load(path, {})


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nowhere:app"], "no module 'nowhere'"),
        (["support.jobs:ap"], "It has support.jobs:app"),
        (["support.jobs", "-c", "0"], "concurrency must be"),
        (["support.jobs", "-C", "missing.toml"], "missing.toml cannot be read"),
        (
            ["support.jobs", *(f"--skip-queue={q}" for q in ("work", "python", "hang"))],
            "Every queue",
        ),
    ],
)
def test_a_worker_that_cannot_start_says_why_in_a_line(fleet, args, message):
    worker = fleet.fairkiq("worker", *args)
    assert worker.wait() == 1
    assert message in worker.log
    assert "Traceback" not in worker.log


def test_queues_in_pyproject_stop_the_worker(fleet):
    fleet.write("pyproject.toml", '[tool.fairkiq]\nqueues = ["work"]')
    worker = fleet.fairkiq("worker", "support.jobs", "-q", "work")
    assert (worker.wait(), "lists `queues`" in worker.log) == (1, True)


def test_an_unreachable_redis_stops_the_start(fleet):
    port = free_port()
    url = f"redis://:hunter2@127.0.0.1:{port}"
    worker = fleet.fairkiq("worker", "support.jobs", "-p", "2", FAIRKIQ_URL=url)
    assert worker.wait() == 1
    assert f"Cannot reach Redis at redis://127.0.0.1:{port}" in worker.log
    assert "hunter2" not in worker.log


def test_a_wrong_option_in_the_app_shows_the_users_line(fleet):
    fleet.write("shop.py", "from fairkiq import App\napp = App()\napp.job(retries=3)")
    worker = fleet.fairkiq("worker", "shop.py")
    assert worker.wait() == 1
    assert 'shop.py", line 3' in worker.log


def test_queue_flags_reach_the_worker(fleet):
    worker = fleet.worker("-q", "python", "-q", "wrok", "--strict", "-c", "4")
    assert "Serving python, wrok with 4 slots" in worker.log
    assert "Did you mean 'work'?" in worker.log


GREETER = "from fairkiq import App\napp = App()\n@app.job\ndef greet(): print({!r})\n"


def test_dev_needs_no_set_up_and_reloads(fleet):
    del fleet.env["FAIRKIQ_URL"]
    fleet.write("shop.py", GREETER.format("first version"))
    fleet.write("sub/folder/.keep", "")
    enqueue = "import os, shop; os.chdir('sub/folder'); shop.greet.enqueue()"

    dev = fleet.fairkiq("dev", "shop:app").logs("Serving")
    assert fleet.python("-c", enqueue).wait() == 0
    dev.logs("first version")

    fleet.write("shop.py", "syntax error")
    dev.logs("Waiting for a file to change")
    fleet.write("shop.py", GREETER.format("second version"))
    assert fleet.python("-c", enqueue).wait() == 0
    dev.logs("second version")

    dev.signal("INT")
    assert dev.wait() == 0
    late = fleet.python("-c", enqueue)
    assert (late.wait(), "No store is configured" in late.log) == (1, True)


def test_dev_yields_to_a_url_that_the_app_loads(fleet):
    url = fleet.env.pop("FAIRKIQ_URL")
    fleet.write(
        "shop.py", f"import os; os.environ.setdefault('REDIS_URL', {url!r})\n" + GREETER.format("")
    )
    fleet.fairkiq("dev", "shop").logs(f"on {url}")


def test_dev_names_the_extra_that_it_lacks(fleet):
    fleet.write("watchfiles.py", "raise ImportError")
    fleet.fairkiq("dev", "support.jobs").logs("`web` extra").logs("Serving")


def test_the_demo_adds_up_and_leaves_the_configured_store_alone(fleet, store, tmp_path):
    demo = fleet.fairkiq("demo", TMPDIR=str(tmp_path))
    assert demo.wait() == 0, demo.log
    assert "they ran as 100, 90, 80, 70" in demo.log
    assert store.redis.keys() == []


def test_the_demo_fails_when_a_job_goes_missing(fleet, tmp_path):
    script = """
from fairkiq.cli.demo import jobs, stage, story
stage.TIMEOUT = 5

@jobs.app.client_middleware.add
def lose_one(job):
    if job.args != [300]:
        yield

raise SystemExit(story.tell())
"""
    demo = fleet.python("-c", script, TMPDIR=str(tmp_path))
    assert (demo.wait(), "FAILED" in demo.log) == (1, True)


def test_the_readmes_first_screen_gets_a_job_running(fleet):
    del fleet.env["FAIRKIQ_URL"]
    readme = (TESTS.parent / "README.md").read_text()
    fleet.write("shop.py", re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    dev = fleet.fairkiq(*re.search(r"^fairkiq (dev \S+)", readme, re.MULTILINE)[1].split())
    dev.logs("Serving")
    fleet.python("-c", re.search(r'^python -c "(.*?)"', readme, re.MULTILINE)[1])
    dev.logs("Hello, Ada")


@pytest.mark.parametrize("name", ["pyproject.toml", "worker.toml"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("concurrency = 3\n[tool.fairkiq]\napp = 'a:b'", "`concurrency` outside"),
        ("[tool]\nconcurrency = 3\n[tool.fairkiq]\napp = 'a:b'", "`concurrency` outside"),
        ("[fairkiq]\napp = 'a:b'", r"has \[fairkiq\]"),
        ("[tool.farkiq]\napp = 'a:b'", r"has \[tool.farkiq\]"),
        ("[tools.fairkiq]\napp = 'a:b'", r"has \[tools.fairkiq\]"),
        ("[Tool.Fairkiq]\napp = 'a:b'", r"has \[Tool.Fairkiq\]"),
        ("['tool.fairkiq']\napp = 'a:b'", r'has \["tool.fairkiq"\]'),
        ("[tool.fairkiq-worker]\napp = 'a:b'", r"has \[tool.fairkiq-worker\]"),
        ("[[tool.fairkiq]]\napp = 'a:b'", "must be one table"),
        ("[tool.fairkiq]\nmax-jobs = 1\nmax_jobs = 2", "twice"),
    ],
)
def test_a_setting_in_the_wrong_place_is_not_passed_over(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=message):
        load(tmp_path / name, {"app": "a:b"})


JOBS_THAT_FAIL = """
import logging, logging.config, fairkiq
app = fairkiq.App(jobs=[])
{}

@app.job(retry=False)
def pay():
    logging.getLogger("shop").warning("paying")
    raise ValueError("declined")
"""


def fail_once(fleet, setup, *flags):
    fleet.write("shop.py", JOBS_THAT_FAIL.format(setup))
    assert fleet.python("-c", "import shop; shop.pay.enqueue()").wait() == 0
    worker = fleet.fairkiq("worker", "shop", *flags).logs("ValueError: declined")
    worker.stop()
    return worker.log


@pytest.mark.parametrize("when", ["({})()", "app.configure_worker({})", "app.on('startup')({})"])
def test_the_apps_own_logging_applies(fleet, when):
    console = fail_once(fleet, when.format("lambda: logging.basicConfig(filename='shop.log')"))
    text = (fleet.folder / "shop.log").read_text()
    assert "WARNING:shop:paying" in text and "paying" not in console
    assert "the job is dropped. (job=pay jid=" in text and "ValueError: declined" in text


@pytest.mark.parametrize(
    "setup",
    [
        "logging.config.dictConfig({'version': 1})",
        "logging.config.dictConfig({'version': 1, 'root': {'level': 'CRITICAL', 'handlers': []}})",
        "logging.basicConfig(handlers=[logging.NullHandler()])",
        "logging.basicConfig()",
        "logging.lastResort = None",
        "logging.getLogger('fairkiq').addHandler(logging.StreamHandler())",
        "import rich.logging; logging.basicConfig(handlers=[rich.logging.RichHandler()])",
        "@app.worker_middleware.add\ndef _(job): logging.config.dictConfig({'version': 1}); yield",
    ],
)
def test_no_logging_set_up_hides_a_failure_or_doubles_it(fleet, setup):
    assert fail_once(fleet, setup).count("Attempt 1 failed") == 1


def test_a_console_handler_on_the_apps_logger_doubles_nothing(fleet):
    log = fail_once(fleet, "logging.getLogger('shop').addHandler(logging.StreamHandler())")
    assert [line.endswith("paying") for line in log.splitlines()].count(True) == 1


def test_a_format_that_is_asked_for_applies_to_the_apps_console_too(fleet):
    log = fail_once(fleet, "logging.basicConfig()", "--log-format", "json")
    assert "paying" in [json.loads(line)["message"] for line in log.splitlines()]
