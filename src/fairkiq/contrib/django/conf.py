"""From the FAIRKIQ setting to an app."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

from fairkiq.app import App
from fairkiq.contrib.django import databases, transactions
from fairkiq.job.util import checks

_OF_THE_APP = ("NAME", "URL", "JOBS", "DEFAULTS", "TENANT_KEY", "MAX_PAYLOAD_SIZE", "NAMESPACE")
_CHECKS: dict[str, checks.Check] = {
    **dict.fromkeys(_OF_THE_APP, lambda name, value: value),  # App checks those
    "ON_COMMIT": checks.flag,
    "READ_ONLY": checks.flag,
}


def options() -> dict[str, Any]:
    given = getattr(settings, "FAIRKIQ", {})
    if not isinstance(given, dict):
        checks.refuse("The FAIRKIQ setting", given, "a dict")
    return checks.checked(given, _CHECKS, "The FAIRKIQ setting")


@cache
def configured_app() -> App:
    given = options()
    app = App(**{"jobs": [], **{k.lower(): given[k] for k in _OF_THE_APP if k in given}})
    app.discovery.finders.append(_job_modules)
    app.hooks.around_def_jobs.append(databases.fresh_connections)
    app.hooks.around_callbacks.append(databases.fresh_connections)
    app.hooks.around_async_jobs.append(databases.own_connections)
    if given.get("ON_COMMIT", True):
        app.client.finders += (partial(transactions.open_transactions, app.client),)
        app.client.test_commits.append(transactions.commit_within_test)
    return app


def _job_modules() -> Iterator[str]:
    for config in apps.get_app_configs():
        for name in ("tasks", "workers"):
            if module_has_submodule(config.module, name):
                yield f"{config.name}.{name}"
