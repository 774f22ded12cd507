"""Jobs as lua/lib/admission.lua takes them, and the rejections in its reply."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from fairkiq.job.outcome import EncodedJob, Rejection
from fairkiq.job.util.text import unescape
from fairkiq.store.redis.keys import lane_id
from fairkiq.store.redis.scripts import Argument

_alike = attrgetter("lane", "remote", "delay", "at", "has_header")
_payload = attrgetter("payload")


def destination_of(encoded: EncodedJob) -> str:
    return encoded.lane.queue if encoded.remote else lane_id(encoded.lane)


def groups_of(jobs: Sequence[EncodedJob]) -> list[Argument]:
    if len(jobs) == 1:
        return [destination_of(only := jobs[0]), _due(only), b"1", only.payload]
    args: list[Argument] = []
    for _, alike in groupby(jobs, _alike):
        group = list(alike)
        args += (destination_of(group[0]), _due(group[0]), len(group), *map(_payload, group))
    return args


def _due(encoded: EncodedJob) -> str:
    return (
        f"+{encoded.delay:f}" if encoded.delay else "" if encoded.at is None else f"{encoded.at:f}"
    )


def rejections_in(reply: bytes, jobs: Sequence[EncodedJob]) -> list[Rejection]:
    rejections = []
    for entry in reply.decode().split():
        position, reason, *first = entry.split("=")
        encoded = jobs[int(position)]
        rejections.append(Rejection(encoded, reason, unescape(first[0]) if first else encoded.jid))
    return rejections
