"""The functions that an app wants called at moments in a worker's life."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Literal

from fairkiq.job.errors import ConfigError
from fairkiq.job.util import checks
from fairkiq.job.util.text import suggest

Event = Literal["startup", "quiet", "shutdown", "error", "death"]
Hook = Callable[..., Any]
Scope = Callable[[], AbstractContextManager[object]]

_PARAMETERS: dict[Event, tuple[str, ...]] = {
    "startup": (),
    "quiet": (),
    "shutdown": (),
    "error": ("job", "error"),
    "death": ("job", "error"),
}


def call_within[T](scopes: Iterable[Scope], function: Callable[..., T], /, *args: Any) -> T:
    with ExitStack() as stack:
        for scope in scopes:
            stack.enter_context(scope())
        return function(*args)


class Hooks:
    def __init__(self) -> None:
        self._hooks: dict[Event, list[Hook]] = {event: [] for event in _PARAMETERS}
        # For a framework whose resources belong to a thread or a context.
        self.around_async_jobs: list[Hook] = []
        """Async layers, outside the chain."""
        self.on_false_start: list[Hook] = []
        """These get the job and the error of a run that failed before it reached the middleware."""
        self.around_def_jobs: list[Scope] = []
        self.around_callbacks: list[Scope] = []
        """For the app's other `def` code on our threads, such as the policy and error hooks."""

    def __getitem__(self, event: Event) -> list[Hook]:
        """The hooks in the order to call them."""
        if event not in self._hooks:
            hint = suggest(str(event), self._hooks) or f" The events are {', '.join(self._hooks)}."
            raise ConfigError(f"There is no event {event!r}.{hint}")
        return self._hooks[event]

    def add(self, event: Event, hook: Hook) -> None:
        hooks = self[event]
        checks.action(f"A hook for {event!r}", hook, *_PARAMETERS[event])
        # What was set up last is taken down first.
        hooks.insert(0 if event in ("quiet", "shutdown") else len(hooks), hook)
