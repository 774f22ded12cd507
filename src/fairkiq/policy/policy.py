"""What `@app.tenant_policy` makes of a function."""

import asyncio
import functools
from typing import Any

from fairkiq.core.stats import PolicyStats
from fairkiq.core.tenants import TenantId, some_tenant
from fairkiq.policy.cache import Decision
from fairkiq.policy.engine import Engine


class TenantPolicy:
    """Calling it is still a plain call of the function."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        functools.update_wrapper(self, engine.function, updated=())

    def __call__(self, request: Any) -> Any:
        return self._engine.function(request)

    def stats(self) -> PolicyStats:
        """This process's counters. `app.admin.policy_stats()` has the fleet's."""
        return self._engine.counters.snapshot()

    def cache(self) -> list[Decision]:
        """The decisions that this process has cached, oldest first."""
        return self._engine.cache.decisions()

    def invalidate(self, tenant: TenantId | None = None) -> None:
        """Forget a tenant's decisions, or everyone's: here at once, elsewhere within a second.

        Workers then ask again about its held jobs.
        """
        self._engine.invalidate(None if tenant is None else some_tenant(tenant))

    async def ainvalidate(self, tenant: TenantId | None = None) -> None:
        await asyncio.to_thread(self.invalidate, tenant)
