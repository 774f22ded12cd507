"""Keeps the policy in step with the store while a worker runs, so that no job waits for that."""

import asyncio
from contextlib import AsyncExitStack, suppress

from fairkiq.features.policy.cached import CachedFunction
from fairkiq.features.policy.evaluator import PolicyEvaluator
from fairkiq.features.policy.held_jobs import POLL
from fairkiq.job.errors import StoreError
from fairkiq.worker.run import Run
from fairkiq.worker.services import Service


class PolicyService(Service):
    def __init__(self, policy: PolicyEvaluator) -> None:
        self._policy = policy

    async def start(self, stack: AsyncExitStack) -> None:
        stack.enter_context(self._policy.caller.lent_this_loop())
        stack.push_async_callback(self._sync_last_counts)

    async def run(self) -> None:
        await keep_in_step(self._policy)

    def observe(self, runs: list[Run]) -> None:
        if self._policy.options.at != "enqueue":
            self._policy.counters.ran([run.outcome for run in runs if run.outcome.move != "resume"])

    async def _sync_last_counts(self) -> None:
        with suppress(TimeoutError, StoreError):
            await asyncio.wait_for(self._policy.sync_soon(), POLL)


async def keep_in_step(function: CachedFunction) -> None:
    while True:
        with suppress(StoreError):  # the claim loop reports an outage
            await function.sync_soon()
        await asyncio.sleep(POLL)
