"""The object that a program holds. It owns the jobs and wires the other parts together."""

import re
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, Unpack, overload
from zoneinfo import ZoneInfo

from msgspec import structs

from fairkiq.client.builder import Call, JobBuilder
from fairkiq.client.child_processes import mark_child_processes
from fairkiq.client.client import Client
from fairkiq.client.enqueuer import Enqueuer, JobDef
from fairkiq.client.ref import JobRef
from fairkiq.features.batches.batch import Batch
from fairkiq.features.cron.schedule import DeclaredSchedules, schedule
from fairkiq.features.cron.timing import CatchUp
from fairkiq.features.plans.plan import Plan
from fairkiq.features.policy.options import (
    CacheArguments,
    PolicyArguments,
    plan_options,
    policy_options,
)
from fairkiq.features.policy.request import PolicyRequest
from fairkiq.features.results.tracker import Tracker
from fairkiq.features.unique.locks import header_with_lock
from fairkiq.job.catalog import Catalog
from fairkiq.job.discovery import Discovery
from fairkiq.job.errors import ConfigError, Unsupported
from fairkiq.job.hooks import Event, Hooks, call_within
from fairkiq.job.middleware import Chain
from fairkiq.job.options import Duration, JobOptions, check_defaults, job_options
from fairkiq.job.payload import Serializer
from fairkiq.job.resource import Resource
from fairkiq.job.routing import Router
from fairkiq.job.tenants import TENANT_KEY
from fairkiq.job.util import checks
from fairkiq.job.util.platform import require_real_threads, require_unix
from fairkiq.metrics.metrics import Metrics
from fairkiq.sidekiq import activejob
from fairkiq.store.lazy import LazyStore
from fairkiq.store.protocol import StoreProducer

if TYPE_CHECKING:
    from fairkiq.admin.admin import Admin
    from fairkiq.features.plans.evaluator import PlanEvaluator
    from fairkiq.features.plans.tenant_plan import TenantPlan
    from fairkiq.features.policy.cached import CachedFunction
    from fairkiq.features.policy.evaluator import PolicyEvaluator
    from fairkiq.features.policy.policy import TenantPolicy
    from fairkiq.worker.settings import Settings, WorkerOptions
    from fairkiq.worker.worker import Worker

Policy = Callable[[PolicyRequest], bool | Awaitable[bool]]
PlanFunction = Callable[[str], Plan | Awaitable[Plan | None] | None]
Role = Literal["client", "worker"]


