"""The pytest plugin. It loads in every run, so each fixture imports what it needs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from fairkiq.app import App
    from fairkiq.testing import Jobs, Live


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("fairkiq_app", "The app for fairkiq's fixtures, as module:name.")


@pytest.fixture
def fairkiq_app(pytestconfig: pytest.Config) -> App:
    """The app that the `fairkiq_app` setting names. A fixture of this name overrides it."""
    from fairkiq.cli.loader import load_app

    if not (target := pytestconfig.getini("fairkiq_app")):
        pytest.fail(
            'Name the app: set fairkiq_app = "shop.jobs:app" in pytest\'s settings, or define a '
            "fixture named fairkiq_app.",
            pytrace=False,
        )
    return load_app(target, str(pytestconfig.rootpath))


@pytest.fixture
def fake_jobs(fairkiq_app: App) -> Iterator[Jobs]:
    """Jobs are recorded, and run when the test says so."""
    from fairkiq.testing import fake

    with fake(fairkiq_app) as jobs:
        yield jobs


@pytest.fixture
def inline_jobs(fairkiq_app: App) -> Iterator[Jobs]:
    """Each job runs as it is enqueued, and its error reaches the caller."""
    from fairkiq.testing import inline

    with inline(fairkiq_app) as jobs:
        yield jobs


@pytest.fixture
def live_jobs(fairkiq_app: App) -> Iterator[Live]:
    """An empty embedded store, and a real worker on another thread."""
    from fairkiq.testing import live

    with live(fairkiq_app) as jobs:
        yield jobs
