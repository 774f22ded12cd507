"""Sidekiq's payload. We read what versions 6, 7 and 8 write, and write what all three read."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from fairkiq.job.arguments.codec import Codec, encode, too_large
from fairkiq.job.errors import BadPayload, ConfigError
from fairkiq.job.header import HEADER_START
from fairkiq.job.job import Job
from fairkiq.job.util import checks

_UNREADABLE = (msgspec.DecodeError, ValueError, TypeError, RecursionError)
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_CUSTOM = Codec("The job's custom")


class Meta(Struct, frozen=True, gc=False, omit_defaults=True):
    """The payload's `fairkiq` object."""

    header: str | None = field(name="ties", default=None)
    """It stays first; see header.py."""
    priority: int | None = None
    kwargs: bool = False
    """The last item of `args` holds the keyword arguments."""
    crashes: int = 0
    crashes_alone: int = 0
    overran: bool = False
    """Its last run was cut off at its timeout, and that failure is yet to be recorded."""
    cut_off: bool = False
    """It had started when it was put back, so it does not expire."""
    expires: float | None = None
    expires_at: float | None = None
    tick: datetime | None = None
    batch: str | None = None
    cursor: Any = None

    @property
    def is_under_way(self) -> bool:
        return bool(self.cursor is not None or self.cut_off or self.crashes or self.overran)


PLAIN = Meta()


class DecodedJob(Struct):
    """The fields of a payload that fairkiq reads. Loose types leave room for other writers."""

    name: str = field(name="class")
    args: list[Any]
    jid: str = ""
    queue: Any = None
    tenant: Any = None
    custom: Any = None
    enqueued_at: Any = None
    retry: Any = None
    retry_count: int | None = None
    retry_for: float | None = None
    retry_queue: Any = None
    failed_at: Any = None
    dead: Any = None
    backtrace: Any = None
    meta: Meta = field(name="fairkiq", default=PLAIN)
    # `read` fills these two. Their names on the wire are ones that nobody writes.
    kwargs: dict[str, Any] = field(name=" kwargs", default_factory=dict)
    attributes: Mapping[str, Any] = field(name=" attributes", default=MappingProxyType({}))


class Serializer:
    """`adapt` takes a job out of what another framework has wrapped around it, in place."""

    def __init__(
        self, tenant_key: str, max_size: int, adapt: Callable[[DecodedJob, bytes], None]
    ) -> None:
        self._adapt = adapt
        if tenant_key in DecodedJob.__struct_encode_fields__ and tenant_key != "tenant":
            raise ConfigError(f"tenant_key cannot be {tenant_key!r}: payloads use that field.")
        self.tenant_key = tenant_key
        self.max_size = max_size
        renamed = [("tenant", Any, field(name=tenant_key, default=None))]
        decoded = msgspec.defstruct("DecodedJob", renamed, bases=(DecodedJob,))
        self._decode = msgspec.json.Decoder(decoded).decode

    def tenant_key_of(self, job: str) -> str:
        return self.tenant_key

    def checked_custom(self, custom: dict[str, Any]) -> dict[str, Any]:
        return dict(_CUSTOM.to_json_value(custom, self.max_size)) if custom else {}

    def write(self, job: Job, args: bytes, meta: Meta, pin_tenant: bool) -> bytes:
        """Pinning records that there is no tenant, so that none is derived later."""
        now = time.time()  # float seconds are the one form that every Sidekiq reads
        payload: dict[str, Any] = {
            "class": job.name,
            "args": Raw(args),
            "queue": job.queue,
            "jid": job.jid,
            "retry": job.retry,
            "created_at": now,
        }
        if job.retry is None:  # which leaves it to the code that runs the job
            del payload["retry"]
        if not job.delay and (job.at or 0) <= now:
            payload["enqueued_at"] = now
        if job.tenant or pin_tenant:
            payload[self.tenant_key] = job.tenant or False
        if job.custom:
            payload["custom"] = _CUSTOM.dump(job.custom, self.max_size)
        if meta.header:
            payload = {"fairkiq": meta, **payload}
        elif meta is not PLAIN:
            payload["fairkiq"] = meta
        data = encode(payload)
        if len(data) > self.max_size:
            raise too_large(f"The payload of {job.name}", len(data), self.max_size)
        return data

    def read(self, payload: bytes, stub: bytes | None = None) -> DecodedJob:
        """With its `stub`, large arguments need not be searched for other frameworks' fields."""
        try:
            decoded: Any = self._decode(payload)
            if decoded.meta.kwargs:
                decoded.kwargs = {**decoded.args.pop()}
            if type(decoded.custom) is not dict:
                decoded.custom = {}
            self._adapt(decoded, stub or payload)
        except (*_UNREADABLE, IndexError) as error:
            raise BadPayload(str(error)) from None
        return decoded  # type: ignore[no-any-return]


class RawFields:
    """A payload opened for editing. What is not edited keeps its bytes, known to us or not."""

    def __init__(self, payload: bytes) -> None:
        self._fields: dict[str, Any] = _read(_decode_fields, payload)

    def get(self, name: str) -> Any:
        raw = self._fields.get(name)
        return None if raw is None else _read(msgspec.json.decode, raw)

    def raw(self, name: str) -> Raw:
        return self._fields.get(name) or Raw(b"null")

    def rewritten(self, changes: Mapping[str, Any], meta: Mapping[str, Any] | None = None) -> bytes:
        fields = {**self._fields, **changes}
        if meta:
            fields["fairkiq"] = {**(self.get("fairkiq") or {}), **meta}
        return encode({"fairkiq": None, **fields} if "fairkiq" in fields else fields)


def with_header_first(payload: bytes) -> bytes:
    """Ruby puts other fields first when it moves one of our jobs."""
    if payload.find(b'"ties"') >= 0 and not payload.startswith(HEADER_START):
        with suppress(BadPayload):
            return RawFields(payload).rewritten({})
    return payload


def _read(decode: Any, data: bytes | Raw) -> Any:
    try:
        return decode(data)
    except _UNREADABLE as error:
        raise BadPayload(str(error)) from None


def epoch_seconds(value: Any) -> float | None:
    """Sidekiq 8 writes milliseconds, and one payload can hold both units."""
    if type(value) is float and 0 <= value <= checks.MAX_SECONDS:
        return value
    if not checks.is_number(value) or not 0 <= value < 1000 * checks.MAX_SECONDS:
        return None
    return float(value / 1000 if value > checks.MAX_SECONDS else value)
