"""Enqueues that wait for a database transaction to commit."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Protocol

from fairkiq.client.ref import JobRef
from fairkiq.job.logger import log
from fairkiq.job.outcome import EncodedJob, Rejection
from fairkiq.store.protocol import StoreProducer

Action = Callable[[], None]
OnCommit = Callable[[Action], None]
"""Keeps an action until its transaction commits, and drops it at a rollback."""
Finder = Callable[[], Sequence[OnCommit]]
"""Gives the transactions that its caller is in."""


class Session(Protocol):
    """A series of transactions, which a block of the user's has told enqueues to follow."""

    def transactions(self) -> Sequence[OnCommit]: ...

    def when_settled(self, action: Callable[[bool], None]) -> None:
        """Call it once nothing waits here, with whether all that waited was done."""


sessions: ContextVar[tuple[Session, ...]] = ContextVar("fairkiq.sessions", default=())


def after_all(transactions: Sequence[OnCommit], action: Action) -> None:
    """Now, if there are none."""
    if not (left := len(transactions)):
        action()

    def one_has_committed() -> None:
        nonlocal left
        if not (left := left - 1):
            action()

    for on_commit in transactions:
        on_commit(one_has_committed)


class OnCommitProducer:
    """Stands in for the producer. All but the push has happened when its `push` returns."""

    def __init__(
        self,
        producer: StoreProducer,
        find: Callable[[], OnCommit | None],
        on_rejections: Callable[[list[Rejection]], None],
    ) -> None:
        self._on_rejections = on_rejections
        self._producer = producer
        self._find = find
        self.waiting: dict[str, Action | None] = {}
        """By jid, with what is to follow if the job is stored."""
        self.refs: dict[str, JobRef] = {}
        """By jid, for what the store will say of each."""

    def push(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        at_once = self._defer(jobs)
        return self._producer.push(at_once) if at_once else []

    async def apush(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        at_once = self._defer(jobs)
        return await self._producer.apush(at_once) if at_once else []

    def _defer(self, jobs: Sequence[EncodedJob]) -> Sequence[EncodedJob]:
        """Returns those that go at once. The caller's generator may have committed meanwhile."""
        if (on_commit := self._find()) is None:
            return jobs
        if waiting := [job for job in jobs if job.on_commit]:
            self._producer.check_jobs(waiting)  # while an error can still roll the work back
            self.waiting |= {job.jid: None for job in waiting}
            on_commit(partial(self._commit, waiting))
        return [job for job in jobs if not job.on_commit]

    def _commit(self, jobs: list[EncodedJob]) -> None:
        try:
            rejections = self._producer.push(jobs)
        except Exception as error:
            error.add_note(
                f"The transaction has committed. Its enqueues from {jobs[0].name} "
                f"{jobs[0].jid} on were to follow."
            )
            raise
        for rejection in rejections:
            job = rejection.job
            self.waiting[job.jid] = None
            if ref := self.refs.get(job.jid):
                ref.jid, ref.enqueued, ref.reason = rejection.jid, False, rejection.reason
            if rejection.reason != "duplicate":
                log.warning(
                    "%s %s was refused at the commit: %s.",
                    job.name,
                    job.jid,
                    rejection.reason,
                )
        self._on_rejections(rejections)
        for job in jobs:
            if action := self.waiting[job.jid]:
                action()


waiting_for_commit: ContextVar[OnCommitProducer | None] = ContextVar(
    "fairkiq.waiting_for_commit", default=None
)
"""For client middleware, to which a job that waits for a commit looks enqueued."""
