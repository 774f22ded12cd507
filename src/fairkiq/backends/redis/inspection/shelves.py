"""Finds stored jobs and takes them from their places; see lua/lib/shelves.lua."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct

from fairkiq.backends.redis.keys import lane_id, parse_group_id, parse_lane_id
from fairkiq.backends.redis.pool import Pool
from fairkiq.backends.redis.scripts import Command, Scripts
from fairkiq.core.outcome import Lane, Parcel
from fairkiq.core.text import escape

SHELVES_AT_ONCE = 250


class Spot(Struct, frozen=True, array_like=True):
    """Where a job is, or where a search goes on."""

    kind: str
    name: str = ""
    score: str = ""
    offset: int = 0


class Stored(Struct, frozen=True):
    spot: Spot
    entry: bytes

    @property
    def payload(self) -> bytes:
        return self.entry.split(b" ", 2)[2] if self.spot.kind == "held" else self.entry

    @property
    def lane(self) -> Lane | None:
        """If its place says."""
        if self.spot.kind == "held":
            tenant, _, queue = parse_group_id(self.spot.name)
            return Lane(queue, int(self.entry.split(b" ", 2)[1]), tenant)
        return parse_lane_id(self.spot.name) if self.spot.kind == "lane" else None


class Stretch(Struct):
    found: list[Stored]
    seen: int
    next: Spot | None


class Shelves:
    def __init__(self, pool: Pool, scripts: Scripts) -> None:
        self._run = pool.run
        self._scripts = scripts
        self._keys = keys = scripts.keys
        self._starts = {
            "waiting": Spot("lane"),
            "held": Spot("held"),
            "scheduled": Spot("set", keys.schedule),
            "retrying": Spot("set", keys.retry),
            "dead": Spot("set", keys.dead),
        }

    def start(self, place: str) -> Spot:
        return self._starts[place]

    def is_in(self, place: str, spot: Spot) -> bool:
        start = self._starts[place]
        if start.kind == "set":
            return (spot.kind, spot.name) == (start.kind, start.name)
        return spot.kind in (("lane", "inbox") if place == "waiting" else ("held",))

    def scan(
        self, spot: Spot, tenant: str | None, queue: str | None, words: Sequence[str], most: int
    ) -> Stretch:
        """It may give jobs that do not match, but passes over none that does."""
        names, then = self._shelves_from(spot, tenant)
        if queue is not None and spot.kind != "set":
            names = [name for name in names if queue in name.split("|")[1:2] or name == queue]
        start = spot if names[:1] == [spot.name] else Spot(spot.kind)
        request = self._scripts.scan.request(
            kind=spot.kind,
            names=names,
            words=words,
            most=most,
            newest_first=spot.name == self._keys.dead and spot.kind == "set",
            score=start.score,
            offset=start.offset,
        )
        flat, seen, *stop = self._run(request)
        found = [
            Stored(Spot(spot.kind, name.decode(), score.decode(), offset), entry)
            for name, score, offset, entry in zip(*[iter(flat)] * 4, strict=True)
        ]
        if stop:
            then = Spot(spot.kind, names[stop[0]], stop[1].decode(), stop[2])
        return Stretch(found, seen, then)

    def take(self, jobs: Sequence[Stored], parcels: Sequence[Parcel] | None) -> int:
        """Delete jobs that one scan has found, or put a parcel in the place of each.

        Returns how many were still there.
        """
        taken = 0
        for indexes in self._chunks(jobs):
            first, last = jobs[indexes[0]].spot, jobs[indexes[-1]].spot
            texts = [jobs[index].entry for index in indexes]
            where: dict[str, Any] = {
                "kind": first.kind,
                "name": first.name,
                "first": first.offset,
                "last": last.offset,
            }
            if parcels is not None:
                sent = [parcels[index] for index in indexes]
                texts += [parcel.payload for parcel in sent]
                where["destinations"] = [
                    p.lane.queue if p.remote else lane_id(p.lane) for p in sent
                ]
            taken += self._run(self._scripts.take.request(*texts, **where))
        return taken

    def _chunks(self, jobs: Sequence[Stored]) -> Iterator[list[int]]:
        for _, indexes in groupby(range(len(jobs)), lambda index: jobs[index].spot.name):
            yield list(indexes)

    def _shelves_from(self, spot: Spot, tenant: str | None) -> tuple[list[str], Spot | None]:
        """Some shelves of this kind, and what comes after them."""
        if spot.kind == "set":
            return [spot.name], None
        if spot.kind == "inbox":
            queues = self._run(Command("SMEMBERS", self._keys.queues))
            names = sorted(name.decode(errors="replace") for name in queues)
            names = [name for name in names if name >= spot.name][: SHELVES_AT_ONCE + 1]
        else:
            prefix = "" if tenant is None else f"{escape(tenant)}|"
            key = self._keys.lanes if spot.kind == "lane" else self._keys.holds
            span = (f"[{max(prefix, spot.name)}", f"({prefix}".encode() + b"\xff")
            page = Command("ZRANGE", key, *span, "BYLEX", "LIMIT", 0, SHELVES_AT_ONCE + 1)
            names = [name.decode() for name in self._run(page)]
        if len(names) > SHELVES_AT_ONCE:
            return names[:-1], Spot(spot.kind, names[-1])
        return names, Spot("inbox") if spot.kind == "lane" else None
