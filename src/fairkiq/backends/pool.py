"""Blocking connections, shared by a process's threads or greenlets."""

import threading
from collections.abc import Callable
from typing import Protocol

from fairkiq.core.forks import PerProcess

MAX_CONNECTIONS = 64


class _Closable(Protocol):
    def close(self) -> None: ...


class _Links[L]:
    def __init__(self) -> None:
        self.idle: list[L] = []
        self.made = 0
        self.waiting = 0
        self.given_back = threading.Condition()


class LinkPool[L: _Closable]:
    """Taking an idle link and giving one back need no lock, since every enqueue does both."""

    def __init__(self, new_link: Callable[[], L], size: int = MAX_CONNECTIONS) -> None:
        self._new_link = new_link
        self._size = size
        self._links = PerProcess(_Links[L]).get  # a child would read its parent's replies

    def take(self) -> L:
        """Waits if every connection is in use."""
        links = self._links()
        while True:
            try:
                return links.idle.pop()
            except IndexError:
                with links.given_back:
                    if links.made < self._size:
                        links.made += 1
                        return self._new_link()
                    links.waiting += 1
                    try:
                        links.given_back.wait_for(lambda: links.idle or links.made < self._size)
                    finally:
                        links.waiting -= 1

    def give_back(self, link: L) -> None:
        links = self._links()
        links.idle.append(link)
        if links.waiting:
            with links.given_back:
                links.given_back.notify()

    def close(self) -> None:
        links = self._links()
        with links.given_back:
            idle, links.idle = links.idle, []
            links.made -= len(idle)
            links.given_back.notify_all()
        for link in idle:
            link.close()
