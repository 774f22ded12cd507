"""Which store an app uses."""

import os
import re

from fairkiq.job.errors import ConfigError
from fairkiq.job.util import checks
from fairkiq.job.util.text import printable

DEV_URL = "_FAIRKIQ_DEV_URL"  # from `fairkiq dev` to its workers; any real setting comes first
_FAILOVER = [f"{base}+{kind}" for kind in ("sentinel", "cluster") for base in ("redis", "rediss")]
REDIS_SCHEMES = ("redis", "rediss", *_FAILOVER, "unix", "embedded")
FAKTORY_SCHEMES = ("faktory", "faktory+tls", "tcp", "tcp+tls")
SCHEMES = (*REDIS_SCHEMES, *FAKTORY_SCHEMES)


def is_faktory(url: str) -> bool:
    return url.partition("://")[0] in FAKTORY_SCHEMES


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


def url_from_environment() -> str | None:
    if url := os.environ.get("FAIRKIQ_URL"):
        return checked_url(url, "FAIRKIQ_URL")
    variables = list(filter(None, map(_variable_of, ("REDIS", "FAKTORY"))))
    if len(variables) > 1:
        raise ConfigError(
            f"Both {' and '.join(variables)} are set. Say which store holds the jobs, with "
            "FAIRKIQ_URL or App(url=...)."
        )
    return checked_url(os.environ[variables[0]], variables[0]) if variables else None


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


def checked_url(url: object, source: str) -> str:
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
