"""The receipt for an enqueue."""

from msgspec import Struct


class JobRef(Struct, frozen=True, gc=False):
    jid: str
    enqueued: bool = True
    reason: str | None = None
    """Why it was not enqueued: "stopped" by client middleware, "denied" by the tenant policy,
    or "backlog" for a tenant that is at its `max_backlog`."""
