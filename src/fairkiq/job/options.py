"""The options of a job, and those that one enqueue may override."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict

from msgspec import Struct, structs

from fairkiq.job import limit
from fairkiq.job.errors import ConfigError
from fairkiq.job.limit import Limit
from fairkiq.job.tenants import TenantId, tenant_id
from fairkiq.job.uniqueness import Debounce, Unique, check_debounce, check_unique
from fairkiq.job.util import checks

Duration = float | timedelta
Errors = type[BaseException] | tuple[type[BaseException], ...]


class JobOptions(TypedDict, total=False):
    """What `@app.job(...)` and `App(defaults=...)` take."""

    name: str
    aliases: Sequence[str]
    queue: str
    queue_weight: float
    limit: Limit
    tenant_limit: Limit
    priority: int | Callable[..., float]
    min_priority: int
    ignore_priority: bool
    retry: int | bool
    retry_on: Errors | Callable[[BaseException], bool]
    backoff: Duration | Callable[[int, BaseException], Duration | None]
    retry_for: Duration
    retry_queue: str
    dead: bool
    reserve_for: Duration
    unique: bool | Unique
    debounce: Duration | Debounce
    expires: Duration
    timeout: Duration
    track: Duration


class UsingOptions(TypedDict, total=False):
    """What `job.using(...)` takes."""

    priority: int | None
    delay: Duration | None
    at: datetime | float | None
    queue: str | None
    tenant: TenantId | None
    retry: int | bool | None
    custom: Mapping[str, Any] | None
    expires: Duration | datetime | None
    on_commit: bool | None


class Options(Struct, frozen=True):
    """A job's options, checked."""

    name: str | None = None
    aliases: tuple[str, ...] = ()
    queue: str | None = None
    queue_weight: float | None = None
    limit: Limit | None = None
    tenant_limit: Limit | None = None
    priority: int | Callable[..., Any] | None = None
    min_priority: int | None = None
    ignore_priority: bool = False
    retry: int | bool | None = True
    retry_on: Callable[[BaseException], object] | None = None
    backoff: Callable[[int, BaseException], Any] | None = None
    retry_for: float | None = None
    retry_queue: str | None = None
    dead: bool = True
    reserve_for: int | None = None
    unique: Unique | None = None
    debounce: Debounce | None = None
    expires: float | None = None
    timeout: float | None = None
    track: float | None = None


NO_OPTIONS = Options()


class Overrides(Struct, frozen=True):
    """The options of one enqueue, checked."""

    priority: int | None = None
    delay: float | None = None
    at: float | None = None
    queue: str | None = None
    tenant: str | None = None
    retry: int | bool | None = None
    custom: dict[str, Any] | None = None
    expires: float | None = None
    expires_at: float | None = None
    on_commit: bool = True


NO_OVERRIDES = Overrides()


def _priority(name: str, value: Any) -> Any:
    if inspect.iscoroutinefunction(value):
        checks.refuse(name, value, "an integer or a plain function, without async")
    return value if callable(value) else checks.priority(name, value)


def _retry_on(name: str, value: Any) -> Any:
    if callable(value) and not isinstance(value, type):
        return checks.plain_function(name, value, "error")
    errors = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(error, type) and issubclass(error, BaseException) for error in errors):
        checks.refuse(name, value, "an exception class, a tuple of them, or a function (error)")
    return lambda error: isinstance(error, errors)


def _backoff(name: str, value: Any) -> Any:
    if callable(value):
        return checks.plain_function(name, value, "attempt", "error")
    delay = checks.seconds(name, value)
    return lambda attempt, error: delay


def _delay(name: str, value: Any) -> float:
    # A delay worked out from a deadline that has just passed means now.
    overdue = value < timedelta() if isinstance(value, timedelta) else False
    if overdue or (checks.is_number(value) and value < 0):
        return 0.0
    return checks.seconds(name, value)


def _reserve_for(name: str, value: Any) -> int:
    if not 60 <= (length := math.ceil(checks.seconds(name, value))) <= 86_400:
        checks.refuse(name, value, "from a minute to a day, as Faktory allows")
    return length


def _seconds_or_off(name: str, value: Any) -> float | None:
    """False turns it off, even if `App(defaults=)` sets it."""
    return None if value is False else checks.some_seconds(name, value)


def _expires(name: str, value: Any) -> dict[str, float | None]:
    if isinstance(value, datetime):
        return {"expires": None, "expires_at": checks.moment(name, value)}
    return {"expires": checks.some_seconds(name, value), "expires_at": None}


_OPTION_CHECKS: dict[str, checks.Check] = {
    "queue": checks.queue,
    "queue_weight": checks.weight,
    "limit": limit.check,
    "tenant_limit": limit.check,
    "priority": _priority,
    "min_priority": checks.priority,
    "ignore_priority": checks.flag,
    "retry": checks.retry,
    "retry_on": _retry_on,
    "backoff": _backoff,
    "retry_for": checks.seconds,
    "retry_queue": checks.queue,
    "dead": checks.flag,
    "reserve_for": _reserve_for,
    "unique": check_unique,
    "debounce": check_debounce,
    "expires": _seconds_or_off,
    "timeout": _seconds_or_off,
    "track": _seconds_or_off,
}
_JOB_CHECKS = {"name": checks.name, "aliases": checks.each(checks.name), **_OPTION_CHECKS}
_USING_CHECKS: dict[str, checks.Check] = {
    "priority": checks.priority,
    "delay": _delay,
    "at": checks.moment,
    "queue": checks.queue,
    "tenant": tenant_id,
    "retry": checks.retry,
    "custom": checks.mapping,
    "expires": _expires,
    "on_commit": checks.flag,
}


def check_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    return checks.checked(checks.mapping("defaults", given), _OPTION_CHECKS, "App(defaults=)")


def job_options(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Options:
    options = Options(**{**defaults, **checks.checked(given, _JOB_CHECKS, "@app.job")})
    if options.unique and options.debounce:
        raise ConfigError("A job takes unique=, which keeps the first, or debounce=, not both.")
    return options


def overridden(base: Overrides, given: Mapping[str, Any]) -> Overrides:
    """`base` with another `using(...)` on top."""
    new = checks.checked(given, _USING_CHECKS, "using()")
    if "delay" in new and "at" in new:
        raise ConfigError("using() takes delay= or at=, not both.")
    if "delay" in new or "at" in new:
        new = {"delay": None, "at": None, **new}
    new |= new.pop("expires", {})
    if base.custom and "custom" in new:
        new["custom"] = {**base.custom, **new["custom"]}
    return structs.replace(base, **new)
