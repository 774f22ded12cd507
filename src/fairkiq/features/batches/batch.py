"""A set of jobs, and the jobs to enqueue when they have run."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Self, cast

from msgspec import structs

from fairkiq.client.builder import Call
from fairkiq.client.client import Client
from fairkiq.client.on_commit import Action, Session, sessions
from fairkiq.features.batches.status import BatchStatus
from fairkiq.features.batches.store import BatchStore
from fairkiq.job.context import current_run, current_tenant, open_batches
from fairkiq.job.errors import ConfigError, Denied
from fairkiq.job.header import Header
from fairkiq.job.logger import log
from fairkiq.job.outcome import EncodedJob
from fairkiq.store.lazy import LazyStore


def current_batch() -> Batch | None:
    """The batch that the running job is a member of, or a callback for."""
    run = current_run.get()
    return cast(Batch, run.job.app.find_batch(run.job.batch)) if run and run.job.batch else None


class Batch:
    """Every enqueue inside its `with` or `async with` block joins it.

    The first block opens the batch, and closes it at its end. Any other only adds to it.
    """

    def __init__(
        self,
        store: LazyStore,
        client: Client,
        id: str | None = None,
        callbacks: Mapping[str, Call] | None = None,
        description: str = "",
    ) -> None:
        self.id = id or os.urandom(12).hex()
        self.client = client
        self._store = store
        self._callbacks = {
            event: structs.replace(call, callback_for=self.id)
            for event, call in (callbacks or {}).items()
        }
        self._description = description
        self.is_new = id is None
        """In `open_batches`, it is then the block that opened it."""
        self._opened = id is not None
        self._parent: str | None = None
        self._store_it: Action | None = None
        """For as long as it is not in the store."""
        self._sessions: set[Session] = set()
        self._rejection: Denied | None = None

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    def status(self) -> BatchStatus:
        if (status := self._store.feature(BatchStore).status(self.id)) is None:
            raise ConfigError(
                f"There is no batch {self.id!r}. One is there from the start of its block until a "
                "day after it is over."
            )
        return status

    async def astatus(self) -> BatchStatus:
        import asyncio  # slow to import, and loaded by now

        return await asyncio.to_thread(self.status)

    def close(self, aborted: bool = False) -> None:
        """The end of its block does this. Call it yourself if the store was away just then."""
        # A member that fails will run again and open another, so this one is not held against it.
        parent = None if aborted and _is_member_of(self._parent) else self._parent
        batches, waiting = self._store.feature(BatchStore), [*self._sessions, *sessions.get()]

        def close(is_whole: bool = True) -> None:
            """Its members may be waiting for a commit that comes after the block, or never."""
            nonlocal aborted
            aborted |= not is_whole or self._rejection is not None
            if waiting:
                waiting.pop().when_settled(close)
            else:
                self.client.act_late(partial(batches.close, self.id, aborted, parent))

        self.client.when_committed(close, in_sessions=False)

    def expect_members(self) -> None:
        """They come with a commit. A rollback may have dropped the batch's own opening."""
        self._sessions.update(sessions.get())
        if self._store_it:
            self.client.when_committed(self._store_it)

    def note_rejection(self, denial: Denied) -> None:
        """For a job that could not join, where that raises nothing. The block's end acts on it."""
        if denial.reason != "batch":
            self._rejection = denial

    def note_late_rejection(self, denial: Denied | None) -> None:
        """At a commit, which may come after the block."""
        if denial and denial.reason != "batch":
            self._warn_of(denial)
            self._store.feature(BatchStore).abort(self.id)

    def __enter__(self) -> Self:
        if self._opened:
            return self._enter(self._joining())
        prepare = self.client.prepare
        self._open({event: prepare([call], True) for event, call in self._callbacks.items()})
        return self._enter(self)

    async def __aenter__(self) -> Self:
        import asyncio

        if self._opened:
            return self._enter(self._joining())
        prepare = self.client.aprepare
        callbacks = {event: await prepare([call], True) for event, call in self._callbacks.items()}
        await asyncio.to_thread(self._open, callbacks)
        return self._enter(self)

    def __exit__(self, kind: object, *exception: object) -> None:
        self._leave()._end_block(raised=kind is not None)

    async def __aexit__(self, kind: object, *exception: object) -> None:
        import asyncio

        await asyncio.shield(asyncio.to_thread(self._leave()._end_block, kind is not None))

    def _end_block(self, raised: bool) -> None:
        if self._rejection and not raised:
            self._warn_of(self._rejection)
        # A member that raises will run again, and its own ending will count.
        is_spoilt = not _is_member_of(self.id) if raised else self._rejection is not None
        if self.is_new:
            self.close(aborted=raised)
        elif is_spoilt:
            self.client.when_committed(partial(self._store.feature(BatchStore).abort, self.id))

    def _warn_of(self, denial: Denied) -> None:
        log.warning("Batch %s lacks a job, so its on_success will not come. %s", self.id, denial)

    def _open(self, callbacks: Mapping[str, list[EncodedJob]]) -> None:
        jobs = {event: found[0] for event, found in callbacks.items() if found}
        outer = self.client.surrounding_batch()
        self._parent = parent = outer.id if outer else None
        batches = self._store.feature(BatchStore)
        details = (self._description, parent, jobs, current_tenant())

        def open() -> None:
            if self._store_it and not batches.open(self.id, *details):
                raise Denied(f"The surrounding batch {parent} is over.", "batch")
            self._store_it = None

        self._store_it = open
        self.client.when_committed(open)  # in step with its members
        self._opened = True

    def _joining(self) -> Batch:
        """Stands for this batch in a block that must not close it."""
        return Batch(self._store, self.client, self.id)

    def _enter(self, marker: Batch) -> Self:
        open_batches.set((*open_batches.get(), marker))
        return self

    def _leave(self) -> Batch:
        """Returns what stood for it in that block."""
        *outer, marker = open_batches.get()
        open_batches.set(tuple(outer))
        return cast(Batch, marker)


def _is_member_of(batch: str | None) -> bool:
    run = current_run.get()
    header = run and run.decoded.meta.header  # a callback has its batch in `job.batch` too
    return bool(header and Header.parse(header).batch == batch)
