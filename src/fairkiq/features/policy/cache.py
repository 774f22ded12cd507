"""Decisions that are known, and those that are being looked up. It is safe across threads."""

import threading
from collections import OrderedDict
from collections.abc import Collection
from concurrent.futures import Future
from time import monotonic

from msgspec import Struct

from fairkiq.store.protocol import Group


class Answer(Struct, frozen=True):
    allowed: bool = False
    error: BaseException | None = None
    general: bool = True
    """It holds for every job with this key."""


class Decision(Struct, frozen=True):
    """One entry of `policy.cache()`."""

    tenant: str
    job_class: str
    queue: str
    allowed: bool
    expires_in: float


class Lookup(Future[Answer]):
    def __init__(self) -> None:
        super().__init__()
        self.started = monotonic()
        self.set_running_or_notify_cancel()  # so that no one waiter can cancel it for the rest


class Cache:
    def __init__(self, ttl: float, max_size: int, timeout: float) -> None:
        self._ttl = ttl
        self._max_size = max_size
        self._timeout = timeout
        self._lock = threading.RLock()
        # Oldest first, which is near enough to the order in which they expire.
        self._entries: OrderedDict[Group, tuple[bool, float]] = OrderedDict()
        self._lookups: dict[Group, Lookup] = {}

    def get(self, key: Group, now: float) -> bool | None:
        entry = self._entries.get(key)
        return entry[0] if entry and now < entry[1] else None

    def lookup(self, key: Group) -> tuple[Lookup, bool]:
        """Where the answer will come, and whether it falls to the caller to get it."""
        with self._lock:
            now = monotonic()
            if (allowed := self.get(key, now)) is not None:  # it came while we waited for the lock
                known = Lookup()
                known.set_result(Answer(allowed))
                return known, False
            lookup = self._lookups.get(key)
            if lookup and now < lookup.started + self._timeout:
                return lookup, False
            lookup = self._lookups[key] = Lookup()
            return lookup, True

    def complete(self, key: Group, lookup: Lookup, answer: Answer) -> None:
        with self._lock:
            # A lookup that an invalidation has struck off answers its waiters, and no one else.
            if self._lookups.get(key) is lookup:
                del self._lookups[key]
                if answer.general and answer.error is None:
                    self.put(key, answer.allowed, self._ttl)
        lookup.set_result(answer)

    def put(self, key: Group, allowed: bool, ttl: float) -> None:
        with self._lock:
            self._entries.pop(key, None)
            self._entries[key] = allowed, monotonic() + ttl
            if len(self._entries) > self._max_size:
                self._entries.popitem(last=False)

    def forget(self, tenants: Collection[str] | None) -> None:
        """None is every tenant."""
        with self._lock:
            for table in (self._entries, self._lookups):
                for key in [key for key in table if tenants is None or key[0] in tenants]:
                    del table[key]

    def drop_expired(self) -> None:
        with self._lock:
            now = monotonic()
            while self._entries and next(iter(self._entries.values()))[1] <= now:
                self._entries.popitem(last=False)

    def decisions(self) -> list[Decision]:
        with self._lock:
            entries, now = list(self._entries.items()), monotonic()
        return [Decision(*key, allowed, end - now) for key, (allowed, end) in entries if now < end]
