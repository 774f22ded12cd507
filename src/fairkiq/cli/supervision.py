"""From a config to a supervisor, with what it serves on the side."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fairkiq.cli import child
from fairkiq.cli.config import Config
from fairkiq.job.util.extras import require
from fairkiq.worker.supervisor import Supervisor


@contextmanager
def supervisor_for(config: Config, wait_for_reload: bool = False) -> Iterator[Supervisor]:
    settings = config.settings
    supervisor = Supervisor(
        child.command(config),
        config.processes,
        settings.concurrency,
        settings.timeout,
        wait_for_reload,
    )
    with ExitStack() as stack:
        if config.metrics_port:
            require("prometheus", "--metrics-port")
            from fairkiq.cli.exposition import exposition

            observer = stack.enter_context(exposition(config.metrics_host, config.metrics_port))
            supervisor.observers.append(observer)
        if config.probe_port:
            from fairkiq.cli.probes import probes

            stack.enter_context(probes(supervisor, config.probe_host, config.probe_port))
        yield supervisor
