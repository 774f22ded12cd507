"""Finds the lane for a payload that did not come straight from our own client."""

from collections.abc import Mapping, Sequence

from fairkiq.core import priority
from fairkiq.core.errors import BadPayload, FairkiqError
from fairkiq.core.hooks import Scope, call_within
from fairkiq.core.logger import log
from fairkiq.core.outcome import Lane
from fairkiq.core.registry import JobSpec
from fairkiq.core.tenants import TenantFinder, stored_tenant_id, tenant_id
from fairkiq.core.wire import Envelope, Wire


class Router:
    def __init__(
        self, jobs: Mapping[str, JobSpec], wire: Wire, scopes: Sequence[Scope] = ()
    ) -> None:
        self._scopes = scopes
        self._jobs = jobs
        self._wire = wire

    def lanes(self, payloads: Sequence[tuple[bytes, str]]) -> list[Lane | None]:
        """For each (payload, queue). Any job gets a lane, however odd; what is no job, None."""
        return [self._lane(payload, queue) for payload, queue in payloads]

    def owner(self, payload: bytes) -> Lane | None:
        """The queue and tenant of a stored job. Of another codebase's, only what it states."""
        envelope, spec, _ = self._read(payload)
        if envelope is None or (spec is None and envelope.tenant is None):
            return None
        return Lane(envelope.queue or "default", tenant=self._tenant(envelope, spec))

    def tenant_of(self, payload: bytes) -> str | None:
        """Unlike `lanes`, it runs no user code."""
        envelope, spec, _ = self._read(payload)
        return None if envelope is None else self._tenant(envelope, spec)

    def _lane(self, payload: bytes, queue: str) -> Lane | None:
        envelope, spec, requested = self._read(payload)
        if envelope is None:
            return None
        if envelope.ours.priority is not None:
            requested = envelope.ours.priority
        tenant = self._tenant(envelope, spec)
        return Lane(queue, self._priority(envelope, spec, requested), tenant)

    def _read(self, payload: bytes) -> tuple[Envelope | None, JobSpec | None, object]:
        """Its fields, its job, and the priority that its arguments ask for."""
        try:
            envelope = self._wire.read(payload)
        except BadPayload:
            return None, None, None
        spec = self._jobs.get(envelope.name)
        return envelope, spec, spec and spec.signature.arrange(envelope.args, envelope.kwargs)

    def _tenant(self, envelope: Envelope, spec: JobSpec | None) -> str | None:
        key = self._wire.tenant_key_of(envelope.name)
        if envelope.tenant is False:
            return None
        surrounding = None
        try:
            if stated := stored_tenant_id(key, envelope.tenant):
                return stated
            # Rails' CurrentAttributes are to Ruby what fairkiq.tenant() is to us.
            surrounding = tenant_id(key, envelope.attributes.get(key))
            finder = spec.tenants if spec else TenantFinder(key, ())
            return finder.find(envelope.args, envelope.kwargs, surrounding)
        except FairkiqError as error:
            log.warning("Job %s has an unusable tenant: %s", envelope.jid, error)
            return surrounding

    def _priority(self, envelope: Envelope, spec: JobSpec | None, requested: object) -> int:
        number = None if requested is None else priority.coerce(requested)
        if spec is None:
            return number or 0
        try:
            call = (spec.options, number, envelope.args, envelope.kwargs)
            if number is None and callable(spec.options.priority):
                spec.signature.load(envelope.args, envelope.kwargs)
                return call_within(self._scopes, priority.resolve, *call)
            return priority.resolve(*call)
        except BaseException:
            log.exception("The priority function of %s failed, so the job gets 0", spec.name)
            return 0