class _Performer[**P, R](Protocol):
    def perform(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class _JobDecorator(Protocol):
    @overload
    def __call__[**P, R](self, target: type[_Performer[P, R]], /) -> JobDef[P, R]: ...
    @overload
    def __call__[**P, R](self, target: Callable[P, R], /) -> JobDef[P, R]: ...


class App:
    """A set of jobs and the store that they go through. Nothing connects until it is needed.

    `name` goes before each queue's name. `url` defaults to `FAIRKIQ_URL`, then Sidekiq's
    variables. A worker imports every module under `jobs`, by default a `workers` package beside
    this app's module. `defaults` are options for every job. `namespace` goes before each key, so
    that several apps can share a database and see nothing of each other.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        url: str | None = None,
        jobs: Sequence[str] | None = None,
        defaults: JobOptions | None = None,
        tenant_key: str = TENANT_KEY,
        max_payload_size: int = 8_000_000,
        namespace: str | None = None,
    ) -> None:
        self.name = None if name is None else checks.name("The app's name", name)
        self.client_middleware = Chain(allow_async=False)
        self.worker_middleware = Chain(allow_async=True)

        self.hooks = Hooks()
        serializer = Serializer(
            checks.name("tenant_key", tenant_key),
            checks.count("max_payload_size", max_payload_size),
            activejob.adapt,
        )
        self.catalog = catalog = Catalog(self, self.name, serializer)
        self.store = store = LazyStore(url, tenant_key, namespace)
        self._tracker = Tracker(store, catalog.jobs)
        builder = JobBuilder(catalog, store, header_with_lock)
        self.client = Client(builder, self.client_middleware, self._producer, self._tracker)
        chains = (self.client_middleware, self.worker_middleware)
        self.metrics = Metrics(catalog, store, *chains, self.hooks)
        self.policy: PolicyEvaluator | None = None
        self.plans: PlanEvaluator | None = None
        self.resources: list[Resource[Any]] = []
        self.declared = DeclaredSchedules()
        self._defaults = check_defaults(defaults or {})
        self.discovery = Discovery(jobs, beside=sys._getframe(1).f_globals)
        self._configuration: dict[Role, list[Callable[[], object]]] = {"client": [], "worker": []}
        self._role: Role | None = None
        self._configuring = False
        self._lock = threading.RLock()

    @cached_property
    def admin(self) -> Admin:
        from fairkiq.admin.admin import Admin  # most programs never need it

        return Admin(self.catalog, self.store, self.client.builder, self._tracker)

    def __repr__(self) -> str:
        return f"<App {self.name!r}>"

    @overload
    def job[**P, R](self, target: type[_Performer[P, R]], /) -> JobDef[P, R]: ...
    @overload
    def job[**P, R](self, target: Callable[P, R], /) -> JobDef[P, R]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> _JobDecorator: ...
    def job(self, target: Any = None, /, **options: Any) -> Any:
        """Register a `def`, an `async def`, or a class with `perform`."""
        checked = job_options(self._defaults, options)

        def register(target: Any) -> JobDef[..., Any]:
            self.catalog.add(spec := self.catalog.spec(target, checked))
            return JobDef(self.client, spec)

        return register if target is None else register(target)

    def remote(
        self,
        name: str,
        *,
        queue: str = "default",
        retry: int | bool | None = None,
        reserve_for: Duration | None = None,
    ) -> Enqueuer[..., Any]:
        """A job that another codebase runs, such as a Ruby Sidekiq app.

        Without `retry`, that is left to the job's own class.
        """
        given = {"name": name, "queue": queue, "retry": retry, "reserve_for": reserve_for}
        options = job_options({"retry": None}, given)
        spec = self.catalog.spec(None, options)
        self.catalog.remote_names.add(name)
        return Enqueuer(self.client, spec)

    def enqueue_many(self, calls: Iterable[Call]) -> Sequence[JobRef]:
        """Enqueue `job.bind(...)` calls, a thousand to a round trip. Gives a ref for each."""
        return self.client.enqueue(calls)

    async def aenqueue_many(self, calls: Iterable[Call]) -> Sequence[JobRef]:
        return await self.client.aenqueue(calls)

    def ref(self, jid: str) -> JobRef:
        """The ref of a job with `track=`, in any process."""
        return JobRef(checks.text("jid", jid), tracker=self._tracker)

    def batch(
        self,
        *,
        on_success: Call | None = None,
        on_complete: Call | None = None,
        on_death: Call | None = None,
        description: str | None = None,
    ) -> Batch:
        """A new batch, for a `with` or `async with` block. Each callback is enqueued at most once:
        when all members have succeeded, when all have run, and when one has ended badly."""
        given = {"on_success": on_success, "on_complete": on_complete, "on_death": on_death}
        callbacks = {
            event: self.client.builder.check_no_fixed_time(event, call)
            for event, call in given.items()
            if call is not None
        }
        label = checks.name("description", description) if description else ""
        return Batch(self.store, self.client, None, callbacks, label)

    def find_batch(self, id: str) -> Batch:
        """The batch with this id, to read its status or add to it."""
        if not isinstance(id, str) or not re.fullmatch("[0-9a-f]{24}", id):
            checks.refuse("A batch's id", id, "24 hexadecimal digits")
        return Batch(self.store, self.client, id)

    def cron(
        self,
        expression: str,
        call: Call,
        *,
        tz: str | ZoneInfo = "UTC",
        catch_up: CatchUp = "latest",
        name: str | None = None,
    ) -> None:
        """Enqueue `call` at each tick, once, for as long as a worker's code says so."""
        self.declared.add(schedule(self.client.builder, expression, call, tz, catch_up), name)

    @overload
    def tenant_policy(self, function: Policy, /) -> TenantPolicy: ...
    @overload
    def tenant_policy(
        self, /, **options: Unpack[PolicyArguments]
    ) -> Callable[[Policy], TenantPolicy]: ...
    def tenant_policy(self, function: Any = None, /, **options: Any) -> Any:
        """Let a function, `def` or `async def`, say whether a tenant's job may go ahead."""
        from fairkiq.features.policy.evaluator import PolicyEvaluator
        from fairkiq.features.policy.policy import TenantPolicy

        checked = policy_options(options)

        def register(function: Policy) -> TenantPolicy:
            checks.function("A tenant policy", function, "request")
            if self.policy:
                raise ConfigError(
                    f"The app already has the {self.policy.caller.name}. "
                    "Combine the two in one function."
                )
            self.policy = policy = PolicyEvaluator(
                function,
                checked,
                self.store,
                self.catalog.serializer,
                self.catalog.jobs,
                self.hooks,
            )
            self.metrics.meter.policy_counts = lambda: structs.asdict(policy.counters.snapshot())
            if checked.at != "run":
                self.client.policy = self.policy
            return TenantPolicy(self.policy)

        return register if function is None else register(function)

    @overload
    def tenant_plan(self, function: PlanFunction, /) -> TenantPlan: ...
    @overload
    def tenant_plan(
        self, /, **options: Unpack[CacheArguments]
    ) -> Callable[[PlanFunction], TenantPlan]: ...
    def tenant_plan(self, function: Any = None, /, **options: Any) -> Any:
        """Let a function, `def` or `async def`, give a tenant's weight, limit and `max_backlog`."""
        from fairkiq.features.plans.evaluator import PlanEvaluator
        from fairkiq.features.plans.tenant_plan import TenantPlan

        checked = plan_options(options)

        def register(function: PlanFunction) -> TenantPlan:
            checks.function("A tenant plan", function, "tenant")
            if self.plans:
                raise ConfigError(f"The app already has the {self.plans.caller.name}.")
            self.plans = PlanEvaluator(function, checked, self.store, self.hooks)
            self.client.plans = self.plans
            return TenantPlan(self.plans)

        return register if function is None else register(function)

    @property
    def cached_functions(self) -> list[CachedFunction]:
        return [function for function in (self.policy, self.plans) if function]

    @overload
    def resource[T](self, function: Callable[[], AsyncIterator[T]], /) -> Resource[T]: ...
    @overload
    def resource[T](self, function: Callable[[], Iterator[T]], /) -> Resource[T]: ...
    @overload
    def resource[T](self, function: Callable[[], Awaitable[T]], /) -> Resource[T]: ...
    @overload
    def resource[T](self, function: Callable[[], T], /) -> Resource[T]: ...
    def resource(self, function: Any, /) -> Resource[Any]:
        """What `function` returns or yields is opened once for each worker. Jobs `.get()` it."""
        self.resources.append(resource := Resource[Any](function))
        return resource

    def register_type[T](
        self, cls: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T]
    ) -> None:
        """Let arguments and results have this type. `encode` gives JSON, which `decode` gets."""
        self.catalog.types.register(cls, encode, decode)

    def propagate(self, variable: ContextVar[Any], annotation: Any = Any) -> None:
        """Carry a context variable into jobs and their children.

        Give `annotation` if its values are not plain JSON.
        """
        self.catalog.propagated.add(variable, annotation)

    def on[F: Callable[..., Any]](self, event: Event) -> Callable[[F], F]:
        """Add a hook. "error" and "death" hooks take (job, error); the others take nothing."""
        self.hooks[event]  # refuses a wrong name here, and so also a bare @app.on

        def add(hook: F) -> F:
            self.hooks.add(event, hook)
            return hook

        return add

    def configure_client[F: Callable[..., Any]](self, function: F) -> F:
        """Run `function` once, before the first enqueue of a process that only produces."""
        return self._configure("client", function)

    def configure_worker[F: Callable[..., Any]](self, function: F) -> F:
        """Run `function` once, before a worker starts in this process."""
        return self._configure("worker", function)

    def worker(self, **options: Unpack[WorkerOptions]) -> Worker:
        """A worker inside this program: `async with app.worker(concurrency=10): ...`."""
        require_unix("A worker")
        from fairkiq.worker.settings import worker_settings

        settings = worker_settings(options, "app.worker()")
        self.configure_role("worker")
        require_real_threads()
        mark_child_processes(lambda: bool(self.policy))
        return self._wire_worker(settings)

    def _wire_worker(self, settings: Settings) -> Worker:
        # Imported here, since a producer needs none of it.
        from fairkiq.features.cron.service import CronService
        from fairkiq.features.cron.store import CronStore
        from fairkiq.features.history.reporter import HistoryReporter
        from fairkiq.features.history.store import HistoryStore
        from fairkiq.features.migration.service import Migration
        from fairkiq.features.plans.service import PlanService
        from fairkiq.features.policy.check import PolicyCheck
        from fairkiq.features.policy.held_jobs import HeldJobPoller
        from fairkiq.features.policy.service import PolicyService
        from fairkiq.features.policy.store import PolicyStore
        from fairkiq.sidekiq.stager import Stager
        from fairkiq.store.redis.client import RedisClient
        from fairkiq.worker.executor import Executor
        from fairkiq.worker.services import ContextService, ResourceService, Service
        from fairkiq.worker.threads import Threads
        from fairkiq.worker.worker import Worker

        catalog, store, threads = self.catalog, self.store.get(), Threads()
        config = settings.config(catalog.queues, catalog.jobs)
        served = (job for job in catalog.jobs.values() if config.queues.keys() & job.queues)
        store.check_worker(config, served)
        if self.declared.schedules:
            store.require("cron")
        if self.plans:
            store.require("tenant_plan")

        scopes = self.hooks.around_callbacks
        policy = self.policy if self.policy and self.policy.options.at != "enqueue" else None
        held = HeldJobPoller(store.feature(PolicyStore).held_jobs(config.queues), policy)
        services: list[Service] = [ContextService(self.metrics.serving(config.queues)), held]
        before_staging = None
        if self.plans:
            services.append(plans := PlanService(self.plans))
            before_staging = plans.before_staging
        with suppress(Unsupported):  # only Redis has these
            redis = store.feature(RedisClient)
            router = Router(catalog.jobs, catalog.serializer, scopes)
            prepare = partial(call_within, scopes, self.client.prepare)
            services += [
                Migration(redis, config.queues, router, threads.call),
                Stager(redis, config, router, threads.call, before_staging),
                CronService(
                    catalog, self.declared, store.feature(CronStore), prepare, threads.call
                ),
                HistoryReporter(catalog, store.feature(HistoryStore), threads.call),
            ]
        if self.policy:
            services.append(PolicyService(self.policy))
        services.append(ResourceService(self.resources, threads.within(scopes)))

        executor = Executor(catalog, self.worker_middleware, self.hooks)
        check = partial(PolicyCheck, policy, held) if policy else None
        return Worker(config, settings.timeout, store, executor, threads, services, check)

    def close(self) -> None:
        """Close this process's connections. The next enqueue opens new ones."""
        for resource in reversed(self.resources):
            resource.close()
        self.metrics.meter.stop()
        for function in self.cached_functions:
            function.close()
        self.store.close()

    def _configure[F: Callable[..., Any]](self, role: Role, function: F) -> F:
        checks.plain_function(f"What configure_{role} runs", function)
        with self._lock:
            self._configuration[role].append(function)
            if self._role == role:
                self._configure_for(role)
        return function

    def import_jobs(self) -> None:
        """Import every module under `jobs`, as a worker does."""
        self.discovery.import_all()

    def configure_role(self, role: Role) -> None:
        """Set this process up for a role. An enqueue and a worker do so by themselves."""
        self._configure_for(role)
        if role == "worker":
            self.import_jobs()
        if not self.store.is_replaced:  # a test's jobs are nobody's metrics
            with self._lock:
                self.metrics.follow_environment()

    def _configure_for(self, role: Role) -> None:
        with self._lock:
            self._role = role
            if self._configuring:
                return  # one of the functions below enqueues, or adds another
            self._configuring = True
            try:
                pending = self._configuration[role]
                while pending:
                    pending[0]()
                    del pending[0]  # only now: one that raised is tried again, never skipped
            finally:
                self._configuring = False

    def _producer(self) -> StoreProducer:
        if self._role is None:
            self.configure_role("client")
        elif self._configuration[self._role]:
            self._configure_for(self._role)
        return self.store.get().producer
