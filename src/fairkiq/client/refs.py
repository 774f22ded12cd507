"""The receipts of one enqueue, however many, in almost no memory."""

import os
from collections.abc import Iterable, Sequence
from hashlib import blake2s
from typing import TYPE_CHECKING, overload

from fairkiq.client.ref import JobRef

if TYPE_CHECKING:
    from fairkiq.client.tracker import Tracker


class Refs(Sequence[JobRef]):
    """Each jid follows from a secret seed and its position, so only exceptions are kept."""

    __slots__ = ("_exceptions", "_seed", "_tracker", "size")

    def __init__(self, tracker: "Tracker") -> None:
        self._tracker = tracker
        self._seed = os.urandom(16)
        self._exceptions: dict[int, JobRef] = {}
        self.size = 0

    def jid(self, index: int) -> str:
        return blake2s(self._seed + index.to_bytes(8), digest_size=12).hexdigest()

    def amend(self, index: int, jid: str, reason: str | None = None) -> JobRef:
        ref = self._exceptions[index] = JobRef(jid, reason is None, reason, self._tracker)
        return ref

    def pinned(self) -> dict[str, JobRef]:
        """Keep each as an object, so that it can be changed later."""
        self._exceptions = dict(enumerate(self))
        return {ref.jid: ref for ref in self._exceptions.values() if ref.enqueued}

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, index: int) -> JobRef: ...
    @overload
    def __getitem__(self, index: slice) -> list[JobRef]: ...
    def __getitem__(self, index: int | slice) -> JobRef | list[JobRef]:
        if isinstance(index, slice):
            return [self[position] for position in range(self.size)[index]]
        position = range(self.size)[index]
        return self._exceptions.get(position) or JobRef(
            self.jid(position), True, None, self._tracker
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Refs | list) and list(self) == list(other)

    def __add__(self, other: Iterable[JobRef]) -> list[JobRef]:
        return [*self, *other]

    def __radd__(self, other: Iterable[JobRef]) -> list[JobRef]:
        return [*other, *self]

    def __repr__(self) -> str:
        return f"<{self.size:,} JobRefs>" if self.size > 10 else repr(list(self))
