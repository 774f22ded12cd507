"""From arguments to a call, from a call to a job, and from a job to a parcel."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import structs

from fairkiq.client.call import Call
from fairkiq.core import checks, priority
from fairkiq.core.arguments import WITH_PRIORITY
from fairkiq.core.context import Propagated, surrounding_tenant
from fairkiq.core.errors import FairkiqError
from fairkiq.core.job import Job
from fairkiq.core.options import Overrides, overridden
from fairkiq.core.outcome import Lane, Parcel
from fairkiq.core.registry import JobSpec
from fairkiq.core.tenants import tenant_id
from fairkiq.core.wire import Wire

if TYPE_CHECKING:
    from fairkiq.app import App


class Packer:
    def __init__(self, app: "App", wire: Wire, propagated: Propagated) -> None:
        self._app = app
        self._wire = wire
        self._propagated = propagated

    def bind(
        self, spec: JobSpec, overrides: Overrides, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Call:
        if args and type(args[-1]) is dict and spec.signature.has_priority_argument(args, kwargs):
            requested = checks.priority(WITH_PRIORITY, args[-1][WITH_PRIORITY])
            args = args[:-1]
            if overrides.priority is None:
                overrides = structs.replace(overrides, priority=requested)
        dumped = spec.signature.dump(args, kwargs, self._wire.max_size)
        return Call(self, spec, overrides, args, kwargs, dumped)

    def job(self, call: Call) -> Job:
        spec, overrides, args, kwargs = call.spec, call.overrides, call.args, call.kwargs
        custom = self._propagated.capture() if self._propagated.variables else {}
        if overrides.custom:
            custom.update(overrides.custom)
        return Job(
            self._app,
            os.urandom(12).hex(),
            spec.name,
            overrides.queue or spec.queue,
            priority.resolve(spec.options, overrides.priority, args, kwargs),
            overrides.tenant or spec.tenants.find(args, kwargs, surrounding_tenant.get()),
            [*args],
            {**kwargs},
            custom,
            spec.options.retry if overrides.retry is None else overrides.retry,
            delay=overrides.delay,
            at=overrides.at,
        )

    def parcel(self, call: Call, job: Job) -> Parcel:
        return self._pack(call.spec, job, call.dumped)

    def parcel_after_middleware(self, call: Call, job: Job) -> Parcel:
        """Middleware may have changed anything, so everything is checked again."""
        job.queue = checks.queue("job.queue", job.queue)
        job.priority = checks.priority("job.priority", job.priority)
        job.retry = checks.retry("job.retry", job.retry)
        job.tenant = tenant_id("job.tenant", job.tenant)
        job.name = checks.text("job.name", job.name)
        job.jid = checks.text("job.jid", job.jid)
        if job.delay is not None or job.at is not None:
            timing = overridden(Overrides(), {"delay": job.delay, "at": job.at})
            job.delay, job.at = timing.delay, timing.at
        dumped = call.spec.signature.dump(job.args, job.kwargs, self._wire.max_size)
        return self._pack(call.spec, job, dumped)

    def _pack(self, spec: JobSpec, job: Job, dumped: list[Any]) -> Parcel:
        try:
            payload = self._wire.write(job, dumped, spec.options.priority is not None)
        except FairkiqError:
            raise
        except ValueError:  # a lone surrogate, or an integer of thousands of digits
            spec.signature.blame(job.args, job.kwargs)
            raise
        lane = Lane(job.queue, job.priority, job.tenant)
        return Parcel(job.jid, job.name, payload, lane, spec.remote, job.delay, job.at)
