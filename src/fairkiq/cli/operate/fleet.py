"""Totals, queues, tenants, workers, schedules, batches, history and the doctor."""

import sys
from contextlib import suppress
from functools import partial
from typing import Any

import click
from msgspec import structs

from fairkiq.admin import formats
from fairkiq.admin.formats import duration
from fairkiq.admin.job_info import PENDING
from fairkiq.admin.overview import TENANT_ORDERS, TenantOrder
from fairkiq.admin.rows import in_words
from fairkiq.app import App
from fairkiq.cli.operate import columns
from fairkiq.cli.operate.common import Listing, Output, careful, limited, with_store
from fairkiq.job.errors import Unsupported
from fairkiq.job.limit import Limit
from fairkiq.job.util.text import printable, suggest

_in_queue = click.option("-q", "--queue", help="Only in this queue.")


@click.command()
@with_store
def stats(app: App, out: Output) -> None:
    """Show the totals."""
    totals, policy = structs.asdict(app.admin.totals()), structs.asdict(app.admin.policy_stats())
    rows = {**totals, "latency": duration(totals["latency"])}
    rows |= {f"policy {name}": count for name, count in policy.items() if any(policy.values())}
    out.facts(
        totals | {"policy": policy}, {k.replace("_", " ").capitalize(): v for k, v in rows.items()}
    )


@click.group(cls=Listing)
def queues() -> None:
    """List, pause and resume queues."""


@queues.command("list")
@limited
@with_store
def list_queues(app: App, out: Output, limit: int) -> None:
    """The fullest first."""
    out.pages(app.admin.overview().queues, limit, columns.QUEUES)


@queues.command("pause")
@click.argument("name")
@with_store
def pause_queue(app: App, out: Output, name: str) -> None:
    """Start no more of a queue's jobs."""
    is_new = not app.admin.overview().has_queue(name)
    app.admin.queue(name).pause()
    out.say(
        f"Paused {name}.{' No such queue has been seen yet.' * is_new}", queue=name, paused=True
    )


@queues.command("resume")
@click.argument("name")
@with_store
def resume_queue(app: App, out: Output, name: str) -> None:
    """Undo a pause."""
    is_mistaken = False
    with suppress(Unsupported):  # Faktory does not say
        is_mistaken = not app.admin.queue(name).status().paused
    app.admin.queue(name).resume()
    message = f"{name} was not paused." if is_mistaken else f"Resumed {name}."
    out.say(message, queue=name, paused=False)


@click.group(cls=Listing)
def tenants() -> None:
    """List, pause, limit and purge tenants."""


@tenants.command("list")
@click.argument("search", default="")
@click.option("--by", type=click.Choice(TENANT_ORDERS), default="waiting", show_default=True)
@limited
@with_store
def list_tenants(app: App, out: Output, search: str, by: TenantOrder, limit: int) -> None:
    """Those with jobs, recent work or a setting, and with SEARCH in their id."""
    out.pages(
        partial(app.admin.overview().tenants, order=by, search=search), limit, columns.TENANTS
    )


@tenants.command("pause")
@click.argument("tenant")
@_in_queue
@with_store
def pause_tenant(app: App, out: Output, tenant: str, queue: str | None) -> None:
    """Start no more of a tenant's jobs."""
    [before] = app.admin.overview().tenants_named([app.admin.tenant(tenant).id])
    app.admin.tenant(tenant).pause(queue=queue)
    is_idle = not (before.waiting or before.held or before.running)
    doubt = ""
    if is_idle:
        alike = {one.id for one in app.admin.tenants(search=tenant) if one.id} - {tenant}
        doubt = f" It has no jobs just now.{suggest(tenant, alike)}"
    out.say(f"Paused {tenant}.{doubt}", tenant=tenant, paused=True)


@tenants.command("resume")
@click.argument("tenant")
@_in_queue
@with_store
def resume_tenant(app: App, out: Output, tenant: str, queue: str | None) -> None:
    """Undo a pause."""
    who, where = app.admin.tenant(tenant), f" in {queue}" if queue else ""
    was_paused = who.status(queue=queue).paused
    who.resume(queue=queue)
    [now] = app.admin.overview().tenants_named([who.id])
    message = f"Resumed {tenant}{where}." if was_paused else f"{tenant} had no such pause."
    if now.paused:
        message += " It is still paused in all queues. Undo that without -q."
    elif now.paused_in:
        message += f" It is still paused in {', '.join(now.paused_in)}. Undo that with -q."
    out.say(message, tenant=tenant, paused=now.paused, paused_in=now.paused_in)


