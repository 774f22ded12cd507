"""What an overview says of the store, and of each queue, tenant and worker."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from fairkiq.admin import formats
from fairkiq.features.plans.plan import Plan
from fairkiq.job.limit import Limit


class Totals(Struct, frozen=True):
    processed: int
    """Attempts that have ended, the failed ones included."""
    failed: int
    scheduled: int
    retrying: int
    dead: int
    waiting: int
    held: int
    running: int
    workers: int
    slots: int
    latency: float


class QueueInfo(Struct, frozen=True):
    name: str
    waiting: int
    priorities: dict[int, int]
    """How many wait at each, the highest first."""
    latency: float
    running: int
    held: int
    paused: bool
    workers: int
    unserved: bool
    """It has jobs that no live worker will take."""
    limit: Limit | None
    tenant_limit: Limit | None


class QueueRule(Struct, frozen=True):
    """A tenant's settings for one queue."""

    queue: str
    paused: bool = False
    weight: float | None = None
    limit: Limit | None = None
    max_backlog: int | None = None

    def settings(self) -> str:
        return in_words(self)


class TenantInfo(Struct, frozen=True):
    id: str | None
    """None stands for the jobs that have no tenant."""
    waiting: int
    held: int
    latency: float
    running: int
    share: float
    """Of the worker time that was used in the last minute or two, from 0 to 1."""
    failures: int
    """Runs that failed in that time."""
    narrowed: list[QueueRule]
    paused: bool = False
    weight: float | None = None
    limit: Limit | None = None
    max_backlog: int | None = None
    plan: Plan | None = None

    @property
    def paused_in(self) -> list[str]:
        return [one.queue for one in self.narrowed if one.paused]

    def settings(self) -> str:
        """Its weights and limits, on one line."""
        narrowed = (f"in {one.queue}: {text}" for one in self.narrowed if (text := in_words(one)))
        plan = f"by its plan: {in_words(self.plan)}" if self.plan else ""
        return "; ".join(filter(None, (in_words(self), *narrowed, plan)))


def in_words(rule: TenantInfo | QueueRule | Plan) -> str:
    weight = f"weight {rule.weight:g}" if rule.weight else ""
    backlog = f"backlog up to {rule.max_backlog:,}" if rule.max_backlog else ""
    return ", ".join(filter(None, (weight, formats.limit(rule.limit), backlog)))


class WorkerInfo(Struct, frozen=True):
    identity: str
    kind: Literal["fairkiq", "sidekiq"]
    version: str
    host: str
    pid: int
    tag: str | None
    queues: list[str]
    running: int
    slots: int
    quiet: bool
    rss_kb: int
    started_at: datetime
    beat_at: datetime
