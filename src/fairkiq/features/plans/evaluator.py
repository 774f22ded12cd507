"""Asks the app for tenants' plans, and puts them in the store, where they hold for the fleet.

The cache says only whose plan has been stored lately. Whatever goes wrong, the store keeps the
terms that it has, and the jobs go on.
"""

import asyncio
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from fairkiq.features.plans.plan import Plan
from fairkiq.features.plans.store import PlanStore
from fairkiq.features.policy.cache import Answer, Lookup
from fairkiq.features.policy.cached import CachedFunction
from fairkiq.features.policy.caller import is_async, name_of
from fairkiq.features.policy.options import PolicyOptions
from fairkiq.features.policy.request import Question
from fairkiq.job.errors import StoreError
from fairkiq.job.hooks import Hooks
from fairkiq.job.logger import log
from fairkiq.job.util import checks
from fairkiq.store.lazy import LazyStore
from fairkiq.store.protocol import Group

ASK_AGAIN_AFTER_ERROR = 10.0
TRIES = 3

Tenants = Iterable[str | None]


class PlanEvaluator(CachedFunction):
    def __init__(
        self, function: Callable[[str], Any], options: PolicyOptions, store: LazyStore, hooks: Hooks
    ) -> None:
        self.function = function
        refresh = self._arefresh if is_async(function) else self._refresh
        super().__init__(refresh, f"tenant plan {name_of(function)}", options, store, hooks)

    def apply(self, tenants: Tenants) -> None:
        """Return once their plans are in the store, or else after the timeout."""
        self.caller.check_that_a_thread_may_wait()
        if self.is_stale():
            self._store.get().require(PlanStore.feature)
            with suppress(StoreError):  # the push will say so
                self.sync(if_stale=True)
        if lookups := self.ask_about(tenants):
            futures.wait(lookups.values(), self.options.timeout)
            self._give_up_on(lookups)

    async def aapply(self, tenants: Tenants, patience: float | None = None) -> None:
        """With `patience`, it waits at most that long, and only for what it has itself begun."""
        if self.is_stale():
            self._store.get().require(PlanStore.feature)
            with suppress(StoreError):
                await self.sync_soon(if_stale=True)
        if lookups := self.ask_about(tenants, only_new=patience is not None):
            waiting = map(asyncio.wrap_future, lookups.values())
            await asyncio.wait(waiting, timeout=patience or self.options.timeout)
            if patience is None:
                self._give_up_on(lookups)

    def ask_about(self, tenants: Tenants, only_new: bool = False) -> dict[Group, Lookup]:
        """Begin the lookups that are needed, and wait for none."""
        cache, now, lookups = self.cache, monotonic(), {}
        for tenant in () if self.caller.is_calling() else set(tenants):
            if tenant is not None and not cache.get(key := (tenant, "", ""), now):
                lookup, is_new = cache.lookup(key)
                if is_new:
                    reply = partial(self._complete, key, lookup)
                    self.caller.ask(Question(tenant), reply, may_block=False)
                if is_new or not only_new:
                    lookups[key] = lookup
        return lookups

    def _give_up_on(self, lookups: dict[Group, Lookup]) -> None:
        """An answer that comes later still counts."""
        for key, lookup in lookups.items():
            if not lookup.done():
                self._keep_last_terms(key, self.caller.too_slow().error)

    def _complete(self, key: Group, lookup: Lookup, answer: Answer) -> None:
        if answer.error is not None and not self.cache.get(key, monotonic()):
            self._keep_last_terms(key, answer.error)
        self.cache.complete(key, lookup, answer)

    def _keep_last_terms(self, key: Group, error: BaseException | None) -> None:
        log.error("The plan of %r is unknown, so it keeps its last terms.", key[0], exc_info=error)
        self.cache.put(key, True, min(self.options.ttl, ASK_AGAIN_AFTER_ERROR))

    def _refresh(self, request: Question) -> bool:
        store = self._store.feature(PlanStore)
        for _ in range(TRIES):
            version = self.version
            if self._put(store, request.tenant, self.function(request.tenant), version):
                break
        return True

    async def _arefresh(self, request: Question) -> bool:
        store = self._store.feature(PlanStore)
        for _ in range(TRIES):
            version = self.version
            result = await self.function(request.tenant)
            if await asyncio.to_thread(self._put, store, request.tenant, result, version):
                break
        return True

    def _put(self, store: PlanStore, tenant: str, result: object, version: int) -> bool:
        """False if it must be asked for again, since an invalidation may have overtaken it."""
        if not isinstance(result, Plan | None):
            checks.refuse(f"The result of the {self.caller.name}", result, "a Plan or None")
        if not (is_stored := store.set_plan(tenant, result or Plan(), version)):
            self.sync()  # which also keeps this answer out of the cache
        return is_stored
