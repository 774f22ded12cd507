"""Finds the lane for a payload that did not come straight from our own client."""

from collections.abc import Mapping, Sequence

from fairkiq.job import priority
from fairkiq.job.definition import JobSpec
from fairkiq.job.errors import BadPayload, FairkiqError
from fairkiq.job.hooks import Scope, call_within
from fairkiq.job.logger import log
from fairkiq.job.outcome import Lane
from fairkiq.job.payload import DecodedJob, Serializer
from fairkiq.job.tenants import TenantFinder, stored_tenant_id, tenant_id


class Router:
    def __init__(
        self, jobs: Mapping[str, JobSpec], serializer: Serializer, scopes: Sequence[Scope] = ()
    ) -> None:
        self._scopes = scopes
        self._jobs = jobs
        self._serializer = serializer

    def lanes(self, payloads: Sequence[tuple[bytes, str]]) -> list[Lane | None]:
        """For each (payload, queue). Any job gets a lane, however odd; what is no job, None."""
        return [self._lane(payload, queue) for payload, queue in payloads]

    def owner(self, payload: bytes) -> Lane | None:
        """The queue and tenant of a stored job. Of another codebase's, only what it states."""
        decoded, spec, _ = self._read(payload)
        if decoded is None or (spec is None and decoded.tenant is None):
            return None
        return Lane(decoded.queue or "default", tenant=self._tenant(decoded, spec))

    def tenant_of(self, payload: bytes) -> str | None:
        """Unlike `lanes`, it runs no user code."""
        decoded, spec, _ = self._read(payload)
        return None if decoded is None else self._tenant(decoded, spec)

    def _lane(self, payload: bytes, queue: str) -> Lane | None:
        decoded, spec, requested = self._read(payload)
        if decoded is None:
            return None
        if decoded.meta.priority is not None:
            requested = decoded.meta.priority
        tenant = self._tenant(decoded, spec)
        return Lane(queue, self._priority(decoded, spec, requested), tenant)

    def _read(self, payload: bytes) -> tuple[DecodedJob | None, JobSpec | None, object]:
        """Its fields, its job, and the priority that its arguments ask for."""
        try:
            decoded = self._serializer.read(payload)
        except BadPayload:
            return None, None, None
        spec = self._jobs.get(decoded.name)
        return decoded, spec, spec and spec.signature.arrange(decoded.args, decoded.kwargs)

    def _tenant(self, decoded: DecodedJob, spec: JobSpec | None) -> str | None:
        key = self._serializer.tenant_key_of(decoded.name)
        if decoded.tenant is False:
            return None
        surrounding = None
        try:
            if stated := stored_tenant_id(key, decoded.tenant):
                return stated
            # Rails' CurrentAttributes are to Ruby what fairkiq.tenant() is to us.
            surrounding = tenant_id(key, decoded.attributes.get(key))
            finder = spec.tenants if spec else TenantFinder(key, ())
            return finder.find(decoded.args, decoded.kwargs, surrounding)
        except FairkiqError as error:
            log.warning("Job %s has an unusable tenant: %s", decoded.jid, error)
            return surrounding

    def _priority(self, decoded: DecodedJob, spec: JobSpec | None, requested: object) -> int:
        number = None if requested is None else priority.coerce(requested)
        if spec is None:
            return number or 0
        try:
            call = (spec.options, number, decoded.args, decoded.kwargs)
            if number is None and callable(spec.options.priority):
                spec.signature.load(decoded.args, decoded.kwargs)
                return call_within(self._scopes, priority.resolve, *call)
            return priority.resolve(*call)
        except BaseException:
            log.exception("The priority function of %s failed, so the job gets 0", spec.name)
            return 0
