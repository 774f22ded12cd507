"""Works out a new job's ties from its options."""

import dataclasses
from collections.abc import Collection, Set
from hashlib import blake2s
from typing import Any

from msgspec import UNSET, Raw, Struct, structs

from fairkiq.core.errors import ArgumentError
from fairkiq.core.job import Job
from fairkiq.core.registry import JobSpec
from fairkiq.core.ties import Ties, Until
from fairkiq.core.values import encode, encode_canonically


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
    if isinstance(value, Struct):  # its tag is all that tells it from others in a union
        fields = {name: item for name, item in structs.asdict(value).items() if item is not UNSET}
        return _in_order({**fields, "": value.__struct_config__.tag})
    if hasattr(value, "model_dump"):
        try:
            return Raw(encode(_in_order(vars(value) | (value.model_extra or {}))))
        except TypeError:  # a type that only pydantic can write
            written = value.model_dump(mode="json", by_alias=False, round_trip=True)
            return _in_order(_with_sets_sorted(written, value))
    if dataclasses.is_dataclass(value):
        return {one.name: _in_order(getattr(value, one.name)) for one in dataclasses.fields(value)}
    return value


def _with_sets_sorted(written: Any, value: Any) -> Any:
    """Only the model tells which of the lists that it has written were sets."""
    if getattr(value, "__pydantic_root_model__", False):
        return _with_sets_sorted(written, value.root)
    if isinstance(written, dict):
        is_dict = isinstance(value, dict) and len(value) == len(written)
        parts = value.values() if is_dict else [getattr(value, name, None) for name in written]
        return dict(zip(written, map(_with_sets_sorted, written.values(), parts), strict=True))
    if isinstance(written, list) and isinstance(value, Collection) and len(value) == len(written):
        items = list(map(_with_sets_sorted, written, value))
        return sorted(items, key=encode_canonically) if isinstance(value, Set) else items
    return written
