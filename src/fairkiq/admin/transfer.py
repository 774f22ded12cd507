"""Jobs to and from JSON Lines. A line is a Sidekiq payload, with `at` if it is due later."""

import difflib
import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from fairkiq.admin.job_info import UNREADABLE, JobInfo
from fairkiq.job.arguments.codec import encode, too_large
from fairkiq.job.catalog import Catalog
from fairkiq.job.errors import ArgumentError, BadPayload, FairkiqError
from fairkiq.job.outcome import EncodedJob, Lane
from fairkiq.job.payload import Meta, RawFields, Serializer
from fairkiq.job.tenants import TENANT_KEY, tenant_id
from fairkiq.job.util import checks
from fairkiq.job.util.text import show, suggest
from fairkiq.store.protocol import MAX_PUSH_BYTES, MAX_PUSH_JOBS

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
KNOWN = {"class", "args", "queue", "jid", "created_at", "custom", "fairkiq", "backtrace", "wrapped"}
KNOWN |= {"retry", "retry_for", "retry_queue", "dead", "tags"}
CHECKS: dict[str, checks.Check] = {
    "retry": checks.retry,
    "retry_queue": checks.queue,
    "dead": checks.flag,
    "custom": checks.mapping,
}
INSTEAD = {
    "kwargs": 'Put keyword arguments last in "args", and add "fairkiq": {"kwargs": true}.',
    "priority": 'Write "fairkiq": {"priority": 5}.',
    **dict.fromkeys(("expires", "expires_at"), 'Write "fairkiq": {"expires_at": <seconds>}.'),
    **dict.fromkeys(("delay", "countdown", "eta", "in", "run_at", "run_after"), 'Write "at".'),
    **dict.fromkeys(("scheduled_at", "perform_at", "perform_in"), 'Write "at".'),
    **dict.fromkeys(("retries", "max_retries"), 'Write "retry".'),
    "queue_name": 'Write "queue".',
}


def line_of(job: JobInfo, tenant_key: str) -> bytes | None:
    """None for what is no job."""
    if job.job == UNREADABLE:
        return None
    changes: dict[str, Any] = {"queue": job.queue}
    if job.tenant is not None:
        changes[tenant_key] = job.tenant
    if job.at and job.place in ("scheduled", "retrying"):
        changes["at"] = job.at.timestamp()
    line = RawFields(job.payload).rewritten(
        changes, {"priority": job.priority} if job.priority else {}
    )
    return line.replace(b"\r", b" ").replace(b"\n", b" ") + b"\n"  # which can only be white space


def read_jobs(
    lines: Iterable[bytes], serializer: Serializer, catalog: Catalog
) -> Iterator[EncodedJob]:
    for number, line in enumerate(lines, 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                yield _encoded(text.encode(), serializer, catalog)
        except UnicodeDecodeError:
            raise ArgumentError(f"Line {number:,} is not UTF-8. Save the file as that.") from None
        except FairkiqError as error:
            raise ArgumentError(f"Line {number:,} is not a job: {error}") from None


def in_pushes(jobs: Iterable[EncodedJob]) -> Iterator[list[EncodedJob]]:
    push, size = [], 0
    for encoded in jobs:
        push.append(encoded)
        size += len(encoded.payload)
        if len(push) == MAX_PUSH_JOBS or size >= MAX_PUSH_BYTES:
            yield push
            push, size = [], 0
    if push:
        yield push


def _encoded(line: bytes, serializer: Serializer, catalog: Catalog) -> EncodedJob:
    if len(line) > serializer.max_size:
        raise too_large("It", len(line), serializer.max_size)
    given = RawFields(line)
    fields: dict[str, Any] = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    _refuse_near_misses(fields, given, serializer, catalog)
    decoded = serializer.read(line)
    if spec := catalog.jobs.get(checks.name("class", decoded.name)):
        spec.signature.arrange(decoded.args, decoded.kwargs)
        spec.signature.load(decoded.args, decoded.kwargs)
    elif not decoded.queue:
        raise BadPayload(f"it names no queue, and the job {decoded.name!r} is not known here.")
    if decoded.tenant is not False:
        tenant_id(serializer.tenant_key_of(decoded.name), decoded.tenant)  # or it would be nobody's
    queue = checks.queue("queue", decoded.queue or (spec and spec.queue))
    at = _time_in(given.get("at"))
    for name in (*FORGOTTEN, "fairkiq"):
        fields.pop(name, None)
    jid, now = checks.name("jid", decoded.jid or os.urandom(12).hex()), time.time()
    fields = {"created_at": now, **fields, "queue": queue, "jid": jid}
    if not at or at <= now:
        fields["enqueued_at"] = now
    meta = {k: v for k, v in (given.get("fairkiq") or {}).items() if k in KEPT_OF_OURS}
    if (deadline := decoded.meta.expires_at) and deadline > now:
        meta["expires_at"] = deadline
    if meta:
        fields["fairkiq"] = meta
    return EncodedJob(jid, decoded.name, encode(fields), Lane(queue), remote=True, at=at)


def _time_in(value: object) -> float | None:
    if isinstance(value, str):
        with suppress(ValueError):
            if (moment := datetime.fromisoformat(value.strip())).utcoffset() is not None:
                return checks.moment("at", moment)
    if value is not None and not checks.is_number(value):
        expected = 'a time with its offset, as in "2040-01-01T09:00:00Z", or seconds since 1970'
        checks.refuse("at", value, expected)
    return None if value is None else checks.moment("at", value)


def _refuse_near_misses(
    fields: Collection[str], given: RawFields, serializer: Serializer, catalog: Catalog
) -> None:
    """A payload may have fields of any name, so one that was meant for us would pass unseen."""
    job = str(given.get("class"))
    tenant_key = serializer.tenant_key_of(job)
    known = {*FORGOTTEN, *KNOWN, tenant_key}
    keywords = catalog.jobs[job].signature.keywords if job in catalog.jobs else ()
    hints = dict.fromkeys(keywords, INSTEAD["kwargs"]) | INSTEAD
    hints |= dict.fromkeys(("tenant", TENANT_KEY), f'Write "{tenant_key}".')
    hints |= {name: f"Did you mean {name!r}?" for name in known}
    # What a Sidekiq or an export wrote has these fields, and its middleware's own beside them.
    is_by_hand = not ("jid" in fields and checks.is_number(given.get("created_at")))
    for name in (name for name in fields if name not in known):
        near = difflib.get_close_matches(name.lower(), hints, 1, cutoff=0.8)
        if near and (is_by_hand or near == ["kwargs"]):
            raise BadPayload(f"its field {show(name)} would have no effect. {hints[near[0]]}")
    for name, check in CHECKS.items():
        if is_by_hand and (value := given.get(name)) is not None:
            check(name, value)
    for name in checks.mapping("fairkiq", given.get("fairkiq") or {}):
        if name not in Meta.__struct_encode_fields__:
            hint = suggest(name, Meta.__struct_encode_fields__)
            raise BadPayload(f'"fairkiq" has no field {show(name)}.{hint}')
