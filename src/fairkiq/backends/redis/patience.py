"""Rides out an outage."""

import asyncio
import logging
import random
from typing import Any

from fairkiq.backends.redis.connection import AsyncLink
from fairkiq.backends.redis.scripts import Command
from fairkiq.core.errors import StoreError

log = logging.getLogger("fairkiq")

MAX_PAUSE = 0.5


async def persist(link: AsyncLink, command: Command) -> Any:
    """Send `command` until Redis answers it. It must be one that is safe to repeat."""
    failures, complaint = 0, ""
    while True:
        try:
            reply = await link.run(command)
        except StoreError as error:
            failures += 1
            # One failure is a stale connection. After that, say each new thing once.
            if failures > 1 and str(error) != complaint:
                complaint = str(error)
                log.warning("%s Trying again until it answers.", complaint)
            await asyncio.sleep(random.uniform(0.5, 1) * min(MAX_PAUSE, 0.05 * (failures - 1)))
        else:
            if complaint:
                log.info("Redis answers again.")
            return reply
