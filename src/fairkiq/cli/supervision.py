"""From a config to a supervisor, with what it serves on the side."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fairkiq.cli import child
from fairkiq.cli.config import Config
from fairkiq.core.extras import require
from fairkiq.worker.supervisor import Supervisor


@contextmanager
def supervisor_for(config: Config, wait_for_reload: bool = False) -> Iterator[Supervisor]:
    with ExitStack() as stack:
        observer = None
        if config.metrics_port:
            require("prometheus", "--metrics-port")
            from fairkiq.cli.exposition import exposition

            observer = stack.enter_context(exposition(config.metrics_host, config.metrics_port))
        command, timeout = child.command(config), config.settings.timeout
        yield Supervisor(
            command,
            config.processes,
            config.settings.concurrency,
            timeout,
            observer,
            wait_for_reload,
        )
