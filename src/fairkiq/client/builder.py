"""Two steps of an enqueue: building a job from a call, and encoding it for the store."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter, is_not
from typing import Any

import msgspec
from msgspec import Struct, structs
from msgspec.json import encode

from fairkiq.client.child_processes import check_no_tenant_was_lost
from fairkiq.job import priority
from fairkiq.job.arguments.signature import WITH_PRIORITY
from fairkiq.job.catalog import Catalog
from fairkiq.job.context import surrounding_tenant
from fairkiq.job.definition import JobSpec
from fairkiq.job.errors import ArgumentError, ConfigError
from fairkiq.job.header import Header
from fairkiq.job.job import Job
from fairkiq.job.options import Options, Overrides, overridden
from fairkiq.job.outcome import EncodedJob, Lane
from fairkiq.job.payload import PLAIN, Meta
from fairkiq.job.tenants import tenant_id
from fairkiq.job.util import checks
from fairkiq.job.util.text import show
from fairkiq.store.lazy import LazyStore


class Call(Struct, eq=False):
    """What `job.bind(...)` gives and `app.enqueue_many` takes."""

    catalog: Catalog
    spec: JobSpec
    overrides: Overrides
    args: bytes
    """As the payload holds them, so nothing that the caller changes later reaches the job."""
    has_kwargs: bool
    priority: int
    tenant: str | None
    takes_surrounding_tenant: bool
    """It was bound outside any tenant, so the one around its enqueue applies."""
    custom: dict[str, Any]
    tick: datetime | None = None
    callback_for: str | None = None
    """A batch's id."""

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """Copies, as they will arrive."""
        return self.spec.signature.undump(self.args, self.has_kwargs)

    def __repr__(self) -> str:
        return f"<Call {self.spec.name!r}>"


Lock = Callable[[Job, Call], Header]
"""Gives the header of a unique or debounced job, which has its lock."""

placement = attrgetter("tenant", "queue", "priority", "retry", "name", "jid", "delay", "at")
"""The fields that say where and when a job goes."""


