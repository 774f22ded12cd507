"""The object that a program holds. It owns the jobs and wires the other parts together."""

import re
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol, Unpack, overload
from zoneinfo import ZoneInfo

from fairkiq.backends.locate import Store
from fairkiq.backends.protocol import StoreProducer
from fairkiq.client.batch import Batch
from fairkiq.client.call import Call
from fairkiq.client.client import Client
from fairkiq.client.packing import Packer
from fairkiq.client.ref import JobRef
from fairkiq.client.schedule import Declared, schedule
from fairkiq.client.tracker import Tracker
from fairkiq.core import checks
from fairkiq.core.child_processes import mark_child_processes
from fairkiq.core.context import Propagated
from fairkiq.core.cron import CatchUp
from fairkiq.core.errors import ConfigError
from fairkiq.core.hooks import Event, Hooks
from fairkiq.core.middleware import Chain
from fairkiq.core.options import Duration, JobOptions, check_defaults, job_options
from fairkiq.core.platform import require_real_threads, require_unix
from fairkiq.core.registry import JobSpec, Registry
from fairkiq.core.resources import Resource
from fairkiq.core.routing import Router
from fairkiq.core.tenants import TENANT_KEY
from fairkiq.core.types import Types
from fairkiq.core.wire import Wire
from fairkiq.definition import Enqueuer, JobDef
from fairkiq.discovery import Discovery
from fairkiq.metrics.metrics import Metrics
from fairkiq.policy.options import PolicyArguments, policy_options
from fairkiq.policy.request import PolicyRequest

if TYPE_CHECKING:
    from fairkiq.admin.admin import Admin
    from fairkiq.policy.engine import Engine
    from fairkiq.policy.policy import TenantPolicy
    from fairkiq.worker.settings import WorkerOptions
    from fairkiq.worker.worker import Worker

Policy = Callable[[PolicyRequest], bool | Awaitable[bool]]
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

        self.registry = Registry()
        self.hooks = Hooks()
        self.types = Types()
        self.propagated = Propagated(self.types, max_payload_size)
        self.policy: Engine | None = None
        self.wire = Wire(
            checks.name("tenant_key", tenant_key),
            checks.count("max_payload_size", max_payload_size),
        )
        self.store = Store(url, tenant_key, namespace)

        self.router = Router(self.registry.jobs, self.wire, self.hooks.around_callbacks)
        packer = Packer(self, self.wire, self.propagated)
        tracker = Tracker(self.store, self.registry.jobs)
        self.client = Client(packer, self.client_middleware, self._producer, tracker)
        self.resources: list[Resource[Any]] = []
        self.declared = Declared()
        self.metrics = Metrics(self)

        self._defaults = check_defaults(defaults or {})
        self.discovery = Discovery(jobs, beside=sys._getframe(1).f_globals)
        self._configuration: dict[Role, list[Callable[[], object]]] = {"client": [], "worker": []}
        self._role: Role | None = None
        self._configuring = False
        self._lock = threading.RLock()

    @cached_property
    def admin(self) -> Admin:
        from fairkiq.admin.admin import Admin  # most programs never need it

        return Admin(self)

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
            spec = JobSpec(target, checked, self.name, self.wire.tenant_key, self.types)
            self.registry.add(spec)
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
        spec = JobSpec(None, options, None, self.wire.tenant_key, self.types)
        self.registry.remote_names.add(name)
        return Enqueuer(self.client, spec)

    def enqueue_many(self, calls: Iterable[Call]) -> Sequence[JobRef]:
        """Enqueue `job.bind(...)` calls, a thousand to a round trip. Gives a ref for each."""
        return self.client.enqueue(calls)

    async def aenqueue_many(self, calls: Iterable[Call]) -> Sequence[JobRef]:
        return await self.client.aenqueue(calls)

    def ref(self, jid: str) -> JobRef:
        """The ref of a job with `track=`, in any process."""
        return JobRef(checks.text("jid", jid), tracker=self.client.tracker)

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
            event: self.client.packer.check_timeless(event, call)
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
        self.declared.add(schedule(self.client.packer, expression, call, tz, catch_up), name)

    @overload
    def tenant_policy(self, function: Policy, /) -> TenantPolicy: ...
    @overload
    def tenant_policy(
        self, /, **options: Unpack[PolicyArguments]
    ) -> Callable[[Policy], TenantPolicy]: ...
    def tenant_policy(self, function: Any = None, /, **options: Any) -> Any:
        """Let a function, `def` or `async def`, say whether a tenant's job may go ahead."""
        from fairkiq.policy.engine import Engine
        from fairkiq.policy.policy import TenantPolicy

        checked = policy_options(options)

        def register(function: Policy) -> TenantPolicy:
            checks.function("A tenant policy", function, "request")
            if self.policy:
                raise ConfigError(
                    f"The app already has the tenant policy {self.policy.asker.name}. "
                    "Combine the two in one function."
                )
            self.policy = Engine(
                function, checked, self.store, self.wire, self.registry.jobs, self.hooks
            )
            if checked.at != "run":
                self.client.policy = self.policy
            return TenantPolicy(self.policy)

        return register if function is None else register(function)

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
        self.types.register(cls, encode, decode)

    def propagate(self, variable: ContextVar[Any], annotation: Any = Any) -> None:
        """Carry a context variable into jobs and their children.

        Give `annotation` if its values are not plain JSON.
        """
        self.propagated.add(variable, annotation)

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
        from fairkiq.worker.worker import Worker

        settings = worker_settings(options, "app.worker()")
        self.assume("worker")
        require_real_threads()
        mark_child_processes(lambda: bool(self.policy))
        return Worker(self, settings)

    def close(self) -> None:
        """Close this process's connections. The next enqueue opens new ones."""
        for resource in reversed(self.resources):
            resource.close()
        self.metrics.meter.stop()
        if self.policy:
            self.policy.close()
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

    def assume(self, role: Role) -> None:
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
            self.assume("client")
        elif self._configuration[self._role]:
            self._configure_for(self._role)
        return self.store.backend().producer
