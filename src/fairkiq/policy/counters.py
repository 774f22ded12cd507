"""Counts that are exact under threads, and how much of them the store has been told."""

import threading

from msgspec import structs

from fairkiq.core.stats import PolicyStats


class Counters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stats = PolicyStats()
        self._published = PolicyStats()

    def decided(self, hit: bool, allowed: bool | None) -> None:
        """`allowed` is None if the policy failed."""
        stats = self._stats
        with self._lock:
            if hit:
                stats.cache_hits += 1
            else:
                stats.cache_misses += 1
            if allowed:
                stats.allowed += 1
            elif allowed is not None:
                stats.denied += 1

    def bypassed(self) -> None:
        with self._lock:
            self._stats.bypassed += 1

    def ran(self, failed: bool, retried: bool) -> None:
        with self._lock:
            if failed:
                self._stats.errors += 1
                self._stats.retried += retried
            else:
                self._stats.completed += 1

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
