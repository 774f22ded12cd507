"""What travels with a run: the job, its tenant, and the variables that an app propagates."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from fairkiq.job.arguments.codec import Codec
from fairkiq.job.arguments.types import Types
from fairkiq.job.errors import ConfigError, Denied
from fairkiq.job.job import Job
from fairkiq.job.payload import DecodedJob
from fairkiq.job.status import Progress
from fairkiq.job.tenants import TenantId, tenant_id
from fairkiq.job.util import checks
from fairkiq.job.util.text import encodable


class CurrentRun(Protocol):
    """What a job's own code can reach of its run; see worker/run.py."""

    job: Job
    decoded: DecodedJob

    @property
    def host(self) -> object: ...
    @property
    def cursor(self) -> Any: ...
    def reason_to_stop(self) -> BaseException | None: ...
    def report_progress(self, progress: Progress) -> None: ...
    def checkpoint(self, cursor: Any) -> None: ...
    async def acheckpoint(self, cursor: Any) -> None: ...


class OpenBatch(Protocol):
    """What an enqueue tells the batch whose block it is in; see features/batches."""

    id: str
    is_new: bool

    @property
    def client(self) -> object: ...
    def expect_members(self) -> None: ...
    def note_rejection(self, denial: Denied) -> None: ...
    def note_late_rejection(self, denial: Denied | None) -> None: ...


open_batches: ContextVar[tuple[OpenBatch, ...]] = ContextVar("fairkiq.batches", default=())
"""Those whose blocks are open here, innermost last."""
current_run: ContextVar[CurrentRun | None] = ContextVar("fairkiq.run", default=None)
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


MAX_MESSAGE = 1000


def progress(done: float, total: float | None = None, message: str | None = None) -> None:
    """Say how far a tracked job has come. It does not wait, so call it as often as you like."""
    for name, number in (("done", done), ("total", total or 0)):
        if not checks.is_number(number) or not abs(number) < 1e300:
            checks.refuse(name, number, "a number")
    if run := current_run.get():
        text = None if message is None else encodable(str(message))[:MAX_MESSAGE]
        run.report_progress(Progress(done, total, text))


def cursor(default: Any = None) -> Any:
    """The last checkpoint of this job, from this run or an earlier one."""
    run = current_run.get()
    return default if run is None or run.cursor is None else run.cursor


def checkpoint(cursor: Any) -> None:
    """Save where the job is, as plain JSON. If `stopping()`, it then ends the run by raising."""
    if run := current_run.get():
        run.checkpoint(cursor)


async def acheckpoint(cursor: Any) -> None:
    if run := current_run.get():
        await run.acheckpoint(cursor)


def stopping() -> bool:
    """Whether the worker is stopping, or this job has been cancelled or has run out of time."""
    run = current_run.get()
    return run is not None and run.reason_to_stop() is not None
