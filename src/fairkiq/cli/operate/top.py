"""`fairkiq top`: the store, as it changes."""

import sys
import time
from contextlib import suppress

import click
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from fairkiq.admin.admin import Admin
from fairkiq.admin.formats import compact, duration
from fairkiq.app import App
from fairkiq.cli.operate import columns
from fairkiq.cli.operate.common import Output, table, with_store
from fairkiq.features.history.figures import PULSE
from fairkiq.job.errors import StoreError
from fairkiq.job.util.text import printable

BARS = " ▁▂▃▄▅▆▇█"


@click.command()
@click.option(
    "-i", "--interval", type=click.FloatRange(0.2), default=2.0, show_default=True, help="Seconds."
)
@with_store
def top(app: App, out: Output, interval: float) -> None:
    """Watch throughput, tenants, queues and jobs. Into a pipe, it prints once."""
    admin, console = app.admin, Console(width=None if sys.stdout.isatty() else 200)
    if out.as_json:
        now = admin.overview()
        return out.json(
            {
                "totals": now.totals(),
                "tenants": now.tenants(order="share").items,
                "queues": now.queues().items,
            }
        )
    first = _screen(admin, console)
    if not sys.stdout.isatty():
        return console.print(first)
    with (
        suppress(KeyboardInterrupt),
        Live(first, console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            live.refresh()
            time.sleep(interval)
            try:
                live.update(_screen(admin, console))
            except StoreError as error:
                live.update(Text(printable(str(error)), "red"))


def _screen(admin: Admin, console: Console) -> Group:
    now, rows = admin.overview(), max(3, (console.height - 11) // 3)
    totals, pulse = now.totals(), admin.history.pulse(max(2, min(61, console.width - 24)))[:-1]
    counts = f"{totals.running:,} of {totals.slots:,} slots busy on {totals.workers:,} workers"
    for place in ("waiting", "scheduled", "retrying", "held", "dead"):
        counts += f" · {getattr(totals, place):,} {place}"
    return Group(
        Text(f"{counts} · oldest {duration(totals.latency)}", "bold"),
        _rates("Jobs", [period.count for period in pulse], "cyan"),
        _rates("Failures", [period.failures for period in pulse], "red"),
        "",
        table(now.notable_tenants(rows), columns.TENANTS),
        "",
        table(now.queues(count=rows), columns.QUEUES),
        "",
        table(admin.history.jobs(count=rows, minutes=5), columns.HISTORY),
    )


def _rates(label: str, counts: list[int], colour: str) -> Text:
    most = max(counts) or 1
    bars = "".join(BARS[-(-count * (len(BARS) - 1) // most)] for count in counts)
    return Text.assemble(f"{label:<9}{compact(counts[-1] / PULSE):>7}/s  ", (bars, colour))
