"""What Rails wraps around a job: ActiveJob's envelope and CurrentAttributes."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from fairkiq.job.payload import DecodedJob

WRAPPERS = frozenset(
    {
        "ActiveJob::QueueAdapters::FaktoryAdapter::JobWrapper",
        "ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper",
        "Sidekiq::ActiveJob::Wrapper",
    }
)
_ATTRIBUTES = re.compile(r"cattr(_\d+)?")


def adapt(decoded: DecodedJob, payload: bytes) -> None:
    if decoded.name in WRAPPERS:
        decoded.name, decoded.args, decoded.kwargs = unwrap(decoded.args)
    if payload.find(b'"cattr') >= 0:  # `in` takes twice as long on bytes
        decoded.attributes = current_attributes(msgspec.json.decode(payload))
        decoded.custom = {**decoded.attributes, **decoded.custom}


def unwrap(args: list[Any]) -> tuple[str, list[Any], dict[str, Any]]:
    """The name, arguments and keyword arguments of the job inside ActiveJob's wrapper."""
    match args:
        case [{"job_class": str(name), "arguments": [*rest, {"_aj_ruby2_keywords": _} as last]}]:
            return name, _plain(rest), dict(_plain(last))
        case [{"job_class": str(name), "arguments": list(arguments)}]:
            return name, _plain(arguments), {}
    raise ValueError("ActiveJob's wrapper holds no job")


def current_attributes(fields: Mapping[str, Any]) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for name, value in fields.items():
        if value and _ATTRIBUTES.fullmatch(name):
            # Sidekiq 8 writes a list of pairs; 6 and 7, an object.
            attributes.update(_plain(value))
    return attributes


def _plain(value: Any) -> Any:
    """Plain JSON for a value that ActiveJob has serialised."""
    match value:
        case list():
            return [_plain(item) for item in value]
        case {"_aj_globalid": inner} | {"_aj_serialized": _, "value": inner}:
            return inner
        case dict():
            return {key: _plain(item) for key, item in value.items() if not key.startswith("_aj_")}
    return value
