"""Asks the policy again about held jobs, and releases those that may now run."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from fairkiq.backends.protocol import Holds
from fairkiq.core.errors import StoreError
from fairkiq.policy.engine import Engine
from fairkiq.policy.request import Key

log = logging.getLogger("fairkiq")

POLL = 0.25
POLL_WITHOUT_A_POLICY = 2.0
ASK_AGAIN_AFTER_ERROR = 5.0
PAGE = 16


def review_interval(policy: Engine | None) -> float:
    return max(1.0, policy.options.ttl) if policy else 1.0


@asynccontextmanager
async def policy_at_work(policy: Engine) -> AsyncIterator[None]:
    """Lends the policy this loop, and keeps it in sync so that no job has to wait for that."""

    async def sync() -> None:
        with suppress(StoreError):  # the exchange reports an outage
            await policy.sync_soon()

    async def keep_in_sync() -> None:
        while True:
            await sync()
            await asyncio.sleep(POLL)

    loop = asyncio.get_running_loop()
    policy.asker.worker_loops.append(loop)
    syncing = asyncio.create_task(keep_in_sync(), name="fairkiq-policy-sync")
    try:
        yield
    finally:
        policy.asker.worker_loops.remove(loop)
        syncing.cancel()
        await asyncio.wait([syncing, asyncio.create_task(sync())], timeout=POLL)  # the last counts


class Reviewer:
    """With no policy it releases everything, so removing a policy strands no job."""

    def __init__(self, holds: Holds, policy: Engine | None) -> None:
        self._holds = holds
        self._policy = policy

    async def run(self) -> None:
        async with aclosing(self._holds):
            while True:
                groups = []
                with suppress(StoreError):
                    groups = await self._holds.due(review_interval(self._policy))
                await asyncio.gather(*map(self._review, groups))
                if not groups:
                    await asyncio.sleep(POLL if self._policy else POLL_WITHOUT_A_POLICY)

    async def _review(self, key: Key) -> None:
        with suppress(StoreError):  # its next review is already booked
            numbers = await self._allowed(key, self._policy) if self._policy else None
            if numbers is None or numbers:
                if self._policy:
                    self._policy.cache.forget({key[0]})
                await self._holds.release(key, numbers)
                log.info("Released held %s jobs of %r.", key[1], key[0])

    async def _allowed(self, key: Key, policy: Engine) -> list[int] | None:
        """The numbers of the held jobs to release; None for all of them."""
        # A job that is to be dropped goes back too: dropping is the gate's business.
        dropping = policy.options.on_deny == "drop"
        allowed: list[int] = []
        after = 0
        while page := await self._holds.page(key, after, PAGE if after else 1):
            answers = await asyncio.gather(*(policy.reconsider(key, job) for _, job in page))
            if error := next(filter(None, (answer.error for answer in answers)), None):
                log.error("The tenant policy failed for %r. Its jobs wait.", key[0], exc_info=error)
                await self._holds.review_in(key, ASK_AGAIN_AFTER_ERROR)
            if not after and answers[0].general:  # the oldest job has answered for all
                return None if not error and (answers[0].allowed or dropping) else []
            allowed += [
                number
                for (number, _), answer in zip(page, answers, strict=True)
                if not answer.error and (answer.allowed or dropping)
            ]
            after = page[-1][0]
        return allowed
