"""A job with its arguments bound."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fairkiq.core.options import Overrides
from fairkiq.core.registry import JobSpec

if TYPE_CHECKING:
    from fairkiq.client.packing import Packer


class Call(Struct, eq=False):
    """What `job.bind(...)` gives and `app.enqueue_many` takes."""

    packer: Packer
    spec: JobSpec
    overrides: Overrides
    args: bytes
    """As the payload holds them, so nothing that the caller changes later reaches the job."""
    has_kwargs: bool
    priority: int
    tenant: str | None
    unsurrounded: bool
    """It was bound outside any tenant, so the one around its enqueue applies."""
    custom: dict[str, Any]
    tick: datetime | None = None
    callback_for: str | None = None
    """A batch's id."""

    def __repr__(self) -> str:
        return f"<Call {self.spec.name!r}>"
