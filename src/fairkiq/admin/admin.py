from fairkiq.admin.cron import CronAdmin
from fairkiq.admin.queue import QueueAdmin
from fairkiq.admin.tenant import TenantAdmin
from fairkiq.backends.locate import Store
from fairkiq.core.registry import Registry
from fairkiq.core.routing import Router
from fairkiq.core.stats import PolicyStats
from fairkiq.core.tenants import TenantId, some_tenant


class Admin:
    """Changes are kept in the store, and hold for the whole fleet from its next claim."""

    def __init__(self, store: Store, registry: Registry, router: Router, cron: CronAdmin) -> None:
        self.cron = cron
        self._store = store
        self._registry = registry
        self._router = router

    def tenant(self, tenant: TenantId) -> TenantAdmin:
        return TenantAdmin(self._store, self._registry, self._router, some_tenant(tenant))

    def queue(self, name: str) -> QueueAdmin:
        return QueueAdmin(self._store, self._registry.checked_queue(name))

    def policy_stats(self) -> PolicyStats:
        """The tenant policy's counters, summed over every process that has published them."""
        counts = self._store.backend().controls.policy_counts()
        return PolicyStats(*(counts.get(name, 0) for name in PolicyStats.__struct_fields__))
