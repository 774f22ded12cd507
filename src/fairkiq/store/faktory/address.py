"""A Faktory URL, as the connections that it describes."""

import math
import ssl
from typing import NoReturn
from urllib.parse import parse_qsl, unquote, urlsplit

from fairkiq.job.errors import ConfigError
from fairkiq.store.urls import redacted

PORT = 7419
TIMEOUT = 10.0  # the server gives its own storage 5 s for a command


class FaktoryAddress:
    """No error here may repeat a part of the password."""

    def __init__(self, url: str) -> None:
        self.name = redacted(url)
        try:
            parts = urlsplit(url)
            self.host = parts.hostname or "localhost"
            self.host.encode("idna")
            self.port = parts.port or PORT
            options = dict(parse_qsl(parts.query, strict_parsing=True))
            self.timeout = float(options.pop("socket_timeout", TIMEOUT))
        except ValueError:
            self._refuse(
                "its host, port or an option is wrong, or its password needs percent-encoding"
            )
        if parts.fragment or "@" in parts.query or parts.path.strip("/"):
            self._refuse("it takes no path, and a password must be percent-encoded")
        if parts.username and parts.password is None:
            self._refuse("a colon goes before the password, as in tcp://:password@host")
        if not 0 < self.timeout < math.inf:
            self._refuse("socket_timeout must be a positive number of seconds")
        self.password = unquote(parts.password or "")

        self.tls: ssl.SSLContext | None = None
        if parts.scheme.endswith("+tls"):
            try:
                self.tls = ssl.create_default_context(cafile=options.pop("ssl_ca_certs", None))
            except OSError as error:
                self._refuse(f"its ssl_ca_certs cannot be read ({error.strerror})")
        if options:
            self._refuse("its only options are socket_timeout and, with +tls, ssl_ca_certs")

    def _refuse(self, problem: str) -> NoReturn:
        raise ConfigError(f"The store URL {self.name} cannot be used: {problem}.") from None
