"""Decides, from the cache when it can. One body of steps serves threads and event loops."""

import asyncio
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import Any

from fairkiq.features.policy.cache import Answer, Lookup
from fairkiq.features.policy.cached import CachedFunction
from fairkiq.features.policy.caller import name_of
from fairkiq.features.policy.options import PolicyOptions
from fairkiq.features.policy.request import PolicyRequest
from fairkiq.job.definition import JobSpec
from fairkiq.job.hooks import Hooks
from fairkiq.job.outcome import EncodedJob, Rejection
from fairkiq.job.payload import Serializer
from fairkiq.job.util.platform import running_loop
from fairkiq.store.lazy import LazyStore
from fairkiq.store.protocol import Group

type Steps[T] = Generator[Future[Any], Any, T]
"""Yields each future that it must wait for, and is sent the result."""


class PolicyEvaluator(CachedFunction):
    def __init__(
        self,
        function: Callable[[PolicyRequest], Any],
        options: PolicyOptions,
        store: LazyStore,
        serializer: Serializer,
        jobs: Mapping[str, JobSpec],
        hooks: Hooks,
    ) -> None:
        super().__init__(function, f"tenant policy {name_of(function)}", options, store, hooks)
        self.function = function
        self._request = partial(PolicyRequest, serializer=serializer, jobs=jobs)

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
        is_own_enqueue = self.caller.is_calling()
        for encoded in jobs:
            if encoded.lane.tenant is None or is_own_enqueue:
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
        if self.is_stale() and running_loop():
            yield self._state().sync_thread.submit(self.sync, if_stale=True)
        elif self.is_stale():
            self.sync(if_stale=True)  # here, so that a server which forks has no thread of ours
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
