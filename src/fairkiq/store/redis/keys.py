"""Every key's name. One that ends in a colon is the start of many."""

from dataclasses import dataclass, fields

from fairkiq.job.outcome import Lane
from fairkiq.job.util.text import escape, unescape
from fairkiq.store.protocol import Group

FORMAT = 2


@dataclass(frozen=True)
class Keys:
    # Sidekiq's
    queues: str = "queues"
    sidekiq_list: str = "queue:"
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
    bulky: str = "fairkiq:bulky"
    estimates: str = "fairkiq:estimates:"
    idle_vtimes: str = "fairkiq:debts:"
    notify: str = "fairkiq:bell:"
    woken: str = "fairkiq:woken"
    recent: str = "fairkiq:recent"
    body: str = "fairkiq:body:"

    # Tenants' scheduled, retrying and dead jobs
    set: str = "fairkiq:set:"
    payloads: str = "fairkiq:payloads:"
    due: str = "fairkiq:due"
    dead_ranks: str = "fairkiq:dead_ranks"

    # Pauses, weights and limits
    rules: str = "fairkiq:rules"
    plans: str = "fairkiq:plans"
    backlog: str = "fairkiq:backlog:"
    delayed: str = "fairkiq:delayed:"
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

    # Locks, records and batches
    lock: str = "fairkiq:lock:"
    job: str = "fairkiq:job:"
    ended: str = "fairkiq:mail:"
    batch: str = "fairkiq:batch:"
    batches: str = "fairkiq:batches"
    owned: str = "fairkiq:owned:"

    # Cron. Each but the first ends with an app's name.
    apps: str = "fairkiq:apps"
    cron: str = "fairkiq:cron:"
    ticks: str = "fairkiq:ticks:"
    declared: str = "fairkiq:declared:"
    owners: str = "fairkiq:owners:"
    firing: str = "fairkiq:firing:"
    fired: str = "fairkiq:fired:"

    # History
    minute: str = "fairkiq:minute:"
    pulse: str = "fairkiq:pulse:"
    usage: str = "fairkiq:usage:"
    failing: str = "fairkiq:failing:"
    parameters: str = "fairkiq:parameters"
    tenant_keys: str = "fairkiq:tenant_keys"

    # Workers and producers
    leases: str = "fairkiq:leases"
    worker: str = "fairkiq:worker:"
    claims: str = "fairkiq:claims:"
    index: str = "fairkiq:index:"
    counted: str = "fairkiq:counted:"
    steady: str = "fairkiq:steady"
    done: str = "fairkiq:done:"
    sent: str = "fairkiq:sent:"
    queue_stats: str = "fairkiq:survey"
    format: str = "fairkiq:format"
    migration: str = "fairkiq:migration"
    migrator: str = "fairkiq:migrator"

    slot: str = "fairkiq:slot"
    """What every script declares, for a cluster or a proxy to route by. It never exists, so Redis
    refuses a script whole for as long as the slot is on the move between two nodes."""

    @classmethod
    def under(cls, namespace: str | None, one_slot: bool) -> Keys:
        """A hash tag comes first, where no tenant's or queue's name can change it."""
        if one_slot:
            namespace = f"{{{(namespace or 'fairkiq').strip('{}')}}}"
        prefix = f"{namespace}:" if namespace else ""
        return cls(**{field.name: f"{prefix}{field.default}" for field in fields(cls)})

    @property
    def are_in_one_slot(self) -> bool:
        return self.slot.startswith("{")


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


def tenant_scope(tenant: str, queue: str | None = None) -> str:
    return f"{escape(tenant)}|" if queue is None else f"{escape(tenant)}|{queue}|"


def queue_scope(queue: str) -> str:
    return f"*|{queue}|"


def scope(tenant: str | None, queue: str | None) -> str:
    return queue_scope(queue or "") if tenant is None else tenant_scope(tenant, queue)
