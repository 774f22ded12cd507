"""Decides, from the cache when it can. One body of steps serves threads and event loops."""

import asyncio
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from fairkiq.features.policy.cache import Answer, Cache, Lookup
from fairkiq.features.policy.caller import PolicyCaller, deciding
from fairkiq.features.policy.counters import Counters
from fairkiq.features.policy.options import PolicyOptions
from fairkiq.features.policy.request import PolicyRequest
from fairkiq.features.policy.store import PolicyStore
from fairkiq.job.definition import JobSpec
from fairkiq.job.errors import FairkiqError
from fairkiq.job.hooks import Hooks
from fairkiq.job.outcome import EncodedJob, Rejection
from fairkiq.job.payload import Serializer
from fairkiq.job.util.forks import PerProcess
from fairkiq.job.util.platform import running_loop
from fairkiq.store.lazy import LazyStore
from fairkiq.store.protocol import Group

type Steps[T] = Generator[Future[Any], Any, T]
"""Yields each future that it must wait for, and is sent the result."""

# The cache is trusted for this long after the store last vouched for it.
FRESH_FOR = 0.75


class _PolicyState:
    """A forked child has none of the threads that held these locks, and counts for itself."""

    def __init__(self, function: Callable[..., Any], options: PolicyOptions, hooks: Hooks) -> None:
        self.cache = Cache(options.ttl, options.max_size, options.timeout)
        self.counters = Counters()
        self.caller = PolicyCaller(function, options.timeout, hooks)
        self.version = 0
        self.fresh_until = 0.0
        self.syncing = threading.Lock()
        # Not one of the caller's threads, all of which a slow policy can hold.
        self.sync_thread = ThreadPoolExecutor(1, "fairkiq-policy-sync")


class PolicyEvaluator:
    def __init__(
        self,
        function: Callable[[PolicyRequest], Any],
        options: PolicyOptions,
        store: LazyStore,
        serializer: Serializer,
        jobs: Mapping[str, JobSpec],
        hooks: Hooks,
    ) -> None:
        self.function = function
        self.options = options
        self._store = store
        self._request = partial(PolicyRequest, serializer=serializer, jobs=jobs)
        self._state = PerProcess(partial(_PolicyState, function, options, hooks)).get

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

    def allows_at_once(self, key: Group, jobs: int = 1) -> bool:
        """The quick way, for what is cached and allowed. False means: take the slow one."""
        state, now = self._state(), monotonic()
        if now >= state.fresh_until or not state.cache.get(key, now):
            return False
        state.counters.decided(True, True, jobs)
        return True

    async def confirm_denial(self, key: Group) -> None:
        """Before a cached denial holds or drops jobs, take in the latest invalidations."""
        if self.cache.get(key, monotonic()) is False:
            await self.sync_soon()

    def screen(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        """Rejects the jobs that the policy denies."""
        self.caller.check_that_a_thread_may_wait()
        steps, result = self._screen(jobs), None
        try:
            while True:
                future = steps.send(result)
                try:
                    result = future.result(self._timeout(future))
                except TimeoutError:
                    result = self.caller.too_slow()
        except StopIteration as done:
            denied: list[Rejection] = done.value
            return denied

    async def ascreen(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        return await self._drive(self._screen(jobs))

    async def decide(self, key: Group, payload: bytes) -> Answer:
        return await self._drive(self._decide(key, payload))

    async def reconsider(self, key: Group, payload: bytes) -> Answer:
        """Ask afresh about a held job. It is neither cached nor counted."""
        answer: Answer = await self._wait(self._ask_uncached(key, payload))
        return answer

    def _ask_uncached(self, key: Group, payload: bytes) -> Lookup:
        lookup = Lookup()
        self.caller.ask(self._request(key, payload), lookup.set_result)
        return lookup

    def _screen(self, jobs: Sequence[EncodedJob]) -> Steps[list[Rejection]]:
        denied: list[Rejection] = []
        for encoded in jobs:
            if encoded.lane.tenant is None or deciding.get():
                self.counters.bypassed()
                continue
            key = (encoded.lane.tenant, encoded.name, encoded.lane.queue)
            if not self.allows_at_once(key):
                answer = yield from self._decide(key, encoded.payload)
                if answer.error is not None:
                    raise answer.error
                if not answer.allowed:
                    denied.append(Rejection(encoded, "denied", encoded.jid))
        return denied

    def _decide(self, key: Group, payload: bytes) -> Steps[Answer]:
        if not running_loop():
            self._sync_if_stale()  # here, so that a server which forks has no thread of ours
        elif monotonic() >= self._state().fresh_until:
            yield self._state().sync_thread.submit(self._sync_if_stale)
        lookup, mine = self.cache.lookup(key)
        if mine:
            self.caller.ask(self._request(key, payload), partial(self.cache.complete, key, lookup))
        answer: Answer = yield lookup
        if not (mine or answer.general):  # that answer was about another job
            mine = True
            answer = yield self._ask_uncached(key, payload)
        self.counters.decided(not mine, answer.allowed if answer.error is None else None)
        return answer

    async def _drive[T](self, steps: Steps[T]) -> T:
        result = None
        try:
            while True:
                result = await self._wait(steps.send(result))
        except StopIteration as done:
            value: T = done.value
            return value

    async def _wait(self, future: Future[Any]) -> Any:
        if future.done():
            return future.result()
        try:
            async with asyncio.timeout(self._timeout(future)):
                return await asyncio.wrap_future(future)
        except TimeoutError:
            return self.caller.too_slow()

    def _timeout(self, future: Future[Any]) -> float | None:
        return self.options.timeout if isinstance(future, Lookup) else None  # Redis has its own

    async def sync_soon(self) -> None:
        await asyncio.wrap_future(self._state().sync_thread.submit(self.sync))

    def _sync_if_stale(self) -> None:
        if monotonic() >= self._state().fresh_until:
            self.sync(if_stale=True)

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
