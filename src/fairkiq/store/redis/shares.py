"""What a worker knows of its running jobs, for the scripts that share out its time.

A claim charges its lane an estimated cost. While the job runs, and when it ends, the worker reports
the difference; see lua/lib/charges.lua. All times are in milliseconds.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from fairkiq.job.outcome import Lane

MIN_CHARGE = 1  # so jobs that take no time need no correction at all
SLOW = 1000  # the highest estimate. Longer jobs pay as they run
INTERIM = 200
REMEMBERED_TENANTS = 1000

Charge = tuple[str, int, int, int]
"""A lane, the time to add, its next estimated cost, and the number of its tenant's queues."""


class LaneClaims(Struct, eq=False, gc=False):
    """The jobs that one round trip claimed from one lane."""

    lane_id: str
    lane: Lane
    cost: int
    queues: int
    """How many queues its tenant had work in. They divide its weight."""
    claimed_at: float
    running: int
    paid: int = 0
    """By each running job, on top of its estimated cost."""
    is_slow: bool = False
    """They are not known to take under a second."""
    spare: int = 0
    """How many of them are slow jobs in spare slots."""

    @property
    def tenant(self) -> str:
        """As the scripts spell it."""
        return self.lane_id.partition("|")[0]


class Shares:
    def __init__(self, slots: int, spare_slots: int) -> None:
        self._has_spare_slots = spare_slots > 0
        self._groups: set[LaneClaims] = set()
        self._next_interim = 0.0
        self._slow: dict[str, int] = {}
        """Running jobs, by queue."""
        self._slow_room = slots - spare_slots
        """For more slow jobs, outside the spare slots."""
        self._quick: dict[str, set[str]] = {}
        """Each tenant's queues whose jobs have been quick. Redis forgets that with the lane."""
        self._is_slow: dict[str, bool] = {}

    def describe(self, request: dict[str, Any], want: int) -> None:
        """Add what lua/lib/queues.lua and spare_slots.lua ask about the running jobs."""
        if self._slow:
            request["slow"] = self._slow
        self._is_slow = {}
        if want and self._has_spare_slots:
            request["slow_room"] = self._slow_room
            if want > self._slow_room and self._groups:
                request["running"] = running = list({one.tenant for one in self._groups})
                for tenant in self._quick.keys() & running:
                    self._is_slow |= {f"{tenant}|{queue}": False for queue in self._quick[tenant]}
                overdue = (one for one in self._groups if one.paid >= SLOW)
                self._is_slow |= {f"{one.tenant}|{one.lane.queue}": True for one in overdue}
                request["is_slow"] = self._is_slow

    def claimed(self, claims: LaneClaims) -> None:
        self._groups.add(claims)
        is_overdue = self._is_slow and self._is_slow.get(f"{claims.tenant}|{claims.lane.queue}")
        if claims.cost >= SLOW or is_overdue:
            claims.spare = max(0, claims.running - max(0, self._slow_room))
            self._mark_slow(claims)

    def charges(self, ended: Mapping[LaneClaims, int], now: float) -> list[Charge]:
        """For the jobs that have ended, and now and then for those that run on."""
        charges = []
        for claims, count in ended.items():
            claims.running -= count
            if not claims.running:
                self._groups.discard(claims)
            used = max(MIN_CHARGE, round(now - claims.claimed_at))
            if claims.is_slow:
                self._end_slow(claims, count, was_quick=used < SLOW)
            if used != claims.cost or claims.paid:
                # Down at once and up by halves: too high an estimate is not always refunded.
                cost = min(used, (used + claims.cost + 1) // 2, SLOW)
                amount = (used - claims.cost - claims.paid) * count
                charges.append((claims.lane_id, amount, cost, claims.queues))
        if now >= self._next_interim:
            self._next_interim = now + INTERIM
            for claims in self._groups:
                if (used := round(now - claims.claimed_at)) >= INTERIM:
                    cost = max(claims.cost, min(used, SLOW))
                    amount = (used - claims.paid) * claims.running
                    charges.append((claims.lane_id, amount, cost, claims.queues))
                    claims.paid = used
                    if used >= SLOW and not claims.is_slow:
                        self._mark_slow(claims)
        return charges

    def _mark_slow(self, claims: LaneClaims) -> None:
        claims.is_slow, queue = True, claims.lane.queue
        self._slow[queue] = self._slow.get(queue, 0) + claims.running
        self._slow_room -= claims.running - claims.spare

    def _end_slow(self, claims: LaneClaims, count: int, was_quick: bool) -> None:
        queue, from_spare = claims.lane.queue, max(0, claims.spare - claims.running)
        if left := self._slow.pop(queue) - count:
            self._slow[queue] = left
        claims.spare -= from_spare
        self._slow_room += count - from_spare

        quick = self._quick[claims.tenant] = self._quick.pop(claims.tenant, set())
        (quick.add if was_quick else quick.discard)(queue)
        if len(self._quick) > REMEMBERED_TENANTS:
            del self._quick[next(iter(self._quick))]
