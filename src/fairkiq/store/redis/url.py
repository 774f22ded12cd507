"""Reads a Redis URL. No error here may repeat a part of the password."""

import re
from typing import Any, NoReturn
from urllib.parse import parse_qs, unquote, urlsplit

import redis
from msgspec import Struct

from fairkiq.job.errors import ConfigError
from fairkiq.store.pool import MAX_CONNECTIONS
from fairkiq.store.urls import checked_namespace, redacted

TIMEOUT = 5.0
FAILOVER_TIMEOUT = 10.0
Node = tuple[str, int]
# A REDIS_URL is often shared. These tune another client's pool, or its retries, which here would
# resend a push that had already landed. None of them bears on security.
_FOR_OTHER_CLIENTS = {"timeout", "retry_on_timeout", "retry_on_error", "visibility_timeout"}
_FOR_OTHER_CLIENTS |= {"family", "pool_size", "pool_timeout", "max_retries", "min_idle_conns"}
_FOR_OTHER_CLIENTS |= {"dial_timeout", "read_timeout", "write_timeout", "connect_timeout"}
_PORTS = {"sentinel": 26379, "cluster": 6379}
_NODE = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?")


class RedisUrl(Struct, frozen=True):
    kind: str
    """Either "sentinel" or "cluster", or empty for one server."""
    nodes: list[Node]
    """Those to ask where the primary is."""
    service: str
    options: dict[str, Any]
    """For redis-py."""
    sentinel_login: dict[str, str | None]
    namespace: str | None
    replicas: int | None
    timeout: float
    failover_timeout: float
    max_connections: int


def read_url(url: str) -> RedisUrl:
    def refuse(problem: str) -> NoReturn:
        raise ConfigError(f"The store URL {redacted(url)} cannot be used: {problem}.") from None

    try:
        parsed = _read(url)
        options = dict(parsed.options)
        options.pop("connection_class", redis.Connection)(**options)
    except _Wrong as wrong:
        refuse(str(wrong))
    except TypeError as error:
        unknown = re.search(r"keyword argument ('\w+')", str(error))
        refuse(f"it has no option {unknown[1]}" if unknown else "an option is wrong")
    except ValueError, AttributeError, redis.RedisError:
        refuse("its port or an option is wrong, or its password needs percent-encoding")
    return parsed


class _Wrong(Exception):
    pass


def _read(url: str) -> RedisUrl:
    scheme, _, rest = url.partition("://")
    scheme, _, kind = scheme.partition("+")
    nodes, service = list[Node](), ""
    if kind:  # what is left is a URL that redis-py reads
        found = re.fullmatch(r"([^/?]*@)?([^/?]*)([^?]*)(.*)", rest, re.DOTALL)
        assert found
        login, hosts, path, query = found.groups("")
        nodes = [_node(host, _PORTS[kind]) for host in hosts.split(",")]
        if kind == "sentinel":
            service, slash, database = path[1:].partition("/")
            path = slash + database
            if not service or "@" in service:
                raise _Wrong("it must name the service, as in host:26379,host2:26379/mymaster/0")
        rest = f"{login}primary{path}{query}"
    parts = urlsplit(f"{scheme}://{rest}")
    if "," in parts.netloc.rpartition("@")[2]:
        raise _Wrong("several hosts need redis+sentinel:// or redis+cluster://")
    if "" in parse_qs(parts.query, keep_blank_values=True).get("namespace", ()):
        raise _Wrong("its namespace is empty")
    if parts.fragment or "@" in parts.query:
        raise ValueError
    options = redis.connection.parse_url(f"{scheme}://{rest}")  # type: ignore[no-untyped-call]
    if scheme != "unix" and not re.fullmatch(r"/?[0-9]*/?", parts.path):
        raise _Wrong("the database must be a number, and a password percent-encoded")
    if kind == "cluster" and options.get("db"):
        raise _Wrong("a cluster has only database 0. Keep apps apart with ?namespace=")

    login_keys = ("username", "password") if kind == "sentinel" else ()
    sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in login_keys}
    namespace = options.pop("namespace", None)
    replicas = int(options.pop("replicas")) if "replicas" in options else None
    if (max_connections := int(options.pop("max_connections", MAX_CONNECTIONS))) < 1:
        raise _Wrong("max_connections must be 1 or more")
    timeout = float(options.pop("socket_timeout", TIMEOUT))
    failover_timeout = float(options.pop("failover_timeout", FAILOVER_TIMEOUT if kind else 0))
    if not (0 <= (replicas or 0) < 1000 and 0 < timeout < 1e6 and 0 <= failover_timeout < 1e6):
        raise _Wrong("replicas or a timeout is out of range")
    options = {name: value for name, value in options.items() if name not in _FOR_OTHER_CLIENTS}
    if isinstance(level := options.get("ssl_cert_reqs"), str):  # Celery writes CERT_REQUIRED
        options["ssl_cert_reqs"] = level.lower().removeprefix("ssl.").removeprefix("cert_")
    options |= {"protocol": 2, "decode_responses": False}
    return RedisUrl(
        kind,
        nodes,
        unquote(service),
        options,
        sentinel_login,
        namespace and checked_namespace(namespace),
        replicas,
        timeout,
        failover_timeout,
        max_connections,
    )


def _node(text: str, default_port: int) -> Node:
    if not (found := _NODE.fullmatch(text)) or int(found[3] or 0) > 65535:
        raise ValueError
    return found[1] or found[2], int(found[3] or default_port)
