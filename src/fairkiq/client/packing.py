"""From arguments to a call, from a call to a job, and from a job to a parcel."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from fairkiq.client.call import Call
from fairkiq.client.tying import ties_for
from fairkiq.core import checks, priority
from fairkiq.core.arguments import WITH_PRIORITY
from fairkiq.core.child_processes import check_no_tenant_was_lost
from fairkiq.core.context import Propagated, surrounding_tenant
from fairkiq.core.errors import ArgumentError, ConfigError
from fairkiq.core.job import Job
from fairkiq.core.options import NO_OVERRIDES, Overrides, overridden
from fairkiq.core.outcome import Lane, Parcel
from fairkiq.core.registry import JobSpec
from fairkiq.core.tenants import tenant_id
from fairkiq.core.text import show
from fairkiq.core.wire import PLAIN, Ours, Wire

if TYPE_CHECKING:
    from fairkiq.app import App


class Packer:
    def __init__(self, app: App, wire: Wire, propagated: Propagated) -> None:
        self._app = app
        self._wire = wire
        self.max_size = wire.max_size
        self._tenant_key = msgspec.json.encode(wire.tenant_key)
        self._propagated = propagated

    def bind(
        self, spec: JobSpec, overrides: Overrides, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Call:
        requested, signature = overrides.priority, spec.signature
        if args and signature.has_priority_argument(args, kwargs):
            in_argument = checks.priority(WITH_PRIORITY, args[-1][WITH_PRIORITY])
            args, requested = args[:-1], in_argument if requested is None else requested
        dumped = signature.dump(args, kwargs, self.max_size)
        custom = self._propagated.capture() if self._propagated.variables else {}
        if overrides.custom:
            custom.update(self._wire.copy_of_custom(overrides.custom))
        if requested is not None or spec.options.priority is not None:
            requested = priority.resolve(spec.options, requested, args, kwargs)
        tenant = given = overrides.tenant or surrounding_tenant.get()
        if not overrides.tenant:
            tenant = spec.tenants.find(args, kwargs, given)
        has_kwargs, rank = bool(kwargs), requested or 0
        return Call(self, spec, overrides, dumped, has_kwargs, rank, tenant, not given, custom)

    def check(self, what: str, call: object) -> Call:
        if type(call) is not Call or call.packer is not self:
            raise ArgumentError(f"{what} takes job.bind(...) of this app's jobs, not {show(call)}.")
        return call

    def check_timeless(self, what: str, call: object) -> Call:
        """For a call that is enqueued at a time which nobody knows yet."""
        checked = self.check(what, call)
        if checked.overrides.at is not None or checked.overrides.expires_at is not None:
            raise ConfigError(f"{what} takes no job with a fixed time. Use a delay or a duration.")
        return checked

    def settled(self, call: Call) -> Call:
        """With the tenant that it would have if it were enqueued here."""
        tenant = self.job(call, "").tenant
        return structs.replace(call, tenant=tenant, unsurrounded=False)

    def job(self, call: Call, jid: str, batch: str | None = None) -> Job:
        """Without its arguments, which only middleware needs; see `unpack`."""
        spec, overrides = call.spec, call.overrides
        job = Job(
            self._app,
            jid,
            spec.name,
            overrides.queue or spec.queue,
            call.priority,
            call.tenant,
            [],
            {},
            call.custom,
            spec.options.retry if overrides.retry is None else overrides.retry,
        )
        if overrides is not NO_OVERRIDES or batch or call.tick or call.callback_for:
            job.delay, job.at = overrides.delay, overrides.at
            job.tick, job.batch = call.tick, call.callback_for or batch
        if call.unsurrounded and (surrounding := surrounding_tenant.get()):
            self.unpack(call, job)
            job.tenant = spec.tenants.find(job.args, job.kwargs, surrounding)
        return job

    def _check_tenant(self, call: Call, job: Job) -> None:
        if job.tenant is None and call.unsurrounded:
            check_no_tenant_was_lost(job.name)

    def parcel(self, call: Call, job: Job) -> Parcel:
        pin_tenant = self.pins_no_tenant(call)
        return self._pack(call, job, call.args, call.has_kwargs, pin_tenant)

    def pins_no_tenant(self, call: Call, args: bytes | None = None) -> bool:
        """A dataclass is no mapping, but its JSON would pass for one when the job comes due."""
        if call.tenant or call.spec.remote:
            return False
        return (args or call.args).find(self._tenant_key) >= 0

    def unpack(self, call: Call, job: Job) -> None:
        """Give the job copies of its own, for middleware to read and change."""
        job.args, job.kwargs = call.spec.signature.undump(call.args, call.has_kwargs)
        job.custom = self._wire.copy_of_custom(job.custom)

    def repack(self, call: Call, job: Job, tenant: str | None) -> Parcel:
        """Middleware may have changed anything, so everything is checked again.

        `tenant` is the one that the job had before.
        """
        spec = call.spec
        job.queue = checks.queue("job.queue", job.queue)
        requested = checks.priority("job.priority", job.priority)
        job.priority = priority.resolve(spec.options, requested, (), {})
        job.retry = None if job.retry is None else checks.retry("job.retry", job.retry)
        job.tenant = tenant_id("job.tenant", job.tenant)
        job.name = checks.name("job.name", job.name)
        job.jid = checks.name("job.jid", job.jid)
        if job.delay is not None or job.at is not None:
            timing = overridden(Overrides(), {"delay": job.delay, "at": job.at})
            job.delay, job.at = timing.delay, timing.at
        dumped = spec.signature.dump(job.args, job.kwargs, self.max_size)
        pin_tenant = tenant is not None or self.pins_no_tenant(call, dumped)
        return self._pack(call, job, dumped, bool(job.kwargs), pin_tenant)

    def _pack(
        self, call: Call, job: Job, args: bytes, has_kwargs: bool, pin_tenant: bool
    ) -> Parcel:
        spec, options, overrides = call.spec, call.spec.options, call.overrides
        self._check_tenant(call, job)
        # Even a priority of 0 is recorded if the job has a rule, so that it is not asked again.
        priority = job.priority if job.priority or options.priority is not None else None
        ours = PLAIN if priority is None and not has_kwargs else Ours(None, priority, has_kwargs)
        if has_extras(call, job.batch):
            ours = self._with_extras(ours, call, job, args)
        payload = self._wire.write(job, args, ours, pin_tenant)
        lane, tied = Lane(job.queue, job.priority, job.tenant), ours.ties is not None
        return Parcel(
            job.jid,
            job.name,
            payload,
            lane,
            spec.remote,
            job.delay,
            job.at,
            options,
            tied,
            overrides.on_commit,
        )

    def _with_extras(self, ours: Ours, call: Call, job: Job, args: bytes) -> Ours:
        spec, options, overrides = call.spec, call.spec.options, call.overrides
        extras: dict[str, Any] = {"tick": call.tick, "batch": job.batch}
        if options.debounce and job.delay is None and job.at is None:
            job.delay = checks.seconds("wait", options.debounce.wait)
        member_of = None if call.callback_for else job.batch
        if member_of and spec.remote:
            raise ArgumentError(
                f"{job.name} is a remote job, whose end a batch would never hear of. Enqueue it "
                "outside the block, or as a callback."
            )
        if member_of or options.unique or options.debounce or options.track:
            extras["ties"] = str(
                ties_for(spec, job, args, ours.kwargs, member_of, bool(call.callback_for))
            )
        if overrides.expires_at:
            extras["expires_at"] = overrides.expires_at
        elif (expires := overrides.expires or options.expires) and call.callback_for:
            extras["expires"] = expires  # nobody knows yet when it will be due
        elif expires:
            now = self._app.store.backend().now()
            extras["expires_at"] = max(now + (job.delay or 0), job.at or 0) + expires
        return structs.replace(ours, **extras) if any(extras.values()) else ours


def has_extras(call: Call, batch: str | None) -> bool:
    """Whether more of its payload is its own than the arguments and the jid."""
    overrides = call.overrides
    return bool(
        call.spec.has_extras or batch or call.tick or overrides.expires or overrides.expires_at
    )
