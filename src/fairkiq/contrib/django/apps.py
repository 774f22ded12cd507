"""The Django app, and its system checks."""

from typing import Any

from django.apps import AppConfig
from django.core import checks

from fairkiq.contrib.django.conf import configured_app
from fairkiq.job.errors import FairkiqError


class FairkiqConfig(AppConfig):  # type: ignore[misc]
    name = "fairkiq.contrib.django"
    label = "fairkiq"

    def ready(self) -> None:
        checks.register(check_settings, "fairkiq")
        checks.register(check_deployment, "fairkiq", deploy=True)


def check_settings(**details: Any) -> list[Any]:
    try:
        configured_app().store.configured_url()
    except FairkiqError as error:
        return [checks.Error(str(error), id="fairkiq.E001")]
    return []


def check_deployment(**details: Any) -> list[Any]:
    """It connects to nothing; `manage.py fairkiq doctor` does."""
    if check_settings():
        return []
    app, found = configured_app(), []
    if (url := app.store.configured_url()) is None:
        hint = 'Set FAIRKIQ["URL"], or FAIRKIQ_URL in the environment.'
        found.append(checks.Error("fairkiq has no store.", hint=hint, id="fairkiq.E002"))
    elif url.startswith("embedded://"):
        message = "fairkiq's embedded store serves only the processes of one host."
        found.append(checks.Warning(message, id="fairkiq.W001"))
    try:
        app.import_jobs()
    except Exception as error:
        found.append(
            checks.Error(f"A worker could not import the jobs: {error!r}", id="fairkiq.E003")
        )
    return found
