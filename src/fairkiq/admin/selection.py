"""The jobs in one place that match some filters: to list, to count, and to act on."""

import base64
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct, structs

from fairkiq.admin.job_info import UNREADABLE, JobInfo, JobReader, Place
from fairkiq.admin.job_search import Cursor, StoredJob
from fairkiq.admin.store import AdminStore
from fairkiq.job.errors import BadPayload, ConfigError
from fairkiq.job.outcome import EncodedJob, Lane
from fairkiq.job.payload import RawFields
from fairkiq.job.retry import NEVER
from fairkiq.job.util import checks
from fairkiq.job.util.pages import COUNT, Page, checked_count, page_at, span

AT_ONCE = 150
_is_score = re.compile(r"-?(inf|[0-9]+(\.[0-9]+)?(e[+-]?[0-9]{1,2})?)").fullmatch
APPLIES_TO = {
    "delete": ("waiting", "scheduled", "retrying", "dead", "held"),
    "retry": ("retrying", "dead"),
    "run_now": ("scheduled", "retrying", "dead", "held"),
    "set_priority": ("waiting",),
}
Remake = Callable[[StoredJob, JobInfo], EncodedJob | None]
"""What takes a job's place, or None to leave it."""
Progress = Callable[[int], object]
"""Is told how many jobs have been changed so far. It may raise to end the work there."""


class Filters(Struct, frozen=True):
    tenant: str | None = None
    job: str | None = None
    queue: str | None = None
    error: str | None = None
    """Part of the error's class or message, in any case."""
    error_class: str | None = None
    jid: str | None = None

    def accept(self, info: JobInfo) -> bool:
        exact = ("tenant", "job", "queue", "error_class", "jid")
        if any(getattr(self, name) not in (None, getattr(info, name)) for name in exact):
            return False
        error = ": ".join(filter(None, (info.error_class, info.error_message)))
        return (self.error or "").lower() in error.lower()

    def words(self, tenant_is_in_payload: bool) -> list[str]:
        """What the text of every match holds, however its JSON is escaped."""
        if self.job == UNREADABLE or (self.jid or "").startswith("#") or self._seeks_unreadable:
            return []
        tenant = self.tenant if tenant_is_in_payload else None
        values = (self.job, self.error, self.error_class, self.jid, tenant)
        runs = [re.findall(r"[a-z0-9_-]+", value.lower()) for value in values if value]
        return [max(found, key=len) for found in runs if found]

    @property
    def _seeks_unreadable(self) -> bool:
        return any(
            (one or "").lower().startswith("badpayload") for one in (self.error, self.error_class)
        )


