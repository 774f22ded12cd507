"""A worker's slots: claims go in, each runs as a task or on a thread, and outcomes come out."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextvars import Context
from functools import partial

from fairkiq.job import crashes
from fairkiq.job.errors import BadPayload, Interrupted
from fairkiq.job.header import is_tracked
from fairkiq.job.logger import log
from fairkiq.job.outcome import Claim, Outcome
from fairkiq.job.payload import PLAIN
from fairkiq.worker.executor import Executor
from fairkiq.worker.outcomes import expiry, handle_failure, success
from fairkiq.worker.run import Run
from fairkiq.worker.services import MakeCheck
from fairkiq.worker.signals import JobSignals
from fairkiq.worker.threads import Threads
from fairkiq.worker.timeouts import Timeouts


class Slots:
    def __init__(
        self,
        count: int,
        executor: Executor,
        threads: Threads,
        signals: JobSignals,
        timeouts: Timeouts,
        make_check: MakeCheck | None,
        now: Callable[[], float],
        wake: Callable[[], None],
    ) -> None:
        self._count = count
        self._executor = executor
        self._threads = threads
        self._call_job = threads.within(executor.hooks.around_def_jobs)
        self._call_hook = threads.within(executor.hooks.around_callbacks)
        self._signals = signals
        self._timeouts = timeouts
        self._check = make_check(self._launch, self._ack) if make_check else None
        self._now = now
        self._wake = wake
        self._cancellable: dict[int, Run | None] = {}
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._outcomes: list[Outcome] = []
        self._ended: list[Run] = []
        self._closed = False
        self._abandoned = False
        self._suspect: Run | None = None  # a job that must run alone
        self._suspect_waits = False
        self._claims_singly = False  # more suspects probably follow, so claim one job at a time
        self.in_use = 0
        """Claims whose outcome has not been taken."""
        self.length = 0.0
        """Of the latest run."""
        self.extra = 0
        """Slots on top of the count, in place of those that are stuck."""

    @property
    def wanted(self) -> int:
        if self._closed or self._suspect:
            return 0
        return 1 if self._claims_singly else max(0, self._count + self.extra - self.in_use)

    @property
    def has_outcomes(self) -> bool:
        return bool(self._outcomes)

    def take_ended(self) -> list[Run]:
        ended, self._ended = self._ended, []
        if ended:
            self.length = ended[-1].length
        return ended

    def take_outcomes(self) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        self.in_use -= len(outcomes)
        if self._cancellable or self._signals.cancelled:
            for outcome in outcomes:
                self._cancellable.pop(outcome.claim.token, None)
            self._signals.cancelled &= self._cancellable.keys()
        if self._suspect and (not self.in_use or hasattr(self._suspect, "is_cleared")):
            self._suspect = None
        return outcomes

    def start(self, claims: list[Claim]) -> None:
        """Call it after every round trip, once the store knows the outcomes taken so far."""
        self.in_use += len(claims)
        self._admit(self._runs(claims))
        if self._suspect and self._suspect_waits and self.in_use == 1:
            self._suspect_waits = False
            self._admit([self._suspect])
        if self._claims_singly and not self._suspect:
            self._wake()
        self._claims_singly = self._suspect is not None

    def _admit(self, runs: Iterable[Run]) -> None:
        if self._check:
            self._check.admit(runs)
        else:
            for run in runs:
                self._launch(run)

    def _loaded(self, claim: Claim, loading: asyncio.Future[None]) -> None:
        claim.loading = None
        if loading.cancelled() or self._abandoned:
            return
        if error := loading.exception():
            log.warning("Cannot read a job's arguments, so it goes back: %s", error)
            self._ack(Outcome(claim, "return"))
        else:
            del self._cancellable[claim.token]
            self._admit(self._runs([claim]))

    def _runs(self, claims: list[Claim]) -> Iterator[Run]:
        """Those that may start now. Lazily, so that a thread wakes while the rest are decoded."""
        for claim in claims:
            if self._closed:
                self._ack(Outcome(claim, "return"))
                continue
            if claim.loading:
                self._cancellable[claim.token] = None  # or a cancel would be forgotten meanwhile
                claim.loading.add_done_callback(partial(self._loaded, claim))
                continue
            try:
                run = self._executor.decode(claim)
            except BadPayload as error:
                log.error("A payload in %r is not a job (%s). It is dead.", claim.lane.queue, error)
                self._ack(Outcome(claim, "dead"))
                continue
            meta = run.decoded.meta
            if meta is PLAIN and not run.options.expires:
                yield run
                continue
            if is_tracked(meta.header):
                self._cancellable[claim.token], run.offloaded = run, set()
            if claim.token in self._signals.cancelled:
                self._ack(Outcome(claim, "return"))  # the store ends it
            elif expired := expiry(run, self._now):
                self._ack(expired)
            elif not crashes.must_run_alone(meta):
                yield run
            elif self._suspect:
                self._ack(Outcome(claim, "return"))
            else:
                log.warning(
                    "Job %s was running in several crashes, and will run alone.", run.job.jid
                )
                self._suspect, self._suspect_waits = run, True

    def cancel(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            self._signals.cancelled.add(token)
            run, task = self._cancellable.get(token), self._tasks.get(token)
            # A thread cannot be cancelled, and the hooks of a run that has failed must not be.
            if run and task and run.spec and run.spec.is_async and run.error is None:
                self._loop.call_soon(task.cancel)  # once it has begun, or it would never report

    def close(self) -> None:
        """Start nothing more, and ask jobs to stop at their next checkpoint."""
        self._closed = self._signals.stop_all = True
        if self._suspect and self._suspect_waits:
            self._suspect_waits = False
            self._ack(Outcome(self._suspect.claim, "return"))

    async def abandon(self, grace: float) -> None:
        """Cancel what can be cancelled. Whatever those runs make of it, they have no outcome."""
        self._abandoned = True
        if self._check:
            await self._check.abandon()
        tasks, self._tasks = self._tasks, {}
        for task in tasks.values():
            task.cancel()
        if tasks:
            await asyncio.wait(tasks.values(), timeout=grace)

    def _launch(self, run: Run) -> None:
        # Either may have happened while it waited for the policy.
        if self._closed or run.claim.token in self._signals.cancelled:
            self._ack(Outcome(run.claim, "return"))
        elif self._executor.async_layers or (run.spec and run.spec.is_async):
            self._spawn(run, self._run_as_task(run), Context())
        else:
            self._threads.submit(Context(), self._executor.run, self._ran, run)

    def _spawn(self, run: Run, work: Coroutine[None, None, None], context: Context) -> None:
        self._tasks[run.claim.token] = self._loop.create_task(work, context=context)

    async def _run_as_task(self, run: Run) -> None:
        began = time.perf_counter()
        await self._executor.arun(run, self._call_job)
        if run.error is not None and self._is_cancelled(run):
            await self._timeouts.outwait_threads(run)
        run.length = time.perf_counter() - began
        if self._tasks.pop(run.claim.token, None):
            self._ran(run)

    def _is_cancelled(self, run: Run) -> bool:
        token = run.claim.token
        return token in self._signals.cancelled and token in self._cancellable

    def _ran(self, run: Run) -> None:
        if run.error is None:
            self._end(run, success(run) if run.decoded.meta.header else Outcome(run.claim))
        elif self._signals.wants_stopped(run.claim) and _is_a_stop(run.error):
            self._end(run, Outcome(run.claim, "resume"))
        elif not self._abandoned:  # by then, shutdown hooks are closing what the job needs
            self._spawn(run, self._handle_failure(run, run.error), run.context)

    async def _handle_failure(self, run: Run, error: BaseException) -> None:
        hooks, tenant_key = self._executor.hooks, self._executor.catalog.serializer.tenant_key
        try:
            can_die = not self._is_cancelled(run)
            outcome = await handle_failure(run, error, hooks, self._call_hook, tenant_key, can_die)
        except BaseException:
            if self._abandoned:
                raise
            log.exception("The failure could not be recorded. The job is in the dead set, intact.")
            outcome = Outcome(run.claim, "dead", failed=True)
        if self._tasks.pop(run.claim.token, None):
            self._end(run, outcome)

    def _end(self, run: Run, outcome: Outcome) -> None:
        run.outcome = outcome
        self._ended.append(run)
        self._ack(outcome)

    def _ack(self, outcome: Outcome) -> None:
        if not self._outcomes:
            self._wake()
        self._outcomes.append(outcome)


def _is_a_stop(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):  # from a task group inside the job
        return all(map(_is_a_stop, error.exceptions))
    return isinstance(error, Interrupted | asyncio.CancelledError)


FEW = 7
TINY = 0.005


def claims_at_once(free: int, slots: int, job_length: float, round_trip: float) -> int:
    """Jobs that start in a bunch wait for each other, and then end and are replaced as one. For
    tiny jobs that saves round trips. For others it leaves slots idle, so they come a few at a time.
    """
    if job_length < TINY:
        return free
    ending_meanwhile = slots * round_trip / job_length
    return int(min(free, max(FEW, 2 * ending_meanwhile)))
