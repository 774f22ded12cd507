"""An app's store, which is opened at first use."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import parse_qs
from weakref import WeakSet

from fairkiq.job.context import current_run
from fairkiq.job.errors import ConfigError
from fairkiq.job.tenants import TENANT_KEY
from fairkiq.job.util.platform import IS_UNIX
from fairkiq.store.protocol import Store
from fairkiq.store.urls import (
    DEV_URL,
    checked_namespace,
    checked_url,
    is_faktory,
    split_embedded,
    url_from_environment,
)


class LazyStore:
    """So that importing an app needs no environment, and a test can put another in its place."""

    def __init__(self, url: str | None, tenant_key: str, namespace: str | None = None) -> None:
        self.namespace = None if namespace is None else checked_namespace(namespace)
        self.given_url = None if url is None else checked_url(url, "url=")
        self._tenant_key = tenant_key
        self._store: Store | None = None
        self._stand_in: Store | None = None
        self._shut_out: WeakSet[object] | None = None
        self._lock = threading.Lock()

    def configured_url(self) -> str | None:
        return self.given_url or url_from_environment()

    def get(self) -> Store:
        if self._shut_out is not None and (run := current_run.get()) and run.host in self._shut_out:
            raise ConfigError(f"The job {run.job.name} has outlived its test, and has no store.")
        if self._stand_in:
            return self._stand_in
        if self._store is None:
            with self._lock:
                if self._store is None:
                    url = self.configured_url() or _dev_url()
                    url = _with_namespace(url, self.namespace) if self.namespace else url
                    self._store = open_store(url, self._tenant_key)
        return self._store

    def feature[T](self, kind: Callable[..., T]) -> T:
        return self.get().feature(kind)

    @property
    def is_replaced(self) -> bool:
        return self._stand_in is not None

    def shut_out(self, host: object) -> None:
        """Jobs that are still running there must reach neither the next test nor the real store."""
        self._shut_out = self._shut_out or WeakSet()
        self._shut_out.add(host)

    @contextmanager
    def replaced_by(self, stand_in: Store) -> Iterator[None]:
        """For every thread, since a test's requests are often served on another."""
        before, self._stand_in = self._stand_in, stand_in
        try:
            yield
        finally:
            self._stand_in = before

    def close(self) -> None:
        opened, self._store = self._store, None
        if opened:
            opened.close()


def open_store(url: str, tenant_key: str = TENANT_KEY) -> Store:
    # Each is slow to import, and a program needs only one.
    if is_faktory(url):
        from fairkiq.store.faktory.store import FaktoryStore

        return FaktoryStore(url, tenant_key)
    from fairkiq.store.redis.store import RedisStore

    return RedisStore(url)


def _with_namespace(url: str, namespace: str) -> str:
    if is_faktory(url):
        from fairkiq.store.faktory.features import refuse

        refuse("namespace")
    query = (
        split_embedded(url)[1] if url.startswith("embedded://") else "".join(url.partition("?")[1:])
    )
    if (given := parse_qs(query[1:]).get("namespace")) is None:
        return f"{url}{'&' if query else '?'}namespace={namespace}"
    if given != [namespace]:
        raise ConfigError(f"The app's namespace is {namespace!r}, but its URL has another.")
    return url


def _dev_url() -> str:
    if IS_UNIX:
        from fairkiq.store.redis.embedded import running_dev_store

        if url := os.environ.get(DEV_URL) or running_dev_store():
            return url
    raise ConfigError(
        "No store is configured. Set FAIRKIQ_URL (such as redis://localhost:6379/0), pass "
        "App(url=...), or, while developing, keep `fairkiq dev` running in this project."
    )
