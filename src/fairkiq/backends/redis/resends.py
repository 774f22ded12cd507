"""When a caller's command is sent again. Every such command is safe to repeat."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from fairkiq.backends.replies import ReplyLost
from fairkiq.core.errors import StoreError, StoreUnavailable

PAUSE = 0.1


class Resends:
    """Once at once, since an idle connection is often stale, and then while a failover may last."""

    def __init__(self, failover_timeout: float) -> None:
        self._deadline = monotonic() + failover_timeout
        self._count = 0
        self.in_doubt = False
        """The command may have run."""

    def persist(self, error: StoreError, send: Callable[[], Any]) -> Any:
        while True:
            time.sleep(self._pause_or_raise(error))  # looked up now, since gevent replaces it
            try:
                return send()
            except StoreError as another:
                error = another

    async def apersist(self, error: StoreError, send: Callable[[], Awaitable[Any]]) -> Any:
        while True:
            await asyncio.sleep(self._pause_or_raise(error))
            try:
                return await send()
            except StoreError as another:
                error = another

    def _pause_or_raise(self, error: StoreError) -> float:
        self._count += 1
        self.in_doubt |= isinstance(error, ReplyLost)
        if self._count == 1 and isinstance(error, ReplyLost | NotNow):
            return 0.0
        if isinstance(error, StoreUnavailable) and monotonic() + PAUSE < self._deadline:
            return PAUSE
        raise error from None


class NotNow(StoreUnavailable):
    """This server has refused the command, and another may be the primary by now."""
