"""The `fairkiq` command. Each command imports what it needs, so that `--help` stays quick."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from fairkiq.job.errors import FairkiqError
from fairkiq.job.util.platform import require_unix
from fairkiq.job.util.text import printable
from fairkiq.job.util.version import __version__

# By the module in operate/ that has them.
_OPERATING = {
    "fleet": ("stats", "queues", "tenants", "workers", "cron", "batches", "history", "doctor"),
    "jobs": ("jobs", "enqueue"),
    "top": ("top",),
    "web": ("web",),
}


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *(name for names in _OPERATING.values() for name in names)]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        for module, names in _OPERATING.items():
            if name in names:
                found: click.Command = getattr(import_module(f"fairkiq.cli.operate.{module}"), name)
                return found
        return super().get_command(ctx, name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FairkiqError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-V", "--version", prog_name="fairkiq")
def main() -> None:
    """Background jobs for multi-tenant Python applications."""


def _switch[F: Callable[..., Any]](*names: str, help: str) -> Callable[[F], F]:
    # None, not False, when absent: the config file decides then.
    return click.option(*names, is_flag=True, default=None, help=help)


_WORKER_OPTIONS: list[Callable[[Any], Any]] = [
    click.argument("app", required=False),
    click.option("-c", "--concurrency", type=int, help="Slots in each process. [default: 10]"),
    click.option(
        "--spare-slots", type=int, help="Those kept for tenants that arrive. [default: a tenth]"
    ),
    click.option("-p", "--processes", type=int, help="Worker processes. [default: 1]"),
    click.option(
        "-q",
        "--queue",
        "queues",
        multiple=True,
        metavar="NAME[,WEIGHT]",
        help="Serve only this queue. Repeatable.",
    ),
    click.option(
        "--skip-queue",
        "skip_queues",
        multiple=True,
        metavar="NAME",
        help="Do not serve this queue. Repeatable.",
    ),
    _switch("--strict", help="Serve the -q queues in order."),
    click.option("-t", "--timeout", type=float, help="Seconds that running jobs get at shutdown."),
    click.option("-g", "--tag", help="A label in the process list. [default: the folder's name]"),
    _switch("-v", "--verbose", help="Log the start and end of every job."),
    click.option("--log-format", type=click.Choice(["text", "json"]), help="[default: text]"),
    _switch("--allow-eviction", help="Accept a Redis that may evict jobs."),
    click.option("--max-jobs", type=int, help="Replace a process after this many jobs."),
    click.option("--max-memory", type=int, metavar="MB", help="Replace one that uses more."),
    click.option("--metrics-port", type=int, help="Serve Prometheus metrics on this port."),
    click.option("--metrics-host", help="The address for that. [default: 127.0.0.1]"),
    click.option("--probe-port", type=int, help="Answer /live and /ready on this port."),
    click.option("--probe-host", help="The address for that. [default: 0.0.0.0]"),
    click.option(
        "-C",
        "--config",
        type=click.Path(path_type=Path),
        help="A TOML file. [default: [tool.fairkiq] in pyproject.toml]",
    ),
]


def _worker_options[F: Callable[..., Any]](command: F) -> F:
    for option in reversed(_WORKER_OPTIONS):
        command = option(command)
    return command


@main.command()
@_worker_options
def worker(config: Path | None, **flags: Any) -> None:
    """Run the jobs of APP, written as module:name.

    TERM or INT stops it, after up to 25 s for running jobs. TSTP quiets it. TTIN logs its stacks.
    """
    require_unix("A worker")
    import asyncio

    from fairkiq.cli import logs
    from fairkiq.cli.config import load
    from fairkiq.cli.supervision import supervisor_for

    loaded = load(config, flags)
    logs.configure(loaded.log_format, loaded.verbose)
    with supervisor_for(loaded) as supervisor:
        sys.exit(asyncio.run(supervisor.run()))


@main.command()
@_worker_options
@click.option("--port", type=click.IntRange(0, 65535), help="The dashboard's. [default: 8750]")
def dev(config: Path | None, port: int | None, **flags: Any) -> None:
    """Run APP with its dashboard and no set-up, and reload it when a file changes.

    Unless a store is configured, it runs one in .fairkiq/, which the project's other processes
    use while this is running.
    """
    require_unix("A worker")
    from fairkiq.cli.config import load
    from fairkiq.cli.dev import develop

    sys.exit(develop(load(config, flags, verbose=True, timeout=2), port))


@main.command()
def demo() -> None:
    """Watch a short, real run on a store of its own."""
    require_unix("The demo's worker")
    from fairkiq.cli.demo.story import tell

    sys.exit(tell())
