"""The object that a program holds. It owns the jobs and wires the other parts together."""

import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from fairkiq.admin.admin import Admin
from fairkiq.backends.locate import Store
from fairkiq.backends.protocol import Producer
from fairkiq.client.call import Call
from fairkiq.client.client import Client
from fairkiq.client.packing import Packer
from fairkiq.client.ref import JobRef
from fairkiq.core import checks
from fairkiq.core.context import Propagated
from fairkiq.core.errors import ConfigError
from fairkiq.core.hooks import Event, Hooks
from fairkiq.core.middleware import Chain
from fairkiq.core.options import JobOptions, check_defaults, job_options
from fairkiq.core.registry import JobSpec, Registry
from fairkiq.core.routing import Router
from fairkiq.core.wire import Wire
from fairkiq.definition import Enqueuer, JobDef
from fairkiq.discovery import Discovery
from fairkiq.metrics.metrics import Metrics
from fairkiq.policy.options import PolicyArguments, policy_options
from fairkiq.policy.request import PolicyRequest

if TYPE_CHECKING:
    from fairkiq.policy.engine import Engine
    from fairkiq.policy.policy import TenantPolicy
    from fairkiq.worker.settings import WorkerOptions
    from fairkiq.worker.worker import Worker

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])
Policy = Callable[[PolicyRequest], bool | Awaitable[bool]]
Role = Literal["client", "worker"]


class _Performer(Protocol[P, R]):
    def perform(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class _JobDecorator(Protocol):
    @overload
    def __call__(self, target: type[_Performer[P, R]], /) -> JobDef[P, R]: ...
    @overload
    def __call__(self, target: Callable[P, R], /) -> JobDef[P, R]: ...


class App:
    """A set of jobs and the store that they go through. Nothing connects until it is needed.

    `name` goes before each queue's name. `url` defaults to `FAIRKIQ_URL`, then Sidekiq's
    variables. A worker imports every module under `jobs`, by default a `workers` package beside
    this app's module. `defaults` are options for every job.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        url: str | None = None,
        jobs: Sequence[str] | None = None,
        defaults: JobOptions | None = None,
        tenant_key: str = "tenant_id",
        max_payload_size: int = 8_000_000,
    ) -> None:
        self.name = None if name is None else checks.text("The app's name", name)
        self.client_middleware = Chain(allow_async=False)
        self.worker_middleware = Chain(allow_async=True)

        self.registry = Registry()
        self.hooks = Hooks()
        self.propagated = Propagated()
        self.policy: Engine | None = None
        self.wire = Wire(
            checks.text("tenant_key", tenant_key),
            checks.count("max_payload_size", max_payload_size),
        )
        self.store = Store(url, tenant_key)

        self.router = Router(self.registry.jobs, self.wire)
        self.admin = Admin(self.store, self.registry, self.router)
        self.metrics = Metrics(self)

        self._defaults = check_defaults(defaults or {})
        self._discovery = Discovery(jobs, beside=sys._getframe(1).f_globals)
        packer = Packer(self, self.wire, self.propagated)
        self._client = Client(packer, self.client_middleware, self._producer)
        self._configuration: dict[Role, list[Callable[[], object]]] = {"client": [], "worker": []}
        self._role: Role | None = None
        self._configuring = False
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<App {self.name!r}>"

    @overload
    def job(self, target: type[_Performer[P, R]], /) -> JobDef[P, R]: ...
    @overload
    def job(self, target: Callable[P, R], /) -> JobDef[P, R]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> _JobDecorator: ...
    def job(self, target: Any = None, /, **options: Any) -> Any:
        """Register a `def`, an `async def`, or a class with `perform`."""
        checked = job_options(self._defaults, options)

        def register(target: Any) -> JobDef[..., Any]:
            spec = JobSpec(target, checked, self.name, self.wire.tenant_key)
            self.registry.add(spec)
            return JobDef(self._client, spec)

        return register if target is None else register(target)

    def remote(
        self, name: str, *, queue: str = "default", retry: int | bool = True
    ) -> Enqueuer[...]:
        """A job that another codebase runs, such as a Ruby Sidekiq app."""
        given = {"name": checks.text("name", name), "queue": queue, "retry": retry}
        spec = JobSpec(None, job_options({}, given), None, self.wire.tenant_key)
        return Enqueuer(self._client, spec)

    def enqueue_many(self, calls: Iterable[Call]) -> list[JobRef]:
        """Enqueue `job.bind(...)` calls, a thousand to a round trip. Gives a ref for each."""
        return self._client.enqueue(calls)

    async def aenqueue_many(self, calls: Iterable[Call]) -> list[JobRef]:
        return await self._client.aenqueue(calls)

    @overload
    def tenant_policy(self, function: Policy, /) -> "TenantPolicy": ...
    @overload
    def tenant_policy(
        self, /, **options: Unpack[PolicyArguments]
    ) -> Callable[[Policy], "TenantPolicy"]: ...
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
            self.policy = Engine(function, checked, self.store, self.wire, self.registry.jobs)
            if checked.at != "run":
                self._client.policy = self.policy
            return TenantPolicy(self.policy)

        return register if function is None else register(function)

    def propagate(self, variable: ContextVar[Any], annotation: Any = Any) -> None:
        """Carry a context variable into jobs and their children.

        Give `annotation` if its values are not plain JSON.
        """
        self.propagated.add(variable, annotation)

    def on(self, event: Event) -> Callable[[F], F]:
        """Add a hook. "error" and "death" hooks take (job, error); the others take nothing."""
        self.hooks[event]  # refuses a wrong name here, and so also a bare @app.on

        def add(hook: F) -> F:
            self.hooks.add(event, hook)
            return hook

        return add

    def configure_client(self, function: F) -> F:
        """Run `function` once, before the first enqueue of a process that only produces."""
        return self._configure("client", function)

    def configure_worker(self, function: F) -> F:
        """Run `function` once, before a worker starts in this process."""
        return self._configure("worker", function)

    def worker(self, **options: "Unpack[WorkerOptions]") -> "Worker":
        """A worker inside this program: `async with app.worker(concurrency=10): ...`."""
        from fairkiq.worker.settings import worker_settings
        from fairkiq.worker.worker import Worker

        settings = worker_settings(options, "app.worker()")
        self.assume("worker")
        return Worker(self, settings)

    def close(self) -> None:
        """Close this process's connections. The next enqueue opens new ones."""
        self.metrics.meter.stop()
        if self.policy:
            self.policy.close()
        self.store.close()

    def _configure(self, role: Role, function: F) -> F:
        checks.plain_function(f"What configure_{role} runs", function)
        with self._lock:
            self._configuration[role].append(function)
            if self._role == role:
                self._configure_for(role)
        return function

    def assume(self, role: Role) -> None:
        """Set this process up for a role. An enqueue and a worker do so by themselves."""
        self._configure_for(role)
        if role == "worker":
            self._discovery.import_all()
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

    def _producer(self) -> Producer:
        if self._role is None:
            self.assume("client")
        elif self._configuration[self._role]:
            self._configure_for(self._role)
        return self.store.backend().producer
