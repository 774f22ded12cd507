"""A call with a cron timing, and the form in which a store keeps it."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from fairkiq.client.call import Call
from fairkiq.client.packing import Packer
from fairkiq.client.tying import digest
from fairkiq.core import checks, cron
from fairkiq.core.errors import ConfigError
from fairkiq.core.options import Options, Overrides
from fairkiq.core.registry import JobSpec, Registry
from fairkiq.core.values import encode


class StoredCall(Struct):
    job: str
    queue: str
    remote: bool
    retry: int | bool
    overrides: Overrides
    args: Raw
    has_kwargs: bool
    priority: int
    tenant: str | None
    custom: dict[str, Any]

    def call(self, packer: Packer, registry: Registry) -> Call:
        """A job that this code does not know is enqueued all the same, as a deploy needs."""
        if self.remote or (spec := registry.jobs.get(self.job)) is None:
            spec = JobSpec(
                None, Options(name=self.job, queue=self.queue, retry=self.retry), None, ""
            )
        details = (self.has_kwargs, self.priority, self.tenant, False, self.custom)
        return Call(packer, spec, self.overrides, bytes(self.args), *details)


class Schedule(Struct, frozen=True):
    timing: cron.Timing
    call: Call

    def entry(self) -> bytes:
        """The timing has a line of its own, which the store compares."""
        call, spec = self.call, self.call.spec
        job = (spec.name, spec.queue, spec.remote, spec.options.retry, call.overrides)
        stored = StoredCall(
            *job, Raw(call.args), call.has_kwargs, call.priority, call.tenant, call.custom
        )
        return b"%b\n%b" % (encode(self.timing), encode(stored))


def schedule(packer: Packer, expression: str, call: Call, tz: object, catch_up: object) -> Schedule:
    checked = packer.settled(packer.check_timeless("A schedule", call))
    return Schedule(cron.timing(expression, tz, catch_up), checked)


def read_entry(entry: bytes) -> tuple[cron.Timing, StoredCall]:
    timing, _, call = entry.partition(b"\n")
    return msgspec.json.decode(timing, type=cron.Timing), msgspec.json.decode(call, type=StoredCall)


class Declared:
    """The schedules in an app's code, by name."""

    def __init__(self) -> None:
        self.schedules: dict[str, Schedule] = {}
        self._shared: set[str] = set()

    def add(self, schedule: Schedule, name: str | None) -> None:
        if name is None:
            # Without the arguments, if that will do, so that a deploy may change them.
            timing, call = schedule.timing, schedule.call
            name = " ".join(
                filter(None, (call.spec.name, timing.expression, timing.tz, call.tenant))
            )
            if first := self.schedules.pop(name, None):
                self._shared.add(name)
                self.schedules[_with_digest(name, first)] = first
            if name in self._shared:
                name = _with_digest(name, schedule)
        if checks.text("name", name) in self.schedules:
            raise ConfigError(f"Two schedules are named {name!r}. Give one of them another name=.")
        self.schedules[name] = schedule


def _with_digest(name: str, schedule: Schedule) -> str:
    call = schedule.call
    return f"{name} {digest(call.spec.signature.undump(call.args, call.has_kwargs))[:8]}"
