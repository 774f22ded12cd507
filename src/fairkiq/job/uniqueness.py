"""Which jobs count as the same, for `unique=` and `debounce=`."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal

from msgspec import Struct, structs

from fairkiq.job.util import checks

DEFAULT_TTL = 86_400.0


class Unique(Struct, frozen=True):
    """No second job of this name, tenant and key is enqueued until the first starts or is done.

    `key` is a function of the job's arguments; by default they all count. The lock lasts at most
    `ttl` from when the job, or its retry, is due.
    """

    key: Callable[..., Any] | None = None
    until: Literal["start", "done"] = "done"
    ttl: float | timedelta = DEFAULT_TTL

    def __post_init__(self) -> None:
        _check_key(self.key)
        checks.one_of("start", "done")("until", self.until)
        structs.force_setattr(self, "ttl", checks.some_seconds("ttl", self.ttl))


class Debounce(Struct, frozen=True):
    """Each job waits for `wait`, and gives way if another like it comes meanwhile.

    With `max_wait`, a burst that never ends still runs its latest job that often.
    """

    wait: float | timedelta
    key: Callable[..., Any] | None = None
    max_wait: float | timedelta | None = None

    def __post_init__(self) -> None:
        _check_key(self.key)
        structs.force_setattr(self, "wait", wait := checks.some_seconds("wait", self.wait))
        if self.max_wait is not None:
            if (max_wait := checks.seconds("max_wait", self.max_wait)) < wait:
                checks.refuse("max_wait", self.max_wait, "no shorter than the wait")
            structs.force_setattr(self, "max_wait", max_wait)


def _check_key(key: object) -> None:
    if key is not None:
        checks.callback("key", key, "a plain function of the job's arguments")


def check_unique(name: str, value: object) -> Unique | None:
    if isinstance(value, bool):
        return Unique() if value else None
    if not isinstance(value, Unique):
        checks.refuse(name, value, 'True, or a Unique, as in Unique(until="start")')
    return value


def check_debounce(name: str, value: Any) -> Debounce | None:
    if value is False or isinstance(value, Debounce):
        return value or None
    return Debounce(checks.some_seconds(name, value))
