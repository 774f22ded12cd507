"""`--metrics-port`: the supervisor adds up what its children report, and serves it."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from prometheus_client import CollectorRegistry, start_http_server

from fairkiq.job.errors import ConfigError
from fairkiq.job.logger import log
from fairkiq.metrics.prometheus import Scrape
from fairkiq.metrics.totals import Increase
from fairkiq.store.protocol import QueueLoad, Store
from fairkiq.worker.process import WorkerReport
from fairkiq.worker.supervisor import Observer


@contextmanager
def exposition(host: str, port: int) -> Iterator[Observer]:
    latest: list[tuple[Store, WorkerReport]] = []

    def loads() -> dict[str, QueueLoad]:
        if not latest:
            return {}
        opened, report = latest[0]
        return opened.queue_loads(report.process.config.queues)

    def observe(opened: Store, report: WorkerReport) -> None:
        latest[:] = [(opened, report)]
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
