"""Between our payloads and Faktory's jobs.

Faktory drops the fields that it does not know, passes numbers through a float and sorts keys.
Whatever would not come back as it went is kept in `custom.fairkiq`, as JSON inside a string.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fairkiq.job.arguments.codec import encode, encode_canonically
from fairkiq.job.crashes import put_back
from fairkiq.job.errors import ArgumentError
from fairkiq.job.outcome import EncodedJob
from fairkiq.job.retry import DEFAULT_RETRIES
from fairkiq.job.util import checks
from fairkiq.store.faktory import features
from fairkiq.store.faktory.clock import parse_time

EXTRAS = "fairkiq"
CUT_OFF = "cut_off"
MAX_EXACT = 2**53
MAX_RETRIES = 2**31 - 1
MIN_JID = 8
# As Faktory's `retry`: a failure ends the job, or sends it to the dead set.
DROP, TO_DEAD = 0, -1

# Either may also match inside a string, which costs only a closer look or a needless copy.
_has_long_number = re.compile(rb"[0-9]{16}").search
_has_whole_float = re.compile(rb"\.0[],}]|[0-9]e[0-9+]").search
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class Failure(Struct, omit_defaults=True):
    retry_count: int = 0
    remaining: int = 0
    failed_at: str = ""
    errtype: str = ""
    message: str = ""
    backtrace: list[str] | None = None


class FaktoryJob(Struct, omit_defaults=True):
    jid: str
    jobtype: str
    args: Raw
    queue: str
    retry: int | None = None
    """We always state it: the server's default is whatever was last pushed."""
    custom: dict[str, Raw] | None = None
    at: str | None = None
    created_at: str | None = None
    enqueued_at: str | None = None
    reserve_for: int | None = None
    backtrace: int | None = None
    failure: Failure | None = None

    @property
    def failures(self) -> int:
        return self.failure.retry_count + 1 if self.failure else 0

    @property
    def retries(self) -> int:
        return DEFAULT_RETRIES if self.retry is None else self.retry

    @property
    def reservation(self) -> int:
        return max(60, self.reserve_for or 1800)

    def extras(self) -> dict[str, Raw] | None:
        """None unless they are its own: other clients pass `custom` on to new jobs."""
        if self.custom and EXTRAS in self.custom:
            with suppress(msgspec.DecodeError, RecursionError):
                extras = _decode_fields(msgspec.json.decode(self.custom[EXTRAS], type=str))
                if bytes(extras.pop("on", b"")) == encode(self.jid):
                    return extras
        return None

    def set_extras(self, extras: dict[str, Any]) -> None:
        text = encode({"on": self.jid, **extras}).decode()
        self.custom = {**(self.custom or {}), EXTRAS: Raw(encode(text))}


decode_job = msgspec.json.Decoder(FaktoryJob).decode


def to_faktory(encoded: EncodedJob, tenant_key: str) -> FaktoryJob:
    """Raises for what Faktory would lose. The due time is the caller's to add."""
    lane = encoded.lane
    features.check_job(encoded.name, encoded.options, lane.queue, lane.priority)
    if len(encoded.jid.encode()) < MIN_JID:
        checks.refuse("job.jid", encoded.jid, f"{MIN_JID} bytes or more, for Faktory")

    extras: dict[str, Any] = _decode_fields(encoded.payload)
    for name in ("class", "queue", "jid", "created_at", "enqueued_at"):
        extras.pop(name, None)
    job = FaktoryJob(encoded.jid, encoded.name, _shown(extras, "args", encoded), lane.queue)
    job.reserve_for = encoded.options.reserve_for

    retry = msgspec.json.decode(extras.setdefault("retry", Raw(b"true")))
    # A crash counts as a failure there, so DROP would lose a job that we promise to keep.
    never = DROP if retry is False and encoded.remote else TO_DEAD
    job.retry = DEFAULT_RETRIES if retry is True else min(retry, MAX_RETRIES) or never
    if encode(_our_retry(job.retry)) == bytes(extras["retry"]):
        del extras["retry"]

    if exact := extras.get("custom"):
        job.custom = _decode_fields(_shown(extras, "custom", encoded))
        if tenant_key in job.custom or EXTRAS in job.custom:  # the user's own, under our names
            extras["custom"] = exact
            extras.setdefault(tenant_key, False)
    if lane.tenant is not None:
        job.custom = {tenant_key: extras[tenant_key], **(job.custom or {})}
    if extras:
        job.set_extras(extras)
    return job


def to_payload(job: FaktoryJob, extras: dict[str, Raw] | None, tenant_key: str) -> bytes:
    payload: dict[str, Any] = {
        "class": job.jobtype,
        "args": job.args,
        "queue": job.queue,
        "jid": job.jid,
        "retry": _our_retry(job.retries),
        "enqueued_at": parse_time(job.enqueued_at or ""),
    }
    if job.custom:
        payload["custom"] = custom = dict(job.custom)
        if extras is not None:
            del custom[EXTRAS]
        if extras and tenant_key in extras:
            custom.pop(tenant_key, None)  # it was there for other languages to read
        elif tenant_key in custom:
            payload[tenant_key] = custom[tenant_key]
    if failure := job.failure:
        payload["retry_count"] = failure.retry_count
        payload["failed_at"] = parse_time(failure.failed_at)
    if extras and CUT_OFF in extras and bytes(extras.pop(CUT_OFF)) == encode(job.failures):
        return put_back(encode(payload | extras), crashed=False, alone=False, overran=False)
    return encode(payload | extras if extras else payload)


def mark_cut_off(job: FaktoryJob) -> None:
    """So that it does not expire half done. Its next failure spends the mark."""
    if b'"expires' in bytes((extras := job.extras() or {}).get("fairkiq", b"")):
        job.set_extras({**extras, CUT_OFF: job.failures})


def _our_retry(theirs: int) -> int | bool:
    """Every client sends the default unasked, so like Sidekiq's `true` it defers to the job."""
    return {DEFAULT_RETRIES: True, DROP: False}.get(theirs, max(theirs, 0))


def _shown(extras: dict[str, Any], name: str, encoded: EncodedJob) -> Raw:
    """What Faktory gets of a field. It stays in the extras too, unless it will come back whole."""
    exact: Raw = extras[name]
    data = bytes(exact)
    if _has_long_number(data):
        value = msgspec.json.decode(data)
        if (safe := _with_long_integers_as_text(value)) != value:
            if encoded.remote:
                raise ArgumentError(
                    f"The `{name}` of {encoded.name} has an integer beyond 2**53, which Faktory "
                    "would round. Pass it as a string."
                )
            return Raw(encode(safe))
    reordered = b"{" in data and encode_canonically(msgspec.json.decode(data)) != data
    if not (reordered or _has_whole_float(data)):
        del extras[name]
    return exact


def _with_long_integers_as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_long_integers_as_text(item) for item in value]
    if isinstance(value, dict):
        return {key: _with_long_integers_as_text(item) for key, item in value.items()}
    return str(value) if isinstance(value, int) and abs(value) > MAX_EXACT else value
