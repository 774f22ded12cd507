"""What these commands share: finding the store, and printing for people or for scripts."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import click
import msgspec

from fairkiq.app import App
from fairkiq.cli.loader import load_app
from fairkiq.job.util.text import printable

if TYPE_CHECKING:
    from rich.table import Table

    from fairkiq.job.util.pages import Page

type Columns[T] = Mapping[str, Callable[[T], object]]
"""By heading. One that starts with ">" is set to the right."""


def find_app(target: str | None, url: str | None) -> App:
    """With neither, the app that pyproject.toml names, or else the environment's store."""
    from fairkiq.cli.config import named_app

    if "" in (url, target):  # an unset variable must not lead to another store
        raise click.UsageError("The app or the URL is empty.")
    if url and target:
        raise click.UsageError("Give the app or --url, not both.")
    if not url and (target := target or named_app()):
        app = load_app(target)
        app.import_jobs()
        return app
    return App(url=url, jobs=[])


def with_store(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the common options. The command gets the app and an `Output` first."""

    @click.option("-a", "--app", "target", metavar="APP", help="The app, as module:name.")
    @click.option("-u", "--url", help="The store's URL, in place of an app.")
    @click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
    @functools.wraps(command)
    def run(target: str | None, url: str | None, as_json: bool, **options: Any) -> None:
        with closing(find_app(target, url)) as app:
            command(app, Output(as_json), **options)

    return run


def limited(command: Callable[..., None]) -> Callable[..., None]:
    help = "Rows to show; 0 for all."
    return click.option(
        "-n", "--limit", type=click.IntRange(0), default=50, show_default=True, help=help
    )(command)


def careful(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("-y", "--yes", is_flag=True, help="Do not ask.")(command)
    return click.option("--dry-run", is_flag=True, help="Only say what would be changed.")(command)


class Listing(click.Group):
    """A group that lists when it is given no subcommand."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_bare = not args or (
            args[0] not in self.commands and args[0] not in ctx.help_option_names
        )
        return super().parse_args(ctx, ["list", *args] if is_bare else args)


class Output:
    """No text of a job's reaches the terminal as anything but text."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json

    def json(self, value: Any) -> None:
        import json  # which, unlike msgspec, escapes every character that a terminal acts on

        click.echo(json.dumps(msgspec.to_builtins(value, str_keys=True)))

    def say(self, message: str, **facts: Any) -> None:
        self.json(facts) if self.as_json else click.echo(printable(message))

    def facts(self, value: Any, rows: Mapping[str, object]) -> None:
        if self.as_json:
            self.json(value)
            return
        width = max(map(len, rows))
        for name, fact in rows.items():
            click.echo(f"{name:<{width}}  {_cell(fact)}")

    def pages[T](
        self,
        read: Callable[[str | None, int], Page[T]],
        limit: int,
        columns: Columns[T],
        plain: Callable[[T], Any] = lambda row: row,
    ) -> bool:
        """Returns whether there were any rows."""
        rows: list[T] = []
        cursor, total = None, None
        while not limit or len(rows) < limit:
            page = read(cursor, min(1000, limit - len(rows)) if limit else 1000)
            rows += page
            cursor, total = page.cursor, page.total
            if cursor is None:
                break
        self.table(rows, columns, plain)
        if cursor and not self.as_json:
            click.echo(
                f"Showing {len(rows):,}{f' of {total:,}' if total else ''}. Use -n for more."
            )
        return bool(rows)

    def table[T](
        self, rows: list[T], columns: Columns[T], plain: Callable[[T], Any] = lambda row: row
    ) -> None:
        from rich.console import Console

        if self.as_json:
            self.json(list(map(plain, rows)))
        elif rows:
            Console(width=None if sys.stdout.isatty() else 10_000).print(table(rows, columns))
        else:
            click.echo("None.")

    def agreed(self, what: str, count: int, dry_run: bool, yes: bool) -> bool:
        """`what` is as in "delete {} dead jobs"."""
        action = printable(what.replace("{}", f"{count:,}", 1))
        if dry_run or not count:
            self.say(
                f"Would {action}." if count else "There is nothing to do.", count=count, changed=0
            )
            return False
        if not (yes or sys.stdin.isatty()):
            raise click.ClickException(f"This would {action}. Add --yes to go ahead.")
        return yes or click.confirm(f"{action[0].upper()}{action[1:]}?", abort=True, err=True)

    @contextmanager
    def progress(self, total: int | None) -> Iterator[Callable[[int], None]]:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

        columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        hidden = not sys.stderr.isatty()
        console = Console(stderr=True)
        with Progress(
            *columns, console=console, transient=True, disable=hidden, redirect_stdout=False
        ) as bar:
            task = bar.add_task("", total=total)
            yield lambda done: bar.update(task, completed=done)


def table[T](rows: Iterable[T], columns: Columns[T]) -> Table:
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold dim")
    for heading in columns:
        is_number = heading.startswith(">")
        grid.add_column(
            heading.lstrip(">"),
            justify="right" if is_number else "left",
            no_wrap=is_number or heading == "Jid",  # which is there to be copied
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(Text(_cell(column(row))) for column in columns.values()))
    return grid


def _cell(value: object) -> str:
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "-" if value is None else printable(str(value))
