"""A worker's slots: claims go in, each runs as a task or on a thread, and outcomes come out."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextvars import Context
from typing import TYPE_CHECKING

from fairkiq.core import crashes
from fairkiq.core.errors import BadPayload, Discard, Interrupted
from fairkiq.core.history import USAGE_WINDOW
from fairkiq.core.logger import log
from fairkiq.core.outcome import Claim, Outcome
from fairkiq.core.ties import is_tracked
from fairkiq.core.wire import PLAIN
from fairkiq.worker import endings
from fairkiq.worker.chronicle import Chronicle
from fairkiq.worker.executor import Executor
from fairkiq.worker.failures import follow_up
from fairkiq.worker.gate import Gate
from fairkiq.worker.review import Reviewer
from fairkiq.worker.run import Run
from fairkiq.worker.switchboard import Switchboard
from fairkiq.worker.threads import Threads
from fairkiq.worker.timeouts import Timeouts

if TYPE_CHECKING:
    from fairkiq.app import App


class Slots:
    def __init__(
        self,
        app: App,
        count: int,
        threads: Threads,
        reviewer: Reviewer,
        switchboard: Switchboard,
        timeouts: Timeouts,
        chronicle: Chronicle,
        wake: Callable[[], None],
    ) -> None:
        self._app = app
        self._executor = Executor(app, switchboard, timeouts)
        self._switchboard = switchboard
        self._cancellable: dict[int, Run] = {}
        self._chronicle = chronicle
        self._count = count
        self._threads = threads
        self._call_job = threads.within(app.hooks.around_def_jobs)
        self._call_hook = threads.within(app.hooks.around_callbacks)
        self._timeouts = timeouts
        self._wake = wake
        policy = reviewer.policy
        self._gate = Gate(policy, reviewer, self._launch, self._settle) if policy else None
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._outcomes: list[Outcome] = []
        self._of_runs: list[Outcome] = []  # for the gate to count
        self._closed = False
        self._abandoned = False
        self._suspect: Run | None = None  # a job that must run alone
        self._suspect_waits = False
        self._wary = False  # more suspects probably follow, so claim one job at a time
        self.held = 0
        """Claims whose outcome has not been taken."""
        self.length = 0.0
        """Of the latest run."""
        self.lent = 0
        """Slots on top of the count, in place of those that are stuck."""

    @property
    def wanted(self) -> int:
        if self._closed or self._suspect:
            return 0
        return 1 if self._wary else max(0, self._count + self.lent - self.held)

    @property
    def has_outcomes(self) -> bool:
        return bool(self._outcomes)

    def take_outcomes(self) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        self.held -= len(outcomes)
        if self._cancellable or self._switchboard.cancelled:
            for outcome in outcomes:
                self._cancellable.pop(outcome.claim.token, None)
            self._switchboard.cancelled &= self._cancellable.keys()
        if self._gate and self._of_runs:
            self._gate.count(self._of_runs)
            self._of_runs = []
        if self._suspect and (not self.held or hasattr(self._suspect, "is_cleared")):
            self._suspect = None
        return outcomes

    def start(self, claims: list[Claim]) -> None:
        """Call it after every exchange, once the store knows the outcomes taken so far."""
        self.held += len(claims)
        if self._gate:
            self._gate.admit(self._runs(claims))
        else:
            for run in self._runs(claims):
                self._launch(run)

    def _runs(self, claims: list[Claim]) -> Iterator[Run]:
        """Those that may start now. Lazily, so that a thread wakes while the rest are decoded."""
        sample = claims and claims[0]  # one wait of each exchange is enough
        for claim in claims:
            if self._closed:
                self._settle(Outcome(claim, "return"))
                continue
            try:
                run = self._executor.prepare(claim)
            except BadPayload as error:
                log.error("A payload in %r is not a job (%s). It is dead.", claim.lane.queue, error)
                self._settle(Outcome(claim, "dead"))
                continue
            if claim is sample and run.job.enqueued_at:
                self._chronicle.waits.append(time.time() - run.job.enqueued_at)
            ours = run.envelope.ours
            if ours is PLAIN and not run.options.expires:
                yield run
                continue
            if is_tracked(ours.ties):
                self._cancellable[claim.token], run.offloaded = run, set()
            if claim.token in self._switchboard.cancelled:
                self._settle(Outcome(claim, "return"))  # the store ends it
            elif expiry := endings.expiry(run):
                self._settle(expiry)
            elif not crashes.must_run_alone(ours):
                yield run
            elif self._suspect:
                self._settle(Outcome(claim, "return"))
            else:
                log.warning(
                    "Job %s was running in several crashes, and will run alone.", run.job.jid
                )
                self._suspect, self._suspect_waits = run, True

        if self._suspect and self._suspect_waits and self.held == 1:
            self._suspect_waits = False
            yield self._suspect
        if self._wary and not self._suspect:
            self._wake()
        self._wary = self._suspect is not None

    def cancel(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            self._switchboard.cancelled.add(token)
            run, task = self._cancellable.get(token), self._tasks.get(token)
            # A thread cannot be cancelled, and the hooks of a run that has failed must not be.
            if run and task and run.spec and run.spec.is_async and run.error is None:
                self._loop.call_soon(task.cancel)  # once it has begun, or it would never report

    def close(self) -> None:
        """Start nothing more, and ask jobs to stop at their next checkpoint."""
        self._closed = self._switchboard.stop_all = True
        if self._suspect and self._suspect_waits:
            self._suspect_waits = False
            self._settle(Outcome(self._suspect.claim, "return"))

    async def abandon(self, grace: float) -> None:
        """Cancel what can be cancelled. Whatever those runs make of it, they have no outcome."""
        self._abandoned = True
        if self._gate:
            await self._gate.abandon()
        tasks, self._tasks = self._tasks, {}
        for task in tasks.values():
            task.cancel()
        if tasks:
            await asyncio.wait(tasks.values(), timeout=grace)

    def _launch(self, run: Run) -> None:
        # Either may have happened while it waited for the policy.
        if self._closed or run.claim.token in self._switchboard.cancelled:
            self._settle(Outcome(run.claim, "return"))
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
        return token in self._switchboard.cancelled and token in self._cancellable

    def _ran(self, run: Run) -> None:
        job = run.job
        self.length = length = run.length
        chronicle = self._chronicle
        chronicle.lengths[job.name].append(length)
        chronicle.usage[job.tenant or ""] += length if length < USAGE_WINDOW else USAGE_WINDOW
        if run.error is None:
            ties = run.envelope.ours.ties
            self._settle(endings.success(run) if ties else Outcome(run.claim), has_run=True)
        elif self._switchboard.wants_stopped(run.claim) and _is_a_stop(run.error):
            self._settle(Outcome(run.claim, "resume"))
        elif not self._abandoned:  # by then, shutdown hooks are closing what the job needs
            if not isinstance(run.error, Discard):
                chronicle.failures[job.name] += 1
                chronicle.failing[job.tenant or ""] += 1
            self._spawn(run, self._follow_up(run, run.error), run.context)

    async def _follow_up(self, run: Run, error: BaseException) -> None:
        try:
            can_die = not self._is_cancelled(run)
            outcome = await follow_up(self._app, self._call_hook, run, error, can_die)
        except BaseException:
            if self._abandoned:
                raise
            log.exception("The failure could not be recorded. The job is in the dead set, intact.")
            outcome = Outcome(run.claim, "dead", failed=True)
        if self._tasks.pop(run.claim.token, None):
            self._settle(outcome, has_run=True)

    def _settle(self, outcome: Outcome, has_run: bool = False) -> None:
        if has_run and self._gate:
            self._of_runs.append(outcome)
        if not self._outcomes:
            self._wake()
        self._outcomes.append(outcome)


def _is_a_stop(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):  # from a task group inside the job
        return all(map(_is_a_stop, error.exceptions))
    return isinstance(error, Interrupted | asyncio.CancelledError)
