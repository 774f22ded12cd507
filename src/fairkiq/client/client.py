"""The one way in which a job is enqueued: build, middleware, encode, policy, push."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol

from fairkiq.client.builder import Call, JobBuilder
from fairkiq.client.enqueue import Enqueue, first_denial
from fairkiq.client.on_commit import Action, Finder, OnCommit, OnCommitProducer, after_all, sessions
from fairkiq.client.ref import Refs, RefTracker
from fairkiq.job.context import OpenBatch, open_batches
from fairkiq.job.middleware import Chain
from fairkiq.job.outcome import EncodedJob, Rejection
from fairkiq.store.protocol import Producer, StoreProducer


class EnqueuePolicy(Protocol):
    def screen(self, jobs: Sequence[EncodedJob]) -> list[Rejection]: ...
    async def ascreen(self, jobs: Sequence[EncodedJob]) -> list[Rejection]: ...


class EnqueuePlans(Protocol):
    def apply(self, tenants: Iterable[str | None]) -> None: ...
    async def aapply(self, tenants: Iterable[str | None]) -> None: ...


class InlineRunner(Protocol):
    """The testing kit, which may run jobs as soon as their enqueue is over."""

    def run_new(self) -> None: ...
    async def arun_new(self) -> None: ...


class Client:
    def __init__(
        self,
        builder: JobBuilder,
        middleware: Chain,
        producer: Callable[[], StoreProducer],
        tracker: RefTracker,
    ) -> None:
        self.builder = builder
        self._tracker = tracker
        self._middleware = middleware
        self._producer = producer
        self.policy: EnqueuePolicy | None = None
        self.plans: EnqueuePlans | None = None
        self.finders: tuple[Finder, ...] = ()
        self.inline: InlineRunner | None = None
        self.test_commits: list[Action] = []
        """The testing kit calls these before it looks, for transactions that a test holds open."""

    def enqueue(
        self, calls: Iterable[Call], strict: bool = False, instead: Producer | None = None
    ) -> Refs:
        """With `strict`, a job that is denied raises."""
        enqueue = self._begin(calls, strict, instead)
        while enqueue.build_chunk():
            with enqueue:
                if self.policy:
                    enqueue.reject(self.policy.screen(enqueue.jobs))
                if self.plans:
                    self.plans.apply(job.lane.tenant for job in enqueue.jobs)
                if enqueue.jobs:
                    enqueue.reject(enqueue.producer.push(enqueue.jobs))
        if self.inline:
            self.inline.run_new()
        return enqueue.refs

    async def aenqueue(
        self, calls: Iterable[Call], strict: bool = False, instead: Producer | None = None
    ) -> Refs:
        enqueue = self._begin(calls, strict, instead)
        while enqueue.build_chunk():
            with enqueue:
                if self.policy:
                    enqueue.reject(await self.policy.ascreen(enqueue.jobs))
                if self.plans:
                    await self.plans.aapply(job.lane.tenant for job in enqueue.jobs)
                if enqueue.jobs:
                    enqueue.reject(await enqueue.producer.apush(enqueue.jobs))
        if self.inline:
            await self.inline.arun_new()
        return enqueue.refs

    def prepare(self, calls: Iterable[Call], strict: bool = False) -> list[EncodedJob]:
        """All of an enqueue but the push, for jobs that the store will enqueue itself."""
        self.enqueue(calls, strict, jobs := _Unpushed())
        return jobs

    async def aprepare(self, calls: Iterable[Call], strict: bool = False) -> list[EncodedJob]:
        await self.aenqueue(calls, strict, jobs := _Unpushed())
        return jobs

    def surrounding_batch(self) -> OpenBatch | None:
        return next((one for one in reversed(open_batches.get()) if one.client is self), None)

    def when_committed(self, action: Action, in_sessions: bool = True) -> None:
        """Now, outside a transaction."""
        transactions = self._transactions(in_sessions)
        after_all(transactions, partial(self.act_late, action) if transactions else action)

    def act_late(self, action: Action) -> None:
        action()
        if self.inline:
            self.inline.run_new()

    def _begin(self, calls: Iterable[Call], strict: bool, instead: Producer | None) -> Enqueue:
        stores = self._producer()  # in any case, since it sets the process up
        producer, refs = stores if instead is None else instead, Refs(self._tracker)
        batch = self.surrounding_batch() if open_batches.get() else None
        if instead is None and (sessions.get() or (self.finders and self._transactions())):
            producer = OnCommitProducer(stores, self._on_commit, partial(_tell, batch))
        return Enqueue(calls, self.builder, self._middleware.layers, producer, refs, batch, strict)

    def _transactions(self, in_sessions: bool = False) -> list[OnCommit]:
        found = [on_commit for find in self.finders for on_commit in find()]
        if in_sessions:
            found += (on_commit for one in sessions.get() for on_commit in one.transactions())
        return found

    def _on_commit(self) -> OnCommit | None:
        for batch in open_batches.get():
            batch.expect_members()
        return self.when_committed if self._transactions(in_sessions=True) else None


def _tell(batch: OpenBatch | None, rejections: list[Rejection]) -> None:
    if batch:
        batch.note_late_rejection(first_denial(rejections))


class _Unpushed(list[EncodedJob]):
    def push(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        self.extend(jobs)
        return []

    async def apush(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        return self.push(jobs)
