"""Heartbeats, and the return of a dead worker's jobs."""

import time
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from fairkiq.backends.identity import host_of
from fairkiq.backends.protocol import Profile
from fairkiq.backends.redis.address import Address
from fairkiq.backends.redis.connection import AsyncLink
from fairkiq.backends.redis.scripts import Command, Scripts
from fairkiq.core import crashes
from fairkiq.core.logger import log
from fairkiq.core.values import encode
from fairkiq.core.version import __version__


class _Info(msgspec.Struct):
    queues: list[str] = []


class RedisLeases:
    def __init__(self, address: Address, scripts: Scripts) -> None:
        self._link = AsyncLink(address)
        self._scripts = scripts
        self._keys = scripts.keys
        self._round_trip = 0.0

    async def beat(self, profiles: Sequence[Profile]) -> list[str]:
        if not profiles:
            return []
        command = self._scripts.beat.request(
            lease=profiles[0].terms.lease,
            day=_today(),
            rtt_us=round(self._round_trip * 1e6),
            processes=[_process(profile) for profile in profiles],
        )
        started = time.monotonic()
        signals, expired = await self._link.run(command)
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
        if (claims := await self._link.run(fence)) is None:
            return
        alone = len(claims) == 1
        payloads = [
            crashes.put_back(payload, crashed=crashed, alone=alone, overran=token in overran)
            for token, payload in claims
        ]
        moves = [{"token": token, "to": "return"} for token, _ in claims]
        restore = self._scripts.restore.request(*payloads, worker=identity, moves=moves)
        if count := await self._link.run(restore):
            fate = "died" if crashed else "stopped"
            log.warning("Put back %d unfinished jobs of %s, which %s.", count, identity, fate)

    async def running(self, identity: str) -> list[bytes]:
        records = await self._link.run(Command("HVALS", self._keys.claims + identity))
        return [record.partition(b"\n")[2] for record in records]

    async def unserved(self) -> list[str]:
        keys, run = self._keys, self._link.run
        ours: set[str] = set()
        anyones: set[str] = set()
        leases = set(await run(Command("ZRANGE", keys.leases, 0, -1)))
        for identity in await run(Command("SMEMBERS", keys.processes)):
            info = await run(Command("HGET", keys.process.encode() + identity, "info"))
            queues = _queues_in(info)
            anyones.update(queues)
            ours.update(queues if identity in leases else ())

        # Ruby cannot see lanes, so only our own workers count for them.
        unserved = _texts(await run(Command("ZRANGE", keys.ready, 0, -1))) - ours
        for queue in _texts(await run(Command("SMEMBERS", keys.queues))) - anyones:
            if await run(Command("EXISTS", keys.inbox + queue)):
                unserved.add(queue)
        return sorted(unserved)

    async def close(self) -> None:
        await self._link.close()


def _process(profile: Profile) -> dict[str, Any]:
    """Every field that Sidekiq 6, 7 or 8 reads."""
    terms = profile.terms
    weights = {queue: 0 if terms.strict else weight for queue, weight in terms.queues.items()}
    mode = "strict" if terms.strict else "weighted"
    info = {
        "hostname": host_of(profile.identity),
        "pid": profile.pid,
        "identity": profile.identity,
        "tag": terms.tag,
        "started_at": profile.started_at,
        "queues": list(terms.queues),
        "labels": ["fairkiq"],
        "concurrency": terms.concurrency,
        "weights": [weights],
        "version": __version__,
        "embedded": False,
        "capsules": {
            "default": {"concurrency": terms.concurrency, "mode": mode, "weights": weights}
        },
    }
    return {
        "identity": profile.identity,
        "info": encode(info).decode(),
        "quiet": "true" if profile.state == "quiet" else "false",
        "rss": profile.rss_kb,
        "concurrency": terms.concurrency,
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
