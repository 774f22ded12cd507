"""The connections on which threads run commands."""

from typing import Any

from fairkiq.backends.pool import LinkPool
from fairkiq.backends.redis.address import Address
from fairkiq.backends.redis.connection import Link
from fairkiq.backends.redis.scripts import Command
from fairkiq.backends.replies import ReplyLost


class Pool(LinkPool[Link]):
    def __init__(self, address: Address) -> None:
        super().__init__(lambda: Link(address))

    def run(self, command: Command) -> Any:
        """For a command that may run twice: an idle connection is often a closed one."""
        link = self.take()
        try:
            return link.run(command)
        except ReplyLost:
            return link.run(command)
        finally:
            self.give_back(link)

    def now(self) -> float:
        seconds, microseconds = self.run(Command("TIME"))
        return int(seconds) + int(microseconds) / 1e6
