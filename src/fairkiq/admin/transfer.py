"""Jobs to and from JSON Lines. A line is a Sidekiq payload, with `at` if it is due later."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from fairkiq.admin.job_info import UNREADABLE, JobInfo
from fairkiq.backends.protocol import MAX_PUSH_BYTES, MAX_PUSH_JOBS
from fairkiq.core import checks
from fairkiq.core.errors import ArgumentError, BadPayload, FairkiqError
from fairkiq.core.outcome import Lane, Parcel
from fairkiq.core.registry import Registry
from fairkiq.core.tenants import tenant_id
from fairkiq.core.values import encode, too_large
from fairkiq.core.wire import Fields, Wire

# An imported job starts afresh: with all its retries, and with no lock, batch or record.
FORGOTTEN = (
    "at",
    "enqueued_at",
    "failed_at",
    "retried_at",
    "retry_count",
    "error_backtrace",
    "error_class",
    "error_message",
)
KEPT_OF_OURS = ("priority", "kwargs", "tick", "cursor")


def line_of(job: JobInfo, tenant_key: str) -> bytes | None:
    """None for what is no job."""
    if job.job == UNREADABLE:
        return None
    changes: dict[str, Any] = {"queue": job.queue}
    if job.tenant is not None:
        changes[tenant_key] = job.tenant
    if job.at and job.place in ("scheduled", "retrying"):
        changes["at"] = job.at.timestamp()
    line = Fields(job.payload).rewritten(
        changes, {"priority": job.priority} if job.priority else {}
    )
    return line.replace(b"\r", b" ").replace(b"\n", b" ") + b"\n"  # which can only be white space


def parcels_in(lines: Iterable[bytes], wire: Wire, registry: Registry) -> Iterator[Parcel]:
    for number, line in enumerate(lines, 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                yield _parcel(text.encode(), wire, registry)
        except UnicodeDecodeError:
            raise ArgumentError(f"Line {number:,} is not UTF-8. Save the file as that.") from None
        except FairkiqError as error:
            raise ArgumentError(f"Line {number:,} is not a job: {error}") from None


def in_pushes(parcels: Iterable[Parcel]) -> Iterator[list[Parcel]]:
    push, size = [], 0
    for parcel in parcels:
        push.append(parcel)
        size += len(parcel.payload)
        if len(push) == MAX_PUSH_JOBS or size >= MAX_PUSH_BYTES:
            yield push
            push, size = [], 0
    if push:
        yield push


def _parcel(line: bytes, wire: Wire, registry: Registry) -> Parcel:
    if len(line) > wire.max_size:
        raise too_large("It", len(line), wire.max_size)
    envelope, given = wire.read(line), Fields(line)
    if spec := registry.jobs.get(checks.text("class", envelope.name)):
        spec.signature.arrange(envelope.args, envelope.kwargs)
        spec.signature.load(envelope.args, envelope.kwargs)
    elif not envelope.queue:
        raise BadPayload(f"it names no queue, and the job {envelope.name!r} is not known here.")
    if envelope.tenant is not False:
        tenant_id(wire.tenant_key_of(envelope.name), envelope.tenant)  # or it would be nobody's
    queue = checks.queue("queue", envelope.queue or (spec and spec.queue))
    at = None if given.get("at") is None else checks.moment("at", given.get("at"))

    fields: dict[str, Any] = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    for name in (*FORGOTTEN, "fairkiq"):
        fields.pop(name, None)
    jid, now = envelope.jid or os.urandom(12).hex(), time.time()
    fields = {"retry": True, "created_at": now, **fields, "queue": queue, "jid": jid}
    if not at or at <= now:
        fields["enqueued_at"] = now
    ours = {k: v for k, v in (given.get("fairkiq") or {}).items() if k in KEPT_OF_OURS}
    if (deadline := envelope.ours.expires_at) and deadline > now:
        ours["expires_at"] = deadline
    if ours:
        fields["fairkiq"] = ours
    return Parcel(jid, envelope.name, encode(fields), Lane(queue), remote=True, at=at)
