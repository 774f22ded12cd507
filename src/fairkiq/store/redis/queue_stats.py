"""How much waits for each queue and tenant. It visits every lane, so the result is shared."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from fairkiq.job.errors import StoreFull
from fairkiq.job.util.text import unescape
from fairkiq.store.protocol import QueueLoad, TenantLoad
from fairkiq.store.redis.scripts import RedisCommand, Scripts

# A count of several pages stands for this many times as long as it took, which bounds its share
# of Redis however many workers ask.
REST = 50
MAX_AGE = 60.0
PARTS = ("lanes", "holds", "sidekiq_lists")


class QueueStats(Struct):
    queues: dict[str, QueueLoad]
    tenants: dict[str, TenantLoad]
    """Jobs with no tenant are under ""."""


def queue_stats(run: Callable[[RedisCommand], Any], scripts: Scripts) -> QueueStats:
    if recent := run(RedisCommand("GET", scripts.keys.queue_stats)):
        return msgspec.json.decode(recent, type=QueueStats)

    result = QueueStats(defaultdict(QueueLoad), defaultdict(TenantLoad))
    started, pages = time.monotonic(), 0
    for part in PARTS:
        after: bytes | None = b""
        while after is not None:
            after, rows = run(scripts.queue_stats.request(part=part, after=after.decode()))
            pages += 1
            for row in rows.decode(errors="replace").split("\n") if rows else ():
                _count(result, row, part)

    if pages > len(PARTS):
        lasts_ms = round(1000 * min(MAX_AGE, REST * (time.monotonic() - started)))
        with suppress(StoreFull):
            run(
                RedisCommand(
                    "SET", scripts.keys.queue_stats, msgspec.json.encode(result), "PX", lasts_ms
                )
            )
    return QueueStats(dict(result.queues), dict(result.tenants))


def _count(result: QueueStats, row: str, part: str) -> None:
    name, size_text, waited_ms = row.rsplit(" ", 2)
    tenant_id, queue_name, priority = name.split("|")
    queue, tenant = result.queues[queue_name], result.tenants[unescape(tenant_id)]
    size, waited = int(size_text), int(waited_ms) / 1000
    if part == "holds":
        queue.held += size
        tenant.held += size
        return
    if part == "sidekiq_lists":  # whose tenants nobody has looked at
        queue.unstaged += size
    tenant.waiting += size
    queue.priorities[int(priority)] = queue.priorities.get(int(priority), 0) + size
    if waited < 0:
        queue.paused += size
    else:
        queue.backlog += size
        queue.latency = max(queue.latency, waited)
        tenant.latency = max(tenant.latency, waited)
