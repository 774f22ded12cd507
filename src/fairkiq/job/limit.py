"""A fleet-wide limit."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct, structs

from fairkiq.job.util import checks

MAX_STARTS = 1_000_000  # Redis remembers the time of each

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_SPELLINGS = {
    spelling: seconds
    for unit, seconds in _UNITS.items()
    for spelling in (unit[0], unit[:3], unit, f"{unit}s")
}
_RATE = re.compile(r" *([0-9]{1,7}) */ *([0-9]{0,6}) *([a-z]+) *")


class Limit(Struct, frozen=True):
    """At most `running` jobs at once, and at most `rate` starts: "100/m", "5/s", "10/30s".

    `Limit()` limits nothing.
    """

    running: int | None = None
    rate: str | None = None

    def __post_init__(self) -> None:
        if self.running is not None and checks.count("running", self.running) > 10**9:
            checks.refuse("running", self.running, "at most 1,000,000,000")
        if self.rate is not None:
            structs.force_setattr(self, "rate", format_rate(*parse_rate(self.rate)))


def parse_rate(rate: object) -> tuple[int, int]:
    """The starts that are allowed, and in how many seconds."""
    match = _RATE.fullmatch(rate) if isinstance(rate, str) else None
    starts = int(match[1]) if match else 0
    seconds = int(match[2] or 1) * _SPELLINGS.get(match[3], 0) if match else 0
    if not (1 <= starts <= MAX_STARTS and seconds):
        expected = f'1 to {MAX_STARTS:,} starts in a time of s, m, h or d, as in "100/m" or "5/10s"'
        checks.refuse("rate", rate, expected)
    return starts, seconds


def format_rate(starts: int, seconds: int) -> str:
    unit, length = next(item for item in _UNITS.items() if seconds % item[1] == 0)
    return f"{starts}/{'' if seconds == length else seconds // length}{unit[0]}"


def check(name: str, value: object) -> Limit:
    if not isinstance(value, Limit):
        checks.refuse(name, value, 'a Limit, as in Limit(running=5, rate="100/m")')
    return value


def dump_rule(fields: Mapping[str, Any]) -> dict[str, Any]:
    """As a store keeps pauses, weights and limits. A limit reads `<running> <starts> <seconds>`."""

    def text(limit: Limit) -> str:
        starts, seconds = parse_rate(limit.rate) if limit.rate else (0, 0)
        return f"{limit.running or 0} {starts} {seconds}"

    return {name: text(one) if isinstance(one, Limit) else one for name, one in fields.items()}


def load_rule(rule: bytes | None) -> dict[str, Any]:
    def limit(text: str) -> Limit:
        running, starts, seconds = map(int, text.split())
        return Limit(running or None, format_rate(starts, seconds) if starts else None)

    fields = msgspec.json.decode(rule or b"{}")
    return {name: limit(one) if name.endswith("limit") else one for name, one in fields.items()}
