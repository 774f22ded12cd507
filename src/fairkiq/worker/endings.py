"""The outcomes of runs that did not fail, and of jobs that are too late to run."""

from fairkiq.core.errors import ArgumentError
from fairkiq.core.logger import log
from fairkiq.core.outcome import Outcome
from fairkiq.core.retry import deadline_of
from fairkiq.core.status import Report
from fairkiq.core.text import message_of
from fairkiq.core.ties import is_tracked
from fairkiq.core.values import encode
from fairkiq.worker.run import Run


def success(run: Run) -> Outcome:
    if not (run.spec and is_tracked(run.envelope.ours.ties)):
        return Outcome(run.claim)
    if run.result is None:  # as when middleware has skipped it, whatever its annotation
        return Outcome(run.claim)
    try:
        result = run.spec.signature.result.dump(run.result, run.job.app.wire.max_size)
        report = Report(run.envelope.name, result)  # a name that the caller's code has too
    except BaseException as error:  # its work is done, so this is no reason to do it again
        log.exception("Job %s is done, but its result is lost.", run.job.jid)
        report = Report(error_class=ArgumentError.__name__, error_message=message_of(error))
    return Outcome(run.claim, report=encode(report))


def expiry(run: Run) -> Outcome | None:
    """A job that has saved a checkpoint, or was cut off, is under way and does not expire."""
    ours, job = run.envelope.ours, run.job
    deadline = deadline_of(run.envelope, run.options)
    if deadline is None or ours.is_under_way or job.app.store.backend().now() <= deadline:
        return None
    log.info("Job %s %s has expired, and is dropped.", job.name, job.jid)
    return Outcome(run.claim, "drop", ending="expired")
