"""Which priority a job gets."""

from collections.abc import Mapping, Sequence
from typing import Any

from fairkiq.job.options import Options
from fairkiq.job.util import checks


def resolve(
    options: Options, requested: int | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> int:
    if options.ignore_priority:
        return 0
    threshold = options.min_priority
    if requested is None:
        rule = options.priority
        requested = _from_answer(rule(*args, **kwargs), threshold) if callable(rule) else rule
    if requested is None or (threshold is not None and requested <= threshold):
        return 0
    return requested


def _from_answer(answer: Any, threshold: int | None) -> int:
    if answer is None or isinstance(answer, bool):
        return (threshold or 0) + 1 if answer else 0
    if isinstance(answer, str) or (number := coerce(answer)) is None:
        checks.refuse("A priority function's result", answer, "a number, True or False")
    return number


def coerce(value: Any) -> int | None:
    """A priority from loosely typed data: 7.9 is 7 and "80" is 80. None if it is no number."""
    try:
        return checks.priority("priority", int(value))
    except TypeError, ValueError, OverflowError:
        return None
