"""The processes that share this store, ours and Ruby's, and what they are running."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from fairkiq.job.arguments.codec import encode
from fairkiq.job.outcome import Lane
from fairkiq.store.redis.keys import parse_lane_id
from fairkiq.store.redis.scripts import RedisCommand

if TYPE_CHECKING:  # redis is slow to import
    from fairkiq.store.redis.client import RedisClient

AT_ONCE = 100
SIGNAL_LASTS = 60


class SidekiqInfo(Struct):
    hostname: str = ""
    pid: int = 0
    tag: str | None = None
    started_at: float = 0.0
    concurrency: int = 0
    queues: list[str] = []
    labels: list[str] = []
    version: str = ""


class Work(Struct):
    started_at: float
    payload: bytes
    lane: Lane
    is_ours: bool = True


class SidekiqProcess(Struct):
    identity: str
    info: SidekiqInfo | None
    """None for one that has gone silent, whose jobs wait for its lease to expire."""
    beat: float
    quiet: bool
    rss_kb: int
    work: list[Work]


class _RubyWork(Struct):
    queue: str = ""
    payload: Any = ""
    run_at: float = 0.0


class ProcessList:
    def __init__(self, redis: RedisClient) -> None:
        self._run = redis.run
        self._scripts = redis.scripts
        self._keys = redis.scripts.keys

    def identities(self) -> list[str]:
        listed = self._run(RedisCommand("SMEMBERS", self._keys.processes))
        leased = self._run(RedisCommand("ZRANGE", self._keys.leases, 0, -1))
        return sorted({identity.decode(errors="replace") for identity in (*listed, *leased)})

    def processes(self, identities: list[str], payloads: bool = False) -> list[SidekiqProcess]:
        rows: list[Any] = []
        while rest := identities[len(rows) : len(rows) + AT_ONCE]:
            rows += self._run(self._scripts.processes("1" if payloads else "", *rest))
        processes = map(_process, identities, rows)
        return [process for process in processes if process.info or process.work]

    def jobs(self) -> set[str]:
        """The names that live workers have code for."""
        workers = (self._keys.worker + identity for identity in self.identities())
        lists = {self._run(RedisCommand("HGET", worker, "jobs")) for worker in workers}
        return {name for names in lists if names for name in msgspec.json.decode(names)}

    def signal(self, identity: str, name: str) -> bool:
        """As Sidekiq's API does. False if there is no such process."""
        if not self._run(RedisCommand("SISMEMBER", self._keys.processes, identity)):
            return False
        key = f"{self._keys.process}{identity}-signals"
        self._run(RedisCommand("LPUSH", key, name))
        self._run(RedisCommand("EXPIRE", key, SIGNAL_LASTS))
        return True


def _process(identity: str, row: list[Any]) -> SidekiqProcess:
    info, _, beat, quiet, rss, claims, theirs = row
    work = []
    for record in claims:
        header, _, payload = record.partition(b"\n")
        started, _, lane = header.decode().split(" ")
        work.append(Work(float(started), payload, parse_lane_id(lane)))
    for entry in theirs:
        with suppress(msgspec.DecodeError):
            ruby = msgspec.json.decode(entry, type=_RubyWork)
            text = ruby.payload.encode() if isinstance(ruby.payload, str) else encode(ruby.payload)
            work.append(Work(ruby.run_at, text, Lane(ruby.queue), is_ours=False))
    try:
        details = msgspec.json.decode(info, type=SidekiqInfo, strict=False) if info else None
        return SidekiqProcess(
            identity, details, float(beat or 0), quiet == b"true", int(rss or 0), work
        )
    except ValueError:  # another writer's idea of a process
        return SidekiqProcess(identity, SidekiqInfo(), 0.0, False, 0, work)
