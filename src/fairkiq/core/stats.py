"""Counts that pass between the parts."""

from msgspec import Struct


class PolicyStats(Struct):
    cache_hits: int = 0
    """Decisions that took no call of their own."""
    cache_misses: int = 0
    """Decisions for which the policy was called."""
    allowed: int = 0
    denied: int = 0
    completed: int = 0
    """Allowed runs that succeeded."""
    errors: int = 0
    """Allowed runs that failed."""
    retried: int = 0
    """Those of the errors that will be retried."""
    bypassed: int = 0
    """Jobs with no tenant."""


class QueueLoad(Struct):
    backlog: int = 0
    """Jobs that wait for a worker. Those below, and those not yet due, are left out."""
    latency: float = 0.0
    """Seconds that the oldest of them has waited."""
    paused: int = 0
    held: int = 0
    plain: int = 0
    """Those on its plain Sidekiq list, and not yet in lanes."""
    priorities: dict[int, int] = {}
    """The backlog and the paused jobs together, by priority."""


class TenantLoad(Struct, array_like=True, gc=False):
    waiting: int = 0
    held: int = 0
    latency: float = 0.0
