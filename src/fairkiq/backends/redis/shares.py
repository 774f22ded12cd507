"""A worker's books of worker time: what to charge each lane, and what each queue owes.

A claim charges its lane a deposit, the expected length of the job. While the job runs, and when
it ends, the worker reports the difference. lua/lib/ranking.lua keeps the lanes' side, for the
whole fleet. Queues are weighed by each worker for itself, since workers serve different ones.
All times are in milliseconds.
"""

import math
from collections.abc import Mapping

from msgspec import Struct

from fairkiq.core.outcome import Lane

MIN_CHARGE = 1  # so jobs that take no time need no correction at all
MAX_DEPOSIT = 1000  # longer jobs pay as they run
INTERIM = 200
MAX_UNCONTENDED_DEBT = 3000


class Batch(Struct, eq=False, gc=False):
    """The jobs that one exchange claimed from one lane."""

    lane_id: str
    lane: Lane
    deposit: int
    claimed_at: float
    running: int
    paid: int = 0
    """By each running job, on top of its deposit."""


class Shares:
    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = weights
        self._batches: set[Batch] = set()
        self._next_interim = 0.0
        self.debts: dict[str, float] = {}
        """How far each queue is ahead of the one furthest behind. Absent means level with it."""

    def claimed(self, batches: list[Batch], clock: float | None, contended: bool) -> None:
        """Count debts from `clock`, which is None if no job waits anywhere.

        With no queue waiting, debts still matter, since queues may be parked behind one tenant's
        limit. But they are capped, since nobody may be there to be owed.
        """
        self._batches.update(batches)
        if clock is None:
            self.debts.clear()
            return
        for batch in batches:
            self._charge_queue(batch, batch.deposit * batch.running)
        most = math.inf if contended else MAX_UNCONTENDED_DEBT
        self.debts = {
            queue: min(debt - clock, most) for queue, debt in self.debts.items() if debt > clock
        }

    def charges(self, ended: Mapping[Batch, int], now: float) -> list[tuple[str, int, int]]:
        """(lane, milliseconds to add, next deposit) for `ended`, and for jobs that run on."""
        charges = []
        for batch, count in ended.items():
            batch.running -= count
            if not batch.running:
                self._batches.discard(batch)
            used = max(MIN_CHARGE, round(now - batch.claimed_at))
            if used != batch.deposit or batch.paid:
                # Down at once and up by halves: a deposit that is too high is not always refunded.
                deposit = min(used, (used + batch.deposit + 1) // 2, MAX_DEPOSIT)
                charges.append(
                    self._charge(batch, (used - batch.deposit - batch.paid) * count, deposit)
                )
        if now >= self._next_interim:
            self._next_interim = now + INTERIM
            for batch in self._batches:
                used = round(now - batch.claimed_at)
                if used >= INTERIM:
                    deposit = max(batch.deposit, min(used, MAX_DEPOSIT))
                    charges.append(
                        self._charge(batch, (used - batch.paid) * batch.running, deposit)
                    )
                    batch.paid = used
        return charges

    def _charge(self, batch: Batch, amount: int, deposit: int) -> tuple[str, int, int]:
        self._charge_queue(batch, amount)
        return batch.lane_id, amount, deposit

    def _charge_queue(self, batch: Batch, amount: int) -> None:
        queue = batch.lane.queue
        self.debts[queue] = max(0.0, self.debts.get(queue, 0.0) + amount / self._weights[queue])
