"""`fairkiq dev`: a supervisor with a store of its own and an eye on the files."""

import asyncio
import logging
import os
from contextlib import ExitStack, closing

from fairkiq.app import App
from fairkiq.cli import logs
from fairkiq.cli.config import WEB_PORT, Config
from fairkiq.cli.supervision import supervisor_for
from fairkiq.job.errors import ConfigError
from fairkiq.job.logger import log
from fairkiq.store.protocol import Store
from fairkiq.store.redis.embedded import dev_store
from fairkiq.store.urls import DEV_URL, url_from_environment
from fairkiq.worker.process import WorkerReport
from fairkiq.worker.supervisor import Supervisor

try:
    import watchfiles
except ImportError:
    watchfiles = None  # type: ignore[assignment]


def develop(config: Config, port: int | None) -> int:
    logs.configure(config.log_format, config.verbose)
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    # Cached bytecode goes by whole seconds, and would hide a second edit within one.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    with ExitStack() as stack:
        if url_from_environment() is None:
            os.environ[DEV_URL] = stack.enter_context(dev_store())
        supervisor = stack.enter_context(supervisor_for(config, watchfiles is not None))
        _serve_dashboard(stack, supervisor, port)
        return asyncio.run(_supervise(supervisor))


def _serve_dashboard(stack: ExitStack, supervisor: Supervisor, port: int | None) -> None:
    """From the store's URL alone, so that it outlives each reload. A worker tells us the URL."""
    try:
        from fairkiq.web import server
        from fairkiq.web.dashboard import LocalDashboard
    except ConfigError as error:
        log.warning("%s", error)
        return
    try:
        listener = server.listen("127.0.0.1", WEB_PORT if port is None else port)
    except ConfigError:
        if port is not None:
            raise
        listener = server.listen("127.0.0.1", 0)  # another project has the usual one
    dashboard = LocalDashboard(stack.enter_context(closing(App(jobs=[]))))

    def follow(opened: Store, report: WorkerReport) -> None:
        if dashboard.app.store.given_url != report.url:
            dashboard.app = stack.enter_context(closing(App(url=report.url, jobs=[])))

    supervisor.observers.append(follow)
    stack.enter_context(server.in_the_background(dashboard, stack.enter_context(listener)))
    log.info("The dashboard is at %s", server.address_of(listener))


async def _supervise(supervisor: Supervisor) -> int:
    if watchfiles is None:
        log.warning("Reloading is off. It needs the `web` extra: pip install watchfiles")
        return await supervisor.run()

    stopped = asyncio.Event()
    watching = asyncio.create_task(_watch(supervisor, stopped))
    try:
        return await supervisor.run()
    finally:
        stopped.set()
        await watching


async def _watch(supervisor: Supervisor, stopped: asyncio.Event) -> None:
    try:
        async for changes in watchfiles.awatch(
            ".",
            watch_filter=watchfiles.PythonFilter(),
            stop_event=stopped,
            ignore_permission_denied=True,
        ):
            log.info("%s changed. Reloading.", os.path.relpath(min(path for _, path in changes)))
            supervisor.reload()
    except OSError as error:
        log.error("Reloading is off, since the files cannot be watched: %s", error)
