"""A worker's log: one line an event, with the running job named on whatever that job logs."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from fairkiq.job.job import Job
from fairkiq.job.logger import job_fields, log
from fairkiq.job.util.text import message_of, printable

_COLOURS = {"DEBUG": 2, "INFO": 32, "WARNING": 33, "ERROR": 31, "CRITICAL": 31}
_console = logging.StreamHandler(sys.stdout)


def configure(log_format: str | None, verbose: bool) -> None:
    """For a process that runs none of the app's code, or has run it already."""
    prepare(log_format, verbose)
    complete(log_format, verbose)


def prepare(log_format: str | None, verbose: bool) -> None:
    """Before the app's code runs. A handler on the root would make its `basicConfig` do nothing."""
    logging.lastResort = _console
    _console.stream = sys.stdout
    _console.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    if not logging.root.handlers:
        logging.root.setLevel(logging.INFO)
    logging.captureWarnings(True)


def complete(log_format: str | None, verbose: bool) -> None:
    """After the app has had its turn. A format that was asked for applies to the whole console."""
    root = logging.root
    _console.filters = [] if log_format else [_is_not_shown_yet]
    if log_format or not root.handlers:
        for handler in filter(_is_console, list(root.handlers)):
            root.removeHandler(handler)
        root.addHandler(_console)
    elif _console not in root.handlers:
        log.logger.addHandler(_console)  # so that a worker never runs, or fails, in silence
    log.names_the_job = root.handlers != [_console] or not log.logger.propagate
    if verbose or not log.logger.level:
        log.setLevel(logging.DEBUG if verbose else logging.INFO)


def _is_console(handler: logging.Handler) -> bool:
    return getattr(handler, "stream", None) in (sys.stdout, sys.stderr)


def _is_not_shown_yet(record: logging.LogRecord) -> bool:
    """Any handler of the app's may write to the console, unless it is one for files."""
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger:
        quiet = logging.FileHandler | logging.NullHandler
        if any(one is not _console and not isinstance(one, quiet) for one in logger.handlers):
            return False
        logger = logger.parent if logger.propagate else None
    return True


def log_each_job(job: Job) -> Iterator[None]:
    started = time.perf_counter()
    log.debug("Started.")
    yield
    log.debug("Done in %.3f s.", time.perf_counter() - started)


class _Formatter(logging.Formatter):
    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        moment = datetime.fromtimestamp(record.created, UTC)
        return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def details(self, record: logging.LogRecord) -> str:
        trace = self.formatException(record.exc_info) if record.exc_info else None
        parts = (trace, record.stack_info)
        return "\n".join(str(part) for part in parts if part)


class TextFormatter(_Formatter):
    def __init__(self) -> None:
        super().__init__()
        self._coloured = sys.stdout.isatty()

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname:<7}"
        if self._coloured:
            level = f"\x1b[{_COLOURS.get(record.levelname, 0)}m{level}\x1b[0m"
        fields = {"pid": record.process} | ({} if hasattr(record, "names_job") else job_fields())
        context = " ".join(f"{name}={value}" for name, value in fields.items())
        head = f"{self.formatTime(record)} {level} {printable(f'{context}: {record.getMessage()}')}"
        # Details are indented, so that no text inside them can pass for an entry of its own.
        details = [f"    {printable(line)}" for line in self.details(record).split("\n") if line]
        return "\n".join([head, *details])


class JsonFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": self.formatTime(record),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            **job_fields(),
            "message": record.getMessage(),
        }
        if record.exc_info and (error := record.exc_info[1]):
            entry |= {"error_class": type(error).__name__, "error_message": message_of(error)}
        if details := self.details(record):
            entry["stack"] = details
        return json.dumps(entry)
