"""`app.metrics`: turns exporters on, and keeps their layers on the app's chains."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from fairkiq.job.catalog import Catalog
from fairkiq.job.errors import ConfigError
from fairkiq.job.hooks import Hooks
from fairkiq.job.job import Job
from fairkiq.job.logger import log
from fairkiq.job.middleware import Chain, Layer, as_async
from fairkiq.job.util import checks
from fairkiq.job.util.extras import require
from fairkiq.job.util.text import encodable
from fairkiq.metrics.meter import Exporter, Meter, Tags
from fairkiq.store.lazy import LazyStore

DATADOG_VARIABLES = ("DD_DOGSTATSD_URL", "DD_AGENT_HOST", "DATADOG_HOST")
_is_tag_name = re.compile(r"(?!(name|queue|status|error|le|tenant)$)[a-z][a-z0-9_]*").fullmatch


class Metrics:
    def __init__(
        self, catalog: Catalog, store: LazyStore, client: Chain, worker: Chain, hooks: Hooks
    ) -> None:
        self._catalog = catalog
        self._client_middleware = client
        self._worker_middleware = worker
        self._hooks = hooks
        self.meter = Meter(store)
        hooks.on_false_start.append(self.meter.count_false_start)
        self._on: set[str] = set()
        self._worker_layers: list[Layer] = []
        self._attached: list[Layer] = []
        self._serving = self.meter.served
        self._warned_of_tags = self._warned_of_datadog = False
        self._automatic: Exporter | None = None
        self.configure()
        if any(map(os.environ.get, DATADOG_VARIABLES)):
            # Now, since it is slow: later it would stall an enqueue, or be cut in two by a fork.
            with suppress(ImportError, ValueError):  # which turning it on will report
                import_module("fairkiq.metrics.datadog")

    def configure(
        self, *, tenant_tag: bool = False, tags: Callable[[Job], Mapping[str, object]] | None = None
    ) -> None:
        """Tag measurements with the job's tenant, or with what a function of the job gives.

        Each combination of values is a series of its own, to store and to pay for.
        """
        self.meter.tenant_tag = checks.flag("tenant_tag", tenant_tag)
        if tags is not None:
            checks.plain_function("tags", tags, "job")

        def tag(job: Job) -> Tags:
            tenant = (("tenant", job.tenant),) if tenant_tag and job.tenant else ()
            return (*tenant, *self._users_tags(tags, job)) if tags else tenant

        self.meter.tag = tag if tenant_tag or tags else None

    def datadog(
        self,
        enabled: bool = True,
        *,
        prefix: str = "sidekiq",
        tags: Sequence[str] = (),
        skip_tags: Sequence[str] = (),
        client: Any = None,
    ) -> None:
        """Send to DogStatsD. It is on by itself where the agent's address is in the environment.

        `client` is a `datadog.DogStatsd` of your own.
        """
        if automatic := self._automatic:
            self.meter.stop()
            self.meter.exporters.remove(automatic)
            self._automatic = None
        else:
            self._check_first("datadog")
        if checks.flag("enabled", enabled):
            require("datadog", "Datadog")
            from fairkiq.metrics.datadog import Datadog

            self.export_to(Datadog(self.meter, self._catalog.name, prefix, tags, skip_tags, client))
        self._on.add("datadog")

    def prometheus(self, registry: Any = None) -> None:
        """Add this process's metrics to a `prometheus_client` registry, by default the global one.

        `fairkiq worker --metrics-port` needs no such call.
        """
        self._check_first("prometheus")
        require("prometheus", "Prometheus")
        from fairkiq.metrics.prometheus import register
        from fairkiq.metrics.prometheus_files import SharedFiles

        in_files = registry is None and os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        self.export_to(SharedFiles(self.meter) if in_files else register(self.meter, registry))
        self._on.add("prometheus")

    def opentelemetry(self, tracer_provider: Any = None, *, same_trace: bool = False) -> None:
        """A span for each enqueue, and for each run one that links to it.

        With `same_trace` the run is also its child, which suits jobs that start at once.
        """
        self._check_first("opentelemetry")
        require("otel", "OpenTelemetry")
        from fairkiq.metrics.tracing import Tracing

        tracing = Tracing(self.meter, tracer_provider, checks.flag("same_trace", same_trace))
        self._client_middleware.prepend(tracing.trace_enqueue)
        self._worker_layers.append(tracing.trace_run)
        self._hooks.on_false_start.append(tracing.trace_false_start)
        self._on.add("opentelemetry")

    def sentry(self, *, arguments: bool = False) -> None:
        """Report each failed attempt, with its job and tenant. Call `sentry_sdk.init` as usual.

        `arguments` sends those too, and the local variables that would give them away.
        """
        self._check_first("sentry")
        require("sentry", "Sentry")
        from fairkiq.metrics.sentry import install

        checks.flag("arguments", arguments)
        self._worker_layers.append(install(self._catalog.app, self._hooks, self.meter, arguments))
        self._on.add("sentry")

    def _check_first(self, name: str) -> None:
        if name in self._on:
            raise ConfigError(f"app.metrics.{name}() has been called already. Call it once.")

    def _users_tags(self, function: Callable[[Job], Mapping[str, object]], job: Job) -> Tags:
        try:
            tags = tuple(
                (name, encodable(str(value)))
                for name, value in function(job).items()
                if value is not None
            )
            for name, _ in tags:
                if not _is_tag_name(name):
                    checks.refuse("A tag's name", name, "in snake case, and not one of ours")
        except Exception:  # no job fails over its metrics
            if not self._warned_of_tags:
                log.exception("The tags function failed, so jobs go without its tags.")
            self._warned_of_tags = True
            return ()
        return tags

    # What the app, its workers and the exporters use.

    def export_to(self, exporter: Exporter) -> None:
        if self.meter.measure_run not in self._worker_layers:
            self._client_middleware.prepend(self.meter.measure_enqueue)
            self._worker_layers.insert(0, self.meter.measure_run)
        self.meter.exporters.append(exporter)

    def follow_environment(self) -> None:
        """Such a variable is often set for a whole cluster, so nothing here may stop a program."""
        settled = "datadog" in self._on or self._warned_of_datadog
        if not settled and any(map(os.environ.get, DATADOG_VARIABLES)):
            try:
                self.datadog()
                self._automatic = self.meter.exporters[-1]
            except (ConfigError, ValueError) as error:  # the client's, for a malformed URL
                self._warned_of_datadog = True
                log.warning("No metrics are sent. %s", error)

    def attach(self) -> None:
        """Put our worker layers outside all others, so that they see what those raise."""
        chain = self._worker_middleware
        for layer in self._attached:
            chain.remove(layer)
        has_async_layers = bool(chain.split()[0])
        self._attached = [as_async(one) if has_async_layers else one for one in self._worker_layers]
        for layer in reversed(self._attached):
            chain.prepend(layer)

    @contextmanager
    def serving(self, queues: Collection[str]) -> Iterator[None]:
        """Around a worker's life."""
        self.attach()
        self._serving.append(queues)
        if self.meter.measure_run in self._worker_layers:
            self.meter.start()
        try:
            yield
        finally:
            self._serving.remove(queues)
            if not self._serving:
                self.meter.stop()
