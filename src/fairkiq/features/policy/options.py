"""The options of `@app.tenant_policy` and `@app.tenant_plan`."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from msgspec import Struct

from fairkiq.job.options import Duration
from fairkiq.job.util import checks


class CacheArguments(TypedDict, total=False):
    ttl: Duration
    max_size: int
    timeout: Duration


class PolicyArguments(CacheArguments, total=False):
    at: Literal["enqueue", "run", "both"]
    on_deny: Literal["hold", "drop"]


class PolicyOptions(Struct, frozen=True):
    ttl: float = 60.0
    at: str = "both"
    on_deny: str = "hold"
    max_size: int = 50_000
    timeout: float = 10.0


_CHECKS: dict[str, checks.Check] = {
    "ttl": checks.seconds,
    "at": checks.one_of("enqueue", "run", "both"),
    "on_deny": checks.one_of("hold", "drop"),
    "max_size": checks.count,
    "timeout": checks.some_seconds,
}


def policy_options(given: Mapping[str, Any]) -> PolicyOptions:
    return PolicyOptions(**checks.checked(given, _CHECKS, "@app.tenant_policy"))


def plan_options(given: Mapping[str, Any]) -> PolicyOptions:
    """The timeout is short, since a late answer still counts."""
    known = {name: _CHECKS[name] for name in CacheArguments.__annotations__}
    return PolicyOptions(**checks.checked({"timeout": 1, **given}, known, "@app.tenant_plan"))
