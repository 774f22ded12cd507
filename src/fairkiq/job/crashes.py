"""Telling a job that kills its process from those that only ran beside it.

After a crash every job that was running is a suspect. One that has been in two runs alone, and
only a crash with no other job in the process counts towards the dead set.
"""

from fairkiq.job.errors import BadPayload, ProcessCrashed
from fairkiq.job.payload import Meta, RawFields

CRASHES_BEFORE_RUNNING_ALONE = 2
CRASHES_ALONE_BEFORE_DEATH = 3


def noted(payload: bytes, alone: bool) -> bytes:
    """The payload with one more crash on its record."""
    try:
        fields = RawFields(payload)
        meta = fields.get("fairkiq") or {}
        record = {
            "crashes": meta.get("crashes", 0) + 1,
            "crashes_alone": meta.get("crashes_alone", 0) + alone,
        }
        return fields.rewritten({}, record)
    except BadPayload, AttributeError, TypeError:
        return payload  # the next worker to claim it will send it to the dead set


def put_back(payload: bytes, *, crashed: bool, alone: bool, overran: bool) -> bytes:
    """The payload of a job that was running when its process ended."""
    if crashed and not overran:
        return noted(payload, alone)
    if not (overran or b'"expires' in payload):
        return payload
    try:
        return RawFields(payload).rewritten({}, {"overran" if overran else "cut_off": True})
    except BadPayload, TypeError:
        return payload


def verdict(meta: Meta) -> ProcessCrashed | None:
    if meta.crashes_alone < CRASHES_ALONE_BEFORE_DEATH:
        return None
    return ProcessCrashed(
        f"The worker process died {meta.crashes_alone} times while this was its only job. "
        "Look for too much memory or a crash in native code."
    )


def must_run_alone(meta: Meta) -> bool:
    return meta.crashes >= CRASHES_BEFORE_RUNNING_ALONE and verdict(meta) is None
