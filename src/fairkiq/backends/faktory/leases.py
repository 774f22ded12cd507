"""Heartbeats. They keep a worker in Faktory's list and bring its signals, but free no job."""

import asyncio
from collections.abc import Collection, Sequence

from fairkiq.backends.faktory.address import Address
from fairkiq.backends.faktory.connection import AsyncLink
from fairkiq.backends.faktory.dialect import Refusal, line
from fairkiq.backends.protocol import Profile
from fairkiq.core.logger import log


class FaktoryLeases:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._links: dict[str, AsyncLink] = {}

    async def beat(self, profiles: Sequence[Profile]) -> list[str]:
        return [signal for profile in profiles if (signal := await self._beat(profile))]

    async def _beat(self, profile: Profile) -> str | None:
        identity, quiet = profile.identity, profile.state == "quiet"
        if identity not in self._links:
            worker = (identity, profile.pid, profile.terms.tag)
            self._links[identity] = AsyncLink(self._address, worker)
        link = self._links[identity]
        beat = {
            "wid": identity,
            "rss_kb": profile.rss_kb,
            "current_state": "quiet" if quiet else "",
        }
        reply = await link.run(line(b"BEAT", beat))
        if isinstance(reply, Refusal):
            link.close()  # it has forgotten this worker, and the next HELLO will remind it
        elif reply and b'"terminate"' in reply:
            return "TERM"
        elif reply and b'"quiet"' in reply and not quiet:  # or it is our own word, echoed
            return "TSTP"
        return None

    async def release(self, identity: str, crashed: bool, overran: Collection[int] = ()) -> None:
        if link := self._links.pop(identity, None):
            link.close()
        if crashed:
            log.warning("Any jobs of %s run again when their reservations expire.", identity)

    async def running(self, identity: str) -> list[bytes]:
        return []  # no command lists jobs

    async def unserved(self) -> list[str]:
        return []  # nor workers

    async def close(self) -> None:
        while self._links:
            self._links.popitem()[1].close()
        await asyncio.sleep(0)  # the loop closes their sockets
