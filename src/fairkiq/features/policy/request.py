"""What a policy is asked."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import msgspec

from fairkiq.job.definition import JobSpec
from fairkiq.job.payload import Serializer
from fairkiq.store.protocol import Group


class Question:
    """The least that a cached function is asked."""

    def __init__(self, tenant: str) -> None:
        self.tenant = tenant
        self._read_the_job = False


class PolicyRequest(Question):
    """`tenant`, `job_class` and `queue` are the cache's key.

    A decision that reads `args`, `kwargs` or `payload` holds for this job alone, and is not
    cached. They are copies: changing them changes nothing.
    """

    def __init__(
        self, key: Group, payload: bytes, serializer: Serializer, jobs: Mapping[str, JobSpec]
    ) -> None:
        super().__init__(key[0])
        _, self.job_class, self.queue = key
        self._stored = payload
        self._serializer = serializer
        self._jobs = jobs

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
        decoded = self._serializer.read(self._stored)
        if spec := self._jobs.get(decoded.name):
            spec.signature.arrange(decoded.args, decoded.kwargs)
            spec.signature.load(decoded.args, decoded.kwargs)
        return decoded.args, decoded.kwargs

    def __repr__(self) -> str:
        return f"<PolicyRequest {self.tenant!r} {self.job_class!r} {self.queue!r}>"
