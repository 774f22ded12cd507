"""What a job can do while it runs. Outside one, as in a plain call, each does nothing."""

from typing import Any

from fairkiq.core import checks
from fairkiq.core.context import current_run
from fairkiq.core.status import Progress
from fairkiq.core.text import encodable

MAX_MESSAGE = 1000


def progress(done: float, total: float | None = None, message: str | None = None) -> None:
    """Say how far a tracked job has come. It does not wait, so call it as often as you like."""
    for name, number in (("done", done), ("total", total or 0)):
        if not checks.is_number(number) or not abs(number) < 1e300:
            checks.refuse(name, number, "a number")
    if run := current_run.get():
        text = None if message is None else encodable(str(message))[:MAX_MESSAGE]
        run.report_progress(Progress(done, total, text))


def cursor(default: Any = None) -> Any:
    """The last checkpoint of this job, from this run or an earlier one."""
    run = current_run.get()
    return default if run is None or run.cursor is None else run.cursor


def checkpoint(cursor: Any) -> None:
    """Save where the job is, as plain JSON. If `stopping()`, it then ends the run by raising."""
    if run := current_run.get():
        run.checkpoint(cursor)


async def acheckpoint(cursor: Any) -> None:
    if run := current_run.get():
        await run.acheckpoint(cursor)


def stopping() -> bool:
    """Whether the worker is stopping, or this job has been cancelled or has run out of time."""
    run = current_run.get()
    return run is not None and run.reason_to_stop() is not None
