"""What Faktory cannot do. Each is refused by name, and none is ignored."""

import re
from collections.abc import Iterable
from typing import NoReturn

from fairkiq.job.definition import JobSpec
from fairkiq.job.errors import ConfigError, Unsupported
from fairkiq.job.options import Options
from fairkiq.store.protocol import DEAD_MAX_JOBS, DEAD_TIMEOUT, ConsumerConfig

_NO_LIMITS = "it cannot hold a job back, and keeps no count for the fleet"
_NO_KEYS = "it stores nothing but jobs"
_OWN_DEAD_SET = "it keeps every dead job for 180 days"

LACKS = {
    "priority": "its queues are first in, first out. Use a queue of its own, with --strict",
    "limit": _NO_LIMITS,
    "tenant_limit": _NO_LIMITS,
    "unique": _NO_KEYS,
    "debounce": _NO_KEYS,
    "track": _NO_KEYS,
    "batch": _NO_KEYS,
    "cron": _NO_KEYS,
    "checkpoint": _NO_KEYS,
    "timeout on a def job": "it cannot take a job back once the process has been ended",
    "spare_slots": "it knows nothing of tenants",
    "tenant_plan": "it knows nothing of tenants",
    "dead_max_jobs": _OWN_DEAD_SET,
    "dead_timeout": _OWN_DEAD_SET,
    "invalidate": "it cannot tell other processes. This one has forgotten; they follow at the ttl",
    "namespace": "all apps share its queues. Give the app a name, which goes before them",
    "policy_stats": "it keeps no count for the fleet. Use policy.stats(), or the metrics",
    "tenant controls": "it knows nothing of tenants. A tenant policy can put their jobs off",
    "listings": "no command lists its jobs or workers. Use its own web UI",
    "Sidekiq": "it has queues of its own",
    "queue status": "it does not say which queues are paused",
}
_JOB_OPTIONS = [name for name in Options.__struct_fields__ if name in LACKS]
_QUEUE = re.compile(r"[A-Za-z0-9._-]+")
# Before 1.10 these are also the server's own keys.
_RESERVED = {"dead", "failures", "paused", "processed", "queues", "retries", "scheduled", "working"}


def refuse(feature: str, asker: str = "") -> NoReturn:
    who = f", which {asker} asks for" if asker else ""
    raise Unsupported(f"Faktory has no `{feature}`{who}: {LACKS[feature]}. Redis has it.", feature)


def require(feature: str) -> None:
    if feature in LACKS:
        refuse(feature)


def check_job(name: str, options: Options, queue: str, priority: int = 0) -> None:
    if priority:
        refuse("priority", f"the job {name}")
    for option in _JOB_OPTIONS:
        if getattr(options, option):
            refuse(option, f"the job {name}")
    check_queue(queue)
    if options.retry_queue:
        check_queue(options.retry_queue)


def check_jobs(jobs: Iterable[JobSpec]) -> None:
    for job in jobs:
        check_job(job.name, job.options, job.queue)
        if job.options.timeout and not job.is_async:
            refuse("timeout on a def job", f"the job {job.name}")


def check_worker(config: ConsumerConfig, jobs: Iterable[JobSpec]) -> None:
    check_jobs(jobs)
    for queue in config.queues:
        check_queue(queue)
    if config.spare_slots:
        refuse("spare_slots", "this worker")
    if config.dead_max_jobs != DEAD_MAX_JOBS:
        refuse("dead_max_jobs", "this worker")
    if config.dead_timeout != DEAD_TIMEOUT:
        refuse("dead_timeout", "this worker")


def check_queue(queue: str) -> None:
    """The server accepts a delayed job with a bad name, and loses it when it comes due."""
    if not _QUEUE.fullmatch(queue):
        raise ConfigError(
            f"Faktory has no place for the queue {queue!r}: its names have only ASCII letters, "
            "digits and . _ -. Name another with queue=."
        )
    if queue in _RESERVED:
        raise ConfigError(f"Faktory keeps the name {queue!r} for itself. Name another with queue=.")
