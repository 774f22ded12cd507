"""Calls the user's function: a `def` off any event loop, an `async def` on one."""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from fairkiq.features.policy.cache import Answer
from fairkiq.features.policy.request import PolicyRequest
from fairkiq.features.policy.threads import PolicyThreads
from fairkiq.job.context import surrounding_tenant
from fairkiq.job.errors import ConfigError
from fairkiq.job.hooks import Hooks, Scope, call_within
from fairkiq.job.util import checks
from fairkiq.job.util.platform import running_loop

deciding: ContextVar[bool] = ContextVar("fairkiq.deciding", default=False)
"""True inside the policy, whose own enqueues would otherwise wait for it."""


class PolicyCaller:
    def __init__(
        self, function: Callable[[PolicyRequest], Any], timeout: float, hooks: Hooks
    ) -> None:
        self._scopes = hooks.around_callbacks
        self._function = function
        self._timeout = timeout
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._threads = PolicyThreads(timeout)
        self._tasks: set[asyncio.Task[None]] = set()
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._worker_loops: list[asyncio.AbstractEventLoop] = []

    @contextmanager
    def lent_this_loop(self) -> Iterator[None]:
        """So that a job's thread can wait for an async policy."""
        self._worker_loops.append(loop := asyncio.get_running_loop())
        try:
            yield
        finally:
            self._worker_loops.remove(loop)

    def check_that_a_thread_may_wait(self) -> None:
        """Refuses even when the decision is cached, so that it fails in a first test."""
        if self.is_async and (not self._worker_loops or running_loop()):
            raise ConfigError(
                f"The tenant policy {self.name} is async, so enqueue() cannot wait for it here. "
                "Use `await job.aenqueue(...)`, or make the policy a plain def."
            )

    def ask(self, request: PolicyRequest, reply: Callable[[Answer], object]) -> None:
        """`reply` gets the answer, now or later and on any thread."""
        context, loop = copy_context(), running_loop()
        context.run(_set_context, request)
        if self.is_async:
            home = loop or self._worker_loops[-1]
            home.call_soon_threadsafe(self._spawn, request, reply, context=context)
        elif loop:
            call = partial(context.run, self._call, request, reply, self._scopes)
            self._threads.submit(request.tenant, call, lambda: reply(self.too_slow()))
        else:
            context.run(self._call, request, reply)

    def too_slow(self) -> Answer:
        late = f"The tenant policy {self.name} did not answer in {self._timeout:g} s."
        return Answer(error=TimeoutError(late))

    def close(self) -> None:
        threads, self._threads = self._threads, PolicyThreads(self._timeout)
        threads.close()

    def _call(
        self,
        request: PolicyRequest,
        reply: Callable[[Answer], object],
        scopes: Sequence[Scope] = (),
    ) -> None:
        try:
            reply(self._answer(request, call_within(scopes, self._function, request)))
        except BaseException as error:
            reply(Answer(error=error, general=not request._read_the_job))

    def _spawn(self, request: PolicyRequest, reply: Callable[[Answer], object]) -> None:
        task = asyncio.create_task(self._await(request, reply), name="fairkiq-policy")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _await(self, request: PolicyRequest, reply: Callable[[Answer], object]) -> None:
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

    def _answer(self, request: PolicyRequest, result: object) -> Answer:
        # Strict, since a forgotten return would deny everyone and a forgotten await allow them.
        if not isinstance(result, int):
            checks.refuse(f"The result of the tenant policy {self.name}", result, "True or False")
        return Answer(bool(result), general=not request._read_the_job)


def _set_context(request: PolicyRequest) -> None:
    deciding.set(True)
    surrounding_tenant.set(request.tenant)
