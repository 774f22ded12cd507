"""Finding, changing, exporting, importing and enqueueing jobs."""

import copy
import functools
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any, BinaryIO

import click
from msgspec import structs

from fairkiq.admin import formats
from fairkiq.admin.job_info import PLACES, UNREADABLE, JobInfo, Place
from fairkiq.admin.selection import Filters, Selection
from fairkiq.app import App
from fairkiq.cli.operate import columns
from fairkiq.cli.operate.common import Listing, Output, careful, limited, with_store
from fairkiq.client.enqueuer import Enqueuer
from fairkiq.job.errors import ArgumentError
from fairkiq.job.options import Options
from fairkiq.job.util import checks
from fairkiq.job.util.text import printable, suggest

_reveal = click.option("--reveal", is_flag=True, help="Do not mask what looks like a secret.")


def selecting(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the place and the filters. The command gets their `Selection` after the output."""

    @click.argument("place", type=click.Choice(PLACES))
    @click.option("-t", "--tenant")
    @click.option("-j", "--job", help="The job's name.")
    @click.option("-q", "--queue")
    @click.option("-e", "--error", help="A part of the error's class or message.")
    @click.option("--error-class", help="The error's class, exactly.")
    @click.option("--jid")
    @with_store
    @functools.wraps(command)
    def run(app: App, out: Output, place: Place, **options: Any) -> None:
        filters = {name: options.pop(name) for name in Filters.__struct_fields__}
        command(app, out, app.admin.jobs(place, **filters), **options)

    return run


@click.group(cls=Listing)
def jobs() -> None:
    """Find, retry, delete, export and import jobs. `fairkiq jobs dead -t acme` lists some."""


@jobs.command("list")
@limited
@_reveal
@selecting
def list_jobs(app: App, out: Output, selection: Selection, limit: int, reveal: bool) -> None:
    """The jobs in a place that match."""
    names = app.admin.job_names()

    def read(cursor: str | None, count: int) -> Any:
        page = selection.page(cursor, count)
        return page if reveal else structs.replace(page, items=[job.masked(names) for job in page])

    if not out.pages(read, limit, columns.JOBS, _plain):
        _doubt(app, selection.filters)


def _doubt(app: App, filters: Filters) -> None:
    """A mistyped filter must not read as good news."""
    hints = ""
    if (name := filters.job) and name not in (names := app.admin.job_names()):
        hints += suggest(name, names) or suggest(name.rpartition(".")[2], names)
    if (name := filters.queue) and not (now := app.admin.overview()).has_queue(name):
        hints += suggest(name, (queue.name for queue in now.queues(count=1000)))
    if hints:
        click.echo(printable(hints.strip()), err=True)


@jobs.command()
@click.argument("jid")
@_reveal
@with_store
def show(app: App, out: Output, jid: str, reveal: bool) -> None:
    """One job, wherever it is, with its traceback."""
    places: tuple[Place, ...] = ("running", "dead", "retrying", "held", "scheduled", "waiting")
    if (
        job := next(
            filter(None, (app.admin.jobs(place, jid=jid).first() for place in places)), None
        )
    ) is None:
        raise click.ClickException(f"There is no job {jid!r}. It may have ended.")
    fields = _plain(job := job if reveal else job.masked(app.admin.job_names()))
    rows: dict[str, Any] = {
        name: json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
        for name, value in fields.items()
        if value not in (None, [], {})
    }
    rows["failed attempts"] = rows.pop("attempt") - 1
    if progress := app.admin.ref(jid).status().progress:
        progress = copy.replace(progress, message=progress.message and job.shown(progress.message))
        rows["progress"] = progress.in_words()
    out.facts(fields | {"backtrace": job.backtrace(), "progress": progress}, rows)
    for line in () if out.as_json else job.backtrace():
        click.echo(f"    {printable(line)}")


@jobs.command()
@click.argument("jid")
@with_store
def cancel(app: App, out: Output, jid: str) -> None:
    """See that a job with track= never starts again, and ask it to stop if it is running."""
    ref = app.admin.ref(jid)
    if not ref.cancel():
        raise click.ClickException(f"The job {jid!r} has already ended.")
    is_running = ref.status().state == "running"
    out.say("Asked it to stop." if is_running else "Cancelled.", jid=jid, running=is_running)


def _plain(job: JobInfo) -> dict[str, Any]:
    return {
        name: value
        for name, value in structs.asdict(job).items()
        if name not in ("payload", "cursor", "masker")
    }


def _change(
    out: Output, selection: Selection, verb: str, action: str, *args: Any, dry_run: bool, yes: bool
) -> None:
    selection.check(action)
    selection = selection.snapshot()
    count = selection.count()
    if out.agreed(f"{verb} {{}} {selection.place} job{'s' * (count != 1)}", count, dry_run, yes):
        with out.progress(count) as show:
            changed = getattr(selection, action)(*args, progress=show)
        rest = " The rest had moved on, needed no change, or are no jobs." * (changed < count)
        out.say(f"Done: {changed:,} of {count:,}.{rest}", count=count, changed=changed)


@jobs.command()
@careful
@selecting
def retry(app: App, out: Output, selection: Selection, **care: bool) -> None:
    """Enqueue dead or retrying jobs now."""
    _change(out, selection, "retry", "retry", **care)


@jobs.command("run")
@careful
@selecting
def run_now(app: App, out: Output, selection: Selection, **care: bool) -> None:
    """Enqueue scheduled or held jobs now."""
    _change(out, selection, "run", "run_now", **care)


@jobs.command()
@careful
@selecting
def delete(app: App, out: Output, selection: Selection, **care: bool) -> None:
    """Delete jobs for good."""
    _change(out, selection, "delete", "delete", **care)


@jobs.command()
@click.option("--to", type=int, required=True, help="The new priority.")
@careful
@selecting
def priority(app: App, out: Output, selection: Selection, to: int, **care: bool) -> None:
    """Change the priority of waiting jobs."""
    checks.priority("--to", to)
    _change(out, selection, f"give priority {to} to", "set_priority", to, **care)


@jobs.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="[default: standard output]",
)
@selecting
def export(app: App, out: Output, selection: Selection, output: str) -> None:
    """Write jobs as JSON Lines, with nothing masked. They stay where they are."""
    count = unreadable = 0
    with _writing(output) as file:
        to_terminal = file.isatty()
        for job in selection:
            unreadable += job.job == UNREADABLE
            for line in app.admin.export_jobs([job]):
                file.write(f"{json.dumps(json.loads(line))}\n".encode() if to_terminal else line)
                count += 1
    click.echo(f"Exported {formats.jobs(count)}.", err=True)
    if unreadable:
        raise click.ClickException(
            f"{unreadable:,} payloads are no jobs, and were left out. See them with -e BadPayload."
        )


@contextmanager
def _writing(path: str) -> Iterator[IO[bytes]]:
    """An export that fails leaves an earlier one as it was."""
    with ExitStack() as stack:
        spool = None if path == "-" else stack.enter_context(tempfile.TemporaryFile())
        yield spool or sys.stdout.buffer
        if spool:
            spool.seek(0)
            shutil.copyfileobj(spool, stack.enter_context(click.open_file(path, "wb", lazy=True)))


@jobs.command("import")
@click.argument("file", type=click.File("rb"))
@careful
@with_store
def import_jobs(app: App, out: Output, file: BinaryIO, dry_run: bool, yes: bool) -> None:
    """Enqueue the jobs in a JSON Lines file, or with - those on standard input.

    Every line is checked before any is enqueued.
    """
    with ExitStack() as stack:
        if file is sys.stdin.buffer or not file.seekable():  # it is read more than once
            shutil.copyfileobj(file, file := stack.enter_context(tempfile.TemporaryFile()))
        count = app.admin.check_import(file)
        if out.agreed(f"enqueue {{}} job{'s' * (count != 1)}", count, dry_run, yes):
            with out.progress(count) as show:
                changed = app.admin.import_jobs(file, show)
            out.say(f"Enqueued {changed:,}.", count=count, changed=changed)


@click.command()
@click.argument("job")
@click.argument("args", nargs=-1)
@click.option(
    "-k", "--keyword", "keywords", multiple=True, metavar="NAME=VALUE", help="Repeatable."
)
@click.option("-t", "--tenant")
@click.option("-q", "--queue", help="Needed for a job that the app does not have.")
@click.option("-p", "--priority", type=int)
@click.option("-d", "--delay", type=float, help="Seconds.")
@with_store
def enqueue(
    app: App, out: Output, job: str, args: tuple[str, ...], keywords: tuple[str, ...], **using: Any
) -> None:
    """Enqueue one job. Each value is JSON if that fits its parameter, and otherwise text."""
    if not all("=" in keyword for keyword in keywords):
        raise click.UsageError("Write each keyword as -k name=value.")
    with ExitStack() as stack:
        enqueuer: Enqueuer[..., Any]
        if spec := app.catalog.jobs.get(job):
            enqueuer = Enqueuer(app.client, spec)
        elif using["queue"]:
            if (key := app.admin.tenant_key(job)) != app.catalog.serializer.tenant_key:
                if app.catalog.jobs:
                    raise ArgumentError(
                        f"The job {job!r} is another app's, whose tenant_key is {key!r}. Name "
                        "that app with --app, or the store alone with --url."
                    )
                app = stack.enter_context(closing(App(url=app.store.get().url, tenant_key=key)))
            enqueuer = app.remote(job, queue=using["queue"])
        else:
            hint = (
                suggest(job, app.catalog.jobs)
                or " Name the app with --app, or its queue with --queue."
            )
            raise ArgumentError(f"The job {job!r} is not known here.{hint}")
        texts = dict(keyword.split("=", 1) for keyword in keywords)
        signature = (spec or app.catalog.spec(None, Options(name=job, queue="any"))).signature
        values, named = signature.parse(args, texts)
        ref = enqueuer.using(**using).enqueue(*values, **named)
    message = ref.jid if ref.enqueued else f"Not enqueued: {ref.reason} ({ref.jid})."
    out.say(message, jid=ref.jid, enqueued=ref.enqueued, reason=ref.reason)
