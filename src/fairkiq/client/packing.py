"""From arguments to a call, from a call to a job, and from a job to a parcel."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from fairkiq.client.call import Call
from fairkiq.core import checks, priority
from fairkiq.core.arguments import WITH_PRIORITY
from fairkiq.core.context import Propagated, surrounding_tenant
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
        self._tenant_key = msgspec.json.encode(wire.tenant_key)
        self._propagated = propagated

    def bind(
        self, spec: JobSpec, overrides: Overrides, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Call:
        requested = overrides.priority
        if args and type(args[-1]) is dict and spec.signature.has_priority_argument(args, kwargs):
            in_argument = checks.priority(WITH_PRIORITY, args[-1][WITH_PRIORITY])
            args, requested = args[:-1], in_argument if requested is None else requested
        dumped = spec.signature.dump(args, kwargs, self._wire.max_size)
        custom = self._propagated.capture() if self._propagated.variables else {}
        if overrides.custom:
            custom.update(self._wire.copy_of_custom(overrides.custom))
        surrounding = surrounding_tenant.get()
        return Call(
            self,
            spec,
            overrides,
            dumped,
            bool(kwargs),
            priority.resolve(spec.options, requested, args, kwargs),
            overrides.tenant or spec.tenants.find(args, kwargs, surrounding),
            not (overrides.tenant or surrounding),
            custom,
        )

    def job(self, call: Call) -> Job:
        """Without its arguments, which only middleware needs; see `unpack`."""
        spec, overrides = call.spec, call.overrides
        job = Job(
            self._app,
            os.urandom(12).hex(),
            spec.name,
            overrides.queue or spec.queue,
            call.priority,
            call.tenant,
            [],
            {},
            call.custom,
            spec.options.retry if overrides.retry is None else overrides.retry,
            delay=overrides.delay,
            at=overrides.at,
        )
        if call.unsurrounded and (surrounding := surrounding_tenant.get()):
            self.unpack(call, job)
            job.tenant = spec.tenants.find(job.args, job.kwargs, surrounding)
        return job

    def parcel(self, call: Call, job: Job) -> Parcel:
        return self._pack(call.spec, job, call.args, call.has_kwargs)

    def unpack(self, call: Call, job: Job) -> None:
        """Give the job copies of its own, for middleware to read and change."""
        job.args = msgspec.json.decode(call.args)
        job.kwargs = job.args.pop() if call.has_kwargs else {}
        call.spec.signature.load(job.args, job.kwargs)
        job.custom = self._wire.copy_of_custom(job.custom)

    def repack(self, call: Call, job: Job, tenant: str | None) -> Parcel:
        """Middleware may have changed anything, so everything is checked again.

        `tenant` is the one that the job had before.
        """
        spec = call.spec
        job.queue = checks.queue("job.queue", job.queue)
        requested = checks.priority("job.priority", job.priority)
        job.priority = priority.resolve(spec.options, requested, (), {})
        job.retry = checks.retry("job.retry", job.retry)
        job.tenant = tenant_id("job.tenant", job.tenant)
        job.name = checks.text("job.name", job.name)
        job.jid = checks.text("job.jid", job.jid)
        if job.delay is not None or job.at is not None:
            timing = overridden(Overrides(), {"delay": job.delay, "at": job.at})
            job.delay, job.at = timing.delay, timing.at
        dumped = spec.signature.dump(job.args, job.kwargs, self._wire.max_size)
        return self._pack(spec, job, dumped, bool(job.kwargs), pin_tenant=tenant is not None)

    def _pack(
        self, spec: JobSpec, job: Job, args: msgspec.Raw, has_kwargs: bool, pin_tenant: bool = False
    ) -> Parcel:
        if job.tenant is None and not (pin_tenant or spec.remote):
            # A dataclass is no mapping, but its JSON would pass for one when the job comes due.
            pin_tenant = self._tenant_key in bytes(args)
        pin_priority = spec.options.priority is not None
        payload = self._wire.write(job, args, has_kwargs, pin_priority, pin_tenant)
        lane = Lane(job.queue, job.priority, job.tenant)
        return Parcel(
            job.jid, job.name, payload, lane, spec.remote, job.delay, job.at, spec.options
        )
