"""The receipts of one enqueue, however many, in almost no memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from hashlib import shake_128
from itertools import chain, count
from typing import TYPE_CHECKING, overload

from fairkiq.client.ref import JobRef

if TYPE_CHECKING:
    from fairkiq.client.tracker import Tracker

JID_BYTES = 12
BLOCK = 56  # jids from one hash


class Refs(Sequence[JobRef]):
    """Each jid follows from a secret seed and its position, so only exceptions are kept."""

    __slots__ = ("_seed", "_tracker", "exceptions", "size")

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._seed = os.urandom(16)
        self.exceptions: dict[int, JobRef] = {}
        self.size = 0

    def jids(self) -> Iterator[str]:
        return chain.from_iterable(map(self._block, count()))

    def _block(self, number: int) -> list[str]:
        digest = shake_128(self._seed + number.to_bytes(8)).digest(BLOCK * JID_BYTES)
        return digest.hex(" ", JID_BYTES).split()

    def ref(self, jid: str) -> JobRef:
        return JobRef(jid, True, None, self._tracker)

    def amend(self, index: int, jid: str, reason: str | None = None) -> JobRef:
        ref = self.exceptions[index] = JobRef(jid, reason is None, reason, self._tracker)
        return ref

    def pinned(self) -> dict[str, JobRef]:
        """Keep each as an object, so that it can be changed later."""
        self.exceptions = dict(enumerate(self))
        return {ref.jid: ref for ref in self.exceptions.values() if ref.enqueued}

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, index: int) -> JobRef: ...
    @overload
    def __getitem__(self, index: slice) -> list[JobRef]: ...
    def __getitem__(self, index: int | slice) -> JobRef | list[JobRef]:
        if isinstance(index, slice):
            return [self[position] for position in range(self.size)[index]]
        block, place = divmod(position := range(self.size)[index], BLOCK)
        return self.exceptions.get(position) or self.ref(self._block(block)[place])

    def __iter__(self) -> Iterator[JobRef]:
        for position, jid in zip(range(self.size), self.jids(), strict=False):
            yield self.exceptions.get(position) or self.ref(jid)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Refs | list) and list(self) == list(other)

    def __add__(self, other: Iterable[JobRef]) -> list[JobRef]:
        return [*self, *other]

    def __radd__(self, other: Iterable[JobRef]) -> list[JobRef]:
        return [*other, *self]

    def __repr__(self) -> str:
        return f"<{self.size:,} JobRefs>" if self.size > 10 else repr(list(self))
