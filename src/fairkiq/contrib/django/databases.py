"""Connections. Django looks after them for a request, and we do for a job."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.db.backends.signals import connection_created

from fairkiq.job.job import Job

_opened: ContextVar[list[str] | None] = ContextVar("fairkiq.connections", default=None)


@contextmanager
def fresh_connections() -> Iterator[None]:
    _tidy()
    try:
        yield
    finally:
        _tidy()


def _tidy() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # as in a test, whose transaction must go on
            # A worker's connections idle for long, so each is tried before its next query.
            connection.health_check_enabled = True
            connection.close_if_unusable_or_obsolete()


async def own_connections(job: Job) -> AsyncIterator[None]:
    """As for an async request, the job's queries get a thread of their own, which ends with it."""
    opened: list[str] = []
    _opened.set(opened)
    async with ThreadSensitiveContext():
        try:
            yield
        finally:
            if opened:
                await sync_to_async(connections.close_all)()


def _note(connection: Any, **details: Any) -> None:
    if (opened := _opened.get()) is not None:
        opened.append(connection.alias)


connection_created.connect(_note)
