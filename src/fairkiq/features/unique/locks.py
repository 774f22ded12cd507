"""The lock of a unique or debounced job. lua/lib/locks.lua takes it and frees it."""

from collections.abc import Callable
from typing import Any

from fairkiq.client.builder import Call
from fairkiq.features.unique.digests import digest
from fairkiq.job.arguments.codec import measure
from fairkiq.job.errors import ArgumentError
from fairkiq.job.header import Header
from fairkiq.job.job import Job
from fairkiq.job.util import checks


def header_with_lock(job: Job, call: Call) -> Header:
    """It also gives a debounced job its wait, unless the enqueue has named a time."""
    unique, debounce = call.spec.options.unique, call.spec.options.debounce
    if unique and not call.callback_for:  # a callback must never be rejected
        ttl = checks.seconds("ttl", unique.ttl)
        return Header(job.jid, _digest(job, call, unique.key), unique.until, ttl)
    if debounce:
        if job.delay is None and job.at is None:
            job.delay = checks.seconds("wait", debounce.wait)
        max_wait = checks.seconds("max_wait", debounce.max_wait or 0)
        return Header(job.jid, _digest(job, call, debounce.key), "last", max_wait)
    return Header(job.jid)


def _digest(job: Job, call: Call, key: Callable[..., Any] | None) -> str:
    """From the arguments as they will arrive, so it does not matter how they were passed."""
    signature, (args, kwargs) = call.spec.signature, call.arguments()
    identity = key(*args, **kwargs) if key else signature.beyond_defaults(args, kwargs)
    try:
        if key:
            measure(f"The key of {job.name}", identity, signature.max_size, signature.types)
        return digest((job.name, job.tenant, identity), signature.types)
    except ArgumentError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"The key of {job.name} must be fit for JSON: {error}.") from None
