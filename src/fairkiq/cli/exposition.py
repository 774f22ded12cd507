"""`--metrics-port`: the supervisor adds up what its children report, and serves it."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from prometheus_client import CollectorRegistry, start_http_server

from fairkiq.backends.protocol import Backend
from fairkiq.core.errors import ConfigError
from fairkiq.core.logger import log
from fairkiq.core.stats import QueueLoad
from fairkiq.metrics.prometheus import Scrape
from fairkiq.metrics.totals import Increase
from fairkiq.worker.process import Report
from fairkiq.worker.supervisor import Observer


@contextmanager
def exposition(host: str, port: int) -> Iterator[Observer]:
    latest: list[tuple[Backend, Report]] = []

    def loads() -> dict[str, QueueLoad]:
        if not latest:
            return {}
        backend, report = latest[0]
        return backend.controls.loads(report.profile.terms.queues)

    def observe(backend: Backend, report: Report) -> None:
        latest[:] = [(backend, report)]
        for increase in report.metrics:
            scrape.add(msgspec.json.decode(increase, type=Increase))

    scrape, registry = Scrape(loads), CollectorRegistry()
    registry.register(scrape)
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot serve metrics on {host}, port {port}: {error}.") from None
    log.info("Metrics are on %s, port %d.", host, port)
    try:
        yield observe
    finally:
        server.shutdown()
        server.server_close()
