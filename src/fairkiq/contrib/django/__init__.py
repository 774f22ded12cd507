"""Django. Add this package to INSTALLED_APPS, and define jobs on its `app`."""

from typing import TYPE_CHECKING, Any

from fairkiq.job.util.extras import require

require("django", "fairkiq.contrib.django")

if TYPE_CHECKING:
    from fairkiq.app import App

    app: App
else:

    def __getattr__(name: str) -> Any:
        """The app is made at first use, when the settings are there."""
        if name != "app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from fairkiq.contrib.django.conf import configured_app

        return configured_app()
