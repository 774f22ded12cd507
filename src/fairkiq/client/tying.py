"""Works out a new job's ties from its options."""

from hashlib import blake2s
from typing import Any

from fairkiq.core.errors import ArgumentError
from fairkiq.core.job import Job
from fairkiq.core.registry import JobSpec
from fairkiq.core.ties import Ties, Until
from fairkiq.core.values import encode


def ties_for(
    spec: JobSpec,
    job: Job,
    args: bytes,
    has_kwargs: bool,
    batch: str | None,
    is_callback: bool,
) -> Ties:
    options, lock = spec.options, ""
    until: Until = ""
    lasts: Any = 0
    if unique := None if is_callback else options.unique:  # a callback must never be refused
        until, lasts = unique.until, unique.ttl
    elif debounce := options.debounce:
        until, lasts = "last", debounce.max_wait or 0
    if sameness := unique or options.debounce:
        lock = _digest(spec, job, args, has_kwargs, sameness.key)
    return Ties(job.jid, lock, until, lasts, batch or "", options.track or 0)


def _digest(spec: JobSpec, job: Job, dumped: bytes, has_kwargs: bool, key: Any) -> str:
    """From the arguments as they will arrive, so it does not matter how they were passed."""
    args, kwargs = spec.signature.undump(dumped, has_kwargs)
    identity = key(*args, **kwargs) if key else spec.signature.beyond_defaults(args, kwargs)
    try:
        return digest((job.name, job.tenant, identity))
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"The key of {job.name} must be fit for JSON: {error}.") from None


def digest(value: Any) -> str:
    return blake2s(encode(_in_order(value)), digest_size=16).hexdigest()


def _in_order(value: Any) -> Any:
    """Equal values get the same JSON, whatever order their sets and dicts are in."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return list(map(_in_order, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_in_order, value), key=encode)
    if isinstance(value, dict):
        return {"": sorted(map(_in_order, value.items()), key=encode)}
    for attribute in ("__dataclass_fields__", "__struct_fields__", "__pydantic_fields__"):
        if fields := getattr(value, attribute, None):
            return {name: _in_order(getattr(value, name)) for name in fields}
    return value
