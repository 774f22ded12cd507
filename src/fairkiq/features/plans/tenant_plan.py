"""What `@app.tenant_plan` makes of a function."""

import asyncio
import functools
from typing import Any

from fairkiq.features.plans.evaluator import PlanEvaluator
from fairkiq.job.tenants import TenantId, some_tenant


class TenantPlan:
    """Calling it is still a plain call of the function."""

    def __init__(self, evaluator: PlanEvaluator) -> None:
        self._evaluator = evaluator
        functools.update_wrapper(self, evaluator.function, updated=())

    def __call__(self, tenant: str) -> Any:
        return self._evaluator.function(tenant)

    def invalidate(self, tenant: TenantId | None = None) -> None:
        """Ask for a tenant's plan again now. With no tenant, each is asked for at its next job."""
        who = None if tenant is None else some_tenant(tenant)
        self._evaluator.invalidate(who)
        if who:
            self._evaluator.apply([who])

    async def ainvalidate(self, tenant: TenantId | None = None) -> None:
        who = None if tenant is None else some_tenant(tenant)
        await asyncio.to_thread(self._evaluator.invalidate, who)
        await self._evaluator.aapply([who])
