"""Finds stored jobs and takes them from their places; see lua/lib/job_keys.lua."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from fairkiq.job.outcome import EncodedJob, Lane
from fairkiq.job.util.text import escape
from fairkiq.store.redis.admission import destination_of
from fairkiq.store.redis.bodies import NewBodies, for_sidekiq, with_bodies
from fairkiq.store.redis.keys import parse_group_id, parse_lane_id
from fairkiq.store.redis.scripts import RedisCommand
from fairkiq.store.redis.sets import SetEntry

if TYPE_CHECKING:  # redis is slow to import
    from fairkiq.store.redis.client import RedisClient

KEYS_AT_ONCE = 250


class Cursor(Struct, frozen=True, array_like=True):
    """Where a job is, or where a search goes on."""

    kind: str
    name: str = ""
    score: str = ""
    offset: int = 0


class StoredJob(Struct, frozen=True):
    position: Cursor
    member: bytes
    """What its key holds."""
    payload: bytes
    lane: Lane | None
    """If its place says."""

    @classmethod
    def parse(cls, position: Cursor, entry: bytes) -> StoredJob:
        if position.kind == "set":
            in_set = SetEntry.parse(entry)
            return cls(position, in_set.member, in_set.payload, in_set.lane)
        if position.kind == "held":
            tenant, _, queue = parse_group_id(position.name)
            _, priority, payload = entry.split(b" ", 2)
            return cls(position, entry, payload, Lane(queue, int(priority), tenant))
        lane = parse_lane_id(position.name) if position.kind == "lane" else None
        return cls(position, entry, entry, lane)


class SearchPage(Struct):
    found: list[StoredJob]
    seen: int
    next: Cursor | None


class JobSearch:
    def __init__(self, redis: RedisClient) -> None:
        self._run = redis.run
        self._scripts = redis.scripts
        self._keys = redis.scripts.keys
        self._starts = {
            "waiting": Cursor("lane"),
            "held": Cursor("held"),
            "scheduled": Cursor("set", "schedule"),
            "retrying": Cursor("set", "retry"),
            "dead": Cursor("set", "dead"),
        }

    def start(self, place: str) -> Cursor:
        return self._starts[place]

    def is_in(self, place: str, position: Cursor) -> bool:
        start = self._starts[place]
        if start.kind == "set":
            return (position.kind, position.name) == (start.kind, start.name)
        return position.kind in (("lane", "sidekiq_list") if place == "waiting" else ("held",))

    def scan(
        self,
        position: Cursor,
        tenant: str | None,
        queue: str | None,
        words: Sequence[str],
        most: int,
    ) -> SearchPage:
        """It may give jobs that do not match, but passes over none that does."""
        names, then = self._keys_from(position, tenant)
        if queue is not None and position.kind != "set":
            names = [name for name in names if queue in name.split("|")[1:2] or name == queue]
        start = position if names[:1] == [position.name] else Cursor(position.kind)
        request = self._scripts.scan.request(
            kind=position.kind,
            names=names,
            words=words,
            most=most,
            tenant=escape(tenant or ""),
            score=start.score,
            offset=start.offset,
        )
        flat, seen, *stop = self._run(request)
        found = [
            StoredJob.parse(Cursor(position.kind, name.decode(), score.decode(), offset), entry)
            for name, score, offset, entry in zip(*[iter(flat)] * 4, strict=True)
        ]
        payloads = self.with_bodies([job.payload for job in found])
        found = [
            structs.replace(job, payload=one) for job, one in zip(found, payloads, strict=True)
        ]
        if stop:
            then = Cursor(position.kind, names[stop[0]], stop[1].decode(), stop[2])
        return SearchPage(found, seen, then)

    def with_bodies(self, payloads: list[bytes]) -> list[bytes]:
        return with_bodies(payloads, self._keys, self._run)

    def take(self, jobs: Sequence[StoredJob], replacements: Sequence[EncodedJob] | None) -> int:
        """Delete jobs that one scan has found, or put a job in the place of each.

        Returns how many were still there.
        """
        taken = 0
        for indexes in self._chunks(jobs):
            first, last = jobs[indexes[0]].position, jobs[indexes[-1]].position
            texts: list[bytes | memoryview] = [jobs[index].member for index in indexes]
            where: dict[str, Any] = {
                "kind": first.kind,
                "name": first.name,
                "first": first.offset,
                "last": last.offset,
            }
            if replacements is not None:
                sent = [replacements[index] for index in indexes]
                bodies = NewBodies()
                texts += [
                    (for_sidekiq if one.remote else bodies.split)(one.payload) for one in sent
                ]
                texts += bodies.values()
                where |= {"destinations": list(map(destination_of, sent)), "bodies": list(bodies)}
            taken += self._run(self._scripts.take.request(*texts, **where))
        return taken

    def _chunks(self, jobs: Sequence[StoredJob]) -> Iterator[list[int]]:
        for _, indexes in groupby(range(len(jobs)), lambda index: jobs[index].position.name):
            yield list(indexes)

    def _keys_from(self, position: Cursor, tenant: str | None) -> tuple[list[str], Cursor | None]:
        """Some keys of this kind, and what comes after them."""
        if position.kind == "set":
            return [position.name], None
        if position.kind == "sidekiq_list":
            queues = self._run(RedisCommand("SMEMBERS", self._keys.queues))
            names = sorted(name.decode(errors="replace") for name in queues)
            names = [name for name in names if name >= position.name][: KEYS_AT_ONCE + 1]
        else:
            prefix = "" if tenant is None else f"{escape(tenant)}|"
            key = self._keys.lanes if position.kind == "lane" else self._keys.holds
            span = (f"[{max(prefix, position.name)}", f"({prefix}".encode() + b"\xff")
            page = RedisCommand("ZRANGE", key, *span, "BYLEX", "LIMIT", 0, KEYS_AT_ONCE + 1)
            names = [name.decode() for name in self._run(page)]
        if len(names) > KEYS_AT_ONCE:
            return names[:-1], Cursor(position.kind, names[-1])
        return names, Cursor("sidekiq_list") if position.kind == "lane" else None
