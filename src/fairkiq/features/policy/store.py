"""The tenant policy's side of Redis: held jobs, invalidations and the fleet's counters."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fairkiq.job.util.text import escape, unescape
from fairkiq.store.protocol import Group
from fairkiq.store.redis.bodies import awith_bodies
from fairkiq.store.redis.keys import group_id, parse_group_id
from fairkiq.store.redis.scripts import RedisCommand, Scripts

if TYPE_CHECKING:  # redis is slow to import
    from fairkiq.store.redis.client import RedisClient
    from fairkiq.store.redis.connection import AsyncRedisConnection

RELEASE_AT_ONCE = 1000  # the script's most. One more shows it that there are more
EVERYONE = "*"


class PolicyStore:
    feature = "policy"

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis
        self._scripts = redis.scripts

    def sync(self, version: int, counts: Mapping[str, int]) -> tuple[int, set[str] | None]:
        """Add to the fleet's counters. Returns the latest version of the invalidations, and the
        tenants invalidated since `version`: None for all."""
        changes = self._redis.run(self._scripts.policy_sync.request(version=version, counts=counts))
        tenants = {tenant.decode() for tenant in changes[::2]}
        latest = int(float(changes[-1])) if changes else version
        return latest, None if EVERYONE in tenants else set(map(unescape, tenants))

    def invalidate(self, tenant: str | None) -> None:
        who = EVERYONE if tenant is None else escape(tenant)
        after: bytes | None = b""
        while after is not None:
            after = self._redis.run(
                self._scripts.invalidate.request(tenant=who, after=after.decode())
            )

    def counts(self) -> dict[str, int]:
        fields = self._redis.run(RedisCommand("HGETALL", self._scripts.keys.policy))
        return {name.decode(): int(n) for name, n in zip(fields[::2], fields[1::2], strict=True)}

    def held_jobs(self, queues: Iterable[str]) -> HeldJobs | None:
        return HeldJobs(self._redis.async_connection(), self._scripts, queues)


class HeldJobs:
    """The jobs that the policy has denied. Each has a number within its group."""

    def __init__(
        self, connection: AsyncRedisConnection, scripts: Scripts, queues: Iterable[str]
    ) -> None:
        self._connection = connection
        self._turn = asyncio.Lock()
        self._scripts = scripts
        self._queues = list(queues)

    async def due(self, again_in: float, sooner: Mapping[Group, float]) -> list[Group]:
        """Groups to ask about now. No other worker gets them until `again_in` has passed.

        First, each group in `sooner` is made due within that many seconds.
        """
        delays = {group_id(*group): delay for group, delay in sooner.items()}
        review = self._scripts.due_held.request(
            queues=self._queues, again_in=again_in, sooner=delays
        )
        groups = await self._run(review)
        return [parse_group_id(group.decode()) for group in groups]

    async def page(self, group: Group, after: int, size: int) -> list[tuple[int, bytes]]:
        key = self._scripts.keys.held + group_id(*group)
        page = RedisCommand("ZRANGE", key, f"({after}", "+inf", "BYSCORE", "LIMIT", 0, size)
        entries = [member.split(b" ", 2) for member in await self._run(page)]
        payloads = await awith_bodies([one[2] for one in entries], self._scripts.keys, self._run)
        return [(int(one[0]), payload) for one, payload in zip(entries, payloads, strict=True)]

    async def release(self, group: Group, numbers: Sequence[int] | None) -> None:
        async def release(first: int) -> list[int]:
            some = (
                {} if numbers is None else {"numbers": numbers[first : first + RELEASE_AT_ONCE + 1]}
            )
            request = self._scripts.release_held.request(
                group=group_id(*group), is_first_call=not first, **some
            )
            return list(await self._run(request))

        done, left = await release(0)
        # Bounded by what is there now: the policy may change its mind and hold more.
        total = done + left if numbers is None else len(numbers)
        while left and done < total:
            count, left = await release(done)
            done += count

    async def aclose(self) -> None:
        await self._connection.close()

    async def _run(self, command: RedisCommand) -> Any:
        async with self._turn:
            return await self._connection.run(command)
