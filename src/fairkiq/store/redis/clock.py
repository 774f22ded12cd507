"""Redis's time, for what hosts must agree on outside a script."""

import threading
import time
from contextlib import suppress

from fairkiq.job.errors import StoreError
from fairkiq.store.redis.client import RedisClient

TRUSTED_FOR = 600.0
RETRY_AFTER = 5.0


class RedisClock:
    def __init__(self, pool: RedisClient) -> None:
        self._pool = pool
        self._ahead = time.time() - time.monotonic()
        self._stale_at = 0.0

    def now(self) -> float:
        """Only the first call waits for Redis, since an event loop may be the caller."""
        if (now := time.monotonic()) > self._stale_at:
            is_first, self._stale_at = not self._stale_at, now + RETRY_AFTER
            if is_first:
                self._set()
            else:
                threading.Thread(target=self._set, name="fairkiq-clock", daemon=True).start()
        return time.monotonic() + self._ahead

    def _set(self) -> None:
        with suppress(StoreError):  # through an outage it goes on by itself
            self._ahead = self._pool.now(retry=False) - time.monotonic()
            self._stale_at = time.monotonic() + TRUSTED_FOR
