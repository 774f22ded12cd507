"""Heartbeats. They keep a worker in Faktory's list and bring its signals, but free no job."""

import asyncio
from collections.abc import Collection, Sequence

from fairkiq.job.logger import log
from fairkiq.store.faktory.address import FaktoryAddress
from fairkiq.store.faktory.connection import AsyncFaktoryConnection
from fairkiq.store.faktory.protocol import ErrorReply, line
from fairkiq.store.protocol import ProcessInfo


class FaktoryLeases:
    def __init__(self, address: FaktoryAddress) -> None:
        self._address = address
        self._connections: dict[str, AsyncFaktoryConnection] = {}

    async def beat(self, processes: Sequence[ProcessInfo]) -> list[str]:
        return [signal for process in processes if (signal := await self._beat(process))]

    async def _beat(self, process: ProcessInfo) -> str | None:
        identity, quiet = process.identity, process.state == "quiet"
        if identity not in self._connections:
            worker = (identity, process.pid, process.config.tag)
            self._connections[identity] = AsyncFaktoryConnection(self._address, worker)
        connection = self._connections[identity]
        beat = {
            "wid": identity,
            "rss_kb": process.rss_kb,
            "current_state": "quiet" if quiet else "",
        }
        reply = await connection.run(line(b"BEAT", beat))
        if isinstance(reply, ErrorReply):
            connection.close()  # it has forgotten this worker, and the next HELLO will remind it
        elif reply and b'"terminate"' in reply:
            return "TERM"
        elif reply and b'"quiet"' in reply and not quiet:  # or it is our own state, echoed
            return "TSTP"
        return None

    async def release(self, identity: str, crashed: bool, overran: Collection[int] = ()) -> None:
        if connection := self._connections.pop(identity, None):
            connection.close()
        if crashed:
            log.warning("Any jobs of %s run again when their reservations expire.", identity)

    async def running(self, identity: str) -> list[bytes]:
        return []  # no command lists jobs

    async def unserved(self) -> list[str]:
        return []  # nor workers

    async def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()
        await asyncio.sleep(0)  # the loop closes their sockets
