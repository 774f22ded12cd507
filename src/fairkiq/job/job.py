"""One job, as middleware, hooks and `current_job()` see it."""

from datetime import datetime
from typing import Any

from msgspec import Struct


class Job(Struct, eq=False):
    """Client middleware may change where and what is pushed; worker middleware, the arguments."""

    app: Any
    """The `App`, for users' code. Ours is handed the parts that it needs."""
    jid: str
    name: str
    queue: str
    priority: int
    tenant: str | None
    args: list[Any]
    kwargs: dict[str, Any]
    custom: dict[str, Any]
    retry: int | bool | None
    """None for a remote job that leaves it to its own class."""
    attempt: int = 1
    """1 for the first run. A crash or a shutdown does not add to it."""
    enqueued_at: float | None = None
    """When it last joined its queue, in epoch seconds. None until it has."""
    delay: float | None = None
    at: float | None = None
    instance: Any = None
    """In a worker, the object whose `perform` runs."""
    tick: datetime | None = None
    """The cron tick that it stands for, at the schedule's offset from UTC."""
    batch: str | None = None
    """The id of the batch that it is a member of, or a callback for."""

    def __repr__(self) -> str:
        # Arguments stay out, since a repr ends up in logs and error reports.
        return f"<Job {self.name!r} jid={self.jid!r} queue={self.queue!r}>"
