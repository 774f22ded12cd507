"""A UDP socket in the place of Datadog's agent."""

import socket
from collections import namedtuple
from contextlib import suppress

Line = namedtuple("Line", "name value kind rate tags")


class Agent:
    def __init__(self):
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.setblocking(False)
        self.port = self._socket.getsockname()[1]
        self.close = self._socket.close
        self.datagrams = []

    def lines(self, name, *tags):
        with suppress(BlockingIOError):
            while True:
                self.datagrams.append(self._socket.recv(1 << 16))
        lines = [parse(line) for data in self.datagrams for line in data.decode().splitlines()]
        return [line for line in lines if line.name == name and set(tags) <= line.tags]

    def total(self, name, *tags):
        return sum(line.value for line in self.lines(name, *tags))


def parse(line):
    head, kind, *fields = line.split("|")
    name, value = head.split(":")
    extras = {field[0]: field[1:] for field in fields}
    tags = set(filter(None, extras.get("#", "").split(",")))
    return Line(name, float(value), kind, float(extras.get("@", 1)), tags)
