"""Redis's time, for what hosts must agree on outside a script."""

import time

from fairkiq.backends.redis.pool import Pool
from fairkiq.backends.redis.scripts import Command
from fairkiq.core.errors import StoreError

TRUSTED_FOR = 600.0
RETRY_AFTER = 5.0


class Clock:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._ahead = time.time() - time.monotonic()
        self._stale_at = 0.0

    def now(self) -> float:
        """It makes a round trip every few minutes, and goes on by itself through an outage."""
        if time.monotonic() > self._stale_at:
            try:
                seconds, microseconds = self._pool.run(Command("TIME"), patient=False)
                self._ahead = int(seconds) + int(microseconds) / 1e6 - time.monotonic()
                self._stale_at = time.monotonic() + TRUSTED_FOR
            except StoreError:
                self._stale_at = time.monotonic() + RETRY_AFTER
        return time.monotonic() + self._ahead
