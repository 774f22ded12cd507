"""Asks the policy again about held jobs, and releases those that may now run."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from fairkiq.features.policy.cache import Answer
from fairkiq.features.policy.evaluator import PolicyEvaluator
from fairkiq.features.policy.store import HeldJobs
from fairkiq.features.policy.threads import FOR_ONE_TENANT
from fairkiq.job.errors import StoreError
from fairkiq.job.logger import log
from fairkiq.store.protocol import Group
from fairkiq.worker.services import Service

POLL = 0.25
POLL_WITHOUT_A_POLICY = 2.0
ASK_AGAIN_AFTER_ERROR = 5.0
PAGE = FOR_ONE_TENANT  # no more at once, so that the tenant's new jobs get their turn
REVIEWS_AT_ONCE = 100


def log_first_error(key: Group, answers: Iterable[Answer]) -> bool:
    errors = [answer.error for answer in answers if answer.error is not None]
    if errors:
        log.error("The tenant policy failed for %r. Its jobs wait.", key[0], exc_info=errors[0])
    return bool(errors)


class HeldJobPoller(Service):
    """With no policy it releases everything, so removing a policy strands no job."""

    def __init__(self, holds: HeldJobs | None, policy: PolicyEvaluator | None) -> None:
        self._holds = holds
        self.policy = policy
        self._sooner: dict[Group, float] = {}
        self._under_way: dict[Group, asyncio.Task[None]] = {}
        self._asking = False
        self.interval = max(1.0, policy.options.ttl) if policy else 1.0

    def is_busy(self) -> bool:
        return bool(self._asking or self._under_way or self._sooner)

    def review_in(self, key: Group, seconds: float) -> None:
        """Bring the review of these held jobs forward, if there are any."""
        if self._holds:
            self._sooner[key] = seconds

    async def run(self) -> None:
        if (holds := self._holds) is None:
            return
        try:
            while True:
                groups = await self._due(holds) if len(self._under_way) < REVIEWS_AT_ONCE else []
                for key in groups:
                    self._begin(holds, key)
                if groups:
                    await asyncio.sleep(0)
                else:
                    await asyncio.sleep(POLL if self.policy else POLL_WITHOUT_A_POLICY)
        finally:
            for task in (tasks := list(self._under_way.values())):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await holds.aclose()

    async def _due(self, holds: HeldJobs) -> list[Group]:
        sooner, self._sooner = self._sooner, {}
        self._asking = True
        try:
            return await holds.due(self.interval, sooner)
        except StoreError:  # the claim loop reports an outage
            return []
        finally:
            self._asking = False

    def _begin(self, holds: HeldJobs, key: Group) -> None:
        """Each group on its own, so that a long review holds up no other tenant."""
        if key in self._under_way:
            self.review_in(key, POLL)  # that review may have missed what made this one due
            return
        task = self._under_way[key] = asyncio.create_task(
            self._review(holds, key), name="fairkiq-review"
        )
        task.add_done_callback(lambda _: self._under_way.pop(key))

    async def _review(self, holds: HeldJobs, key: Group) -> None:
        with suppress(StoreError):  # its next review is already booked
            numbers = await self._allowed(holds, key, self.policy) if self.policy else None
            if numbers is None or numbers:
                if self.policy:
                    self.policy.cache.forget({key[0]})
                await holds.release(key, numbers)
                log.info("Released held %s jobs of %r.", key[1], key[0])

    async def _allowed(
        self, holds: HeldJobs, key: Group, policy: PolicyEvaluator
    ) -> list[int] | None:
        """The numbers of the held jobs to release; None for all of them."""
        # A job that is to be dropped goes back too: dropping is the policy check's business.
        dropping = policy.options.on_deny == "drop"
        allowed: list[int] = []
        after = 0
        while page := await holds.page(key, after, PAGE if after else 1):
            answers = await asyncio.gather(*(policy.reconsider(key, job) for _, job in page))
            if error := log_first_error(key, answers):
                self.review_in(key, ASK_AGAIN_AFTER_ERROR)
            if not after and answers[0].general:  # the oldest job has answered for all
                return None if not error and (answers[0].allowed or dropping) else []
            allowed += [
                number
                for (number, _), answer in zip(page, answers, strict=True)
                if answer.error is None and (answer.allowed or dropping)
            ]
            after = page[-1][0]
        return allowed
