"""Counts that are exact under threads, and how much of them the store has been told."""

import threading
from collections.abc import Iterable

from msgspec import Struct, structs

from fairkiq.job.outcome import Outcome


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


class Counters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stats = PolicyStats()
        self._published = PolicyStats()

    def decided(self, hit: bool, allowed: bool | None, jobs: int = 1) -> None:
        """`allowed` is None if the policy failed."""
        stats = self._stats
        with self._lock:
            if hit:
                stats.cache_hits += jobs
            else:
                stats.cache_misses += jobs
            if allowed:
                stats.allowed += jobs
            elif allowed is not None:
                stats.denied += jobs

    def bypassed(self, jobs: int = 1) -> None:
        with self._lock:
            self._stats.bypassed += jobs

    def ran(self, outcomes: Iterable[Outcome]) -> None:
        """Count how allowed runs went."""
        ran = [outcome for outcome in outcomes if outcome.claim.lane.tenant is not None]
        failed = [outcome.move for outcome in ran if outcome.failed]
        with self._lock:
            self._stats.completed += len(ran) - len(failed)
            self._stats.errors += len(failed)
            self._stats.retried += failed.count("retry")

    def snapshot(self) -> PolicyStats:
        with self._lock:
            return structs.replace(self._stats)

    def unpublished(self, snapshot: PolicyStats) -> dict[str, int]:
        return {
            name: increase
            for name, count in structs.asdict(snapshot).items()
            if (increase := count - getattr(self._published, name))
        }

    def published(self, snapshot: PolicyStats) -> None:
        self._published = snapshot
