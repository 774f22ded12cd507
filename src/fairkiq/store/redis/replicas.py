"""Waits for replicas to confirm a write, so that a failover does not lose it."""

import math
from time import monotonic

from redis import ResponseError

from fairkiq.job.logger import log
from fairkiq.store.reconnect import ReplyLost
from fairkiq.store.redis.failover import PrimaryFinder
from fairkiq.store.redis.scripts import RedisCommand
from fairkiq.store.redis.url import Node

# While a replica is missing, one write a second waits briefly to see if it is back. It may be
# promoted before that shows, so Sentinel is asked more often than it takes to promote one.
PROBE_EVERY = 1.0
PROBE_FOR = 0.2
ASK_EVERY = 0.05


class Wait:
    def __init__(self, needed: int, hoped_for: int, seconds: float, asks: bool = False) -> None:
        self.needed = needed
        self.is_probe = hoped_for > needed
        self.asks = asks
        """Whatever the replicas say, Sentinel is to be asked too."""
        self.command = RedisCommand("WAIT", hoped_for, math.ceil(seconds * 1000))


class Replicas:
    """`required` is the URL's count. With None, it is every replica that is alive."""

    def __init__(
        self, required: int | None, finder: PrimaryFinder | None, timeout: float, name: str
    ) -> None:
        self._required = required if finder else required or 0
        self._finder = finder
        self._timeout = timeout / 2
        self._name = name
        self._alive: tuple[Node | None, int] = None, 0
        """A primary that has lost replicas, and how many it has left."""
        self._probe_at = self._ask_at = 0.0

    def wait(self, primary: Node | None) -> Wait | None:
        """What to send after a write."""
        if self._required is not None or not self._finder:
            return Wait(self._required, self._required, self._timeout) if self._required else None
        known = needed = self._finder.replicas
        if self._finder.primary != primary:  # another thread has found a new one meanwhile
            raise ReplyLost(f"The primary of {self._name} has moved.")
        if self._alive[0] == primary:
            needed = min(known, self._alive[1])
        asks = needed < known and self._finder.is_sentinel and monotonic() > self._ask_at
        if needed < known and monotonic() > self._probe_at:
            self._probe_at = monotonic() + PROBE_EVERY
            return Wait(needed, known, min(PROBE_FOR, self._timeout), self._finder.is_sentinel)
        return Wait(needed, needed, self._timeout, asks) if needed or asks else None

    def have_confirmed(self, wait: Wait, reply: int | ResponseError, primary: Node | None) -> bool:
        if isinstance(reply, ResponseError) or reply < wait.needed:
            return False
        if reply > wait.needed:
            self._alive = primary, reply
        return not wait.asks

    def resolve_doubt(self, wait: Wait, reply: int | ResponseError, primary: Node | None) -> None:
        """It blocks. Unless the write stands as it is, it raises, and the write is sent again."""
        doubt = f"Redis at {self._name} did not confirm the write"
        if isinstance(reply, ResponseError):
            is_denied = any(word in str(reply) for word in ("permission", "unknown command"))
            if self._required is not None or not is_denied:
                raise ReplyLost(f"{doubt}: {str(reply).rstrip('.')}.")
            log.warning("Redis at %s denies WAIT, so a failover can lose enqueues.", self._name)
            self._required = 0
            return
        are_too_few = reply < wait.needed
        if self._required is not None or not self._finder or (are_too_few and wait.is_probe):
            raise ReplyLost(f"{doubt}: {reply} of {wait.needed} replicas have it.")
        asked_at = monotonic()
        if not self._finder.stays(primary, if_nobody_answers=not are_too_few):
            self._alive = None, 0
            raise ReplyLost(f"{doubt}, and another server may be becoming the primary.")
        self._ask_at = asked_at + max(ASK_EVERY, 5 * (monotonic() - asked_at))
        if are_too_few:
            self._alive, self._probe_at = (primary, reply), monotonic() + PROBE_EVERY
            log.warning("%d of %d replicas of %s answer. Going on.", reply, wait.needed, self._name)
