"""A user's function about tenants, with a cache that any process can invalidate."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from fairkiq.features.policy.cache import Cache
from fairkiq.features.policy.caller import PolicyCaller
from fairkiq.features.policy.counters import Counters
from fairkiq.features.policy.options import PolicyOptions
from fairkiq.features.policy.store import PolicyStore
from fairkiq.job.errors import FairkiqError
from fairkiq.job.hooks import Hooks
from fairkiq.job.util.forks import PerProcess
from fairkiq.store.lazy import LazyStore

# The cache is trusted for this long after the store last vouched for it.
FRESH_FOR = 0.75


class _State:
    """A forked child has none of the threads that held these locks, and counts for itself."""

    def __init__(self, make_caller: Callable[[], PolicyCaller], options: PolicyOptions) -> None:
        self.cache = Cache(options.ttl, options.max_size, options.timeout)
        self.counters = Counters()
        self.caller = make_caller()
        self.version = 0
        self.fresh_until = 0.0
        self.syncing = threading.Lock()
        # Not one of the caller's threads, all of which a slow function can hold.
        self.sync_thread = ThreadPoolExecutor(1, "fairkiq-policy-sync")


class CachedFunction:
    def __init__(
        self,
        function: Callable[[Any], Any],
        name: str,
        options: PolicyOptions,
        store: LazyStore,
        hooks: Hooks,
    ) -> None:
        self.options = options
        self._store = store
        make_caller = partial(PolicyCaller, function, name, options.timeout, hooks)
        self._state = PerProcess(partial(_State, make_caller, options)).get

    @property
    def cache(self) -> Cache:
        return self._state().cache

    @property
    def counters(self) -> Counters:
        return self._state().counters

    @property
    def caller(self) -> PolicyCaller:
        return self._state().caller

    @property
    def version(self) -> int:
        """Of the latest invalidation that the cache has taken in."""
        return self._state().version

    def is_stale(self) -> bool:
        return monotonic() >= self._state().fresh_until

    async def sync_soon(self, if_stale: bool = False) -> None:
        await asyncio.wrap_future(self._state().sync_thread.submit(self.sync, if_stale))

    def sync(self, if_stale: bool = False) -> None:
        """Publish the counters, and take in the invalidations of other processes."""
        state = self._state()
        with state.syncing:
            started, counts = monotonic(), state.counters.snapshot()
            if if_stale and started < state.fresh_until:  # another has done it meanwhile
                return
            feed = self._store.feature(PolicyStore)
            version, tenants = feed.sync(state.version, state.counters.unpublished(counts))
            state.counters.published(counts)
            if version != state.version:
                state.cache.forget(tenants)
            state.cache.drop_expired()
            state.version, state.fresh_until = version, started + FRESH_FOR

    def invalidate(self, tenant: str | None) -> None:
        self.cache.forget(None if tenant is None else {tenant})  # even if the store is away
        self._store.feature(PolicyStore).invalidate(tenant)
        self.sync()  # now, or our own invalidation would come back and undo a newer decision

    def close(self) -> None:
        self.caller.close()
        state = self._state()
        thread, state.sync_thread = state.sync_thread, ThreadPoolExecutor(1, "fairkiq-policy-sync")
        thread.shutdown(wait=False)
        if self.counters.unpublished(self.counters.snapshot()):
            with suppress(FairkiqError):
                self.sync()
