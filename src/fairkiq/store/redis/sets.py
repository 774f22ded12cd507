"""Jobs as the scripts read them from the schedule, the retry set and the dead set."""

import re

from msgspec import Struct

from fairkiq.job.outcome import Lane
from fairkiq.store.redis.keys import parse_lane_id

_starts_with_id = re.compile(rb"([\w%.~-]* [0-9a-f]+ ([\w%.~-]+\|[^|\n]+\|-?[0-9]+))\n").match


class SetEntry(Struct, frozen=True):
    """See lua/lib/sets.lua."""

    member: bytes
    payload: bytes
    lane_id: str | None = None
    """For a job in its tenant's own set."""

    @classmethod
    def parse(cls, entry: bytes) -> SetEntry:
        if match := _starts_with_id(entry):
            return cls(match[1], entry[match.end() :], match[2].decode())
        return cls(entry, entry)

    @property
    def lane(self) -> Lane | None:
        return parse_lane_id(self.lane_id) if self.lane_id else None
