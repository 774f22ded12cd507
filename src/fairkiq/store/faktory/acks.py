"""What to tell Faktory about an outcome.

It knows only ACK and FAIL, and after a FAIL it picks the delay and the fate itself. Where that is
what we would do, it gets a FAIL, so that its counters and its UI are right. Anything else is a
copy of the job and, once that is stored, an ACK.
"""

import os
from typing import Any

import msgspec
from msgspec import Raw, Struct, structs

from fairkiq.job.outcome import Outcome
from fairkiq.job.payload import RawFields
from fairkiq.job.retry import backtrace_lines
from fairkiq.store.faktory.clock import FaktoryClock
from fairkiq.store.faktory.protocol import line
from fairkiq.store.faktory.translation import DROP, TO_DEAD, Failure, FaktoryJob

MAX_MESSAGE = 1000  # as the server cuts it
VERDICT = "verdict"


class Ack(Struct, gc=False):
    """A command about one reserved job."""

    jid: str
    text: bytes = b""
    copy: FaktoryJob | None = None

    def command(self) -> bytes:
        """Each try at a copy has a new jid. Two jobs with one would share a reservation, and an
        ACK for either would end it."""
        if self.copy is None:
            return self.text
        extras: dict[str, Any] = self.copy.extras() or {}
        base = self.jid.rpartition("-")[0] if "jid" in extras else self.jid
        copy = structs.replace(self.copy, jid=f"{base}-{os.urandom(4).hex()}")
        copy.set_extras({"jid": self.jid, **extras})
        return line(b"PUSHB", [copy])


class _Death(Struct):
    """Travels with a copy that is on its way to the dead set, since only a FAIL leads there.

    The worker that fetches it fails it without running it. Its count of failures then no longer
    matches, so this is ignored if an operator revives the job.
    """

    failures: int
    error: dict[str, Any]


def ack(jid: str) -> Ack:
    return Ack(jid, line(b"ACK", {"jid": jid}))


def ack_for(job: FaktoryJob, outcome: Outcome, clock: FaktoryClock) -> Ack:
    if outcome.move in ("done", "drop"):
        return ack(job.jid)
    if outcome.move in ("return", "resume", "hold"):
        return _copy(job, {}, at=clock.after(outcome.delay) if outcome.delay else None)

    assert outcome.move in ("retry", "dead"), outcome.move
    error, queue = _error_and_queue(job, outcome)
    would_retry, deadline = job.failures < job.retries, _new_deadline(outcome)
    if outcome.move == "dead":
        if job.retries != DROP and not would_retry and not deadline:
            return _fail(job, error)
        retry = RawFields(outcome.claim.payload).get("retry")  # for when it is revived
        more = {VERDICT: _Death(job.failures, error), "retry": retry, **deadline}
        return _copy(job, more, retry=TO_DEAD)
    if would_retry and outcome.default_delay and queue == job.queue and not deadline:
        return _fail(job, error)
    first_failed = job.failure.failed_at if job.failure else clock.after(0)
    failure = Failure(job.failures, max(0, job.retries - job.failures), first_failed, **error)
    at = clock.after(outcome.delay) if outcome.delay else None
    return _copy(job, deadline, at=at, queue=queue, failure=failure)


def death_of(job: FaktoryJob, extras: dict[str, Raw]) -> Ack | None:
    """The FAIL for a job that was fetched only to be sent to the dead set."""
    try:
        verdict = msgspec.json.decode(extras.pop(VERDICT), type=_Death)
    except KeyError, msgspec.DecodeError:
        return None
    return _fail(job, verdict.error) if verdict.failures == job.failures else None


def _fail(job: FaktoryJob, error: dict[str, Any]) -> Ack:
    return Ack(job.jid, line(b"FAIL", {**error, "jid": job.jid}))


def _copy(job: FaktoryJob, more: dict[str, Any], **changes: Any) -> Ack:
    copy = structs.replace(job, **{"retry": job.retries, "at": None, **changes})
    copy.set_extras({**(job.extras() or {}), **more})
    return Ack(job.jid, copy=copy)


def _new_deadline(outcome: Outcome) -> dict[str, Any]:
    """A failure can set a job's deadline or lift it, and only a copy can carry that."""
    if outcome.payload is None:
        return {}
    before = RawFields(outcome.claim.payload).get("fairkiq") or {}
    after = RawFields(outcome.payload).get("fairkiq") or {}
    return {} if before.get("expires_at") == after.get("expires_at") else {"fairkiq": after}


def _error_and_queue(job: FaktoryJob, outcome: Outcome) -> tuple[dict[str, Any], str]:
    if outcome.payload is None:
        return {"errtype": "BadPayload", "message": "fairkiq cannot read this job."}, job.queue
    fields = RawFields(outcome.payload)
    backtrace = fields.get("error_backtrace")
    error = {
        "errtype": fields.get("error_class"),
        "message": fields.get("error_message")[:MAX_MESSAGE],
        "backtrace": backtrace_lines(backtrace) if backtrace else None,
    }
    return error, fields.get("queue")
