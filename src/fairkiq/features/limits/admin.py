"""`app.admin.tenant(id)` and `app.admin.queue(name)`."""

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

from msgspec import Struct

from fairkiq.features.limits.store import LimitStore
from fairkiq.features.plans.plan import TERMS, Plan
from fairkiq.features.plans.store import PlanStore
from fairkiq.job import limit
from fairkiq.job.catalog import Catalog
from fairkiq.job.limit import Limit
from fairkiq.job.routing import Router
from fairkiq.job.util import checks
from fairkiq.store.lazy import LazyStore


class TenantSettings(TypedDict, total=False):
    weight: float | None
    limit: Limit | None
    max_backlog: int | None


class TenantStatus(Struct, frozen=True):
    """The settings are those made for exactly this scope."""

    waiting: int
    held: int
    paused: bool = False
    weight: float | None = None
    limit: Limit | None = None
    max_backlog: int | None = None
    plan: Plan | None = None
    """The terms from `@app.tenant_plan`. A setting for the whole tenant outranks its term."""


class TenantAdmin:
    """Each method covers every queue, unless `queue=` narrows it to one."""

    def __init__(
        self, store: LazyStore, catalog: Catalog, router: Callable[[], Router], tenant: str
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._router = router
        self.id = tenant

    def pause(self, *, queue: str | None = None) -> None:
        """Start no more of its jobs. Running ones finish, and enqueues go on."""
        self._change(queue, paused=True)

    def resume(self, *, queue: str | None = None) -> None:
        """Undo the `pause` that had the same `queue`."""
        self._change(queue, paused=None)

    def configure(self, *, queue: str | None = None, **settings: Unpack[TenantSettings]) -> None:
        """Change the settings that are named. None removes one."""
        checked = checks.checked(settings, TERMS, "configure()")
        self._change(queue, **dict.fromkeys(settings) | checked)

    def purge(self, *, queue: str | None = None) -> int:
        """Delete its waiting, held, scheduled and retrying jobs. Returns how many."""
        router = self._router()

        def matches(payload: bytes) -> bool:
            lane = router.owner(payload)
            return lane is not None and lane.tenant == self.id and queue in (None, lane.queue)

        return self._store.feature(LimitStore).purge(self.id, self._checked(queue), matches)

    def status(self, *, queue: str | None = None) -> TenantStatus:
        limits, queue = self._store.feature(LimitStore), self._checked(queue)
        counts, settings = limits.backlog(self.id, queue), limits.settings(self.id, queue)
        [plan] = self._store.feature(PlanStore).plans_of(self.id)
        return TenantStatus(*counts, **settings, plan=plan)

    def _change(self, queue: str | None, **changes: Any) -> None:
        self._store.feature(LimitStore).change(self.id, self._checked(queue), changes)

    def _checked(self, queue: str | None) -> str | None:
        return None if queue is None else self._catalog.checked_queue(queue)


class QueueSettings(TypedDict, total=False):
    limit: Limit | None
    tenant_limit: Limit | None


class QueueStatus(Struct, frozen=True):
    """The limits are those in force, whether set here or declared on a job."""

    paused: bool
    limit: Limit | None
    tenant_limit: Limit | None


_QUEUE_CHECKS: dict[str, checks.Check] = {"limit": limit.check, "tenant_limit": limit.check}


class QueueAdmin:
    def __init__(self, store: LazyStore, name: str) -> None:
        self._store = store
        self.name = name

    def pause(self) -> None:
        """Start no more of its jobs. Running ones finish, and enqueues go on."""
        self._change(paused=True)

    def resume(self) -> None:
        self._change(paused=None)

    def configure(self, **settings: Unpack[QueueSettings]) -> None:
        """Override its jobs' declared limits. None goes back to those; `Limit()` lifts one."""
        self._change(
            **dict.fromkeys(settings) | checks.checked(settings, _QUEUE_CHECKS, "configure()")
        )

    def status(self) -> QueueStatus:
        rule = self._store.feature(LimitStore).settings(None, self.name)
        return QueueStatus(
            paused=rule.get("paused", False),
            limit=rule.get("limit", rule.get("declared_limit")),
            tenant_limit=rule.get("tenant_limit", rule.get("declared_tenant_limit")),
        )

    def _change(self, **changes: Any) -> None:
        self._store.feature(LimitStore).change(None, self.name, changes)
