"""A job with its arguments bound."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fairkiq.core.options import Overrides
from fairkiq.core.registry import JobSpec

if TYPE_CHECKING:
    from fairkiq.client.packing import Packer


class Call(Struct, eq=False):
    """What `job.bind(...)` gives and `app.enqueue_many` takes."""

    packer: "Packer"
    spec: JobSpec
    overrides: Overrides
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    dumped: list[Any]
    """The arguments as the payload holds them."""

    def __repr__(self) -> str:
        return f"<Call {self.spec.name!r}>"
