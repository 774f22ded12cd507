"""Blocking connections, shared by a process's threads."""

import os
from queue import SimpleQueue
from typing import Any

from fairkiq.backends.redis.address import Address
from fairkiq.backends.redis.connection import Link, ReplyLost
from fairkiq.backends.redis.scripts import Command

MAX_CONNECTIONS = 64


class Pool:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._idle: list[Link] = []
        self._permits: SimpleQueue[None] = SimpleQueue()
        for _ in range(MAX_CONNECTIONS):
            self._permits.put(None)

    def take(self) -> Link:
        """Waits if every connection is in use."""
        if self._pid != os.getpid():
            self._reset()  # a forked child would read its parent's replies
        self._permits.get()
        try:
            return self._idle.pop()
        except IndexError:
            return Link(self._address)

    def give_back(self, link: Link) -> None:
        self._idle.append(link)
        self._permits.put(None)

    def run(self, command: Command) -> Any:
        """For a command that may run twice: an idle connection is often a closed one."""
        link = self.take()
        try:
            return link.run(command)
        except ReplyLost:
            return link.run(command)
        finally:
            self.give_back(link)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for link in idle if self._pid == os.getpid() else ():
            link.close()
