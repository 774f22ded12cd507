"""Which store an app uses."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qs
from weakref import WeakSet

from fairkiq.backends.protocol import Backend
from fairkiq.core import checks
from fairkiq.core.context import current_run
from fairkiq.core.errors import ConfigError
from fairkiq.core.platform import IS_UNIX
from fairkiq.core.tenants import TENANT_KEY
from fairkiq.core.text import printable

DEV_URL = "_FAIRKIQ_DEV_URL"  # from `fairkiq dev` to its workers; any real setting comes first
_FAILOVER = [f"{base}+{kind}" for kind in ("sentinel", "cluster") for base in ("redis", "rediss")]
REDIS_SCHEMES = ("redis", "rediss", *_FAILOVER, "unix", "embedded")
FAKTORY_SCHEMES = ("faktory", "faktory+tls", "tcp", "tcp+tls")
SCHEMES = (*REDIS_SCHEMES, *FAKTORY_SCHEMES)


class Store:
    """An app's backend, opened at first use so that importing an app needs no environment."""

    def __init__(self, url: str | None, tenant_key: str, namespace: str | None = None) -> None:
        self.namespace = None if namespace is None else checked_namespace(namespace)
        self.given_url = None if url is None else _checked(url, "url=")
        self._tenant_key = tenant_key
        self._backend: Backend | None = None
        self._stand_in: Backend | None = None
        self._shut_out: WeakSet[object] | None = None
        self._lock = threading.Lock()

    def configured_url(self) -> str | None:
        return self.given_url or url_from_environment()

    def backend(self) -> Backend:
        if self._shut_out is not None and (run := current_run.get()) and run.host in self._shut_out:
            raise ConfigError(f"The job {run.job.name} has outlived its test, and has no store.")
        if self._stand_in:
            return self._stand_in
        if self._backend is None:
            with self._lock:
                if self._backend is None:
                    url = self.configured_url() or _dev_url()
                    url = _with_namespace(url, self.namespace) if self.namespace else url
                    self._backend = open_backend(url, self._tenant_key)
        return self._backend

    @property
    def is_replaced(self) -> bool:
        return self._stand_in is not None

    def shut_out(self, host: object) -> None:
        """Jobs that are still running there must reach neither the next test nor the real store."""
        self._shut_out = self._shut_out or WeakSet()
        self._shut_out.add(host)

    @contextmanager
    def replaced_by(self, stand_in: Backend) -> Iterator[None]:
        """For every thread, since a test's requests are often served on another."""
        before, self._stand_in = self._stand_in, stand_in
        try:
            yield
        finally:
            self._stand_in = before

    def close(self) -> None:
        backend, self._backend = self._backend, None
        if backend:
            backend.close()


def is_faktory(url: str) -> bool:
    return url.partition("://")[0] in FAKTORY_SCHEMES


def open_backend(url: str, tenant_key: str = TENANT_KEY) -> Backend:
    # Each is slow to import, and a program needs only one.
    if is_faktory(url):
        from fairkiq.backends.faktory.backend import FaktoryBackend

        return FaktoryBackend(url, tenant_key)
    from fairkiq.backends.redis.backend import RedisBackend

    return RedisBackend(url)


def checked_namespace(name: object) -> str:
    """In braces it is a hash tag, which keeps every key on one shard."""
    text = name if isinstance(name, str) and len(name) <= checks.MAX_NAME else ""
    parts = re.sub(r"^\{(.*)\}\Z", r"\1", text).split(":")
    if not all(re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", part) for part in parts):
        checks.refuse("namespace", name, "ASCII letters, digits and _ . -, with : between words")
    if not {"fairkiq", "queue", "stat"}.isdisjoint(parts):
        checks.refuse("namespace", name, "no word that keys start with: fairkiq, queue or stat")
    return str(name)


def split_embedded(url: str) -> tuple[str, str]:
    """Its folder, whose name may hold any character, and its query."""
    found = re.fullmatch(r"embedded://(.*?)(\?namespace=[^/?]*)?", url, re.DOTALL)
    assert found
    return found[1], found[2] or ""


def _with_namespace(url: str, namespace: str) -> str:
    if is_faktory(url):
        from fairkiq.backends.faktory.features import refuse

        refuse("namespace")
    query = (
        split_embedded(url)[1] if url.startswith("embedded://") else "".join(url.partition("?")[1:])
    )
    if (given := parse_qs(query[1:]).get("namespace")) is None:
        return f"{url}{'&' if query else '?'}namespace={namespace}"
    if given != [namespace]:
        raise ConfigError(f"The app's namespace is {namespace!r}, but its URL has another.")
    return url


def url_from_environment() -> str | None:
    if url := os.environ.get("FAIRKIQ_URL"):
        return _checked(url, "FAIRKIQ_URL")
    variables = list(filter(None, map(_variable_of, ("REDIS", "FAKTORY"))))
    if len(variables) > 1:
        raise ConfigError(
            f"Both {' and '.join(variables)} are set. Say which store holds the jobs, with "
            "FAIRKIQ_URL or App(url=...)."
        )
    return _checked(os.environ[variables[0]], variables[0]) if variables else None


def _variable_of(kind: str) -> str | None:
    """The variable that holds this kind of store's URL, by its clients' convention."""
    named = os.environ.get(f"{kind}_PROVIDER") or f"{kind}_URL"
    if ":" in named:
        raise ConfigError(
            f"{kind}_PROVIDER holds a URL, but must name the variable that holds one."
        )
    if os.environ.get(named):
        return named
    if named != f"{kind}_URL":
        raise ConfigError(f"{kind}_PROVIDER names the variable {named!r}, which is not set.")
    return None


def _dev_url() -> str:
    if IS_UNIX:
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
    host = r"(\[[^]]*\]|[^:/,[]*)(:\d+)?"
    sound = re.fullmatch(f"{host}(,{host})*(/.*)?", location) and "?" not in credentials
    return printable(scheme + (location if sound else "..."))
