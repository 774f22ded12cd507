"""Where a worker cannot run. A producer runs anywhere."""

import os
import sys

from fairkiq.core.errors import Unsupported

IS_UNIX = hasattr(os, "fork")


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
