"""Numbers and times, for people."""

import time
from datetime import datetime

from fairkiq.job.limit import Limit

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"), (0.001, "ms"), (1e-6, "µs"))


def duration(seconds: float | None) -> str:
    if seconds is None or seconds <= 0:
        return "-" if seconds is None else "0 s"
    size, unit = next((pair for pair in _UNITS if seconds >= pair[0]), _UNITS[-1])
    amount = seconds / size
    return (
        f"{amount:.1f}".removesuffix(".0") + f" {unit}" if amount < 10 else f"{amount:,.0f} {unit}"
    )


def relative(moment: datetime | None) -> str:
    if moment is None:
        return "-"
    ahead = round(moment.timestamp() - time.time())
    return (
        "now" if not ahead else f"in {duration(ahead)}" if ahead > 0 else f"{duration(-ahead)} ago"
    )


def compact(number: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def limit(value: Limit | None) -> str:
    parts = (value.running and f"{value.running} at once", value.rate) if value else ()
    return ", ".join(part for part in parts if part)


def tenant(id: str) -> str:
    """In quotes if it could pass for another, as one with a space at its end would."""
    return id if id == " ".join(id.split()) and id.isprintable() else repr(id)


def jobs(count: int) -> str:
    return f"{count:,} job{'s' * (count != 1)}"
