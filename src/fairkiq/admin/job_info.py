"""A stored job, as an operator sees it."""

import hashlib
import reprlib
import zlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Literal

from msgspec import Struct, structs

from fairkiq.admin.masking import MASK, Masker
from fairkiq.core.errors import BadPayload
from fairkiq.core.outcome import Lane
from fairkiq.core.registry import Registry
from fairkiq.core.retry import attempt_of, backtrace_lines
from fairkiq.core.routing import Router
from fairkiq.core.wire import Fields, Wire, epoch_seconds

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
            stored = Fields(self.payload).get("error_backtrace") or []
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
        if args and Fields(self.payload).get("encrypt"):  # Sidekiq Enterprise's last argument
            args[-1] = MASK
        kwargs, custom = masker.value(self.kwargs), masker.value(self.custom)
        message = self.error_message and masker.text(self.error_message)
        return structs.replace(
            self, args=args, kwargs=kwargs, custom=custom, error_message=message, masker=masker
        )


class Reader:
    def __init__(self, wire: Wire, registry: Registry) -> None:
        self._wire = wire
        self._router = Router(registry.jobs, wire)

    def read(
        self, place: Place, payload: bytes, lane: Lane | None, at: float | None, **more: Any
    ) -> JobInfo:
        """`lane` is given where the job's place says what it is."""
        try:
            envelope, fields = self._wire.read(payload), Fields(payload)
            details: dict[str, Any] = {
                "created_at": _moment(fields.get("created_at")),
                "failed_at": _moment(fields.get("retried_at") or envelope.failed_at),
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
            queue = _text(envelope.queue) or "default"
            lane = Lane(queue, envelope.ours.priority or 0, self._router.tenant_of(payload))
        return JobInfo(
            place,
            envelope.jid or _digest(payload),
            envelope.name,
            lane.queue,
            lane.tenant,
            lane.priority,
            envelope.args,
            envelope.kwargs,
            envelope.custom,
            attempt_of(envelope),
            _moment(at or envelope.enqueued_at),
            batch=envelope.ours.batch,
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
