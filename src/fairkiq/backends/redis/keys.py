"""Every key's name. One that ends in a colon is the start of many."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from fairkiq.backends.protocol import Group
from fairkiq.core.outcome import Lane

FORMAT = 1

_is_plain = re.compile(r"[A-Za-z0-9_.~-]*").fullmatch
unescape = unquote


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
    lanes: str = "fairkiq:lanes"
    estimates: str = "fairkiq:estimates:"
    debts: str = "fairkiq:debts:"
    bell: str = "fairkiq:bell:"

    # Pauses, weights and limits
    rules: str = "fairkiq:rules"
    running: str = "fairkiq:running"
    capped: str = "fairkiq:capped:"
    starts: str = "fairkiq:starts:"
    turn: str = "fairkiq:turn:"
    timers: str = "fairkiq:timers"

    # The tenant policy
    held: str = "fairkiq:held:"
    holds: str = "fairkiq:holds"
    reviews: str = "fairkiq:reviews:"
    invalidations: str = "fairkiq:invalidations"
    policy: str = "fairkiq:policy"

    # Workers and producers
    leases: str = "fairkiq:leases"
    worker: str = "fairkiq:worker:"
    claims: str = "fairkiq:claims:"
    calm: str = "fairkiq:calm"
    sent: str = "fairkiq:sent:"
    survey: str = "fairkiq:survey"
    format: str = "fairkiq:format"


def escape(text: str) -> str:
    """Percent-encoding keeps any text to one plain word, with no `|` and no `*`."""
    return text if _is_plain(text) else quote(text, safe="")


def lane_id(lane: Lane) -> str:
    """The tenant comes first, so that its lanes sort together."""
    return f"{escape(lane.tenant) if lane.tenant else ''}|{lane.queue}|{lane.priority}"


def parse_lane_id(text: str) -> Lane:
    tenant, queue, priority = text.split("|")
    return Lane(queue, int(priority), unescape(tenant) or None)


def group_id(tenant: str, job: str, queue: str) -> str:
    return f"{escape(tenant)}|{queue}|{escape(job)}"


def parse_group_id(text: str) -> Group:
    tenant, queue, job = text.split("|")
    return unescape(tenant), unescape(job), queue
