"""A store URL, as the connections that it describes."""

import re
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio

from fairkiq.backends.locate import redacted
from fairkiq.backends.redis.embedded import EmbeddedServer
from fairkiq.core.errors import ConfigError

TIMEOUT = 5.0


class Address:
    def __init__(self, url: str) -> None:
        self.embedded = None
        self.url = url
        if url.startswith("embedded://"):
            self.embedded = EmbeddedServer(url.removeprefix("embedded://"))
            self.url = f"embedded://{self.embedded.folder}"
        self.name = self.url if self.embedded else redacted(url)
        self._direct_url = self.embedded.socket_url if self.embedded else url
        self.timeout: float = self._check()

    def connection(self) -> redis.Connection:
        return self._make(redis, self.timeout)  # type: ignore[no-any-return]

    def async_connection(self) -> redis.asyncio.Connection:
        # The link times a whole round trip; the library would start a task for each write.
        return self._make(redis.asyncio, None)  # type: ignore[no-any-return]

    def close(self) -> None:
        if self.embedded:
            self.embedded.leave()

    def _make(self, library: Any, timeout: float | None) -> Any:
        options = library.connection.parse_url(self._direct_url)
        # The library's own retries would resend a push that had already landed.
        options.pop("retry_on_timeout", None)
        options |= {"socket_timeout": timeout, "protocol": 2, "decode_responses": False}
        options.setdefault("socket_connect_timeout", timeout)
        return options.pop("connection_class", library.Connection)(**options)

    def _check(self) -> float:
        """Returns the timeout. No error here may repeat a part of the password."""
        try:
            parts = urlsplit(self._direct_url)
            if parts.fragment or "@" in parts.query:
                raise ValueError
            options = redis.connection.parse_url(self._direct_url)  # type: ignore[no-untyped-call]
            self._make(redis, TIMEOUT)
        except TypeError as error:
            unknown = re.search(r"keyword argument ('\w+')", str(error))
            problem = f"it has no option {unknown[1]}" if unknown else "an option is wrong"
        except (ValueError, redis.RedisError):
            problem = "its port or an option is wrong, or its password needs percent-encoding"
        else:
            if parts.scheme == "unix" or re.fullmatch(r"/?\d*/?", parts.path):
                return float(options.get("socket_timeout", TIMEOUT))
            problem = "the database must be a number, and a password percent-encoded"
        raise ConfigError(f"The store URL {self.name} cannot be used: {problem}.")
