"""What `@app.tenant_policy` makes of a function."""

import asyncio
import functools
from typing import Any

from fairkiq.features.policy.cache import Decision
from fairkiq.features.policy.counters import PolicyStats
from fairkiq.features.policy.evaluator import PolicyEvaluator
from fairkiq.job.tenants import TenantId, some_tenant


class TenantPolicy:
    """Calling it is still a plain call of the function."""

    def __init__(self, evaluator: PolicyEvaluator) -> None:
        self._evaluator = evaluator
        functools.update_wrapper(self, evaluator.function, updated=())

    def __call__(self, request: Any) -> Any:
        return self._evaluator.function(request)

    def stats(self) -> PolicyStats:
        """This process's counters. `app.admin.policy_stats()` has the fleet's."""
        return self._evaluator.counters.snapshot()

    def cache(self) -> list[Decision]:
        """The decisions that this process has cached, oldest first."""
        return self._evaluator.cache.decisions()

    def invalidate(self, tenant: TenantId | None = None) -> None:
        """Forget a tenant's decisions, or everyone's: here at once, elsewhere within a second.

        Workers then ask again about its held jobs.
        """
        self._evaluator.invalidate(None if tenant is None else some_tenant(tenant))

    async def ainvalidate(self, tenant: TenantId | None = None) -> None:
        await asyncio.to_thread(self.invalidate, tenant)
