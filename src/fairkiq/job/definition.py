"""A job as `@app.job` was told of it: its name, queue, options and parameters."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from fairkiq.job.arguments.signature import Signature
from fairkiq.job.arguments.types import Types
from fairkiq.job.errors import ConfigError
from fairkiq.job.options import Options
from fairkiq.job.payload import Serializer
from fairkiq.job.tenants import TenantFinder
from fairkiq.job.util import checks


def _anything(*args: Any, **kwargs: Any) -> None:
    """Stands for a job whose code is elsewhere."""


class JobSpec:
    """Everything that is known of a job before any call."""

    def __init__(
        self,
        target: Any,
        options: Options,
        app_name: str | None,
        serializer: Serializer,
        types: Types,
    ) -> None:
        self.remote = target is None
        self.target: Callable[..., Any] = _anything if target is None else target
        self.is_class = inspect.isclass(target)
        function = _function_of(self.target)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.options = options
        self.name = options.name or _name_of(target)
        self.queue = options.queue or conventional_queue(self.name, app_name)
        old_queues = (conventional_queue(alias, app_name) for alias in options.aliases)
        self.queues = [self.queue, *(() if options.queue else old_queues)]
        """Jobs that were enqueued under an old name wait on that name's queue."""
        takes_self = self.is_class and inspect.isfunction(inspect.getattr_static(target, "perform"))
        self.signature = Signature(self.name, function, types, serializer.max_size, takes_self)
        self.tenants = TenantFinder(serializer.tenant_key, self.signature.positional)

    @property
    def origin(self) -> str:
        return f"{self.target.__module__}.{getattr(self.target, '__qualname__', self.name)}"


def _function_of(target: Any) -> Any:
    function = target
    if inspect.isclass(target):
        function = getattr(target, "perform", None)
        checks.function("A job class's constructor", target)
    if not callable(function):
        hint = ' To name a job, write @app.job(name="...").' if isinstance(target, str) else ""
        raise ConfigError(
            f"@app.job takes a function or a class with perform(), not {target!r}.{hint}"
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"{target!r} yields, so calling it would run nothing. Remove the yield.")
    return function


def _name_of(target: Any) -> str:
    name: str = getattr(target, "__name__", "")
    if not name.isidentifier():
        raise ConfigError(f"{target!r} has no name of its own. Give it one with name=.")
    return name


def conventional_queue(job_name: str, app_name: str | None) -> str:
    queue = snake_case(job_name.removesuffix("Worker")) or "worker"
    return checks.queue("The job's queue", f"{snake_case(app_name)}-{queue}" if app_name else queue)


def snake_case(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name.replace("::", ""))
    return re.sub(r"[^\w.-]+", "_", words).lower()
