"""When each running job with a `timeout=` must have ended.

The table can be memory that the supervisor shares. Then it sees an overrun even while the job
blocks the event loop or holds the GIL.
"""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

ROW = 2  # doubles: a deadline, 0 for none, and a claim's token


class Deadlines:
    def __init__(self, slots: int, file: int = -1) -> None:
        """`file` is the descriptor of one with `size(slots)` bytes."""
        self.shared = file != -1
        self._table = memoryview(mmap.mmap(file, self.size(slots))).cast("d")
        self._free = list(range(0, len(self._table), ROW))

    @staticmethod
    def size(slots: int) -> int:
        return 2 * slots * ROW * 8  # twice, for the slots that are lent in place of stuck ones

    @contextmanager
    def watch(self, token: int, deadline: float) -> Iterator[None]:
        row = self._free.pop()
        self._table[row + 1] = token
        self._table[row] = deadline
        try:
            yield
        finally:
            self._table[row] = 0.0
            self._free.append(row)

    def overdue(self) -> set[int]:
        now, table = monotonic(), self._table
        rows = zip(table[::ROW], table[1::ROW], strict=True)
        return {int(token) for deadline, token in rows if 0 < deadline < now}
