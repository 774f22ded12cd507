"""Blocking connections, shared by a process's threads or greenlets."""

import threading
from collections.abc import Callable
from typing import Protocol

from fairkiq.job.util.forks import PerProcess

MAX_CONNECTIONS = 64


class _Closable(Protocol):
    def close(self) -> None: ...


class _Connections[C]:
    def __init__(self) -> None:
        self.idle: list[C] = []
        self.made = 0
        self.waiting = 0
        self.given_back = threading.Condition()


class ConnectionPool[C: _Closable]:
    """Taking an idle connection and giving one back need no lock, since every enqueue does both."""

    def __init__(self, new_connection: Callable[[], C], size: int = MAX_CONNECTIONS) -> None:
        self._new_connection = new_connection
        self._size = size
        # For each process, or a child would read its parent's replies.
        self._connections = PerProcess(_Connections[C]).get

    def take(self) -> C:
        """Waits if every connection is in use."""
        connections = self._connections()
        while True:
            try:
                return connections.idle.pop()
            except IndexError:
                with connections.given_back:
                    if connections.made < self._size:
                        connections.made += 1
                        return self._new_connection()
                    connections.waiting += 1
                    try:
                        connections.given_back.wait_for(
                            lambda: connections.idle or connections.made < self._size
                        )
                    finally:
                        connections.waiting -= 1

    def give_back(self, connection: C) -> None:
        connections = self._connections()
        connections.idle.append(connection)
        if connections.waiting:
            with connections.given_back:
                connections.given_back.notify()

    def close(self) -> None:
        connections = self._connections()
        with connections.given_back:
            idle, connections.idle = connections.idle, []
            connections.made -= len(idle)
            connections.given_back.notify_all()
        for connection in idle:
            connection.close()
