"""One process's worker: it acks jobs and claims more until it is told to stop."""

import asyncio
import inspect
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from functools import partial
from typing import Literal, Self

from fairkiq.job.errors import ConfigError
from fairkiq.job.hooks import Event
from fairkiq.job.logger import log
from fairkiq.job.routing import Router
from fairkiq.store.protocol import Consumer, ConsumerConfig, ProcessInfo, Store
from fairkiq.worker.executor import Executor
from fairkiq.worker.heartbeat import heartbeat_thread
from fairkiq.worker.introspection import log_stacks, resident_kb
from fairkiq.worker.outcomes import call_hook
from fairkiq.worker.run import Run
from fairkiq.worker.services import MakeCheck, Service
from fairkiq.worker.signals import JobSignals
from fairkiq.worker.slots import Slots, claims_at_once
from fairkiq.worker.threads import Threads
from fairkiq.worker.timeouts import Deadlines, Timeouts

TICK = 0.25
GRACE = 1.0  # for each of: cancelled jobs to unwind, last outcomes to be sent


class Worker:
    """Use it once, as `async with app.worker(): ...`. Leaving the block stops it gracefully."""

    def __init__(
        self,
        config: ConsumerConfig,
        timeout: float,
        store: Store,
        executor: Executor,
        threads: Threads,
        services: Sequence[Service],
        make_check: MakeCheck | None,
    ) -> None:
        self._config = config
        self._timeout = timeout
        self._store = store
        self._executor = executor
        self._threads = threads
        self._services = services
        self._make_check = make_check
        self._hooks = executor.hooks
        self.tenant_of = Router(executor.catalog.jobs, executor.catalog.serializer).tenant_of
        self._identity = ""
        self._started_at = 0.0
        self._state: Literal["starting", "running", "quiet"] = "starting"
        self._woken = asyncio.Event()
        self._reporting = False
        self._deadline = math.inf
        self._shut_down = False
        self._claims = 0
        self._claimed_at = 0.0
        self._max_jobs = self._max_rss_kb = math.inf
        self._retiring = False
        self._idlers: list[asyncio.Event] = []
        self._started = asyncio.Event()
        self._quiet = asyncio.Event()
        self._stopping = asyncio.Event()

    @property
    def queues(self) -> list[str]:
        return list(self._config.queues)

    @property
    def has_busy_services(self) -> bool:
        return any(service.is_busy() for service in self._services)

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
        async with heartbeat_thread(self._store, self.signal) as report:
            await self.serve(report)

    async def serve(
        self, report: Callable[[ProcessInfo], object], deadlines_file: int = -1
    ) -> None:
        """Work until stopped.

        Whoever gets the reports must beat for this worker, and release its lease afterwards.
        """
        if self._started_at:
            raise ConfigError("A worker runs once. Make another with app.worker().")
        self._started_at = time.time()
        self._report = report
        async with AsyncExitStack() as stack:
            stack.enter_context(self._threads)
            self.signals = JobSignals(self.wake, partial(self._store.require, "checkpoint"))
            stack.callback(self.signals.close)
            self._deadlines = Deadlines(self._config.concurrency, deadlines_file)
            self._timeouts = Timeouts(self._deadlines)
            consumer = self._store.consumer(self._config, self)
            stack.push_async_callback(consumer.close)
            await consumer.open()
            for service in self._services:
                await service.start(stack)
            self._slots = Slots(
                self._config.concurrency,
                self._executor.start(self.signals, self._timeouts),
                self._threads,
                self.signals,
                self._timeouts,
                self._make_check,
                self._store.now,
                self.wake,
            )
            for hook in self._hooks["startup"]:
                if inspect.isawaitable(result := hook()):
                    await result
            stack.push_async_callback(self._call_shutdown_hooks)
            for service in self._services:
                await service.catch_up()
            await self._work(consumer, self._slots)

    async def _work(self, consumer: Consumer, slots: Slots) -> None:
        self._claimed_at = time.monotonic()
        self._become("running")
        queues = ", ".join(self._config.queues)
        log.info(
            "Serving %s with %d slots, on %s", queues, self._config.concurrency, self._store.name
        )
        self._started.set()
        tasks = [
            asyncio.create_task(self._wind_down(consumer, slots), name="fairkiq-wind-down"),
            asyncio.create_task(self._claim_loop(consumer, slots), name="fairkiq-claim"),
            asyncio.create_task(self._tick(slots), name="fairkiq-tick"),
        ]
        for service in self._services:
            name = f"fairkiq-{type(service).__name__}"
            tasks.append(asyncio.create_task(_keep(service), name=name, context=Context()))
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

    async def _claim_loop(self, consumer: Consumer, slots: Slots) -> None:
        while True:
            self._woken.clear()
            self._reporting = slots.has_outcomes
            waiting = len(self._idlers)  # only a round trip that began after they asked will do
            outcomes = self.signals.take() + slots.take_outcomes()
            self._observe(slots.take_ended())
            free = 0 if self._retiring else int(min(slots.wanted, self._max_jobs - self._claims))
            want = claims_at_once(free, self._config.concurrency, slots.length, consumer.round_trip)
            slots.start(claims := await consumer.ack_and_claim(outcomes, want))
            if len(claims) == want < free:
                self.wake()
            self.signals.confirm()
            self._claimed_at = time.monotonic()
            self._claims += len(claims)
            del claims, outcomes  # an idle worker must not keep their payloads alive
            self._reporting = False
            if self._claims >= self._max_jobs:
                self._retire(f"it has taken {self._claims:,} jobs")
            if self._retiring and not slots.in_use:
                self.stop()
            if waiting and not slots.in_use:
                for _ in range(waiting):
                    self._idlers.pop(0).set()
            if self._woken.is_set() and slots.length < consumer.round_trip:
                await asyncio.sleep(0)  # jobs this short end at once, and share the next round trip
            await self._woken.wait()

    def _observe(self, runs: list[Run]) -> None:
        for service in self._services if runs else ():
            service.observe(runs)

    async def _tick(self, slots: Slots) -> None:
        while True:
            await asyncio.sleep(TICK)
            stuck = self._timeouts.stuck()
            if not self._deadlines.shared:  # no supervisor will replace this process
                slots.extra = min(stuck, self._config.concurrency)
            # Not before its first job, or too low a limit would let no process do any.
            if self._claims and self._max_rss_kb < math.inf and resident_kb() > self._max_rss_kb:
                self._retire(f"it uses {resident_kb() // 1024:,} MB")
                self.signals.stop_all = True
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
            if slots.in_use:
                log.info("Waiting up to %g s for %d running jobs.", self._timeout, slots.in_use)
            await self._settled(
                lambda: slots.in_use <= self._timeouts.stuck(), self._deadline - time.monotonic()
            )
            await asyncio.wait([hooks], timeout=max(GRACE, self._deadline - time.monotonic()))
            hooks.cancel()
        await slots.abandon(GRACE)
        await consumer.abandon(self._deadline - time.monotonic())
        await self._call_shutdown_hooks()
        await self._settled(lambda: not slots.has_outcomes, GRACE)
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE / 2):
                for service in self._services:
                    await service.flush()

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
        for hook in self._hooks[event]:
            await call_hook(event, hook, None)

    def _become(self, state: Literal["starting", "running", "quiet"]) -> None:
        self._state = state
        self._report(
            ProcessInfo(
                self._identity,
                os.getpid(),
                self._started_at,
                self._config,
                state,
                resident_kb(),
                self._retiring,
                self._claimed_at,
            )
        )

    # What the consumer asks of its worker.

    def joining(self, identity: str) -> None:
        self._identity = identity
        self.signals.void_through = self._claims  # tokens count up from 1
        self._become(self._state)

    def wake(self) -> None:
        self._woken.set()

    def cancel(self, tokens: Iterable[int]) -> None:
        self._slots.cancel(tokens)


async def _keep(service: Service) -> None:
    """A service whose work is over does not stop the worker. One that raises does."""
    await service.run()
    await asyncio.Future()
