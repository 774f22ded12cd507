"""The tenant policy's side of Redis: held jobs, invalidations and the fleet's counters."""

import asyncio
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fairkiq.backends.protocol import Group
from fairkiq.backends.redis.connection import AsyncLink
from fairkiq.backends.redis.keys import group_id, parse_group_id
from fairkiq.backends.redis.pool import Pool
from fairkiq.backends.redis.scripts import Command, Scripts
from fairkiq.core.text import escape, unescape

RELEASE_AT_ONCE = 1000
EVERYONE = "*"


class RedisPolicyFeed:
    def __init__(self, pool: Pool, scripts: Scripts) -> None:
        self._pool = pool
        self._scripts = scripts

    def sync(self, version: int, counts: Mapping[str, int]) -> tuple[int, set[str] | None]:
        news = self._pool.run(self._scripts.policy_sync.request(version=version, counts=counts))
        tenants = {tenant.decode() for tenant in news[::2]}
        latest = int(float(news[-1])) if news else version
        return latest, None if EVERYONE in tenants else set(map(unescape, tenants))

    def invalidate(self, tenant: str | None) -> None:
        who = EVERYONE if tenant is None else escape(tenant)
        after: bytes | None = b""
        while after is not None:
            after = self._pool.run(
                self._scripts.invalidate.request(tenant=who, after=after.decode())
            )


class RedisHolds:
    def __init__(self, link: AsyncLink, scripts: Scripts, queues: Iterable[str]) -> None:
        self._link = link
        self._turn = asyncio.Lock()
        self._scripts = scripts
        self._queues = list(queues)

    async def due(self, again_in: float, sooner: Mapping[Group, float]) -> list[Group]:
        delays = {group_id(*group): delay for group, delay in sooner.items()}
        review = self._scripts.review.request(queues=self._queues, again_in=again_in, sooner=delays)
        groups = await self._run(review)
        return [parse_group_id(group.decode()) for group in groups]

    async def page(self, group: Group, after: int, size: int) -> list[tuple[int, bytes]]:
        key = self._scripts.keys.held + group_id(*group)
        page = Command("ZRANGE", key, f"({after}", "+inf", "BYSCORE", "LIMIT", 0, size)
        entries = (member.split(b" ", 2) for member in await self._run(page))
        return [(int(number), payload) for number, _, payload in entries]

    async def release(self, group: Group, numbers: Sequence[int] | None) -> None:
        async def release(**which: Any) -> int:
            request = self._scripts.release.request(
                group=group_id(*group), most=RELEASE_AT_ONCE, **which
            )
            return int(await self._run(request))

        if numbers is None:
            # Bounded by what is there now: the policy may change its mind and hold more.
            for _ in range(math.ceil(await release(only_call=True) / RELEASE_AT_ONCE)):
                await release()
        else:
            for first in range(0, len(numbers), RELEASE_AT_ONCE):
                chunk = numbers[first : first + RELEASE_AT_ONCE]
                await release(numbers=chunk, only_call=len(chunk) == len(numbers))

    async def aclose(self) -> None:
        await self._link.close()

    async def _run(self, command: Command) -> Any:
        async with self._turn:
            return await self._link.run(command)
