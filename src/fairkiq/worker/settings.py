"""A worker's settings, and which queues they make it serve."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from msgspec import Struct

from fairkiq.job.catalog import QueueSpec
from fairkiq.job.errors import ConfigError
from fairkiq.job.logger import log
from fairkiq.job.options import Duration
from fairkiq.job.util import checks
from fairkiq.job.util.text import suggest
from fairkiq.store.protocol import DEAD_MAX_JOBS, DEAD_TIMEOUT, ConsumerConfig


class WorkerOptions(TypedDict, total=False):
    """What `app.worker(...)` takes."""

    concurrency: int
    spare_slots: int
    queues: Sequence[str]
    skip_queues: Sequence[str]
    strict: bool
    timeout: Duration
    tag: str
    lease: Duration
    allow_eviction: bool
    dead_max_jobs: int
    dead_timeout: Duration


class Settings(Struct, frozen=True):
    concurrency: int = 10
    spare_slots: int | None = None
    queues: tuple[str, ...] = ()
    """Each is `name` or `name,weight`."""
    skip_queues: tuple[str, ...] = ()
    strict: bool = False
    timeout: float = 25.0
    tag: str | None = None
    lease: float = 20.0
    allow_eviction: bool = False
    dead_max_jobs: int = DEAD_MAX_JOBS
    dead_timeout: float = DEAD_TIMEOUT

    def config(
        self, registered: Mapping[str, QueueSpec], jobs: Iterable[str] = ()
    ) -> ConsumerConfig:
        asked = dict(map(_name_and_weight, self.queues))
        for name in (*asked, *self.skip_queues):
            if name not in registered:
                log.warning(
                    "No registered job has the queue %r.%s", name, suggest(name, registered)
                )
        queues = {
            name: asked.get(name) or registered.get(name, QueueSpec()).queue_weight or 1.0
            for name in asked or registered
            if name not in self.skip_queues
        }
        if not queues:
            raise ConfigError(
                "Every queue is skipped, so this worker would do nothing."
                if asked or registered
                else "The app has no jobs. Name the packages that define them in App(jobs=[...]), "
                "or in Django's INSTALLED_APPS."
            )
        return ConsumerConfig(
            queues=queues,
            declared={name: registered[name] for name in queues if name in registered},
            jobs=sorted(jobs),
            strict=self.strict,
            concurrency=self.concurrency,
            spare_slots=self.spare_slots,
            lease=self.lease,
            tag=self.tag or os.path.basename(os.getcwd()),
            allow_eviction=self.allow_eviction,
            dead_max_jobs=self.dead_max_jobs,
            dead_timeout=self.dead_timeout,
        )


def _name_and_weight(entry: str) -> tuple[str, float | None]:
    name, comma, weight = (part.strip() for part in entry.partition(","))
    checks.queue("A queue", name)
    if not comma:
        return name, None
    if not weight.replace(".", "", 1).isdecimal():
        checks.refuse("A queue", entry, "`name` or `name,weight`, one queue at a time")
    return name, checks.weight(f"The weight of {name!r}", float(weight))


def _queues(name: str, value: Any) -> tuple[str, ...]:
    entries: tuple[str, ...] = checks.each(checks.text)(name, value)
    if len(dict(map(_name_and_weight, entries))) < len(entries):
        checks.refuse(name, value, "a list that names each queue once")
    return entries


def _lease(name: str, value: Any) -> float:
    if (length := checks.seconds(name, value)) < 1:
        checks.refuse(name, value, "one second or more")
    return length


def _spare_slots(name: str, value: Any) -> int:
    if not checks.is_integer(value) or value < 0:
        checks.refuse(name, value, "a whole number of 0 or more")
    return int(value)


CHECKS: dict[str, checks.Check] = {
    "concurrency": checks.count,
    "spare_slots": _spare_slots,
    "queues": _queues,
    "skip_queues": checks.each(checks.queue),
    "strict": checks.flag,
    "timeout": checks.seconds,
    "tag": checks.name,
    "lease": _lease,
    "allow_eviction": checks.flag,
    "dead_max_jobs": checks.count,
    "dead_timeout": checks.seconds,
}


def worker_settings(given: Mapping[str, Any], where: str) -> Settings:
    settings = Settings(**checks.checked(given, CHECKS, where))
    if (spare := settings.spare_slots) and spare >= settings.concurrency:
        checks.refuse("spare_slots", spare, f"less than the concurrency of {settings.concurrency}")
    if settings.strict and not settings.queues:
        raise ConfigError("Strict order needs the queues in that order: name each with -q.")
    if settings.strict and any("," in entry for entry in settings.queues):
        raise ConfigError("Strict order leaves no room for weights. Drop one or the other.")
    return settings
