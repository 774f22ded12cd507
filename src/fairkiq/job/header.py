"""A job's header: the little that scripts must know of its lock, batch, record and body.

Version 1 is six fields. Version 2 goes on with "v2" and any number of `name=value`.
"""

import math
from typing import Literal, Self

from msgspec import Struct

from fairkiq.job.util.text import escape, unescape

HEADER_START = b'{"fairkiq":{"ties":"'
"""How the payload starts, so that a script can read the header without decoding any JSON."""

Until = Literal["", "start", "done", "last"]


class Header(Struct, frozen=True):
    jid: str
    lock: str = ""
    until: Until = ""
    """The lock lasts until the job starts or is done; or, to debounce, the last job takes it."""
    lock_for: float = 0.0
    """Its ttl; or, to debounce, how long a burst may put its job off."""
    batch: str = ""
    track: float = 0.0
    body: str = ""
    """Under which id the store keeps its arguments, if they are large."""

    def __str__(self) -> str:
        lock_ms, track_ms = math.ceil(self.lock_for * 1000), math.ceil(self.track * 1000)
        text = f"{escape(self.jid)} {self.lock} {self.until} {lock_ms} {self.batch} {track_ms}"
        return f"{text} v2 body={self.body}" if self.body else text

    @classmethod
    def parse(cls, text: str) -> Self:
        jid, lock, until, lock_ms, batch, track_ms, *more = text.split(" ")
        lock_for, track = int(lock_ms) / 1000, int(track_ms) / 1000
        body = dict(field.partition("=")[::2] for field in more).get("body", "")
        return cls(unescape(jid), lock, until, lock_for, batch, track, body)  # type: ignore[arg-type]


def is_tracked(header: str | None) -> bool:
    return bool(header and not header.partition(" v2 ")[0].endswith(" 0"))
