"""What an app has declared: its jobs, the queues that follow from them, and its types."""

from typing import Any

from msgspec import Struct, structs

from fairkiq.job.arguments.types import Types
from fairkiq.job.context import Propagated
from fairkiq.job.definition import JobSpec
from fairkiq.job.errors import ConfigError
from fairkiq.job.limit import Limit
from fairkiq.job.options import Options
from fairkiq.job.payload import Serializer
from fairkiq.job.util import checks


class QueueSpec(Struct, frozen=True):
    """The options that belong to a queue, and not to any one of its jobs."""

    queue_weight: float | None = None
    limit: Limit | None = None
    tenant_limit: Limit | None = None


class Catalog:
    def __init__(self, app: object, name: str | None, serializer: Serializer) -> None:
        self.app = app
        """Only to be given to users' code, as `job.app`."""
        self.name = name
        self.serializer = serializer
        self.types = Types()
        self.propagated = Propagated(self.types, serializer.max_size)
        self.jobs: dict[str, JobSpec] = {}
        """By name and by alias."""
        self.queues: dict[str, QueueSpec] = {}
        self.remote_names: set[str] = set()

    def spec(self, target: Any, options: Options) -> JobSpec:
        """With no target, for a job whose code is elsewhere."""
        return JobSpec(target, options, self.name, self.serializer, self.types)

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
