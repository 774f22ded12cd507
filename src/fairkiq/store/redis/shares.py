"""A worker's account of worker time: what to charge each lane, and how far ahead each queue is.

A claim charges its lane an estimated cost. While the job runs, and when it ends, the worker reports
the difference. lua/lib/ranking.lua keeps the lanes' side, for the whole fleet. Each worker weighs
the queues for itself, since workers serve different ones. All times are in milliseconds.
"""

import math
from collections.abc import Mapping

from msgspec import Struct

from fairkiq.job.outcome import Lane

MIN_CHARGE = 1  # so jobs that take no time need no correction at all
MAX_COST = 1000  # longer jobs pay as they run
INTERIM = 200
MAX_UNCONTENDED_LEAD = 3000


class LaneClaims(Struct, eq=False, gc=False):
    """The jobs that one round trip claimed from one lane."""

    lane_id: str
    lane: Lane
    cost: int
    claimed_at: float
    running: int
    paid: int = 0
    """By each running job, on top of its estimated cost."""


class Shares:
    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = weights
        self._groups: set[LaneClaims] = set()
        self._next_interim = 0.0
        self.queue_vtimes: dict[str, float] = {}
        """How far each queue is ahead of the one furthest behind. Absent means level with it."""

    def claimed(self, groups: list[LaneClaims], clock: float | None, contended: bool) -> None:
        """Count virtual times from `clock`, which is None if no job waits anywhere.

        With no queue waiting, they still matter, since queues may be parked behind one tenant's
        limit. But a lead is then capped, since there may be no rival at all.
        """
        self._groups.update(groups)
        if clock is None:
            self.queue_vtimes.clear()
            return
        for claims in groups:
            self._charge_queue(claims, claims.cost * claims.running)
        most = math.inf if contended else MAX_UNCONTENDED_LEAD
        self.queue_vtimes = {
            queue: min(vtime - clock, most)
            for queue, vtime in self.queue_vtimes.items()
            if vtime > clock
        }

    def charges(self, ended: Mapping[LaneClaims, int], now: float) -> list[tuple[str, int, int]]:
        """(lane, milliseconds to add, next estimate) for `ended`, and for jobs that run on."""
        charges = []
        for claims, count in ended.items():
            claims.running -= count
            if not claims.running:
                self._groups.discard(claims)
            used = max(MIN_CHARGE, round(now - claims.claimed_at))
            if used != claims.cost or claims.paid:
                # Down at once and up by halves: too high an estimate is not always refunded.
                cost = min(used, (used + claims.cost + 1) // 2, MAX_COST)
                charges.append(
                    self._charge(claims, (used - claims.cost - claims.paid) * count, cost)
                )
        if now >= self._next_interim:
            self._next_interim = now + INTERIM
            for claims in self._groups:
                used = round(now - claims.claimed_at)
                if used >= INTERIM:
                    cost = max(claims.cost, min(used, MAX_COST))
                    charges.append(
                        self._charge(claims, (used - claims.paid) * claims.running, cost)
                    )
                    claims.paid = used
        return charges

    def _charge(self, claims: LaneClaims, amount: int, cost: int) -> tuple[str, int, int]:
        self._charge_queue(claims, amount)
        return claims.lane_id, amount, cost

    def _charge_queue(self, claims: LaneClaims, amount: int) -> None:
        queue = claims.lane.queue
        self.queue_vtimes[queue] = max(
            0.0, self.queue_vtimes.get(queue, 0.0) + amount / self._weights[queue]
        )
