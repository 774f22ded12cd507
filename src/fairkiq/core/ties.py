"""What ties a job to something outside it: a lock, a batch, a record. The store does the rest."""

import math
from typing import Literal, Self

from msgspec import Struct

from fairkiq.core.text import escape, unescape

TIED = b'{"fairkiq":{"ties":"'
"""How a tied job's payload starts, so that a script can read its ties without decoding it."""

Until = Literal["", "start", "done", "last"]


class Ties(Struct, frozen=True):
    jid: str
    lock: str = ""
    until: Until = ""
    """The lock lasts until the job starts or is done; or, to debounce, the last job takes it."""
    lock_for: float = 0.0
    """Its ttl; or, to debounce, how long a burst may put its job off."""
    batch: str = ""
    track: float = 0.0

    def __str__(self) -> str:
        lock_ms, track_ms = math.ceil(self.lock_for * 1000), math.ceil(self.track * 1000)
        return f"{escape(self.jid)} {self.lock} {self.until} {lock_ms} {self.batch} {track_ms}"

    @classmethod
    def parse(cls, text: str) -> Self:
        jid, lock, until, lock_ms, batch, track_ms = text.split(" ")
        lock_for, track = int(lock_ms) / 1000, int(track_ms) / 1000
        return cls(unescape(jid), lock, until, lock_for, batch, track)  # type: ignore[arg-type]


def is_tracked(ties: str | None) -> bool:
    return bool(ties and not ties.endswith(" 0"))
