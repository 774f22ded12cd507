"""The manual's samples run, its links lead somewhere, and it names every option."""

import inspect
import re
import shlex
import subprocess
import sys

import click
import pytest
from support.fleet import TESTS
from support.samples import samples

import fairkiq
from fairkiq import App
from fairkiq.cli.config import Config
from fairkiq.cli.main import main
from fairkiq.features.limits.admin import QueueSettings, TenantSettings
from fairkiq.features.policy.options import CacheArguments, PolicyArguments
from fairkiq.job.options import JobOptions, UsingOptions
from fairkiq.metrics.metrics import Metrics
from fairkiq.web import Dashboard
from fairkiq.worker.settings import WorkerOptions

ROOT = TESTS.parent
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("*.md"))]
PROJECTS = ("django.md", "tutorial.md")  # their samples are files, and have tests of their own
SAMPLED = [page.name for page in DOCS.glob("*.md") if samples(page) and page.name not in PROJECTS]


@pytest.mark.parametrize("page", sorted(SAMPLED))
def test_the_samples_run(fleet, store, page):
    process = fleet.python("-m", "support.samples", DOCS / page)
    status = process.wait()
    store.redis.flushall()
    assert (status, "Traceback" in process.log) == (0, False), process.log


def test_the_django_samples_make_a_project(fleet, tmp_path):
    for command in (["startproject", "mysite", "."], ["startapp", "orders"]):
        subprocess.run([sys.executable, "-m", "django", *command], check=True)
    mine = [
        '# mysite/settings.py\nINSTALLED_APPS += ["orders"]\n',
        "# mysite/urls.py\nfrom django.urls import include\n",
    ]
    for sample in mine + samples(DOCS / "django.md"):
        with (tmp_path / sample.split()[1]).open("a") as file:
            file.write(sample)
    check = fleet.python("manage.py", "check")
    assert check.wait() == 0, check.log
    fleet.python("manage.py", "fairkiq", "worker").logs("Serving mysite-send_receipt").stop()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for line in re.findall(
        r"^(?:ExecStart=\S*/)?fairkiq (.*)", "".join(samples(page, "(?:sh|ini)")), re.MULTILINE
    ):
        command, words = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group) and words:
            named = command.get_command(click.Context(command), words[0])
            command, words = (named, words[1:]) if named else (command.commands["list"], words)
        command.make_context("fairkiq", words)


OPTIONS = {
    "App": App,
    "@app.job": JobOptions,
    "job.using": UsingOptions,
    "app.remote": App.remote,
    "Limit": fairkiq.Limit,
    "Unique": fairkiq.Unique,
    "Debounce": fairkiq.Debounce,
    "app.cron": App.cron,
    "app.batch": App.batch,
    "@app.tenant_policy": PolicyArguments,
    "@app.tenant_plan": CacheArguments,
    "Plan": fairkiq.Plan,
    "app.admin.tenant(id).configure": TenantSettings,
    "app.admin.queue(name).configure": QueueSettings,
    "app.worker": WorkerOptions,
    "[tool.fairkiq]": Config,
    "Dashboard": Dashboard,
    **{
        f"app.metrics.{name}": getattr(Metrics, name)
        for name in ("configure", "datadog", "prometheus", "opentelemetry", "sentry")
    },
}


@pytest.mark.parametrize("where", OPTIONS)
def test_the_reference_has_every_option(where):
    taker = OPTIONS[where]
    names = getattr(taker, "__optional_keys__", None) or inspect.signature(taker).parameters
    [row] = [
        line for line in (DOCS / "reference.md").read_text().splitlines() if f"[`{where}`]" in line
    ]
    unnamed = {"self", "settings", "enabled", "app"}
    assert set(names) - unnamed - set(re.findall(r"`(\w+)`", row)) == set()
