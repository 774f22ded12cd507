"""How much waits in each queue. It visits every lane, so the fleet shares the result."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from fairkiq.backends.redis.scripts import Command, Scripts
from fairkiq.core.errors import StoreFull
from fairkiq.core.stats import QueueLoad

# A survey of several pages stands for this many times as long as it took, which bounds its share
# of Redis however many workers ask.
REST = 50
MAX_AGE = 60.0
PARTS = ("lanes", "holds", "inboxes")


def survey(run: Callable[[Command], Any], scripts: Scripts) -> dict[str, QueueLoad]:
    if recent := run(Command("GET", scripts.keys.survey)):
        return msgspec.json.decode(recent, type=dict[str, QueueLoad])

    loads: dict[str, QueueLoad] = defaultdict(QueueLoad)
    started, pages = time.monotonic(), 0
    for part in PARTS:
        after: bytes | None = b""
        while after is not None:
            after, rows = run(scripts.survey.request(part=part, after=after.decode()))
            pages += 1
            for queue, backlog, latency_ms, paused, held in rows:
                load = loads[queue.decode(errors="replace")]
                load.backlog += backlog
                load.latency = max(load.latency, latency_ms / 1000)
                load.paused += paused
                load.held += held

    if pages > len(PARTS):
        lasts_ms = round(1000 * min(MAX_AGE, REST * (time.monotonic() - started)))
        with suppress(StoreFull):
            run(Command("SET", scripts.keys.survey, msgspec.json.encode(loads), "PX", lasts_ms))
    return loads
