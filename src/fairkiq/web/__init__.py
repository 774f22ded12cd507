"""The dashboard. It presents `app.admin`, and holds no queue logic."""

from fairkiq.job.util.extras import require

require("web", "The dashboard")

from fairkiq.web.dashboard import Dashboard  # noqa: E402
from fairkiq.web.http import Request  # noqa: E402

__all__ = ["Dashboard", "Request"]
