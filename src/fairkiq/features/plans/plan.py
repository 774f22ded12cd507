"""A tenant's terms."""

from msgspec import Struct

from fairkiq.job import limit as limits
from fairkiq.job.limit import Limit
from fairkiq.job.util import checks

TERMS: dict[str, checks.Check] = {
    "weight": checks.weight,
    "limit": limits.check,
    "max_backlog": checks.count,
}


class Plan(Struct, frozen=True, kw_only=True):
    """What `@app.tenant_plan` gives a tenant, across all queues. None leaves the default."""

    weight: float | None = None
    limit: Limit | None = None
    max_backlog: int | None = None

    def __post_init__(self) -> None:
        for name, check in TERMS.items():
            if (value := getattr(self, name)) is not None:
                check(name, value)
