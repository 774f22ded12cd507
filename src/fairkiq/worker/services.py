"""How a feature takes part in a worker's life. app.py lists the services that a worker gets."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, AsyncExitStack
from typing import Any, Protocol

from fairkiq.job.outcome import Outcome
from fairkiq.job.resource import Resource
from fairkiq.worker.run import Run
from fairkiq.worker.threads import InThread


class Service:
    """Work that goes on beside the jobs. Each method is called on the worker's event loop."""

    async def start(self, stack: AsyncExitStack) -> None:
        """Before the startup hooks. The stack unwinds when the worker has stopped."""

    async def catch_up(self) -> None:
        """After the startup hooks, and before the first claim."""

    async def run(self) -> None:
        """It is cancelled when the worker stops. If it raises, the worker fails."""

    def observe(self, runs: list[Run]) -> None:
        """Runs that have ended, each with its outcome."""

    async def flush(self) -> None:
        """After the last job, with little time left."""

    def is_busy(self) -> bool:
        """Whether it may be about to make more jobs ready."""
        return False


class ContextService(Service):
    def __init__(self, manager: AbstractContextManager[object]) -> None:
        self._manager = manager

    async def start(self, stack: AsyncExitStack) -> None:
        stack.enter_context(self._manager)


class ResourceService(Service):
    """Keeps an app's resources open for as long as a worker runs."""

    def __init__(self, resources: list[Resource[Any]], in_thread: InThread) -> None:
        self._resources = resources
        self._in_thread = in_thread

    async def start(self, stack: AsyncExitStack) -> None:
        for resource in self._resources:
            await resource.open(stack, self._in_thread)


class RunCheck(Protocol):
    """Stands between a claim and its run, as the tenant policy does."""

    def admit(self, runs: Iterable[Run]) -> None:
        """Launch each run or ack it, now or later."""

    async def abandon(self) -> None: ...


type MakeCheck = Callable[[Callable[[Run], None], Callable[[Outcome], None]], RunCheck]
"""Takes the functions that launch a run and that ack an outcome."""
