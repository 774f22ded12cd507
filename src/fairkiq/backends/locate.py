"""Which store an app uses."""

import os
import re
import threading

from fairkiq.backends.protocol import Backend
from fairkiq.core.errors import ConfigError
from fairkiq.core.text import printable

DEV_URL = "_FAIRKIQ_DEV_URL"  # from `fairkiq dev` to its workers; any real setting comes first
SCHEMES = ("redis", "rediss", "unix", "embedded")


class Store:
    """An app's backend, opened at first use so that importing an app needs no environment."""

    def __init__(self, url: str | None) -> None:
        self._url = None if url is None else _checked(url, "url=")
        self._backend: Backend | None = None
        self._lock = threading.Lock()

    def backend(self) -> Backend:
        if self._backend is None:
            with self._lock:
                if self._backend is None:
                    self._backend = open_backend(self._url or url_from_environment() or _dev_url())
        return self._backend

    def close(self) -> None:
        backend, self._backend = self._backend, None
        if backend:
            backend.close()


def open_backend(url: str) -> Backend:
    from fairkiq.backends.redis.backend import RedisBackend  # redis-py is slow to import

    return RedisBackend(url)


def url_from_environment() -> str | None:
    if url := os.environ.get("FAIRKIQ_URL"):
        return _checked(url, "FAIRKIQ_URL")
    variable = os.environ.get("REDIS_PROVIDER") or "REDIS_URL"
    if ":" in variable:
        raise ConfigError("REDIS_PROVIDER holds a URL, but must name the variable that holds one.")
    if url := os.environ.get(variable):
        return _checked(url, variable)
    if variable != "REDIS_URL":
        raise ConfigError(f"REDIS_PROVIDER names the variable {variable!r}, which is not set.")
    return None


def _dev_url() -> str:
    from fairkiq.backends.redis.embedded import running_dev_store

    if url := os.environ.get(DEV_URL) or running_dev_store():
        return url
    raise ConfigError(
        "No store is configured. Set FAIRKIQ_URL (such as redis://localhost:6379/0), pass "
        "App(url=...), or, while developing, keep `fairkiq dev` running in this project."
    )


def _checked(url: object, source: str) -> str:
    if not isinstance(url, str):
        raise ConfigError(f"{source} must be a string, not a {type(url).__name__}.")
    scheme, separator, rest = url.strip().partition("://")
    if not separator or scheme.lower() not in SCHEMES:
        known = ", ".join(f"{scheme}://" for scheme in SCHEMES)
        raise ConfigError(f"{source} is {redacted(url)!r}, but must start with one of {known}.")
    return f"{scheme.lower()}://{rest}"


def redacted(url: str) -> str:
    """The URL with no credentials, even where a password holds characters that need escaping."""
    scheme, rest = re.split(r"(?<=://)", url, maxsplit=1) if "://" in url else ("", url)
    credentials, _, location = rest.rpartition("@")
    location = location.partition("?")[0]
    # After a "?", an "@" may lie inside a password. And with no "@", the port may be one.
    sound = re.fullmatch(r"(\[[^]]*\]|[^:/]*)(:\d+)?(/.*)?", location) and "?" not in credentials
    return printable(scheme + (location if sound else "..."))
