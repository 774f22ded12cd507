"""Workers whose scripts are real, and whose jobs take simulated time."""

import heapq
import itertools
from collections import Counter
from contextlib import AsyncExitStack

from fairkiq.job.outcome import Outcome
from support.consumer import consumer_of


class Simulation:
    def __init__(self, app, clock):
        self._app, self._clock = app, clock
        self._stack = AsyncExitStack()
        self._running = []
        self._order = itertools.count()
        self.starts = []

    async def add_workers(self, count, slots, spare=0, **queues):
        self._slots = slots
        self._workers = [
            await self._stack.enter_async_context(consumer_of(self._app, slots, spare, **queues))
            for _ in range(count)
        ]

    async def run(self, seconds, lengths, arrivals=lambda now: None):
        """`lengths` has each lane's job length in seconds, or a function that draws one."""
        clock, end = self._clock, self._clock.now + seconds
        while clock.now < end:
            arrivals(clock.now)
            ended = []
            while self._running and self._running[0][0] <= clock.now:
                ended.append(heapq.heappop(self._running))
            for worker in self._workers:
                outcomes = [Outcome(claim) for *_, owner, claim in ended if owner is worker]
                free = self._slots - sum(entry[2] is worker for entry in self._running)
                for claim in await worker.ack_and_claim(outcomes, free):
                    length = lengths[claim.lane]
                    length = length() if callable(length) else length
                    self.starts.append((claim.lane, clock.now, length))
                    heapq.heappush(
                        self._running, (clock.now + length, next(self._order), worker, claim)
                    )
            soonest = self._running[0][0] if self._running else end
            clock.now = min(max(soonest, clock.now + 0.002), clock.now + 0.25)

    def share(self, *lanes, since=0.0):
        used = Counter()
        for who, start, length in self.starts:
            used[who] += max(0, min(start + length, self._clock.now) - max(start, since))
        return sum(used[lane] for lane in lanes) / used.total()

    @property
    def now(self):
        return self._clock.now

    def running(self):
        return Counter(claim.lane for *_, claim in self._running)
