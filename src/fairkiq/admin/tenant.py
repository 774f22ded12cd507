from collections.abc import Callable
from typing import Any, TypedDict, Unpack

from msgspec import Struct

from fairkiq.backends.locate import Store
from fairkiq.core import checks, limit
from fairkiq.core.limit import Limit
from fairkiq.core.registry import Registry
from fairkiq.core.routing import Router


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


_CHECKS: dict[str, checks.Check] = {
    "weight": checks.weight,
    "limit": limit.check,
    "max_backlog": checks.count,
}


class TenantAdmin:
    """Each method covers every queue, unless `queue=` narrows it to one."""

    def __init__(
        self, store: Store, registry: Registry, router: Callable[[], Router], tenant: str
    ) -> None:
        self._store = store
        self._registry = registry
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
        checked = checks.checked(settings, _CHECKS, "configure()")
        self._change(queue, **dict.fromkeys(settings) | checked)

    def purge(self, *, queue: str | None = None) -> int:
        """Delete its waiting, held, scheduled and retrying jobs. Returns how many."""
        router = self._router()

        def matches(payload: bytes) -> bool:
            lane = router.owner(payload)
            return lane is not None and lane.tenant == self.id and queue in (None, lane.queue)

        return self._store.backend().controls.purge(self.id, self._checked(queue), matches)

    def status(self, *, queue: str | None = None) -> TenantStatus:
        controls, queue = self._store.backend().controls, self._checked(queue)
        return TenantStatus(*controls.backlog(self.id, queue), **controls.settings(self.id, queue))

    def _change(self, queue: str | None, **changes: Any) -> None:
        self._store.backend().controls.change(self.id, self._checked(queue), changes)

    def _checked(self, queue: str | None) -> str | None:
        return None if queue is None else self._registry.checked_queue(queue)
