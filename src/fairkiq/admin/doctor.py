"""Looks for what loses or strands jobs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from fairkiq.admin.job_info import UNREADABLE
from fairkiq.admin.overview import Overview
from fairkiq.admin.selection import Selection
from fairkiq.admin.store import AdminStore
from fairkiq.job.errors import StoreError
from fairkiq.job.util.pages import MAX_COUNT
from fairkiq.store.protocol import DEAD_MAX_JOBS

SAMPLE = 200  # jobs of each queue, and of each other place
NEARLY_FULL = 0.9


class Finding(Struct, frozen=True):
    check: str
    verdict: Literal["ok", "warning", "problem"]
    message: str


def examine_store(admin_store: AdminStore, name: str) -> Iterator[Finding]:
    """The first finding says whether the store can be used at all."""
    try:
        info = admin_store.server()
        if admin_store.has_newer_format():
            yield Finding("store", "problem", f"{name} holds a newer format. Upgrade fairkiq.")
            return
        admin_store.try_a_write()
    except StoreError as error:
        yield Finding("store", "problem", str(error))
        return
    yield Finding("store", "ok", f"{name} answers, and takes writes.")
    if info:
        yield from _server(info)
    else:
        yield Finding(
            "settings", "warning", "INFO is denied, so check eviction and persistence yourself."
        )


def _server(info: dict[str, str]) -> Iterator[Finding]:
    if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
        yield Finding(
            "eviction", "problem", f"{policy} may evict jobs. Set maxmemory-policy to noeviction."
        )
    elif policy.startswith("volatile"):
        yield Finding(
            "eviction", "warning", f"{policy} may evict locks and results. Prefer noeviction."
        )
    else:
        yield Finding("eviction", "ok", "No key is evicted.")

    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        yield Finding(
            "persistence", "problem", "The last write to disk failed. See the server's log."
        )
    elif info.get("aof_enabled") == "1":
        yield Finding("persistence", "ok", "The append-only file is on.")
    else:
        yield Finding("persistence", "warning", "A restart loses jobs. Set appendonly to yes.")

    limit, used = int(info.get("maxmemory") or 0), int(info.get("used_memory") or 0)
    if limit and used > NEARLY_FULL * limit:
        yield Finding(
            "memory", "problem", f"{used / limit:.0%} is in use. When it is full, enqueues fail."
        )


def examine_jobs(
    now: Overview, jobs: Callable[..., Selection], with_code: Iterable[str]
) -> Iterator[Finding]:
    queues = now.queues(count=MAX_COUNT)
    if unserved := [f"{queue.name} ({queue.waiting:,})" for queue in queues if queue.unserved]:
        yield Finding("queues", "problem", f"No worker serves {', '.join(unserved)}.")
    else:
        yield Finding("queues", "ok", "Every queue that has jobs is served.")

    paused = [(f"the queue {queue.name}", queue.waiting) for queue in queues if queue.paused]
    paused += [(f"the tenant {one.id}", one.waiting) for one in now.paused_tenants()]
    if pauses := [f"{name} ({waiting:,})" for name, waiting in paused if waiting]:
        yield Finding("pauses", "warning", f"Jobs wait in a pause of {', '.join(pauses[:20])}.")
    if (dead := now.totals().dead) > NEARLY_FULL * DEAD_MAX_JOBS:
        limit = f"Past dead_max_jobs, by default {DEAD_MAX_JOBS:,}, the oldest are deleted"
        whose = "of the tenant that has the most"
        yield Finding("dead", "warning", f"{dead:,} jobs are dead. {limit}, {whose}.")

    workers = now.workers(count=MAX_COUNT)
    rubys = {queue for worker in workers if worker.kind == "sidekiq" for queue in worker.queues}
    known = {*with_code, UNREADABLE}
    samples = [jobs(place) for place in ("scheduled", "retrying", "held")]
    samples += [jobs("waiting", queue=queue.name) for queue in queues if queue.waiting]
    unknown = {
        job.job
        for sample in samples
        for job in sample.page(count=SAMPLE, within=0.2)
        if job.job not in known and job.queue not in rubys
    }
    if unknown:
        names = ", ".join(sorted(unknown)[:20])
        yield Finding("jobs", "warning", f"No code is known for {names}. Is it renamed or removed?")
    else:
        yield Finding("jobs", "ok", "Every job that was sampled has a known name.")
