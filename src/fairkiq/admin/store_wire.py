"""Reads the payloads of a store whose apps may each have their own `tenant_key`."""

from collections.abc import Mapping
from functools import cache

from fairkiq.core.wire import Envelope, Wire

_wire_for = cache(Wire)


class StoreWire(Wire):
    def __init__(self, usual_key: str, keys_by_job: Mapping[str, str], max_size: int) -> None:
        self.tenant_key, self.max_size = usual_key, max_size
        self._keys = keys_by_job

    def tenant_key_of(self, job: str) -> str:
        return self._keys.get(job, self.tenant_key)

    def read(self, payload: bytes) -> Envelope:
        envelope = _wire_for(self.tenant_key, self.max_size).read(payload)
        key = self.tenant_key_of(envelope.name)
        return envelope if key == self.tenant_key else _wire_for(key, self.max_size).read(payload)
