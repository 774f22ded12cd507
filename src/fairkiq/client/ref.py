"""The receipt for an enqueue."""

from msgspec import Struct


class JobRef(Struct, frozen=True, gc=False):
    jid: str
    enqueued: bool = True
    reason: str | None = None
    """Why it was not enqueued: "stopped" when client middleware stopped it."""
