"""What a policy is asked."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import msgspec

from fairkiq.backends.protocol import Group
from fairkiq.core.registry import JobSpec
from fairkiq.core.wire import Wire


class PolicyRequest:
    """`tenant`, `job_class` and `queue` are the cache's key.

    A decision that reads `args`, `kwargs` or `payload` holds for this job alone, and is not
    cached. They are copies: changing them changes nothing.
    """

    def __init__(self, key: Group, payload: bytes, wire: Wire, jobs: Mapping[str, JobSpec]) -> None:
        self.tenant, self.job_class, self.queue = key
        self._stored = payload
        self._wire = wire
        self._jobs = jobs
        self._read_the_job = False

    @property
    def args(self) -> list[Any]:
        return self._arguments[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._arguments[1]

    @cached_property
    def payload(self) -> dict[str, Any]:
        """The job as it is stored."""
        self._read_the_job = True
        return msgspec.json.decode(self._stored, type=dict[str, Any])

    @cached_property
    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        self._read_the_job = True
        envelope = self._wire.read(self._stored)
        if spec := self._jobs.get(envelope.name):
            spec.signature.arrange(envelope.args, envelope.kwargs)
            spec.signature.load(envelope.args, envelope.kwargs)
        return envelope.args, envelope.kwargs

    def __repr__(self) -> str:
        return f"<PolicyRequest {self.tenant!r} {self.job_class!r} {self.queue!r}>"
