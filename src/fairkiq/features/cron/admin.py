"""`app.admin.cron`: schedules that are added, listed and removed at run time."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct, structs

from fairkiq.client.builder import Call, JobBuilder
from fairkiq.features.cron.schedule import read_entry, schedule
from fairkiq.features.cron.store import CronStore
from fairkiq.features.cron.timing import CatchUp
from fairkiq.job.errors import ConfigError
from fairkiq.job.util import checks
from fairkiq.job.util.masking import Masker
from fairkiq.store.lazy import LazyStore


class ScheduleStatus(Struct, frozen=True):
    app: str
    name: str
    expression: str
    tz: str
    catch_up: CatchUp
    job: str
    tenant: str | None
    args: list[Any]
    """As JSON holds them."""
    next_tick: datetime
    declared: bool
    """In code, and not at run time."""

    def masked(self, parameters: Mapping[str, Sequence[str]]) -> ScheduleStatus:
        return structs.replace(
            self, args=Masker().arguments(self.args, parameters.get(self.job, ()))
        )


class CronAdmin:
    """This app's schedules. Those added here outlive deploys, and any of its workers runs them."""

    def __init__(self, store: LazyStore, builder: JobBuilder, app_name: str | None) -> None:
        self._store = store
        self._builder = builder
        self._app = app_name or ""

    def of(self, app_name: str) -> CronAdmin:
        """Another app's, to list and to remove."""
        return CronAdmin(self._store, self._builder, app_name)

    def add(
        self,
        name: str,
        expression: str,
        call: Call,
        *,
        tz: str | ZoneInfo = "UTC",
        catch_up: CatchUp = "latest",
    ) -> None:
        """It replaces one of the same name. Adding the same again changes nothing."""
        new = schedule(self._builder, expression, call, tz, catch_up)
        self._change(checks.name("name", name), (new.entry(), new.timing, new.call.tenant))

    def remove(self, name: str) -> bool:
        """False if there was none."""
        return self._change(name, None)

    def list(self, *, skip: int = 0, count: int = 100) -> list[ScheduleStatus]:
        """A page of them, the soonest first."""
        statuses = []
        for name, entry, tick, declared in self._store.feature(CronStore).page(
            self._app, skip, count
        ):
            timing, call = read_entry(entry)
            when = (timing.expression, timing.tz, timing.catch_up)
            what = (call.job, call.tenant, msgspec.json.decode(call.args))
            statuses.append(
                ScheduleStatus(self._app, name, *when, *what, timing.moment(tick), declared)
            )
        return statuses

    def _change(self, name: str, new: Any) -> bool:
        changed = self._store.feature(CronStore).change(self._app, checks.text("name", name), new)
        if changed is None:
            raise ConfigError(f"The schedule {name!r} is declared in code. Change it there.")
        return changed
