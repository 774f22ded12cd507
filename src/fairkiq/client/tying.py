"""Works out a new job's ties from its options."""

from typing import Any

from fairkiq.core.digests import digest
from fairkiq.core.errors import ArgumentError
from fairkiq.core.job import Job
from fairkiq.core.registry import JobSpec
from fairkiq.core.ties import Ties, Until
from fairkiq.core.values import measure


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
    types = spec.signature.types
    args, kwargs = spec.signature.undump(dumped, has_kwargs)
    identity = key(*args, **kwargs) if key else spec.signature.beyond_defaults(args, kwargs)
    try:
        measure(f"The key of {job.name}", identity, job.app.wire.max_size, types)
        return digest((job.name, job.tenant, identity), types)
    except ArgumentError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"The key of {job.name} must be fit for JSON: {error}.") from None
