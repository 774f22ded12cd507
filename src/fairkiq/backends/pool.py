"""Blocking connections, shared by a process's threads."""

import os
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, Protocol, TypeVar

MAX_CONNECTIONS = 64


class _Closable(Protocol):
    def close(self) -> None: ...


L = TypeVar("L", bound=_Closable)


class LinkPool(Generic[L]):
    def __init__(self, new_link: Callable[[], L]) -> None:
        self._new_link = new_link
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._idle: list[L] = []
        self._permits: SimpleQueue[None] = SimpleQueue()
        for _ in range(MAX_CONNECTIONS):
            self._permits.put(None)

    def take(self) -> L:
        """Waits if every connection is in use."""
        if self._pid != os.getpid():
            self._reset()  # a forked child would read its parent's replies
        self._permits.get()
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_link()

    def give_back(self, link: L) -> None:
        self._idle.append(link)
        self._permits.put(None)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for link in idle if self._pid == os.getpid() else ():
            link.close()
