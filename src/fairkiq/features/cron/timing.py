"""When a schedule ticks, and which of the ticks that have passed get a job."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from fairkiq.job.errors import ConfigError
from fairkiq.job.retry import NEVER
from fairkiq.job.util import checks
from fairkiq.job.util.text import show

CatchUp = Literal["latest", "skip", "all"]

LATE = 60.0  # an older tick was missed, whoever was watching
MAX_TICKS = 500  # in one go
NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Timing(Struct, frozen=True):
    expression: str
    tz: str = "UTC"
    catch_up: CatchUp = "latest"

    def next_after(self, moment: float) -> float:
        return next(self._ticks(moment), NEVER)

    def plan(self, due: float, now: float, watched_since: float) -> tuple[list[float], float]:
        """The ticks from `due` on that get a job now, and the tick that is due after them."""
        missed_before = max(watched_since, now - LATE)
        ticks, skipped = [due], False
        if due < missed_before and self.catch_up != "all":
            latest = max(due, next(self._ticks(missed_before, reverse=True), due))
            while (later := self.next_after(latest)) < missed_before:  # as a clock goes back
                latest = later
            ticks = [latest]
            # A restart of a few seconds should not cost a daily job its day.
            grace = min(LATE, (self.next_after(latest) - latest) / 10)
            skipped = self.catch_up == "skip" and now - latest > grace
        ticks += islice(takewhile(lambda tick: tick <= now, self._ticks(ticks[0])), MAX_TICKS)
        return ticks[skipped:], self.next_after(ticks[-1])

    def moment(self, tick: float) -> datetime:
        return datetime.fromtimestamp(tick, ZoneInfo(self.tz))

    def _ticks(self, start: float, reverse: bool = False) -> Iterator[float]:
        from cronsim import CronSim

        ticks = (
            moment.timestamp() for moment in CronSim(self.expression, self.moment(start), reverse)
        )
        # In the hour that a clock repeats, it can name a time from the wrong pass.
        return (tick for tick in ticks if (tick < start if reverse else tick > start))


def checked_timing(expression: object, tz: object, catch_up: object) -> Timing:
    from cronsim import CronSimError

    text = " ".join(checks.name("A cron expression", expression).split())
    zone = tz.key if isinstance(tz, ZoneInfo) else tz
    try:
        ZoneInfo(zone := checks.text("tz", zone))
    except ValueError, KeyError, OSError:
        checks.refuse("tz", tz, 'a time zone\'s name, such as "Europe/Berlin"')
    choice = checks.one_of("latest", "skip", "all")("catch_up", catch_up)
    checked = Timing(NICKNAMES.get(text.lower(), text), zone, choice)
    if checked.expression.startswith("@"):
        hint = ' For work at each start, use @app.on("startup").' * (text.lower() == "@reboot")
        raise ConfigError(
            f"The cron expression {show(expression)} cannot be used: the names are "
            f"{', '.join(NICKNAMES)}.{hint}"
        )
    if re.match(r"(CRON_)?TZ=", text):
        raise ConfigError(f"The cron expression {show(expression)} names a zone. Pass that as tz=.")
    try:
        problem = (
            "it never comes" if checked.next_after(datetime.now().timestamp()) == NEVER else ""
        )
    except (CronSimError, ValueError) as error:
        problem = str(error).lower()
    if problem:
        raise ConfigError(
            f"The cron expression {show(expression)} cannot be used: {problem}. Its fields are "
            "minute, hour, day, month and weekday, after an optional second."
        )
    return checked
