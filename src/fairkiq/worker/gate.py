"""Puts the tenant policy between a claim and its run."""

import asyncio
import logging
from collections.abc import Callable
from contextvars import Context

from fairkiq.core.outcome import Hold, Outcome
from fairkiq.policy.cache import Answer
from fairkiq.policy.engine import Engine
from fairkiq.policy.request import Key
from fairkiq.worker.executor import Run
from fairkiq.worker.review import ASK_AGAIN_AFTER_ERROR, review_interval

log = logging.getLogger("fairkiq")


class Gate:
    def __init__(
        self, policy: Engine, launch: Callable[[Run], None], settle: Callable[[Outcome], None]
    ) -> None:
        self._policy = policy
        self._launch = launch
        self._settle = settle
        self._undecided: dict[Key, list[Run]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def admit(self, run: Run) -> None:
        """Launch the run or settle it, now or once the policy has answered."""
        job, policy = run.job, self._policy
        if job.tenant is None:
            policy.counters.bypassed()
            self._launch(run)
            return
        key = (job.tenant, job.name, job.queue)
        version = policy.version  # read first: a denial is at least as new as this
        if key in self._undecided:
            self._undecided[key].append(run)  # so that it does not overtake
        elif (allowed := policy.cached(key)) is None:
            self._undecided[key] = [run]
            task = asyncio.create_task(self._decide(key), name="fairkiq-gate", context=Context())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif allowed:
            self._launch(run)
        else:
            self._deny(run, version)

    def count(self, outcome: Outcome) -> None:
        """Count how an allowed run went."""
        if outcome.claim.lane.tenant is not None:
            self._policy.counters.ran(outcome.failed, outcome.move == "retry")

    async def abandon(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _decide(self, key: Key) -> None:
        while runs := self._undecided[key]:
            self._undecided[key] = []
            version = self._policy.version
            asking = [self._answer(key, run) for run in runs]
            answers = [await asking[0]] if len(asking) == 1 else await asyncio.gather(*asking)
            for error in {answer.error for answer in answers} - {None}:
                log.error("The tenant policy failed for %r. Its jobs wait.", key[0], exc_info=error)
            for run, answer in zip(runs, answers, strict=True):
                if answer.error:
                    self._hold(run, version, ASK_AGAIN_AFTER_ERROR)
                elif answer.allowed:
                    self._launch(run)
                else:
                    self._deny(run, version)
        del self._undecided[key]

    async def _answer(self, key: Key, run: Run) -> Answer:
        try:
            return await self._policy.decide(key, run.claim.payload)
        except Exception as error:  # the store is away, so the cache cannot be trusted
            return Answer(error=error)

    def _deny(self, run: Run, version: int) -> None:
        job = run.job
        if self._policy.options.on_deny == "drop":
            log.info("The tenant policy dropped %s %s of %r.", job.name, job.jid, job.tenant)
            self._settle(Outcome(run.claim))
        else:
            log.debug("The tenant policy holds %s %s of %r.", job.name, job.jid, job.tenant)
            self._hold(run, version, review_interval(self._policy))

    def _hold(self, run: Run, version: int, review_in: float) -> None:
        self._settle(Outcome(run.claim, "hold", delay=review_in, hold=Hold(run.job.name, version)))