class Selection:
    """Jobs move while you look. On a queue that is being worked, pause it to see every one."""

    def __init__(
        self,
        admin_store: AdminStore,
        reader: JobReader,
        place: Place,
        filters: Filters,
        marks: Counter[int] | None = None,
    ) -> None:
        self._admin_store = admin_store
        self._job_search = admin_store.job_search
        self._reader = reader
        self.place = place
        self.filters = filters
        self._marks = marks

    def snapshot(self, most: int | None = None) -> Selection:
        """The jobs that match now, and none that come later."""
        return self.only(job.mark for job in islice(self, most))

    def only(self, marks: Iterable[int]) -> Selection:
        """Those of these jobs that are still as they were; see `JobInfo.mark`."""
        return Selection(self._admin_store, self._reader, self.place, self.filters, Counter(marks))

    def page(
        self, cursor: str | None = None, count: int = COUNT, within: float = math.inf
    ) -> Page[JobInfo]:
        """After `within` seconds of searching it returns what it has, with a cursor to go on."""
        if self.place == "running":
            where, running = span(cursor, count), self._running()
            return page_at(where, running[where], len(running))
        deadline, items = time.monotonic() + within, list[JobInfo]()
        position: Cursor | None = self._position(cursor)
        count = checked_count(count)
        while position and len(items) < count:
            found, position = self._search(position, min(AT_ONCE, count - len(items)))
            items += [info for _, info in found]
            if time.monotonic() > deadline:
                break
        return Page(items, _cursor(position) if position else None)

    def __iter__(self) -> Iterator[JobInfo]:
        page = self.page(count=AT_ONCE)
        yield from page
        while page.cursor:
            yield from (page := self.page(page.cursor, AT_ONCE))

    def first(self, cursor: str | None = None) -> JobInfo | None:
        return next(iter(self.page(cursor, count=1)), None)

    def count(self) -> int:
        """For a snapshot, how many there were."""
        return sum(1 for _ in self) if self._marks is None else self._marks.total()

    def delete(self, progress: Progress | None = None, near: str | None = None) -> int:
        """Delete the jobs, and return how many. A deleted job counts as cancelled.

        With a jid, `near` is that job's `cursor`, which spares a search.
        """
        self.check("delete")
        return self._change(None, progress, near)

    def retry(self, progress: Progress | None = None, near: str | None = None) -> int:
        """Enqueue failed jobs now. That spends none of their retries."""
        self.check("retry")
        return self.run_now(progress, near)

    def run_now(self, progress: Progress | None = None, near: str | None = None) -> int:
        """Enqueue them ahead of their time. The policy is asked again about held ones."""
        self.check("run_now")

        def enqueued(stored: StoredJob, info: JobInfo) -> EncodedJob | None:
            fields = RawFields(info.payload)
            changes: dict[str, Any] = {"enqueued_at": time.time()}
            if self.place in ("retrying", "dead") and info.attempt > 1:
                changes["retry_count"] = info.attempt - 3  # one less than it was
            ours = {"expires_at": NEVER} if b'"expires' in info.payload else {}
            # With no lane to go by, its Sidekiq list is right for any worker, Ruby's too.
            lane, payload = stored.lane or Lane(info.queue), fields.rewritten(changes, ours)
            return EncodedJob(info.jid, info.job, payload, lane, remote=stored.lane is None)

        return self._change(enqueued, progress, near)

    def set_priority(
        self, priority: int, progress: Progress | None = None, near: str | None = None
    ) -> int:
        """Each goes behind its tenant's other jobs of that priority."""
        self.check("set_priority")
        checks.priority("priority", priority)

        def reranked(stored: StoredJob, info: JobInfo) -> EncodedJob | None:
            if info.priority == priority:
                return None
            payload = RawFields(info.payload).rewritten({}, {"priority": priority})
            lane = Lane(info.queue, priority, info.tenant)
            return EncodedJob(info.jid, info.job, payload, lane, remote=stored.lane is None)

        return self._change(reranked, progress, near)

    def _change(self, remake: Remake | None, progress: Progress | None, near: str | None) -> int:
        changed = 0
        try:
            if near and self.filters.jid and (changed := next(self._pass(remake, near))):
                return changed
            # A snapshot first, or new jobs could keep this loop going for ever.
            chosen = self.snapshot() if self._marks is None else self
            wanted, before = chosen.count(), -1
            while before < changed < wanted:  # others may move jobs past the search
                before = changed
                for count in chosen._pass(remake, None):
                    changed += count
                    if progress:
                        progress(changed)
                    if changed >= wanted:
                        break
            return changed
        finally:
            if changed and self.place in ("waiting", "held"):
                self._admin_store.forget_queue_stats()

    def _pass(self, remake: Remake | None, start: str | None) -> Iterator[int]:
        position: Cursor | None = self._position(start)
        while position:
            found, position = self._search(position, 1 if start else AT_ONCE)
            jobs, replacements = [], []
            for stored, info in found:
                with suppress(BadPayload):  # which can only be deleted
                    if remake is None:
                        jobs.append(stored)
                    elif info.job != UNREADABLE and (encoded := remake(stored, info)):
                        jobs.append(stored)
                        replacements.append(encoded)
            taken = self._job_search.take(jobs, replacements if remake else None)
            if position:  # those that were counted in its offset are gone
                gone = sum(
                    (job.position.name, job.position.score) == (position.name, position.score)
                    for job in jobs
                )
                position = structs.replace(position, offset=position.offset - min(gone, taken))
            yield taken

    def _search(
        self, position: Cursor, most: int
    ) -> tuple[list[tuple[StoredJob, JobInfo]], Cursor | None]:
        filters = self.filters
        words = filters.words(tenant_is_in_payload=position.kind in ("set", "sidekiq_list"))
        stretch = self._job_search.scan(position, filters.tenant, filters.queue, words, most)
        found = []
        for stored in stretch.found:
            at = float(stored.position.score) if stored.position.kind == "set" else None
            info = self._reader.read(
                self.place, stored.payload, stored.lane, at, cursor=_cursor(stored.position)
            )
            if stored.position.kind == "sidekiq_list":
                info = structs.replace(info, queue=stored.position.name)
            if filters.accept(info) and (self._marks is None or info.mark in self._marks):
                found.append((stored, info))
        return found, stretch.next

    def _running(self) -> list[JobInfo]:
        """The longest first."""
        fleet, read = self._admin_store.fleet, self._reader.read
        work = [
            (one, process.identity)
            for process in fleet.processes(fleet.identities(), payloads=True)
            for one in process.work
        ]
        infos = (
            read(
                "running",
                self._job_search.with_bodies([one.payload])[0],
                one.lane if one.is_ours else None,
                one.started_at,
                worker=who,
            )
            for one, who in sorted(work, key=lambda pair: pair[0].started_at)
        )
        return list(filter(self.filters.accept, infos))

    def _position(self, cursor: str | None) -> Cursor:
        start = self._job_search.start(self.place)
        if not cursor:
            return start
        with suppress(ValueError):
            position = msgspec.json.decode(
                base64.urlsafe_b64decode(cursor + "=="), type=type(start)
            )
            is_sound = 0 <= position.offset < 2**40 and _is_score(position.score or "0")
            if is_sound and self._job_search.is_in(self.place, position):
                return position
        return checks.refuse("cursor", cursor, "one that this listing has given")

    def check(self, action: str) -> None:
        if self.place not in (places := APPLIES_TO[action]):
            raise ConfigError(
                f"{action} is for jobs that are {' or '.join(places)}, not {self.place}."
            )


def _cursor(position: Cursor) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode().rstrip("=")
