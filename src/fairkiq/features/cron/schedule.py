"""A call with a cron timing, and the form in which a store keeps it."""

from typing import Any

import msgspec
from msgspec import Raw, Struct, structs

from fairkiq.client.builder import Call, JobBuilder, tenant_of
from fairkiq.features.cron.store import Declaration
from fairkiq.features.cron.timing import Timing, checked_timing
from fairkiq.features.unique.digests import digest
from fairkiq.job.arguments.codec import encode
from fairkiq.job.catalog import Catalog
from fairkiq.job.errors import ConfigError
from fairkiq.job.options import Options, Overrides
from fairkiq.job.util import checks


class StoredCall(Struct):
    job: str
    queue: str
    remote: bool
    retry: int | bool | None
    overrides: Overrides
    args: Raw
    has_kwargs: bool
    priority: int
    tenant: str | None
    custom: dict[str, Any]

    def call(self, catalog: Catalog) -> Call:
        """A job that this code does not know is enqueued all the same, as a deploy needs."""
        if self.remote or (spec := catalog.jobs.get(self.job)) is None:
            spec = catalog.spec(None, Options(name=self.job, queue=self.queue, retry=self.retry))
        details = (self.has_kwargs, self.priority, self.tenant, False, self.custom)
        return Call(catalog, spec, self.overrides, bytes(self.args), *details)


class Schedule(Struct, frozen=True):
    timing: Timing
    call: Call

    def entry(self) -> bytes:
        """The timing has a line of its own, which the store compares."""
        call, spec = self.call, self.call.spec
        job = (spec.name, spec.queue, spec.remote, spec.options.retry, call.overrides)
        stored = StoredCall(
            *job, Raw(call.args), call.has_kwargs, call.priority, call.tenant, call.custom
        )
        return b"%b\n%b" % (encode(self.timing), encode(stored))


def schedule(
    builder: JobBuilder, expression: str, call: Call, tz: object, catch_up: object
) -> Schedule:
    checked = builder.check_no_fixed_time("A schedule", call)
    checked = structs.replace(checked, tenant=tenant_of(checked), takes_surrounding_tenant=False)
    return Schedule(checked_timing(expression, tz, catch_up), checked)


def read_entry(entry: bytes) -> tuple[Timing, StoredCall]:
    timing, _, call = entry.partition(b"\n")
    return msgspec.json.decode(timing, type=Timing), msgspec.json.decode(call, type=StoredCall)


class DeclaredSchedules:
    """The schedules in an app's code, by name."""

    def __init__(self) -> None:
        self.schedules: dict[str, Schedule] = {}
        self.marks: dict[str, list[str]] = {}
        """What a schedule with no name of its own is, under any name that a deploy gives it."""
        self._former_names: dict[str, list[str]] = {}
        self._shared: set[str] = set()

    def entries(self) -> list[Declaration]:
        return [
            Declaration(name, one.entry(), one.timing, self._former_names.get(name, []))
            for name, one in self.schedules.items()
        ]

    def add(self, schedule: Schedule, name: str | None) -> None:
        if name is not None:
            self._put(checks.name("name", name), schedule)
            return
        # Without the arguments, if that will do, so that a deploy may change them.
        name = _name_of(schedule, schedule.call.spec.name)
        if first := self.schedules.pop(name, None):
            self._shared.add(name)
            self._put_unnamed(_with_digest(name, first), first)
        self._put_unnamed(_with_digest(name, schedule) if name in self._shared else name, schedule)

    def _put_unnamed(self, name: str, schedule: Schedule) -> None:
        self._put(name, schedule)
        spec = schedule.call.spec
        plain = [_name_of(schedule, job) for job in (spec.name, *(spec.options.aliases or ()))]
        self.marks[name] = [_with_digest(one, schedule) for one in plain]
        self._former_names[name] = plain + self.marks[name]

    def _put(self, name: str, schedule: Schedule) -> None:
        if name in self.schedules:
            raise ConfigError(f"Two schedules are named {name!r}. Give one of them another name=.")
        self.schedules[name] = schedule


def _name_of(schedule: Schedule, job: str) -> str:
    timing = schedule.timing
    return " ".join(filter(None, (job, timing.expression, timing.tz, schedule.call.tenant)))


def _with_digest(name: str, schedule: Schedule) -> str:
    call = schedule.call
    return f"{name} {digest(call.arguments(), call.spec.signature.types)[:8]}"
