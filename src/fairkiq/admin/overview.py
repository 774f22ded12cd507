"""The store at one moment: its totals, queues, tenants and workers."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from heapq import nlargest, nsmallest
from typing import Any, Literal

from fairkiq.admin.rows import QueueInfo, QueueRule, TenantInfo, Totals, WorkerInfo
from fairkiq.admin.store import AdminStore
from fairkiq.features.history.figures import MINUTE, USAGE_WINDOW
from fairkiq.features.history.store import HistoryStore
from fairkiq.features.plans.plan import Plan
from fairkiq.job.catalog import Catalog
from fairkiq.job.payload import epoch_seconds
from fairkiq.job.routing import Router
from fairkiq.job.util import checks
from fairkiq.job.util.pages import COUNT, Page, page_at, span
from fairkiq.sidekiq.processes import SidekiqProcess
from fairkiq.store.protocol import QueueLoad, TenantLoad
from fairkiq.store.redis.queue_stats import QueueStats

TenantOrder = Literal["waiting", "running", "held", "share", "failures", "latency", "name"]
TENANT_ORDERS = ("waiting", "running", "held", "share", "failures", "latency", "name")

LOOK_FOR_PAUSES = 200  # among the fullest of the tenants that have a setting


class Overview:
    """Each part of the store is read once, so make another for fresh figures."""

    def __init__(
        self, admin_store: AdminStore, history: HistoryStore, catalog: Catalog, router: Router
    ) -> None:
        self._admin_store = admin_store
        self._history = history
        self._catalog = catalog
        self._router = router

    def totals(self) -> Totals:
        queues, infos = (
            self._queue_stats.queues.values(),
            [p.info for p in self._processes if p.info],
        )
        return Totals(
            **self._admin_store.counts(),
            waiting=sum(queue.backlog + queue.paused for queue in queues),
            held=sum(queue.held for queue in queues),
            running=sum(len(process.work) for process in self._processes),
            workers=len(infos),
            slots=sum(info.concurrency for info in infos),
            latency=max((queue.latency for queue in queues), default=0.0),
        )

    def queues(self, cursor: str | None = None, count: int = COUNT) -> Page[QueueInfo]:
        """The fullest first."""
        loads, infos = (
            self._queue_stats.queues,
            [p.info for p in self._processes if p.info and not p.quiet],
        )
        anyones = Counter(queue for info in infos for queue in info.queues)
        ours = {queue for info in infos if "fairkiq" in info.labels for queue in info.queues}
        running = Counter(work.lane.queue for process in self._processes for work in process.work)
        ruled = filter(None, self._scopes.get(None, ()))
        known = (self._catalog.queues, self._admin_store.sidekiq_lists(), ruled, anyones)
        every = {name: loads.get(name) or QueueLoad() for name in {*loads, *running}.union(*known)}
        where = span(cursor, count)
        names = sorted(every, key=lambda name: (-every[name].backlog - every[name].paused, name))[
            where
        ]

        def info(name: str, rule: dict[str, Any]) -> QueueInfo:
            load = every[name]
            waiting = load.backlog + load.paused
            # Ruby cannot see lanes, so only our own workers count for them.
            unserved = bool(waiting and not anyones[name]) or (
                waiting > load.unstaged and name not in ours
            )
            return QueueInfo(
                name,
                waiting,
                dict(sorted(load.priorities.items(), reverse=True)),
                load.latency,
                running[name],
                load.held,
                rule.get("paused", False),
                anyones[name],
                unserved,
                rule.get("limit", rule.get("declared_limit")),
                rule.get("tenant_limit", rule.get("declared_tenant_limit")),
            )

        rules = self._admin_store.rules_of((None, name) for name in names)
        return page_at(where, list(map(info, names, rules)), len(every))

    def has_queue(self, name: str) -> bool:
        served = [process.info.queues for process in self._processes if process.info]
        return name in self._admin_store.sidekiq_lists().union(
            self._queue_stats.queues, self._catalog.queues, *served
        )

    def tenants(
        self,
        cursor: str | None = None,
        count: int = COUNT,
        *,
        order: TenantOrder = "waiting",
        search: str = "",
    ) -> Page[TenantInfo]:
        """Those with jobs, recent work or a setting. `search` is a part of the id."""
        checks.one_of(*TENANT_ORDERS)("order", order)
        loads, running, shares = self._queue_stats.tenants, self._running, self._shares
        ids = {*loads, *running, *shares, *self._failures, *filter(None, self._scopes)}
        if search := search.strip().casefold():
            ids = {id for id in ids if search in id.casefold()}
        at_hand: dict[str, Mapping[str, float]] = {
            "running": running,
            "share": shares,
            "failures": self._failures,
            "name": {},
        }
        if (figures := at_hand.get(order)) is None:
            figures = {id: getattr(load, order) for id, load in loads.items()}
        where = span(cursor, count)
        chosen = nsmallest(where.stop, ids, lambda id: (-figures.get(id, 0), id))[where]
        return page_at(where, self.tenants_named(chosen), len(ids))

    def notable_tenants(self, count: int) -> list[TenantInfo]:
        """The busiest, and then a few that fail the most, or are paused with jobs waiting."""
        shares, few = self._shares, max(1, count // 3)
        others = [id for id, _ in self._failures.most_common(few)]
        others += [tenant.id or "" for tenant in self.paused_tenants()[:few]]
        busiest = nlargest(count, sorted({*shares, *self._running}), lambda id: shares.get(id, 0))
        chosen = list(dict.fromkeys(others + busiest))[:count]
        return self.tenants_named(sorted(chosen, key=lambda id: -shares.get(id, 0)))

    def paused_tenants(self) -> list[TenantInfo]:
        """Those that have jobs waiting, the fullest first."""
        loads = self._queue_stats.tenants
        waiting = {id: loads[id].waiting for id in self._scopes if id in loads and id}
        fullest = self.tenants_named(nlargest(LOOK_FOR_PAUSES, waiting, waiting.__getitem__))
        return [one for one in fullest if one.waiting and (one.paused or one.paused_in)]

    def tenants_named(self, ids: list[str]) -> list[TenantInfo]:
        scopes = [(id, queue) for id in ids for queue in self._scopes.get(id, ()) if queue]
        narrowed = defaultdict(list)
        for (id, queue), rule in zip(scopes, self._admin_store.rules_of(scopes), strict=True):
            narrowed[id].append(QueueRule(queue, **rule))

        def info(id: str, rule: dict[str, Any], plan: Plan | None) -> TenantInfo:
            load = self._queue_stats.tenants.get(id) or TenantLoad()
            now = (self._running[id], self._shares.get(id, 0.0), self._failures[id], narrowed[id])
            return TenantInfo(
                id or None, load.waiting, load.held, load.latency, *now, **rule, plan=plan
            )

        rules = self._admin_store.rules_of((id, None) for id in ids)
        return list(map(info, ids, rules, self._admin_store.plans_of(*ids)))

    def workers(self, cursor: str | None = None, count: int = COUNT) -> Page[WorkerInfo]:
        workers = [
            WorkerInfo(
                process.identity,
                "fairkiq" if "fairkiq" in info.labels else "sidekiq",
                info.version,
                info.hostname,
                info.pid,
                info.tag,
                info.queues,
                len(process.work),
                info.concurrency,
                process.quiet,
                process.rss_kb,
                datetime.fromtimestamp(epoch_seconds(info.started_at) or 0, UTC),
                datetime.fromtimestamp(epoch_seconds(process.beat) or 0, UTC),
            )
            for process in self._processes
            if (info := process.info)
        ]
        return page_at(where := span(cursor, count), workers[where], len(workers))

    @cached_property
    def _queue_stats(self) -> QueueStats:
        return self._admin_store.queue_stats()

    @cached_property
    def _scopes(self) -> dict[str | None, list[str | None]]:
        return self._admin_store.scopes()

    @cached_property
    def _processes(self) -> list[SidekiqProcess]:
        fleet = self._admin_store.fleet
        return fleet.processes(fleet.identities())

    @cached_property
    def _work(self) -> list[tuple[str, float]]:
        """The tenant of each running job, and when it started."""
        return [
            (
                (work.lane.tenant if work.is_ours else self._router.tenant_of(work.payload)) or "",
                work.started_at,
            )
            for process in self._processes
            for work in process.work
        ]

    @cached_property
    def _running(self) -> Counter[str]:
        return Counter(tenant for tenant, _ in self._work)

    @cached_property
    def _now(self) -> float:
        return self._admin_store.now()

    @property
    def _last_minutes(self) -> tuple[int, int]:
        return int(self._now // MINUTE) - 1, int(self._now // MINUTE)

    @cached_property
    def _failures(self) -> Counter[str]:
        failures: Counter[str] = Counter()
        for minute in self._last_minutes:
            failures.update({id: int(n) for id, n in self._history.failing(minute).items()})
        return failures

    @cached_property
    def _shares(self) -> dict[str, float]:
        used: dict[str, float] = defaultdict(float)
        for minute in self._last_minutes:
            for tenant, ms in self._history.usage(minute).items():
                used[tenant] += ms
        for tenant, started in self._work:
            used[tenant] += 1000 * max(0.0, min(self._now - started, USAGE_WINDOW))
        everything = sum(used.values())
        return {tenant: ms / everything for tenant, ms in used.items() if ms}