@tenants.command()
@click.argument("tenant")
@_in_queue
@click.option("--weight", type=float, help="Its share of worker time. Others have 1.")
@click.option("--running", type=int, help="The most jobs at once.")
@click.option("--rate", help="The most starts, as in 100/m.")
@click.option("--max-backlog", type=int, help="The most jobs that may wait.")
@click.option("--reset", is_flag=True, help="First remove all four.")
@with_store
def configure(
    app: App, out: Output, tenant: str, queue: str | None, reset: bool, **given: Any
) -> None:
    """Change the settings that are named."""
    who = app.admin.tenant(tenant)
    settings: Any = dict.fromkeys(("weight", "limit", "max_backlog")) if reset else {}
    settings |= {name: given[name] for name in ("weight", "max_backlog") if given[name] is not None}
    if limits := {name: given[name] for name in ("running", "rate") if given[name] is not None}:
        before = None if reset else who.status(queue=queue).limit
        settings["limit"] = Limit(**structs.asdict(before or Limit()) | limits)
    who.configure(queue=queue, **settings)
    status = who.status(queue=queue)
    texts = {"limit": formats.limit(status.limit), "plan": status.plan and in_words(status.plan)}
    out.facts(status, structs.asdict(status) | {name: text or None for name, text in texts.items()})


@tenants.command("forget-plans")
@with_store
def forget_plans(app: App, out: Output) -> None:
    """Delete the stored plans. An app that has a plan function asks it again."""
    count = app.admin.forget_plans()
    out.say(f"Forgot the plans of {count:,} tenant{'s' * (count != 1)}.", forgotten=count)


@tenants.command()
@click.argument("tenant")
@_in_queue
@careful
@with_store
def purge(app: App, out: Output, tenant: str, queue: str | None, dry_run: bool, yes: bool) -> None:
    """Delete a tenant's waiting, held, scheduled and retrying jobs."""
    # Not `TenantAdmin.purge`, which is quicker but would also take jobs that come after the prompt.
    selections = [app.admin.jobs(place, tenant=tenant, queue=queue).snapshot() for place in PENDING]
    count = sum(selection.count() for selection in selections)
    if out.agreed(f"delete {{}} jobs of {tenant}", count, dry_run, yes):
        deleted = 0
        with out.progress(count) as show:
            for selection in selections:
                deleted += selection.delete(lambda done, before=deleted: show(before + done))  # type: ignore[misc]
        out.say(f"Deleted {formats.jobs(deleted)}.", count=count, changed=deleted)


@click.group(cls=Listing)
def workers() -> None:
    """List, quiet and stop workers, Ruby's too."""


@workers.command("list")
@limited
@with_store
def list_workers(app: App, out: Output, limit: int) -> None:
    """Every process that has sent a heartbeat in the last minute."""
    out.pages(app.admin.overview().workers, limit, columns.WORKERS)


@workers.command()
@click.argument("identity")
@with_store
def quiet(app: App, out: Output, identity: str) -> None:
    """Have a worker take no more jobs."""
    app.admin.quiet_worker(identity)
    out.say(f"Asked {identity} to go quiet.", identity=identity)


@workers.command()
@click.argument("identity")
@with_store
def stop(app: App, out: Output, identity: str) -> None:
    """Have a worker stop, as on TERM."""
    app.admin.stop_worker(identity)
    out.say(f"Asked {identity} to stop.", identity=identity)


@click.group(cls=Listing)
def cron() -> None:
    """List schedules, and remove those that were added at run time."""


@cron.command("list")
@limited
@with_store
def list_schedules(app: App, out: Output, limit: int) -> None:
    """Those of every app in the store."""
    names = app.admin.job_names()
    out.pages(app.admin.schedules, limit, columns.SCHEDULES, lambda row: row.masked(names))


@cron.command()
@click.argument("name")
@click.option("--of", metavar="APP_NAME", help="The app that has it. [default: this one]")
@with_store
def remove(app: App, out: Output, name: str, of: str | None) -> None:
    """Remove a schedule that was added at run time."""
    if not (app.admin.cron if of is None else app.admin.cron.of(of)).remove(name):
        raise click.ClickException(f"There is no schedule {name!r}. Name its app with --of.")
    out.say(f"Removed {name}.", name=name)


@click.command()
@limited
@with_store
def batches(app: App, out: Output, limit: int) -> None:
    """List the batches that are not over."""
    out.pages(app.admin.batches, limit, columns.BATCHES)


@click.command()
@click.option("-m", "--minutes", type=int, default=60, show_default=True)
@limited
@with_store
def history(app: App, out: Output, minutes: int, limit: int) -> None:
    """Show each job's runs, failures and run times."""
    out.pages(partial(app.admin.history.jobs, minutes=minutes), limit, columns.HISTORY)


@click.command()
@with_store
def doctor(app: App, out: Output) -> None:
    """Check the store and the fleet. The status is 1 if there is a problem."""
    findings = app.admin.doctor()
    if out.as_json:
        out.json(findings)
    for finding in () if out.as_json else findings:
        colour = {"ok": "green", "warning": "yellow", "problem": "red"}[finding.verdict]
        verdict = click.style(f"{finding.verdict:<8}", fg=colour)
        click.echo(f"{verdict} {finding.check:<12} {printable(finding.message)}")
    sys.exit(any(finding.verdict == "problem" for finding in findings))
