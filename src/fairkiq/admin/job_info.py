"""A stored job, as an operator sees it."""

import hashlib
import reprlib
import zlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from itertools import islice
from typing import Any, Literal

from msgspec import Struct, structs

from fairkiq.job.catalog import Catalog
from fairkiq.job.errors import BadPayload
from fairkiq.job.outcome import Lane
from fairkiq.job.payload import DecodedJob, RawFields, Serializer, epoch_seconds
from fairkiq.job.retry import attempt_of, backtrace_lines
from fairkiq.job.routing import Router
from fairkiq.job.util.masking import MASK, Masker
from fairkiq.sidekiq.activejob import adapt

Place = Literal["waiting", "running", "scheduled", "retrying", "dead", "held"]
PLACES: tuple[Place, ...] = ("waiting", "running", "scheduled", "retrying", "dead", "held")
PENDING: tuple[Place, ...] = ("scheduled", "retrying", "held", "waiting")  # as jobs move
_brief = reprlib.Repr()
_brief.maxstring = 60
UNREADABLE = "(unreadable)"


class JobInfo(Struct, frozen=True):
    place: Place
    jid: str
    """For a payload that has none, a digest that starts with "#"."""
    job: str
    queue: str
    tenant: str | None = None
    priority: int = 0
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    custom: dict[str, Any] = {}
    attempt: int = 1
    """Of the run that is under way, or would be next."""
    at: datetime | None = None
    """When it is due, when it started or died, or else when it was enqueued."""
    created_at: datetime | None = None
    failed_at: datetime | None = None
    """The latest failure."""
    error_class: str | None = None
    error_message: str | None = None
    batch: str | None = None
    worker: str | None = None
    cursor: str = ""
    """A search that starts here finds it at once, unless it has moved."""
    payload: bytes = b""
    """As it is stored. Nothing in it is masked."""
    masker: Masker | None = None
    """Of a masked job, for its other texts."""

    @property
    def mark(self) -> int:
        """It changes with the payload, and so when the job has run."""
        return int.from_bytes(hashlib.blake2b(self.payload, digest_size=8).digest())

    def backtrace(self) -> list[str]:
        """Innermost first."""
        try:
            stored = RawFields(self.payload).get("error_backtrace") or []
            lines = stored if isinstance(stored, list) else backtrace_lines(stored)
        except BadPayload, ValueError, TypeError, zlib.error:
            return []
        return [self.shown(str(line)) for line in lines]

    def shown(self, text: str) -> str:
        """A text that may repeat this job's secrets, masked if the job is."""
        return self.masker.text(text) if self.masker else text

    def summary(self, width: int = 120) -> str:
        """Its arguments, on one line."""
        named = (f"{name}={_brief.repr(value)}" for name, value in islice(self.kwargs.items(), 20))
        text = ", ".join([*map(_brief.repr, self.args[:20]), *named])
        return text if len(text) <= width else f"{text[: width - 3]}..."

    def masked(self, parameters: Mapping[str, Sequence[str]]) -> JobInfo:
        masker = Masker()
        args = masker.arguments(self.args, parameters.get(self.job, ()))
        if args and RawFields(self.payload).get("encrypt"):  # Sidekiq Enterprise's last argument
            args[-1] = MASK
        kwargs, custom = masker.value(self.kwargs), masker.value(self.custom)
        message = self.error_message and masker.text(self.error_message)
        return structs.replace(
            self, args=args, kwargs=kwargs, custom=custom, error_message=message, masker=masker
        )


class JobReader:
    def __init__(self, serializer: Serializer, catalog: Catalog) -> None:
        self._serializer = serializer
        self._router = Router(catalog.jobs, serializer)

    def read(
        self, place: Place, payload: bytes, lane: Lane | None, at: float | None, **more: Any
    ) -> JobInfo:
        """`lane` is given where the job's place says what it is."""
        try:
            decoded, fields = self._serializer.read(payload), RawFields(payload)
            details: dict[str, Any] = {
                "created_at": _moment(fields.get("created_at")),
                "failed_at": _moment(fields.get("retried_at") or decoded.failed_at),
                "error_class": _text(fields.get("error_class")),
                "error_message": _text(fields.get("error_message")),
            }
        except BadPayload as error:
            lane = lane or Lane("")
            why: dict[str, Any] = {
                "error_class": "BadPayload",
                "error_message": str(error),
                "at": _moment(at),
            }
            return JobInfo(
                place,
                _digest(payload),
                UNREADABLE,
                lane.queue,
                lane.tenant,
                payload=payload,
                **why,
                **more,
            )
        if lane is None:
            queue = _text(decoded.queue) or "default"
            lane = Lane(queue, decoded.meta.priority or 0, self._router.tenant_of(payload))
        return JobInfo(
            place,
            decoded.jid or _digest(payload),
            decoded.name,
            lane.queue,
            lane.tenant,
            lane.priority,
            decoded.args,
            decoded.kwargs,
            decoded.custom,
            attempt_of(decoded),
            _moment(at or decoded.enqueued_at),
            batch=decoded.meta.batch,
            payload=payload,
            **details,
            **more,
        )


def _moment(value: object) -> datetime | None:
    seconds = epoch_seconds(value)
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _digest(payload: bytes) -> str:
    return "#" + hashlib.blake2s(payload, digest_size=12).hexdigest()


_serializer_for = cache(partial(Serializer, adapt=adapt))


class StoreSerializer(Serializer):
    def __init__(self, usual_key: str, keys_by_job: Mapping[str, str], max_size: int) -> None:
        self.tenant_key, self.max_size = usual_key, max_size
        self._keys = keys_by_job

    def tenant_key_of(self, job: str) -> str:
        return self._keys.get(job, self.tenant_key)

    def read(self, payload: bytes, stub: bytes | None = None) -> DecodedJob:
        decoded = _serializer_for(self.tenant_key, self.max_size).read(payload)
        key = self.tenant_key_of(decoded.name)
        return (
            decoded if key == self.tenant_key else _serializer_for(key, self.max_size).read(payload)
        )
