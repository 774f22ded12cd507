"""The one data API. The command line and the dashboard only present it."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import BinaryIO

from msgspec import Struct

from fairkiq.admin import transfer
from fairkiq.admin.doctor import Finding, examine_jobs, examine_store
from fairkiq.admin.job_info import PLACES, JobInfo, JobReader, Place, StoreSerializer
from fairkiq.admin.overview import Overview, TenantOrder
from fairkiq.admin.rows import QueueInfo, TenantInfo, Totals, WorkerInfo
from fairkiq.admin.selection import Filters, Selection
from fairkiq.admin.store import AdminStore
from fairkiq.client.builder import JobBuilder
from fairkiq.client.ref import JobRef
from fairkiq.features.batches.status import BatchStatus
from fairkiq.features.batches.store import BatchStore
from fairkiq.features.cron.admin import CronAdmin, ScheduleStatus
from fairkiq.features.history.admin import HistoryAdmin
from fairkiq.features.history.store import HistoryStore
from fairkiq.features.limits.admin import QueueAdmin, TenantAdmin
from fairkiq.features.plans.store import PlanStore
from fairkiq.features.policy.counters import PolicyStats
from fairkiq.features.policy.store import PolicyStore
from fairkiq.features.results.tracker import Tracker
from fairkiq.job.catalog import Catalog
from fairkiq.job.errors import ConfigError, Unsupported
from fairkiq.job.payload import Serializer
from fairkiq.job.routing import Router
from fairkiq.job.tenants import TENANT_KEY, TenantId, some_tenant
from fairkiq.job.util import checks
from fairkiq.job.util.masking import labels_for
from fairkiq.job.util.pages import COUNT, Page, page_at, span
from fairkiq.store.lazy import LazyStore


class BatchInfo(Struct, frozen=True):
    id: str
    status: BatchStatus

    @property
    def created_at(self) -> datetime:
        return datetime.fromtimestamp(self.status.created_at, UTC)


class Admin:
    """Changes are kept in the store, and hold for the whole fleet from its next claim."""

    def __init__(
        self, catalog: Catalog, store: LazyStore, builder: JobBuilder, tracker: Tracker
    ) -> None:
        self._catalog = catalog
        self._store = store
        self._tracker = tracker
        self.cron = CronAdmin(store, builder, catalog.name)
        self.history = HistoryAdmin(store)

    def overview(self) -> Overview:
        """Shares one read of the store among totals, queues, tenants and workers."""
        history = self._store.feature(HistoryStore)
        return Overview(self._admin_store, history, self._catalog, self._router())

    def totals(self) -> Totals:
        return self.overview().totals()

    def queues(self, cursor: str | None = None, count: int = COUNT) -> Page[QueueInfo]:
        return self.overview().queues(cursor, count)

    def tenants(
        self,
        cursor: str | None = None,
        count: int = COUNT,
        *,
        order: TenantOrder = "waiting",
        search: str = "",
    ) -> Page[TenantInfo]:
        return self.overview().tenants(cursor, count, order=order, search=search)

    def workers(self, cursor: str | None = None, count: int = COUNT) -> Page[WorkerInfo]:
        return self.overview().workers(cursor, count)

    def tenant(self, tenant: TenantId) -> TenantAdmin:
        return TenantAdmin(self._store, self._catalog, self._router, some_tenant(tenant))

    def forget_plans(self) -> int:
        """Delete the stored plans, as when `@app.tenant_plan` has gone. Returns how many."""
        return self._store.feature(PlanStore).forget_plans()

    def queue(self, name: str) -> QueueAdmin:
        return QueueAdmin(self._store, self._catalog.checked_queue(name))

    def quiet_worker(self, identity: str) -> None:
        """As TSTP, at its next heartbeat. All processes of its supervisor follow."""
        self._signal(identity, "TSTP")

    def stop_worker(self, identity: str) -> None:
        """As TERM, in the same way."""
        self._signal(identity, "TERM")

    def jobs(
        self,
        place: Place,
        *,
        tenant: TenantId | None = None,
        job: str | None = None,
        queue: str | None = None,
        error: str | None = None,
        error_class: str | None = None,
        jid: str | None = None,
    ) -> Selection:
        """`error` is a part of the error's class or message. The others are exact."""
        checks.one_of(*PLACES)("The place", place)
        given = {"job": job, "queue": queue, "error": error, "error_class": error_class, "jid": jid}
        # An empty filter is refused, since a slip in a script must not select everything.
        texts = {name: checks.text(name, text) for name, text in given.items() if text is not None}
        filters = Filters(None if tenant is None else some_tenant(tenant), **texts)
        return Selection(
            self._admin_store, JobReader(self._serializer(), self._catalog), place, filters
        )

    def once(self, id: str, action: Callable[[], str], timeout: float) -> tuple[str, bool]:
        """Do `action`, unless one with this id was begun in the last day.

        Returns what it said, and whether that was now. That is "" if it is still under way after
        `timeout` seconds, or its process has died.
        """
        actions, deadline = self._admin_store.actions, time.monotonic() + timeout
        if (outcome := actions.begin(id)) is None:
            try:
                outcome = action()
            except BaseException:
                actions.forget(id)
                raise
            actions.end(id, outcome)
            return outcome, True
        while outcome == "" and time.monotonic() < deadline:
            time.sleep(0.05)
            outcome = actions.outcome(id)
        return (outcome, False) if outcome is not None else self.once(id, action, timeout)

    def outcome_of(self, id: str) -> str | None:
        """What `once` has kept under this id."""
        return self._admin_store.actions.outcome(id)

    def ref(self, jid: str) -> JobRef:
        """For the progress of a tracked job, and to cancel it."""
        return JobRef(checks.text("jid", jid), tracker=self._tracker)

    def job_names(self) -> dict[str, Sequence[str]]:
        """The jobs that this code or any worker has had, with their positional parameters."""
        stored = self._store.feature(HistoryStore).parameters()
        own = {name: [job.signature.labels] for name, job in self._catalog.jobs.items()}
        return {
            name: labels_for(likely, stored.get(name, []))
            for name, likely in {**stored, **own}.items()
        }

    def export_jobs(self, jobs: Iterable[JobInfo]) -> Iterator[bytes]:
        """A line of JSON for each. Nothing is masked, and what is no job is left out."""
        key_of = self._serializer().tenant_key_of
        return filter(None, (transfer.line_of(job, key_of(job.job)) for job in jobs))

    def check_import(self, file: BinaryIO) -> int:
        """How many jobs the file holds. It raises for the first bad line, by number."""
        file.seek(0)
        return sum(1 for _ in transfer.read_jobs(file, self._serializer(), self._catalog))

    def import_jobs(self, file: BinaryIO, progress: Callable[[int], object] | None = None) -> int:
        """Enqueue a file's jobs, if every line is sound. Returns how many."""
        self.check_import(file)
        file.seek(0)
        count, jobs = 0, transfer.read_jobs(file, self._serializer(), self._catalog)
        for push in transfer.in_pushes(jobs):
            self._store.get().producer.push(push)
            count += len(push)
            if progress:
                progress(count)
        return count

    def schedules(self, cursor: str | None = None, count: int = COUNT) -> Page[ScheduleStatus]:
        """Those of every app in the store."""
        where, found, before = span(cursor, count), list[ScheduleStatus](), 0
        for app in self._admin_store.apps():
            skip = max(0, where.start - before)
            found += self.cron.of(app).list(skip=skip, count=count - len(found))
            before += self._admin_store.schedule_count(app)
        return page_at(where, found, before)

    def batches(self, cursor: str | None = None, count: int = COUNT) -> Page[BatchInfo]:
        """Those that are not over, the latest first."""
        where, status = span(cursor, count), self._store.feature(BatchStore).status
        ids, total = self._admin_store.batches(where.start, count)
        return page_at(where, [BatchInfo(id, found) for id in ids if (found := status(id))], total)

    def policy_stats(self) -> PolicyStats:
        """The tenant policy's counters, summed over every process that has published them."""
        counts = self._store.feature(PolicyStore).counts()
        return PolicyStats(*(counts.get(name, 0) for name in PolicyStats.__struct_fields__))

    def doctor(self) -> list[Finding]:
        findings = list(examine_store(self._admin_store, self._store.get().name))
        if findings[0].verdict == "ok":
            # With neither code nor workers, all that is known is what workers once had.
            known = {*self._catalog.jobs, *self._admin_store.fleet.jobs()} or self.job_names()
            findings += examine_jobs(self.overview(), self.jobs, known)
        return findings

    def tenant_key(self, job: str) -> str:
        """That of the app which has this job."""
        return self._serializer().tenant_key_of(job)

    def _serializer(self) -> Serializer:
        own, jobs, keys = self._catalog.serializer, self._catalog.jobs, {}
        with suppress(Unsupported):
            keys = self._store.feature(HistoryStore).tenant_keys()
        is_only_a_url = own.tenant_key == TENANT_KEY and not jobs
        usual = keys.get("", TENANT_KEY) if is_only_a_url else own.tenant_key
        return StoreSerializer(usual, keys | dict.fromkeys(jobs, own.tenant_key), own.max_size)

    def _router(self) -> Router:
        return Router(self._catalog.jobs, self._serializer())

    @property
    def _admin_store(self) -> AdminStore:
        return self._store.feature(AdminStore)

    def _signal(self, identity: str, name: str) -> None:
        if not self._admin_store.fleet.signal(checks.text("identity", identity), name):
            raise ConfigError(f"There is no worker {identity!r}.")
