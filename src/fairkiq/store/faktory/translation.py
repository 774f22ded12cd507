"""Between our payloads and Faktory's jobs.

Faktory drops the fields that it does not know, passes numbers through a float and sorts keys.
Whatever would not come back as it went rides in `custom.fairkiq`, as JSON inside a string.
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

RIDER = "fairkiq"
CUT_OFF = "cut_off"
MAX_EXACT = 2**53
MAX_RETRIES = 2**31 - 1
MIN_JID = 8
# As Faktory's `retry`: a failure ends the job, or sends it to the dead set.
DROP, BURY = 0, -1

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

    def rider(self) -> dict[str, Raw] | None:
        """None unless it has one of its own: other clients pass `custom` on to new jobs."""
        if self.custom and RIDER in self.custom:
            with suppress(msgspec.DecodeError, RecursionError):
                rider = _decode_fields(msgspec.json.decode(self.custom[RIDER], type=str))
                if bytes(rider.pop("on", b"")) == encode(self.jid):
                    return rider
        return None

    def carry(self, rider: dict[str, Any]) -> None:
        text = encode({"on": self.jid, **rider}).decode()
        self.custom = {**(self.custom or {}), RIDER: Raw(encode(text))}


decode_job = msgspec.json.Decoder(FaktoryJob).decode


def to_faktory(encoded: EncodedJob, tenant_key: str) -> FaktoryJob:
    """Raises for what Faktory would lose. The due time is the caller's to add."""
    lane = encoded.lane
    features.check_job(encoded.name, encoded.options, lane.queue, lane.priority)
    if len(encoded.jid.encode()) < MIN_JID:
        checks.refuse("job.jid", encoded.jid, f"{MIN_JID} bytes or more, for Faktory")

    rider: dict[str, Any] = _decode_fields(encoded.payload)
    for name in ("class", "queue", "jid", "created_at", "enqueued_at"):
        rider.pop(name, None)
    job = FaktoryJob(encoded.jid, encoded.name, _shown(rider, "args", encoded), lane.queue)
    job.reserve_for = encoded.options.reserve_for

    retry = msgspec.json.decode(rider.setdefault("retry", Raw(b"true")))
    # A crash counts as a failure there, so DROP would lose a job that we promise to keep.
    never = DROP if retry is False and encoded.remote else BURY
    job.retry = DEFAULT_RETRIES if retry is True else min(retry, MAX_RETRIES) or never
    if encode(_our_retry(job.retry)) == bytes(rider["retry"]):
        del rider["retry"]

    if exact := rider.get("custom"):
        job.custom = _decode_fields(_shown(rider, "custom", encoded))
        if tenant_key in job.custom or RIDER in job.custom:  # the user's own, under our names
            rider["custom"] = exact
            rider.setdefault(tenant_key, False)
    if lane.tenant is not None:
        job.custom = {tenant_key: rider[tenant_key], **(job.custom or {})}
    if rider:
        job.carry(rider)
    return job


def to_payload(job: FaktoryJob, rider: dict[str, Raw] | None, tenant_key: str) -> bytes:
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
        if rider is not None:
            del custom[RIDER]
        if rider and tenant_key in rider:
            custom.pop(tenant_key, None)  # it was there for other languages to read
        elif tenant_key in custom:
            payload[tenant_key] = custom[tenant_key]
    if failure := job.failure:
        payload["retry_count"] = failure.retry_count
        payload["failed_at"] = parse_time(failure.failed_at)
    if rider and CUT_OFF in rider and bytes(rider.pop(CUT_OFF)) == encode(job.failures):
        return put_back(encode(payload | rider), crashed=False, alone=False, overran=False)
    return encode(payload | rider if rider else payload)


def mark_cut_off(job: FaktoryJob) -> None:
    """So that it does not expire half done. Its next failure spends the mark."""
    if b'"expires' in bytes((rider := job.rider() or {}).get("fairkiq", b"")):
        job.carry({**rider, CUT_OFF: job.failures})


def _our_retry(theirs: int) -> int | bool:
    """Every client sends the default unasked, so like Sidekiq's `true` it defers to the job."""
    return {DEFAULT_RETRIES: True, DROP: False}.get(theirs, max(theirs, 0))


def _shown(rider: dict[str, Any], name: str, encoded: EncodedJob) -> Raw:
    """What Faktory gets of a field. It stays in the rider too, unless it will come back whole."""
    exact: Raw = rider[name]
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
        del rider[name]
    return exact


def _with_long_integers_as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_long_integers_as_text(item) for item in value]
    if isinstance(value, dict):
        return {key: _with_long_integers_as_text(item) for key, item in value.items()}
    return str(value) if isinstance(value, int) and abs(value) > MAX_EXACT else value
