"""The server's clock. Due times follow it, whatever this host's says."""

import time
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

INFO = b"INFO\r\n"
TRUSTED_FOR = 300.0


class Sizes(Struct):
    queues: dict[str, int] = {}


class ServerInfo(Struct):
    now: str = ""
    faktory: Sizes = msgspec.field(default_factory=Sizes)


class FaktoryClock:
    def __init__(self) -> None:
        self._ahead = 0.0
        self._set_at: float | None = None

    @property
    def stale(self) -> bool:
        return self._set_at is None or time.monotonic() > self._set_at + TRUSTED_FOR

    def set(self, info: ServerInfo) -> None:
        theirs = parse_time(info.now)
        self._ahead = 0.0 if theirs is None else theirs - time.time()
        self._set_at = time.monotonic()

    def after(self, delay: float) -> str:
        return format_time(time.time() + self._ahead + delay)


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def parse_time(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:  # the server keeps whatever a client wrote
        return None
