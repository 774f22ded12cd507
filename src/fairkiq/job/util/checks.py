"""Checks for the values that users hand us. Each returns the value in its normal form."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, NoReturn

from fairkiq.job.errors import ConfigError
from fairkiq.job.util.text import encodable, show, suggest

_IN_PLACE_OF_CELERYS = {
    "delay": "job.enqueue(...)",
    "delay_on_commit": "job.enqueue(...), which waits for Django's commit",
    "apply_async": "job.using(...).enqueue(...)",
    "s": "job.bind(...)",
    "si": "job.bind(...)",
    "countdown": "delay=",
    "eta": "at=",
    "bind": "fairkiq.current_job() in the job",
    "max_retries": "retry=",
    "autoretry_for": "retry_on=",
    "retry_backoff": "backoff=lambda attempt, error: min(600, 10 * 2 ** (attempt - 1)), which "
    "doubles as retry_backoff=10 does. A number is a constant wait",
    "default_retry_delay": "backoff=",
    "time_limit": "timeout=",
    "soft_time_limit": "timeout=",
    "rate_limit": "limit=Limit(rate=...)",
}


def celery_hint(name: str) -> str:
    return (
        f" In place of Celery's, use {_IN_PLACE_OF_CELERYS[name]}."
        if name in _IN_PLACE_OF_CELERYS
        else ""
    )


Check = Callable[[str, Any], Any]

# Past the year 5000, a time in seconds is surely one in milliseconds.
MAX_SECONDS = 1e11
MAX_NAME = 1000  # characters, of an id, a name or a label
MAX_PRIORITY = 2**53  # Redis ranks priorities as doubles
_QUEUE = re.compile(r"[\w:.-]{1,200}")


def checked(given: Mapping[str, Any], checks: Mapping[str, Check], where: str) -> dict[str, Any]:
    """Check named options. None stands for an option that was not given."""
    for name in given:
        if name not in checks:
            hint = celery_hint(name) or suggest(str(name), checks)
            hint = hint or f" It takes {', '.join(checks)}."
            raise ConfigError(f"{where} has no option {name!r}.{hint}")
    return {name: checks[name](name, value) for name, value in given.items() if value is not None}


def refuse(name: str, value: object, expected: str) -> NoReturn:
    raise ConfigError(f"{name} must be {expected}, not {show(value)}.")


def is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def is_number(value: object) -> bool:
    return isinstance(value, float) or is_integer(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        refuse(name, value, "true or false")
    return value


def text(name: str, value: object) -> str:
    if not isinstance(value, str) or not value or encodable(value) != value:
        refuse(name, value, "a non-empty string")
    return value


def name(what: str, value: object) -> str:
    if isinstance(value, str) and len(value) > MAX_NAME:
        refuse(what, value, f"at most {MAX_NAME:,} characters long")
    return text(what, value)


def count(name: str, value: Any) -> int:
    if not is_integer(value) or value < 1:
        refuse(name, value, "a whole number of 1 or more")
    return int(value)


def mapping(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        refuse(name, value, "a mapping")
    return dict(value)


def port(name: str, value: Any) -> int:
    if not is_integer(value) or not 0 < value < 2**16:
        refuse(name, value, "a port's number, from 1 to 65535")
    return int(value)


def weight(name: str, value: Any) -> float:
    if not is_number(value) or not 0.001 <= value <= 1_000_000:
        refuse(name, value, "a number from 0.001 to 1,000,000")
    return float(value)


def seconds(name: str, value: Any) -> float:
    length = value.total_seconds() if isinstance(value, timedelta) else value
    if not is_number(length) or not 0 <= length < MAX_SECONDS:
        refuse(name, value, "a number of seconds or a timedelta, from zero to 3,000 years")
    return float(length)


def some_seconds(name: str, value: Any) -> float:
    return seconds(name, value) or refuse(name, value, "more than zero")


def moment(name: str, value: Any) -> float:
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return value.timestamp()
    if not is_number(value) or not 0 <= value < MAX_SECONDS:
        refuse(name, value, "a datetime with a time zone, or seconds since the epoch")
    return float(value)


def priority(name: str, value: Any) -> int:
    if not is_integer(value) or abs(value) >= MAX_PRIORITY:
        refuse(name, value, "an integer between -2**53 and 2**53")
    return int(value)


def retry(name: str, value: Any) -> int:
    if not isinstance(value, int) or value < 0:
        refuse(name, value, "True, False or a number of retries")
    return value


def is_queue(value: object) -> bool:
    return isinstance(value, str) and _QUEUE.fullmatch(value) is not None


def queue(name: str, value: Any) -> str:
    if not is_queue(value):
        refuse(name, value, "a queue name: up to 200 letters, digits and _ : . -")
    return str.__str__(value)


def one_of(*choices: str) -> Check:
    def check_choice(name: str, value: object) -> object:
        if value not in choices:
            refuse(name, value, " or ".join(map(repr, choices)))
        return value

    return check_choice


def each(check: Check) -> Check:
    def check_each(name: str, values: object) -> tuple[Any, ...]:
        if not isinstance(values, list | tuple):
            refuse(name, values, "a list")
        return tuple(check(f"each of {name}", value) for value in values)

    return check_each


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """An annotation may name what is imported only for type checkers, or is defined further on."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def function(what: str, value: Any, *parameters: str) -> Any:
    """Check now, not in a worker's log, that `value` can be called with these arguments."""
    try:
        signature(value).bind(*parameters)
    except TypeError:
        refuse(what, value, f"a function that takes ({', '.join(parameters)})")
    except ValueError:
        pass  # a builtin that shows no signature
    return value


def action(what: str, value: Any, *parameters: str) -> Any:
    """For a function that is called for its effect."""
    if inspect.isgeneratorfunction(value) or inspect.isasyncgenfunction(value):
        refuse(what, value, "a function with no yield, or calling it would run nothing")
    return function(what, value, *parameters)


def plain_function(what: str, value: Any, *parameters: str) -> Any:
    if inspect.iscoroutinefunction(value):
        refuse(what, value, "a plain function, without async")
    return action(what, value, *parameters)


def callback(name: str, value: Any, expected: str) -> Any:
    if not callable(value) or inspect.iscoroutinefunction(value):
        refuse(name, value, expected)
    return value
