"""What this process runs on. A producer runs anywhere, and a worker does not."""

import os
import sys
from typing import TYPE_CHECKING

from fairkiq.job.errors import Unsupported

if TYPE_CHECKING:
    import asyncio

IS_UNIX = hasattr(os, "fork")


def running_loop() -> asyncio.AbstractEventLoop | None:
    import asyncio  # slow to import, and only callers that have it loaded ask

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def require_unix(what: str) -> None:
    if not IS_UNIX:
        raise Unsupported(
            f"{what} is not supported on Windows. Enqueue from here, and run it on Linux or macOS, "
            "or under WSL.",
            "windows",
        )


def require_real_threads() -> None:
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("threading"):
        raise Unsupported(
            "A worker needs real threads, but gevent's monkey.patch_all() has run in its process. "
            "Move that call to a module that only the web server imports, or leave it to "
            "`gunicorn -k gevent`.",
            "gevent",
        )
