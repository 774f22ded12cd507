"""Calls the user's function: a `def` off any event loop, an `async def` on one."""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from fairkiq.features.policy.cache import Answer
from fairkiq.features.policy.request import Question
from fairkiq.features.policy.threads import PolicyThreads
from fairkiq.job.context import surrounding_tenant
from fairkiq.job.errors import ConfigError
from fairkiq.job.hooks import Hooks, Scope, call_within
from fairkiq.job.util import checks
from fairkiq.job.util.platform import running_loop

_calling: ContextVar[tuple[object, ...]] = ContextVar("fairkiq.calling", default=())


def is_async(function: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


class PolicyCaller:
    def __init__(
        self, function: Callable[[Any], Any], name: str, timeout: float, hooks: Hooks
    ) -> None:
        self._scopes = hooks.around_callbacks
        self._function = function
        self._timeout = timeout
        self.is_async = is_async(function)
        self._threads = PolicyThreads(timeout)
        self._tasks: set[asyncio.Task[None]] = set()
        self.name = name
        self._worker_loops: list[asyncio.AbstractEventLoop] = []

    @contextmanager
    def lent_this_loop(self) -> Iterator[None]:
        """So that a job's thread can wait for an async policy."""
        self._worker_loops.append(loop := asyncio.get_running_loop())
        try:
            yield
        finally:
            self._worker_loops.remove(loop)

    def is_calling(self) -> bool:
        """True inside the function, whose own enqueues would otherwise wait for it."""
        return self in _calling.get()

    def check_that_a_thread_may_wait(self) -> None:
        """Refuses even when the decision is cached, so that it fails in a first test."""
        if self.is_async and (not self._worker_loops or running_loop()):
            raise ConfigError(
                f"The {self.name} is async, so this call cannot wait for it here. Use an async "
                "one, such as `await job.aenqueue(...)`, or make the function a plain def."
            )

    def ask(
        self, request: Question, reply: Callable[[Answer], object], may_block: bool = True
    ) -> None:
        """`reply` gets the answer, now or later and on any thread. It never blocks a loop."""
        context, loop = copy_context(), running_loop()
        context.run(_calling.set, (*_calling.get(), self))
        context.run(surrounding_tenant.set, request.tenant)
        if self.is_async:
            home = loop or self._worker_loops[-1]
            home.call_soon_threadsafe(self._spawn, request, reply, context=context)
        elif loop or not may_block:
            call = partial(context.run, self._call, request, reply, self._scopes)
            self._threads.submit(request.tenant, call, lambda: reply(self.too_slow()))
        else:
            context.run(self._call, request, reply)

    def too_slow(self) -> Answer:
        late = f"The {self.name} did not answer in {self._timeout:g} s."
        return Answer(error=TimeoutError(late))

    def close(self) -> None:
        threads, self._threads = self._threads, PolicyThreads(self._timeout)
        threads.close()

    def _call(
        self,
        request: Question,
        reply: Callable[[Answer], object],
        scopes: Sequence[Scope] = (),
    ) -> None:
        try:
            reply(self._answer(request, call_within(scopes, self._function, request)))
        except BaseException as error:
            reply(Answer(error=error, general=not request._read_the_job))

    def _spawn(self, request: Question, reply: Callable[[Answer], object]) -> None:
        task = asyncio.create_task(self._await(request, reply), name="fairkiq-policy")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _await(self, request: Question, reply: Callable[[Answer], object]) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                result = await self._function(request)
            reply(self._answer(request, result))
        except asyncio.CancelledError:
            # Not general: a waiter on another loop must ask for itself.
            reply(Answer(error=RuntimeError("The policy was cancelled."), general=False))
            raise
        except BaseException as error:
            reply(Answer(error=error, general=not request._read_the_job))

    def _answer(self, request: Question, result: object) -> Answer:
        # Strict, since a forgotten return would deny everyone and a forgotten await allow them.
        if not isinstance(result, int):
            checks.refuse(f"The result of the {self.name}", result, "True or False")
        return Answer(bool(result), general=not request._read_the_job)
