"""`fairkiq web`."""

import os
from contextlib import closing, suppress

import click

from fairkiq.cli import logs
from fairkiq.cli.config import WEB_PORT
from fairkiq.cli.operate.common import find_app
from fairkiq.job.errors import ConfigError

PASSWORD = "FAIRKIQ_WEB_PASSWORD"  # not a flag, which every user of the host could read


@click.command()
@click.argument("app", required=False)
@click.option("-u", "--url", help="The store's URL, in place of an app.")
@click.option("--host", default="127.0.0.1", show_default=True, help=f"Any other needs {PASSWORD}.")
@click.option("--port", type=click.IntRange(0, 65535), default=WEB_PORT, show_default=True)
@click.option("--read-only", is_flag=True, help="Show everything, and change nothing.")
def web(app: str | None, url: str | None, host: str, port: int, read_only: bool) -> None:
    """Serve the dashboard. With FAIRKIQ_WEB_PASSWORD set, it asks for that."""
    from fairkiq.web import Dashboard, guards, server
    from fairkiq.web.dashboard import LocalDashboard

    if not (password := os.environ.get(PASSWORD)) and not guards.is_loopback(host):
        raise ConfigError(f"On {host} the dashboard needs a login. Set {PASSWORD}.")
    with closing(find_app(app, url)) as found, server.listen(host, port) as listener:
        store = found.store.get().name
        if password:
            dashboard = Dashboard(found, password=password, read_only=read_only)
        else:
            dashboard = LocalDashboard(found, read_only)
        logs.configure(None, verbose=False)
        click.echo(f"The dashboard of {store} is at {server.address_of(listener)}")
        with suppress(KeyboardInterrupt):
            server.server_for(dashboard).run([listener])
