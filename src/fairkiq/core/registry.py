"""The jobs that an app knows, and the queues that follow from them."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct, structs

from fairkiq.core import checks
from fairkiq.core.arguments import Signature
from fairkiq.core.errors import ConfigError
from fairkiq.core.limit import Limit
from fairkiq.core.options import Options
from fairkiq.core.tenants import TenantFinder
from fairkiq.core.types import Types
from fairkiq.core.values import STANDARD


def _anything(*args: Any, **kwargs: Any) -> None:
    """Stands for a job whose code is elsewhere."""


class JobSpec:
    """Everything that is known of a job before any call."""

    def __init__(
        self,
        target: Any,
        options: Options,
        app_name: str | None,
        tenant_key: str,
        types: Types = STANDARD,
    ) -> None:
        self.remote = target is None
        self.target: Callable[..., Any] = _anything if target is None else target
        self.is_class = inspect.isclass(target)
        function = _function_of(self.target)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.options = options
        self.has_extras = any((options.unique, options.debounce, options.track, options.expires))
        self.name = options.name or _name_of(target)
        self.queue = options.queue or conventional_queue(self.name, app_name)
        old_queues = (conventional_queue(alias, app_name) for alias in options.aliases)
        self.queues = [self.queue, *(() if options.queue else old_queues)]
        """Jobs that were enqueued under an old name wait on that name's queue."""
        takes_self = self.is_class and inspect.isfunction(inspect.getattr_static(target, "perform"))
        self.signature = Signature(self.name, function, types, takes_self)
        self.tenants = TenantFinder(tenant_key, self.signature.positional)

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


class QueueSpec(Struct, frozen=True):
    """The options that belong to a queue, and not to any one of its jobs."""

    queue_weight: float | None = None
    limit: Limit | None = None
    tenant_limit: Limit | None = None


class Registry:
    def __init__(self) -> None:
        self.jobs: dict[str, JobSpec] = {}
        """By name and by alias."""
        self.queues: dict[str, QueueSpec] = {}
        self.remote_names: set[str] = set()

    def add(self, spec: JobSpec) -> None:
        names = (spec.name, *spec.options.aliases)
        for name in names:
            if other := self.jobs.get(name):
                raise ConfigError(
                    f"Two jobs are named {name!r}: {other.origin} and {spec.origin}. "
                    "Give one of them another name=."
                )
        self.queues.update({name: self._queue_with(name, spec) for name in spec.queues})
        if spec.options.retry_queue:
            self.queues.setdefault(spec.options.retry_queue, QueueSpec())
        self.jobs.update(dict.fromkeys(names, spec))

    def checked_queue(self, name: object) -> str:
        """Any queue will do, since its jobs may be elsewhere, but a job's name is a slip."""
        queue = checks.queue("The queue", name)
        if queue not in self.queues and (job := self.jobs.get(queue)):
            raise ConfigError(f"{queue!r} is a job, and its queue is {job.queue!r}.")
        return queue

    def _queue_with(self, name: str, spec: JobSpec) -> QueueSpec:
        queue = self.queues.get(name, QueueSpec())
        for option, settled in structs.asdict(queue).items():
            if (stated := getattr(spec.options, option)) is None:
                continue
            if settled not in (None, stated):
                sharing = (job for job in self.jobs.values() if name in job.queues)
                other = next(job for job in sharing if getattr(job.options, option) == settled)
                raise ConfigError(
                    f"{other.name} and {spec.name} share the queue {name!r} but give it "
                    f"{option} {settled} and {stated}. That belongs to the queue: state it once."
                )
            queue = structs.replace(queue, **{option: stated})
        return queue
