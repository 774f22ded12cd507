"""What becomes of a job that raised. The rules are Sidekiq's."""

import base64
import random
import time
import traceback
import zlib
from datetime import timedelta
from typing import Any

import msgspec

from fairkiq.job.arguments.codec import encode
from fairkiq.job.errors import ProcessCrashed
from fairkiq.job.header import is_tracked
from fairkiq.job.logger import log
from fairkiq.job.options import Options
from fairkiq.job.outcome import Claim, Lane, Outcome
from fairkiq.job.payload import DecodedJob, RawFields, epoch_seconds
from fairkiq.job.util import checks
from fairkiq.job.util.text import encodable, message_of

DEFAULT_RETRIES = 25
MAX_MESSAGE = 10_000
MAX_FRAMES = 50
NEVER = checks.MAX_SECONDS


class Retry(Exception):
    """Raise in a job to run it again after `delay`, or after its usual back-off.

    It spends a retry, so a job cannot go round for ever.
    """

    def __init__(self, delay: float | timedelta | None = None) -> None:
        self.delay = None if delay is None else checks.seconds("Retry's delay", delay)
        super().__init__(*(() if delay is None else (self.delay,)))


class Discard(Exception):
    """Raise in a job to end it now, with no retry and no entry in the dead set."""


def default_backoff(attempt: int) -> float:
    """Seconds until the retry of this attempt: 25 of them span about 20 days."""
    return (attempt - 1) ** 4 + 15 + random.randrange(10) * attempt


def attempt_of(decoded: DecodedJob) -> int:
    # The first failure writes a retry_count of 0.
    return 1 if decoded.retry_count is None else decoded.retry_count + 2


def retry_of(decoded: DecodedJob, options: Options) -> int | bool:
    """The payload's `retry` wins when it is a number or false."""
    retry = decoded.retry
    return retry if isinstance(retry, int) and retry is not True else _stated_retry(options)


def _stated_retry(options: Options) -> int | bool:
    return True if options.retry is None else options.retry


def deadline_of(decoded: DecodedJob, options: Options) -> float | None:
    """When it expires. Ruby's payloads have no `expires_at`, so they count from `enqueued_at`."""
    meta, since = decoded.meta, epoch_seconds(decoded.enqueued_at)
    allowed = meta.expires or options.expires
    return meta.expires_at or (since + allowed if since and allowed else None)


def decide_retry(
    claim: Claim,
    decoded: DecodedJob,
    options: Options,
    error: BaseException,
    *,
    started: bool,
    tenant_key: str,
) -> Outcome:
    """`started` is false if the job is unknown or its arguments do not fit, as during a deploy."""
    if isinstance(error, Discard):
        return Outcome(claim, ending="discarded")

    now = time.time()
    attempt = attempt_of(decoded)
    retry_queue = decoded.retry_queue if checks.is_queue(decoded.retry_queue) else None
    queue, lane = retry_queue or options.retry_queue or claim.lane.queue, claim.lane
    if queue != lane.queue:  # one that the payload names may be Ruby's, which has no lanes
        lane = Lane(queue, lane.priority, None if retry_queue else lane.tenant)
    changes = {
        "queue": queue,
        "error_class": encodable(_class_name(error)),
        "error_message": message_of(error)[:MAX_MESSAGE],
        "retry_count": attempt - 1,
        "failed_at" if attempt == 1 else "retried_at": now,
    }
    if decoded.backtrace is not False:
        changes["error_backtrace"] = _backtrace(error, decoded.backtrace)
    if claim.lane.tenant is not None and decoded.tenant is None:
        changes[tenant_key] = claim.lane.tenant
    meta: dict[str, Any] = {"priority": claim.lane.priority} if claim.lane.priority else {}
    if decoded.meta.crashes:  # the process has survived this run, so reset the crash counts
        meta |= {"crashes": 0, "crashes_alone": 0}
    if decoded.meta.overran or decoded.meta.cut_off:
        meta |= {"overran": False, "cut_off": False}
    report = None
    if is_tracked(decoded.meta.header):
        report = encode({name: changes[name] for name in ("error_class", "error_message")})

    # retry_on and retry=False apply only to errors from the job's own code.
    own_failure = started and not isinstance(error, Retry)
    hopeless = isinstance(error, ProcessCrashed) or (
        own_failure and not _is_retried(options, error)
    )
    is_retried = not hopeless and _has_retries_left(decoded, options, now)
    if deadline := deadline_of(decoded, options):
        # A retry must not start its clock anew. Whoever revives a dead job wants it run.
        meta["expires_at"] = deadline if is_retried else NEVER
    # From the payload as it was claimed: what the run did to its arguments is not kept.
    payload = RawFields(claim.payload).rewritten(changes, meta)
    if is_retried:
        chosen = _chosen_delay(options, attempt, error)
        delay = default_backoff(min(max(attempt, 1), 100)) if chosen is None else chosen
        return Outcome(
            claim,
            "retry",
            payload,
            delay,
            failed=True,
            default_delay=chosen is None,
            report=report,
            lane=lane,
        )
    dropped = own_failure and retry_of(decoded, options) is False
    if dropped or decoded.dead is False or not options.dead:
        return Outcome(claim, failed=True, report=report)
    return Outcome(claim, "dead", payload, failed=True, report=report, lane=lane)


def _has_retries_left(decoded: DecodedJob, options: Options, now: float) -> bool:
    if (retry := retry_of(decoded, options)) is False:
        return False
    if window := decoded.retry_for or options.retry_for:  # it replaces the count
        return now < (epoch_seconds(decoded.failed_at) or now) + window
    return attempt_of(decoded) <= (DEFAULT_RETRIES if retry is True else retry)


def _is_retried(options: Options, error: BaseException) -> bool:
    try:
        return options.retry_on is None or bool(options.retry_on(error))
    except BaseException:
        log.exception("retry_on failed, so the job is retried")
        return True


def _chosen_delay(options: Options, attempt: int, error: BaseException) -> float | None:
    if isinstance(error, Retry) and error.delay is not None:
        return error.delay
    try:
        if options.backoff and (delay := options.backoff(attempt, error)) is not None:
            return checks.seconds("backoff's result", delay)
    except BaseException:
        log.exception("backoff failed, so the default applies")
    return None


def _class_name(error: BaseException) -> str:
    kind = type(error)
    short = kind.__module__ == "builtins" or kind.__module__.startswith("fairkiq.")
    return kind.__name__ if short else f"{kind.__module__}.{kind.__name__}"


def _backtrace(error: BaseException, limit: Any) -> str:
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    lines = [
        encodable(f"{frame.f_code.co_filename}:{line}:in `{frame.f_code.co_name}'")
        for frame, line in frames
    ]
    kept = lines[: limit if checks.is_integer(limit) else MAX_FRAMES]
    return base64.b64encode(zlib.compress(encode(kept))).decode()


def backtrace_lines(stored: str) -> list[str]:
    """Innermost first."""
    return msgspec.json.decode(zlib.decompress(base64.b64decode(stored)), type=list[str])
