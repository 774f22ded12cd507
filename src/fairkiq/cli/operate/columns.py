"""How each kind of row is shown."""

from fairkiq.admin.admin import BatchInfo
from fairkiq.admin.formats import duration, limit, percent, relative
from fairkiq.admin.job_info import JobInfo
from fairkiq.admin.rows import QueueInfo, TenantInfo, WorkerInfo
from fairkiq.cli.operate.common import Columns
from fairkiq.features.cron.admin import ScheduleStatus
from fairkiq.features.history.admin import JobHistory


def _notes(*notes: object) -> str:
    return "; ".join(str(note) for note in notes if note)


def _priorities(queue: QueueInfo) -> str:
    levels = list(queue.priorities.items())[:5] if any(queue.priorities) else ()
    return ", ".join(f"{size:,} at {priority}" for priority, size in levels)


QUEUES: Columns[QueueInfo] = {
    "Queue": lambda queue: queue.name,
    ">Waiting": lambda queue: queue.waiting,
    ">Oldest": lambda queue: duration(queue.latency or None),
    ">Running": lambda queue: queue.running,
    ">Held": lambda queue: queue.held,
    ">Workers": lambda queue: queue.workers,
    "Priorities": _priorities,
    "Notes": lambda queue: _notes(
        queue.paused and "PAUSED",
        queue.unserved and "NO WORKER",
        limit(queue.limit),
        limit(queue.tenant_limit) and f"each tenant {limit(queue.tenant_limit)}",
    ),
}
TENANTS: Columns[TenantInfo] = {
    "Tenant": lambda tenant: "(none)" if tenant.id is None else tenant.id,
    ">Worker time": lambda tenant: percent(tenant.share),
    ">Failures": lambda tenant: tenant.failures,
    ">Running": lambda tenant: tenant.running,
    ">Waiting": lambda tenant: tenant.waiting,
    ">Oldest": lambda tenant: duration(tenant.latency or None),
    ">Held": lambda tenant: tenant.held,
    "Notes": lambda tenant: _notes(
        tenant.paused and "PAUSED",
        tenant.paused_in and f"PAUSED in {', '.join(tenant.paused_in)}",
        tenant.settings(),
    ),
}
WORKERS: Columns[WorkerInfo] = {
    "Identity": lambda worker: worker.identity,
    "Kind": lambda worker: f"{worker.kind} {worker.version}",
    ">Busy": lambda worker: f"{worker.running}/{worker.slots}",
    ">Memory": lambda worker: f"{worker.rss_kb // 1024:,} MB",
    ">Started": lambda worker: relative(worker.started_at),
    "Queues": lambda worker: ", ".join(worker.queues[:5]) + ", ..." * (len(worker.queues) > 5),
    "Notes": lambda worker: _notes(worker.quiet and "QUIET", worker.tag),
}
JOBS: Columns[JobInfo] = {
    "Jid": lambda job: job.jid,
    "Job": lambda job: f"{job.job}({job.summary(40)})",
    "Tenant": lambda job: job.tenant,
    "Queue": lambda job: job.queue,
    ">When": lambda job: relative(job.at),
    "Error": lambda job: f"{job.error_class}: {job.error_message}"[:80] if job.error_class else "",
}
SCHEDULES: Columns[ScheduleStatus] = {
    "Name": lambda schedule: schedule.name,
    "App": lambda schedule: schedule.app or None,
    "Job": lambda schedule: schedule.job,
    "When": lambda schedule: f"{schedule.expression} {schedule.tz}",
    "Tenant": lambda schedule: schedule.tenant,
    ">Next": lambda schedule: relative(schedule.next_tick),
    "From": lambda schedule: "code" if schedule.declared else "run time",
}
BATCHES: Columns[BatchInfo] = {
    "Batch": lambda batch: batch.id,
    "Description": lambda batch: batch.status.description,
    ">Total": lambda batch: batch.status.total,
    ">Succeeded": lambda batch: batch.status.succeeded,
    ">Pending": lambda batch: batch.status.pending,
    ">Dead": lambda batch: batch.status.dead,
    ">Opened": lambda batch: relative(batch.created_at),
}
HISTORY: Columns[JobHistory] = {
    "Job": lambda row: row.job,
    ">Runs": lambda row: row.total.count,
    ">Failures": lambda row: row.total.failures,
    ">Worker time": lambda row: duration(row.total.busy),
    ">p50": lambda row: duration(row.total.p50),
    ">p95": lambda row: duration(row.total.p95),
    ">p99": lambda row: duration(row.total.p99),
}
