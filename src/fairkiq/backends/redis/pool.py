"""The connections on which threads run commands."""

from functools import partial
from typing import Any

from fairkiq.backends.pool import LinkPool
from fairkiq.backends.redis.address import Address
from fairkiq.backends.redis.connection import Link
from fairkiq.backends.redis.resends import Resends
from fairkiq.backends.redis.scripts import Command
from fairkiq.core.errors import StoreError


class Pool(LinkPool[Link]):
    def __init__(self, address: Address) -> None:
        super().__init__(lambda: Link(address), address.max_connections)
        self._failover_timeout = address.failover_timeout

    def run(self, command: Command, replicated: bool = False, patient: bool = True) -> Any:
        """For a command that may run twice."""
        link = self.take()
        try:
            return link.run(command, replicated)
        except StoreError as error:
            resends = Resends(self._failover_timeout if patient else 0)
            return resends.persist(error, partial(link.run, command, replicated))
        finally:
            self.give_back(link)

    def now(self, patient: bool = True) -> float:
        seconds, microseconds = self.run(Command("TIME"), patient=patient)
        return int(seconds) + int(microseconds) / 1e6
