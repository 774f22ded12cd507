"""What travels with a run: the job, its tenant, and the variables that an app propagates."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from fairkiq.core import checks
from fairkiq.core.errors import ConfigError
from fairkiq.core.job import Job
from fairkiq.core.tenants import TenantId, tenant_id
from fairkiq.core.types import Types
from fairkiq.core.values import Codec

if TYPE_CHECKING:
    from fairkiq.worker.run import Run

current_run: ContextVar[Run | None] = ContextVar("fairkiq.run", default=None)
surrounding_tenant: ContextVar[str | None] = ContextVar("fairkiq.tenant", default=None)

_UNSET = object()


def current_job() -> Job | None:
    """The job that is running here, or None outside one."""
    run = current_run.get()
    return run.job if run else None


def current_tenant() -> str | None:
    """The tenant of the running job, or of the innermost `fairkiq.tenant()` block."""
    return surrounding_tenant.get()


@contextmanager
def tenant(tenant: TenantId | None) -> Iterator[None]:
    """Jobs enqueued in this block belong to `tenant`; with None, to no tenant."""
    token = surrounding_tenant.set(tenant_id("tenant", tenant))
    try:
        yield
    finally:
        surrounding_tenant.reset(token)


class Propagated:
    """Context variables that ride in `job.custom`, each under its own name."""

    def __init__(self, types: Types, max_size: int) -> None:
        self._types = types
        self._max_size = max_size
        self._annotations: dict[ContextVar[Any], Any] = {}
        self.variables: dict[ContextVar[Any], Codec] = {}
        types.dependents.add(self)

    def add(self, variable: ContextVar[Any], annotation: Any) -> None:
        if not isinstance(variable, ContextVar):
            checks.refuse("What propagate() carries", variable, "a ContextVar")
        if any(other.name == variable.name and other is not variable for other in self.variables):
            raise ConfigError(
                f"Two propagated variables are named {variable.name!r}. Rename one of them."
            )
        self._annotations[variable] = annotation
        self.forget_codecs()

    def forget_codecs(self) -> None:
        self.variables = {
            variable: Codec(f"Context variable {variable.name!r}", annotation, self._types)
            for variable, annotation in self._annotations.items()
        }

    def capture(self) -> dict[str, Any]:
        return {
            variable.name: codec.to_json_value(value, self._max_size)
            for variable, codec in self.variables.items()
            if (value := variable.get(_UNSET)) is not _UNSET
        }

    def restore(self, custom: dict[str, Any]) -> None:
        for variable, codec in self.variables.items():
            if variable.name in custom:
                variable.set(codec.load(custom[variable.name]))
