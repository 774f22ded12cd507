"""What `@app.job` makes of a function."""

import functools
from typing import TYPE_CHECKING, Any, Unpack

from fairkiq.client.builder import Call
from fairkiq.client.client import Client
from fairkiq.client.ref import JobRef
from fairkiq.job.definition import JobSpec
from fairkiq.job.options import NO_OVERRIDES, Overrides, UsingOptions, overridden
from fairkiq.job.util.checks import celery_hint


class Enqueuer[**P, R]:
    """A job that can be enqueued, with the options that `using` has gathered."""

    def __init__(self, client: Client, spec: JobSpec, overrides: Overrides = NO_OVERRIDES) -> None:
        self._client = client
        self._bind = client.builder.bind
        self._spec = spec
        self.overrides = overrides

    @property
    def name(self) -> str:
        return self._spec.name

    @property
    def queue(self) -> str:
        return self.overrides.queue or self._spec.queue

    def using(self, **options: Unpack[UsingOptions]) -> Enqueuer[P, R]:
        """The same job with other options. They never share a call with its arguments."""
        return Enqueuer(self._client, self._spec, overridden(self.overrides, options))

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call:
        """A call for `app.enqueue_many`, with the arguments and the context as they are now."""
        return self._bind(self._spec, self.overrides, args, kwargs)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobRef[R]:
        call = self._bind(self._spec, self.overrides, args, kwargs)
        return self._client.enqueue((call,), strict=True)[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobRef[R]:
        call = self._bind(self._spec, self.overrides, args, kwargs)
        return (await self._client.aenqueue((call,), strict=True))[0]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} queue={self.queue!r}>"


class JobDef[**P, R](Enqueuer[P, R]):
    """A registered job. Calling it is still a plain call."""

    def __init__(self, client: Client, spec: JobSpec) -> None:
        super().__init__(client, spec)
        functools.update_wrapper(self, spec.target, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        target = self._spec.target
        result: R = (target().perform if self._spec.is_class else target)(*args, **kwargs)
        return result

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name):
            """A job class's constants and static methods are still there."""
            if name.startswith("__") or name == "_spec":
                raise AttributeError(name)
            if not hasattr(self._spec.target, name):
                raise AttributeError(f"The job {self.name} has no {name!r}.{celery_hint(name)}")
            return getattr(self._spec.target, name)

    def __mro_entries__(self, bases: object) -> tuple[Any]:
        """Lets a job class be a base class."""
        return (self._spec.target,)
