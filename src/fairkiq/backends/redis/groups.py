"""Parcels as lua/lib/admission.lua takes them, and its refusals as we do."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from fairkiq.backends.redis.keys import lane_id
from fairkiq.backends.redis.scripts import Argument
from fairkiq.core.outcome import Parcel, Refusal
from fairkiq.core.text import unescape

_alike = attrgetter("lane", "remote", "delay", "at", "tied")
_payload = attrgetter("payload")


def destination_of(parcel: Parcel) -> str:
    return parcel.lane.queue if parcel.remote else lane_id(parcel.lane)


def groups_of(parcels: Sequence[Parcel]) -> list[Argument]:
    if len(parcels) == 1:
        return [destination_of(only := parcels[0]), _due(only), b"1", only.payload]
    args: list[Argument] = []
    for _, alike in groupby(parcels, _alike):
        group = list(alike)
        args += (destination_of(group[0]), _due(group[0]), len(group), *map(_payload, group))
    return args


def _due(parcel: Parcel) -> str:
    return f"+{parcel.delay:f}" if parcel.delay else "" if parcel.at is None else f"{parcel.at:f}"


def refusals_in(reply: bytes, parcels: Sequence[Parcel]) -> list[Refusal]:
    refusals = []
    for entry in reply.decode().split():
        position, reason, *first = entry.split("=")
        parcel = parcels[int(position)]
        refusals.append(Refusal(parcel, reason, unescape(first[0]) if first else parcel.jid))
    return refusals
