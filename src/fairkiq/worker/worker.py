"""One process's worker: it exchanges outcomes for claims until it is told to stop."""

import asyncio
import inspect
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Literal, Self

from fairkiq.backends.protocol import Consumer, Profile
from fairkiq.core.errors import ConfigError, Unsupported
from fairkiq.core.hooks import Event
from fairkiq.core.logger import log
from fairkiq.core.outcome import Lane
from fairkiq.worker import pace
from fairkiq.worker.chronicle import Chronicle
from fairkiq.worker.deadlines import Deadlines
from fairkiq.worker.failures import call_hook
from fairkiq.worker.heartbeat import heartbeat_thread
from fairkiq.worker.introspection import log_stacks, resident_kb
from fairkiq.worker.review import Reviewer, policy_at_work
from fairkiq.worker.scheduler import Scheduler
from fairkiq.worker.settings import Settings
from fairkiq.worker.slots import Slots
from fairkiq.worker.switchboard import Switchboard
from fairkiq.worker.threads import Threads
from fairkiq.worker.timeouts import Timeouts

if TYPE_CHECKING:
    from fairkiq.app import App


TICK = 0.25
GRACE = 1.0  # for each of: cancelled jobs to unwind, last outcomes to be sent


class Worker:
    """Use it once, as `async with app.worker(): ...`. Leaving the block stops it gracefully."""

    def __init__(self, app: App, settings: Settings) -> None:
        self._app = app
        self._timeout = settings.timeout
        self._terms = settings.terms(app.registry.queues, app.registry.jobs)
        self._backend = app.store.backend()
        served = self._terms.queues.keys()
        jobs = (job for job in app.registry.jobs.values() if not served.isdisjoint(job.queues))
        self._backend.vet(self._terms, jobs)
        if app.declared.schedules:
            self._backend.require("cron")
        self._policy = app.policy if app.policy and app.policy.options.at != "enqueue" else None
        self._identity = ""
        self._started_at = 0.0
        self._state: Literal["starting", "running", "quiet"] = "starting"
        self._woken = asyncio.Event()
        self._reporting = False
        self._deadline = math.inf
        self._shut_down = False
        self._claims = 0
        self._exchanged_at = 0.0
        self._max_jobs = self._max_rss_kb = math.inf
        self._retiring = False
        self._idlers: list[asyncio.Event] = []
        self._started = asyncio.Event()
        self._quiet = asyncio.Event()
        self._stopping = asyncio.Event()

    @property
    def queues(self) -> list[str]:
        return list(self._terms.queues)

    @property
    def is_reviewing(self) -> bool:
        return self._reviewer.is_busy

    def quiet(self) -> None:
        """Take no more jobs, for good. Those that are running go on."""
        self._quiet.set()

    def stop(self, timeout: float | None = None) -> None:
        """Go quiet, give running jobs until the timeout, and put back the rest."""
        deadline = time.monotonic() + (self._timeout if timeout is None else timeout)
        self._deadline = min(self._deadline, deadline)
        self._quiet.set()
        self._stopping.set()

    def retire_after(self, jobs: int | None, memory_mb: int | None) -> None:
        """For a supervised worker: past either, it lets its jobs end and makes way for another."""
        self._max_jobs = jobs or math.inf
        self._max_rss_kb = (memory_mb or math.inf) * 1024

    async def idle(self) -> int:
        """Wait until no job runs here and Redis has none to give. Returns the claims so far."""
        self._idlers.append(idle := asyncio.Event())
        self.wake()
        await idle.wait()
        return self._claims

    def signal(self, name: str) -> None:
        """Act on one of Sidekiq's signals."""
        if action := {"TSTP": self.quiet, "TERM": self.stop, "TTIN": log_stacks}.get(name):
            action()

    async def __aenter__(self) -> Self:
        self._serving = asyncio.create_task(self._serve_with_own_heartbeat(), name="fairkiq-worker")
        self._serving.add_done_callback(lambda _: self._started.set())
        try:
            await self._started.wait()
        except asyncio.CancelledError:
            self._serving.cancel()
            await asyncio.wait([self._serving])
            raise
        if self._serving.done():
            self._serving.result()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.stop()
        await self._serving

    async def _serve_with_own_heartbeat(self) -> None:
        async with heartbeat_thread(self._backend, self.signal) as report:
            await self.serve(report)

    async def serve(self, report: Callable[[Profile], object], deadlines_file: int = -1) -> None:
        """Work until stopped.

        Whoever gets the reports must beat for this worker, and release its lease afterwards.
        """
        if self._started_at:
            raise ConfigError("A worker runs once. Make another with app.worker().")
        self._started_at = time.time()
        self._report = report
        async with AsyncExitStack() as stack:
            stack.enter_context(self._app.metrics.serving(self._terms.queues))
            self._threads = Threads()
            self._call_back = self._threads.within(self._app.hooks.around_callbacks)
            stack.callback(self._threads.close)
            self._reviewer = reviewer = Reviewer(self._backend.holds(self._terms), self._policy)
            self.switchboard = Switchboard(self.wake, partial(self._backend.require, "checkpoint"))
            stack.callback(self.switchboard.close)
            count = self._terms.concurrency
            self._deadlines = Deadlines(count, deadlines_file)
            self._timeouts = Timeouts(self._deadlines)
            history = None
            with suppress(Unsupported):
                history = self._backend.history
            self._chronicle = Chronicle(self._app, history, self._threads.call)
            helpers = (self._threads, reviewer, self.switchboard, self._timeouts, self._chronicle)
            self._slots = slots = Slots(self._app, count, *helpers, self.wake)
            consumer = self._backend.consumer(self._terms, self)
            stack.push_async_callback(consumer.close)
            await consumer.open()
            if self._app.policy:
                await stack.enter_async_context(policy_at_work(self._app.policy))
            for resource in self._app.resources:
                await resource.open(stack, self._call_back)
            for hook in self._app.hooks["startup"]:
                if inspect.isawaitable(result := hook()):
                    await result
            stack.push_async_callback(self._call_shutdown_hooks)
            await self._work(consumer, slots, reviewer)

    async def _work(self, consumer: Consumer, slots: Slots, reviewer: Reviewer) -> None:
        self._exchanged_at = time.monotonic()
        self._become("running")
        queues = ", ".join(self._terms.queues)
        log.info(
            "Serving %s with %d slots, on %s", queues, self._terms.concurrency, self._backend.name
        )
        self._started.set()
        tasks = [
            asyncio.create_task(self._wind_down(consumer, slots), name="fairkiq-wind-down"),
            asyncio.create_task(self._exchange(consumer, slots), name="fairkiq-exchange"),
            asyncio.create_task(self._tick(slots), name="fairkiq-tick"),
            asyncio.create_task(reviewer.run(), name="fairkiq-review", context=Context()),
            asyncio.create_task(self._chronicle.run(), name="fairkiq-chronicle"),
        ]
        with suppress(Unsupported):  # and no schedule is declared
            scheduler = Scheduler(self._app, self._backend.schedules, self._threads.call)
            tasks.append(
                asyncio.create_task(scheduler.run(), name="fairkiq-cron", context=Context())
            )
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except Exception:
            log.exception("The worker has failed.")
            raise
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await slots.abandon(GRACE)

    async def _exchange(self, consumer: Consumer, slots: Slots) -> None:
        while True:
            self._woken.clear()
            self._reporting = slots.has_outcomes
            waiting = len(self._idlers)  # only an exchange that began after they asked will do
            outcomes = self.switchboard.take() + slots.take_outcomes()
            free = 0 if self._retiring else int(min(slots.wanted, self._max_jobs - self._claims))
            want = pace.at_once(free, self._terms.concurrency, slots.length, consumer.round_trip)
            slots.start(claims := await consumer.exchange(outcomes, want))
            if len(claims) == want < free:
                self.wake()
            self.switchboard.confirm()
            self._exchanged_at = time.monotonic()
            self._claims += len(claims)
            del claims, outcomes  # an idle worker must not keep their payloads alive
            self._reporting = False
            if self._claims >= self._max_jobs:
                self._retire(f"it has taken {self._claims:,} jobs")
            if self._retiring and not slots.held:
                self.stop()
            if waiting and not slots.held:
                for _ in range(waiting):
                    self._idlers.pop(0).set()
            await self._woken.wait()

    async def _tick(self, slots: Slots) -> None:
        while True:
            await asyncio.sleep(TICK)
            stuck = self._timeouts.stuck()
            if not self._deadlines.shared:  # no supervisor will replace this process
                slots.lent = min(stuck, self._terms.concurrency)
            # Not before its first job, or too low a limit would let no process do any.
            if self._claims and self._max_rss_kb < math.inf and resident_kb() > self._max_rss_kb:
                self._retire(f"it uses {resident_kb() // 1024:,} MB")
                self.switchboard.stop_all = True
            self.wake()
            self._become(self._state)  # the pulse that shows this loop is turning

    def _retire(self, why: str) -> None:
        if not self._retiring:
            log.info("Making way for a new process, since %s.", why)
            self._retiring = True
            self._become(self._state)

    async def _wind_down(self, consumer: Consumer, slots: Slots) -> None:
        await self._quiet.wait()
        slots.close()
        self._become("quiet")
        log.info("Quiet: taking no more jobs.")
        async with asyncio.TaskGroup() as group:
            hooks = group.create_task(self._call_hooks("quiet"))
            await self._stopping.wait()
            if slots.held:
                log.info("Waiting up to %g s for %d running jobs.", self._timeout, slots.held)
            await self._settled(
                lambda: slots.held <= self._timeouts.stuck(), self._deadline - time.monotonic()
            )
            await asyncio.wait([hooks], timeout=max(GRACE, self._deadline - time.monotonic()))
            hooks.cancel()
        await slots.abandon(GRACE)
        await consumer.conclude(self._deadline - time.monotonic())
        await self._call_shutdown_hooks()
        await self._settled(lambda: not slots.has_outcomes, GRACE)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._chronicle.report(), GRACE / 2)

    async def _settled(self, condition: Callable[[], bool], timeout: float) -> None:
        """Wait until `condition` holds and the store has heard, or until the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._reporting or not condition():
                    await asyncio.sleep(0.005)

    async def _call_shutdown_hooks(self) -> None:
        if not self._shut_down:
            self._shut_down = True
            await self._call_hooks("shutdown")

    async def _call_hooks(self, event: Event) -> None:
        for hook in self._app.hooks[event]:
            await call_hook(event, hook, None)

    def _become(self, state: Literal["starting", "running", "quiet"]) -> None:
        self._state = state
        self._report(
            Profile(
                self._identity,
                os.getpid(),
                self._started_at,
                self._terms,
                state,
                resident_kb(),
                self._retiring,
                self._exchanged_at,
            )
        )

    # What the consumer asks of its worker.

    def joining(self, identity: str) -> None:
        self._identity = identity
        self.switchboard.void_through = self._claims  # tokens count up from 1
        self._become(self._state)

    def wake(self) -> None:
        self._woken.set()

    def cancel(self, tokens: Iterable[int]) -> None:
        self._slots.cancel(tokens)

    async def lanes(self, payloads: Sequence[tuple[bytes, str]]) -> list[Lane | None]:
        # On a thread, since a priority function is the user's and may block.
        return await self._threads.call(self._app.router.lanes, payloads) if payloads else []

    def tenant_of(self, payload: bytes) -> str | None:
        return self._app.router.tenant_of(payload)
