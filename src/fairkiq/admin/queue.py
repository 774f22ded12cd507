from typing import Any, TypedDict, Unpack

from msgspec import Struct

from fairkiq.backends.locate import Store
from fairkiq.core import checks, limit
from fairkiq.core.limit import Limit


class QueueSettings(TypedDict, total=False):
    limit: Limit | None
    tenant_limit: Limit | None


class QueueStatus(Struct, frozen=True):
    """The limits are those in force, whether set here or declared on a job."""

    paused: bool
    limit: Limit | None
    tenant_limit: Limit | None


_CHECKS: dict[str, checks.Check] = {"limit": limit.check, "tenant_limit": limit.check}


class QueueAdmin:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self.name = name

    def pause(self) -> None:
        """Start no more of its jobs. Running ones finish, and enqueues go on."""
        self._change(paused=True)

    def resume(self) -> None:
        self._change(paused=None)

    def configure(self, **settings: Unpack[QueueSettings]) -> None:
        """Override its jobs' declared limits. None goes back to those; `Limit()` lifts one."""
        self._change(**dict.fromkeys(settings) | checks.checked(settings, _CHECKS, "configure()"))

    def status(self) -> QueueStatus:
        rule = self._store.backend().controls.settings(None, self.name)
        return QueueStatus(
            paused=rule.get("paused", False),
            limit=rule.get("limit", rule.get("declared_limit")),
            tenant_limit=rule.get("tenant_limit", rule.get("declared_tenant_limit")),
        )

    def _change(self, **changes: Any) -> None:
        self._store.backend().controls.change(None, self.name, changes)
