"""The order of the queues in each FETCH, which takes from the first that has a job.

As on Redis, the queue furthest behind its share of this worker's time goes first.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

MIN_CHARGE = 0.001
MAX_COST = 1.0  # and the first: until one of its jobs has ended, a queue is taken to be slow


class _Account(Struct, gc=False):
    weight: float
    used: float = 0.0
    """Seconds, less the start time of each running job."""
    running: int = 0
    expected: int = 0
    """Fetches under way that name it first."""
    cost: float = MAX_COST

    def share(self, now: float) -> float:
        return (self.used + self.running * now) / self.weight

    def rank(self, now: float) -> float:
        return self.share(now) + (self.running + self.expected) * self.cost / self.weight


class QueueOrder:
    def __init__(self, weights: Mapping[str, float], strict: bool) -> None:
        self._accounts = {queue: _Account(weight) for queue, weight in weights.items()}
        self._fixed = list(weights) if strict or len(weights) == 1 else None

    def next_order(self, now: float) -> Sequence[str]:
        accounts = self._accounts
        order = self._fixed or sorted(accounts, key=lambda queue: accounts[queue].rank(now))
        accounts[order[0]].expected += 1
        return order

    def fetched(self, order: Sequence[str], queue: str | None, now: float) -> None:
        """Call it once for each order. `queue` is where a job came from, if one did."""
        self._accounts[order[0]].expected -= 1
        if (account := self._accounts.get(queue or "")) is None:
            return
        level = account.share(now)
        for name in order:  # those before it were empty, and idling earns no credit
            if (idle := self._accounts[name]) is account:
                break
            idle.used += max(0.0, level - idle.share(now)) * idle.weight
        account.running += 1
        account.used -= now

    def ended(self, queue: str, started: float, now: float) -> None:
        if account := self._accounts.get(queue):
            length = max(MIN_CHARGE, now - started)
            account.running -= 1
            account.used += started + length
            account.cost = min(length, (length + account.cost) / 2, MAX_COST)
