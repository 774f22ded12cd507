"""Heartbeats, and the return of a dead worker's jobs."""

import time
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from fairkiq.job import crashes
from fairkiq.job.arguments.codec import encode
from fairkiq.job.logger import log
from fairkiq.job.util.version import __version__
from fairkiq.store.protocol import ProcessInfo, host_of
from fairkiq.store.redis.address import RedisAddress
from fairkiq.store.redis.connection import AsyncRedisConnection
from fairkiq.store.redis.scripts import RedisCommand, Scripts


class _Info(msgspec.Struct):
    queues: list[str] = []


class RedisLeases:
    def __init__(self, address: RedisAddress, scripts: Scripts) -> None:
        self._connection = AsyncRedisConnection(address)
        self._scripts = scripts
        self._keys = scripts.keys
        self._round_trip = 0.0

    async def beat(self, processes: Sequence[ProcessInfo]) -> list[str]:
        if not processes:
            return []
        command = self._scripts.beat.request(
            lease=processes[0].config.lease,
            day=_today(),
            rtt_us=round(self._round_trip * 1e6),
            processes=[_listing(process) for process in processes],
        )
        started = time.monotonic()
        signals, expired = await self._connection.run(command)
        self._round_trip = time.monotonic() - started
        for identity in expired:
            await self._release(identity.decode(), crashed=True, if_expired=True)
        return [signal.decode(errors="replace") for signal in signals]

    async def release(self, identity: str, crashed: bool, overran: Collection[int] = ()) -> None:
        await self._release(identity, crashed=crashed, if_expired=False, overran=overran)

    async def _release(
        self, identity: str, *, crashed: bool, if_expired: bool, overran: Collection[int] = ()
    ) -> None:
        # If we die between the two scripts, the lease expires and another worker does both.
        fence = self._scripts.fence.request(worker=identity, if_expired=if_expired, day=_today())
        if (claims := await self._connection.run(fence)) is None:
            return
        alone = len(claims) == 1
        payloads = [
            crashes.put_back(payload, crashed=crashed, alone=alone, overran=token in overran)
            for token, payload in claims
        ]
        moves = [{"token": token, "to": "return"} for token, _ in claims]
        restore = self._scripts.restore.request(*payloads, worker=identity, moves=moves)
        if count := await self._connection.run(restore):
            fate = "died" if crashed else "stopped"
            log.warning("Put back %d unfinished jobs of %s, which %s.", count, identity, fate)

    async def running(self, identity: str) -> list[bytes]:
        records = await self._connection.run(RedisCommand("HVALS", self._keys.claims + identity))
        return [record.partition(b"\n")[2] for record in records]

    async def unserved(self) -> list[str]:
        keys, run = self._keys, self._connection.run
        ours: set[str] = set()
        anyones: set[str] = set()
        leases = set(await run(RedisCommand("ZRANGE", keys.leases, 0, -1)))
        for identity in await run(RedisCommand("SMEMBERS", keys.processes)):
            info = await run(RedisCommand("HGET", keys.process.encode() + identity, "info"))
            queues = _queues_in(info)
            anyones.update(queues)
            ours.update(queues if identity in leases else ())

        # Ruby cannot see lanes, so only our own workers count for them.
        unserved = _texts(await run(RedisCommand("ZRANGE", keys.ready, 0, -1))) - ours
        for queue in _texts(await run(RedisCommand("SMEMBERS", keys.queues))) - anyones:
            if await run(RedisCommand("EXISTS", keys.sidekiq_list + queue)):
                unserved.add(queue)
        return sorted(unserved)

    async def close(self) -> None:
        await self._connection.close()


def _listing(process: ProcessInfo) -> dict[str, Any]:
    """Every field that Sidekiq 6, 7 or 8 reads."""
    config = process.config
    weights = {queue: 0 if config.strict else weight for queue, weight in config.queues.items()}
    mode = "strict" if config.strict else "weighted"
    info = {
        "hostname": host_of(process.identity),
        "pid": process.pid,
        "identity": process.identity,
        "tag": config.tag,
        "started_at": process.started_at,
        "queues": list(config.queues),
        "labels": ["fairkiq"],
        "concurrency": config.concurrency,
        "weights": [weights],
        "version": __version__,
        "embedded": False,
        "capsules": {
            "default": {"concurrency": config.concurrency, "mode": mode, "weights": weights}
        },
    }
    return {
        "identity": process.identity,
        "info": encode(info).decode(),
        "quiet": "true" if process.state == "quiet" else "false",
        "rss": process.rss_kb,
        "concurrency": config.concurrency,
    }


def _queues_in(info: bytes | None) -> list[str]:
    try:
        return msgspec.json.decode(info or b"{}", type=_Info).queues
    except msgspec.DecodeError:
        return []


def _texts(values: list[bytes]) -> set[str]:
    return {value.decode(errors="replace") for value in values}


def _today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())
