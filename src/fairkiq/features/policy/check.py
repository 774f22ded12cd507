"""Puts the tenant policy between a claim and its run."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from itertools import groupby
from operator import attrgetter

from fairkiq.features.policy.cache import Answer
from fairkiq.features.policy.evaluator import PolicyEvaluator
from fairkiq.features.policy.held_jobs import ASK_AGAIN_AFTER_ERROR, HeldJobPoller, log_first_error
from fairkiq.job.errors import StoreError
from fairkiq.job.logger import log
from fairkiq.job.outcome import Hold, Outcome
from fairkiq.store.protocol import Group
from fairkiq.worker.run import Run

_key = attrgetter("job.tenant", "job.name", "job.queue")


class PolicyCheck:
    def __init__(
        self,
        policy: PolicyEvaluator,
        poller: HeldJobPoller,
        launch: Callable[[Run], None],
        ack: Callable[[Outcome], None],
    ) -> None:
        self._policy = policy
        self._poller = poller
        self._launch = launch
        self._ack = ack
        self._undecided: dict[Group, list[Run]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def admit(self, runs: Iterable[Run]) -> None:
        """Launch each run or ack it, now or once the policy has answered."""
        for key, alike in groupby(runs, _key):
            group = list(alike)
            if key in self._undecided:
                self._undecided[key] += group  # so that they do not overtake
                continue
            if key[0] is None:
                self._policy.counters.bypassed(len(group))
            elif not self._policy.allows_at_once(key, len(group)):
                self._ask(key, group)
                continue
            for run in group:
                self._launch(run)

    def _ask(self, key: Group, runs: list[Run]) -> None:
        self._undecided[key] = runs
        task = asyncio.create_task(
            self._decide(key), name="fairkiq-policy-check", context=Context()
        )
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def abandon(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _decide(self, key: Group) -> None:
        while runs := self._undecided[key]:
            self._undecided[key] = []
            with suppress(StoreError):
                await self._policy.confirm_denial(key)
            version = self._policy.version  # read first: a denial is at least as new as this
            asking = [self._answer(key, run) for run in runs]
            answers = [await asking[0]] if len(asking) == 1 else await asyncio.gather(*asking)
            log_first_error(key, answers)
            for run, answer in zip(runs, answers, strict=True):
                if answer.error is not None:
                    self._hold(run, version, ASK_AGAIN_AFTER_ERROR)
                elif answer.allowed:
                    if answer.general:
                        self._poller.review_in(key, 0)  # older jobs may be held
                    self._launch(run)
                else:
                    self._deny(run, version)
        del self._undecided[key]

    async def _answer(self, key: Group, run: Run) -> Answer:
        try:
            return await self._policy.decide(key, run.claim.payload)
        except Exception as error:  # the store is away, so the cache cannot be trusted
            return Answer(error=error)

    def _deny(self, run: Run, version: int) -> None:
        job = run.job
        if self._policy.options.on_deny == "drop":
            log.info("The tenant policy dropped %s %s of %r.", job.name, job.jid, job.tenant)
            self._ack(Outcome(run.claim, "drop"))
        else:
            log.debug("The tenant policy holds %s %s of %r.", job.name, job.jid, job.tenant)
            self._hold(run, version, self._poller.interval)

    def _hold(self, run: Run, version: int, review_in: float) -> None:
        is_new = run.decoded.retry_count is None and not run.decoded.meta.is_under_way
        hold = Hold(run.job.name, version, is_new)
        self._ack(Outcome(run.claim, "hold", delay=review_in, hold=hold))
