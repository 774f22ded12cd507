"""Pauses, weights and limits as Redis keeps them; see lua/lib/rules.lua."""

from collections.abc import Mapping
from typing import Any

import msgspec

from fairkiq.core.limit import Limit, format_rate, parse_rate
from fairkiq.core.text import escape


def tenant_scope(tenant: str, queue: str | None = None) -> str:
    return f"{escape(tenant)}|" if queue is None else f"{escape(tenant)}|{queue}|"


def queue_scope(queue: str) -> str:
    return f"*|{queue}|"


def scope(tenant: str | None, queue: str | None) -> str:
    return queue_scope(queue or "") if tenant is None else tenant_scope(tenant, queue)


def dump(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _dump_limit(value) if isinstance(value, Limit) else value
        for name, value in fields.items()
    }


def load(rule: bytes | None) -> dict[str, Any]:
    return {
        name: _load_limit(value) if name.endswith("limit") else value
        for name, value in msgspec.json.decode(rule or b"{}").items()
    }


def _dump_limit(limit: Limit) -> str:
    starts, seconds = parse_rate(limit.rate) if limit.rate else (0, 0)
    return f"{limit.running or 0} {starts} {seconds}"


def _load_limit(text: str) -> Limit:
    running, starts, seconds = map(int, text.split())
    return Limit(running or None, format_rate(starts, seconds) if starts else None)
