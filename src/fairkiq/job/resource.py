"""What is opened once for each worker process, such as an HTTP pool or a model."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any

from fairkiq.job.errors import ConfigError
from fairkiq.job.util import checks


class Resource[T]:
    """What `@app.resource` makes of a function."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = checks.function("A resource", function)
        self._name = getattr(function, "__name__", "resource")
        self._is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(
            function
        )
        self._values: list[T] = []
        self._overrides: list[T] = []
        self._closing = ExitStack()
        self._lock = threading.RLock()

    def get(self) -> T:
        """Outside a worker, a plain one is opened at first use, and closed by `app.close()`."""
        if found := self._overrides or self._values:
            return found[-1]
        if self._is_async:
            raise ConfigError(
                f"The resource {self._name} is async, so only a worker can open it. In a test, use "
                f"live(), or `with {self._name}.override(value):`."
            )
        with self._lock:
            if not self._values:
                is_generator = inspect.isgeneratorfunction(self._function)
                opened = contextmanager(self._function)() if is_generator else None
                self._values.append(
                    self._closing.enter_context(opened) if opened else self._function()
                )
            return self._values[-1]

    @contextmanager
    def override(self, value: T) -> Iterator[T]:
        """For a test: in every thread, `get` gives this value."""
        self._overrides.append(value)
        try:
            yield value
        finally:
            self._overrides.pop()

    async def open(self, stack: AsyncExitStack, in_thread: Callable[..., Awaitable[Any]]) -> None:
        if self._overrides or self._values:
            return
        if not self._is_async:
            await in_thread(self.get)
            stack.push_async_callback(in_thread, self.close)
            return
        if inspect.isasyncgenfunction(self._function):
            self._values.append(
                await stack.enter_async_context(asynccontextmanager(self._function)())
            )
        else:
            self._values.append(await self._function())
        stack.callback(self._values.clear)

    def close(self) -> None:
        if not self._is_async:
            with self._lock, self._closing:
                self._values.clear()
