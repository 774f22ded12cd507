"""Every key's name. One that ends in a colon is the start of many."""

from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, unquote

from fairkiq.core.outcome import Lane

FORMAT = 1


@dataclass(frozen=True)
class Keys:
    # Sidekiq's
    queues: str = "queues"
    inbox: str = "queue:"
    schedule: str = "schedule"
    retry: str = "retry"
    dead: str = "dead"
    processes: str = "processes"
    process: str = ""  # Sidekiq puts nothing before an identity
    stat: str = "stat:"

    # Waiting jobs
    ready: str = "fairkiq:ready"
    priorities: str = "fairkiq:priorities:"
    ranking: str = "fairkiq:ranking:"
    lane: str = "fairkiq:lane:"
    estimates: str = "fairkiq:estimates:"
    debts: str = "fairkiq:debts:"
    bell: str = "fairkiq:bell:"

    # Workers and producers
    leases: str = "fairkiq:leases"
    worker: str = "fairkiq:worker:"
    claims: str = "fairkiq:claims:"
    calm: str = "fairkiq:calm"
    sent: str = "fairkiq:sent:"
    format: str = "fairkiq:format"


@lru_cache(maxsize=4096)
def lane_id(lane: Lane) -> str:
    """`queue|priority|tenant`. Percent-encoding keeps any tenant id to one plain word."""
    return f"{lane.queue}|{lane.priority}|{quote(lane.tenant or '', safe='')}"


def parse_lane_id(text: str) -> Lane:
    queue, priority, tenant = text.split("|")
    return Lane(queue, int(priority), unquote(tenant) or None)