class JobBuilder:
    def __init__(self, catalog: Catalog, store: LazyStore, lock: Lock) -> None:
        self._catalog = catalog
        self._serializer = catalog.serializer
        self._propagated = catalog.propagated
        self._store = store
        self._lock = lock
        self._tenant_key = msgspec.json.encode(catalog.serializer.tenant_key)

    def bind(
        self, spec: JobSpec, overrides: Overrides, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Call:
        requested, signature = overrides.priority, spec.signature
        if args and type(args[-1]) is dict and signature.has_priority_argument(args, kwargs):
            in_argument = checks.priority(WITH_PRIORITY, args[-1][WITH_PRIORITY])
            args, requested = args[:-1], in_argument if requested is None else requested
        dumped = signature.dump(args, kwargs)
        custom = self._propagated.capture() if self._propagated.variables else {}
        if overrides.custom:
            custom.update(self._serializer.checked_custom(overrides.custom))
        if requested is not None or spec.options.priority is not None:
            requested = priority.resolve(spec.options, requested, args, kwargs)
        given = overrides.tenant or surrounding_tenant.get()
        tenant = overrides.tenant or spec.tenants.find(args, kwargs, given)
        has_kwargs, rank = bool(kwargs), requested or 0
        return Call(
            self._catalog, spec, overrides, dumped, has_kwargs, rank, tenant, not given, custom
        )

    def check(self, what: str, call: object) -> Call:
        if type(call) is not Call or call.catalog is not self._catalog:
            raise ArgumentError(f"{what} takes job.bind(...) of this app's jobs, not {show(call)}.")
        return call

    def check_no_fixed_time(self, what: str, call: object) -> Call:
        """For a call that is enqueued at a time which nobody knows yet."""
        checked = self.check(what, call)
        if checked.overrides.at is not None or checked.overrides.expires_at is not None:
            raise ConfigError(f"{what} takes no job with a fixed time. Use a delay or a duration.")
        return checked

    def build(
        self,
        call: Call,
        jid_for: Callable[[str | None], str],
        batch: str | None,
        for_middleware: bool,
    ) -> Job:
        """Its arguments stay in the call, as JSON, unless there is middleware to see them."""
        spec, overrides, tenant = call.spec, call.overrides, tenant_of(call)
        args, kwargs = call.arguments() if for_middleware else ([], {})
        return Job(
            app=self._catalog.app,
            jid=jid_for(tenant),
            name=spec.name,
            queue=overrides.queue or spec.queue,
            priority=call.priority,
            tenant=tenant,
            args=args,
            kwargs=kwargs,
            custom=msgspec.json.decode(encode(call.custom)) if call.custom else {},
            retry=spec.options.retry if overrides.retry is None else overrides.retry,
            delay=overrides.delay,
            at=overrides.at,
            tick=call.tick,
            batch=call.callback_for or batch,
        )

    def encode(self, job: Job, call: Call, before: tuple[Any, ...] | None = None) -> EncodedJob:
        """`before` is the job's placement before the middleware, whose changes are checked here."""
        options, overrides, signature = call.spec.options, call.overrides, call.spec.signature
        if before and any(map(is_not, before, placement(job))):
            _check_placement(job, options)
        if before and not signature.is_dump_of(call.args, call.has_kwargs, job.args, job.kwargs):
            dumped = signature.dump(job.args, job.kwargs)
            call = structs.replace(call, args=dumped, has_kwargs=bool(job.kwargs))
        if job.tenant is None and call.takes_surrounding_tenant:
            check_no_tenant_was_lost(job.name)
        meta = self._meta(job, call)
        # A worker must not find a tenant in the arguments, such as in the JSON of a dataclass.
        has_no_tenant = job.tenant is None and bool(
            (before and before[0]) or (not call.spec.remote and self._tenant_key in call.args)
        )
        return EncodedJob(
            job.jid,
            job.name,
            self._serializer.write(job, call.args, meta, has_no_tenant),
            Lane(job.queue, job.priority, job.tenant),
            call.spec.remote,
            job.delay,
            job.at,
            options,
            meta.header is not None,
            overrides.on_commit,
            len(call.args),
        )

    def _meta(self, job: Job, call: Call) -> Meta:
        options, overrides = call.spec.options, call.overrides
        fields: dict[str, Any] = {}
        # With a `priority=` option even 0 is recorded, so that the option is not asked again.
        if job.priority or options.priority is not None:
            fields["priority"] = job.priority
        if call.has_kwargs:
            fields["kwargs"] = True
        if call.tick or job.batch:
            fields |= {"tick": call.tick, "batch": job.batch}
        member_of = None if call.callback_for else job.batch
        if member_of or options.unique or options.debounce or options.track:
            fields["header"] = str(self._header(job, call, member_of))
        if overrides.expires_at:
            fields["expires_at"] = overrides.expires_at
        elif (expires := overrides.expires or options.expires) and call.callback_for:
            fields["expires"] = expires  # nobody knows yet when it will be due
        elif expires:
            due = max(self._store.get().now() + (job.delay or 0), job.at or 0)
            fields["expires_at"] = due + expires
        return Meta(**fields) if fields else PLAIN

    def _header(self, job: Job, call: Call, batch: str | None) -> Header:
        if batch and call.spec.remote:
            raise ArgumentError(
                f"{job.name} is a remote job, whose end a batch would never hear of. Enqueue it "
                "outside the block, or as a callback."
            )
        track = call.spec.options.track or 0
        return structs.replace(self._lock(job, call), batch=batch or "", track=track)


def tenant_of(call: Call) -> str | None:
    """The tenant that it would have if it were enqueued here."""
    if call.takes_surrounding_tenant and (surrounding := surrounding_tenant.get()):
        return call.spec.tenants.find(*call.arguments(), surrounding)
    return call.tenant


def _check_placement(job: Job, options: Options) -> None:
    job.queue = checks.queue("job.queue", job.queue)
    job.priority = priority.resolve(options, checks.priority("job.priority", job.priority), (), {})
    job.retry = None if job.retry is None else checks.retry("job.retry", job.retry)
    job.tenant = tenant_id("job.tenant", job.tenant)
    job.name = checks.name("job.name", job.name)
    job.jid = checks.name("job.jid", job.jid)
    timing = overridden(Overrides(), {"delay": job.delay, "at": job.at})
    job.delay, job.at = timing.delay, timing.at
