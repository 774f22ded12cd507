"""Packs calls in bulk. Most are like the one before, and copy its payload but for two holes."""

from collections.abc import Iterable, Iterator
from typing import Any

from fairkiq.client.call import Call
from fairkiq.client.packing import Packer, has_extras
from fairkiq.core.context import surrounding_tenant
from fairkiq.core.outcome import Parcel
from fairkiq.core.values import encode


def pack_all(
    packer: Packer, calls: Iterable[tuple[Call, str]], batch: str | None
) -> Iterator[Parcel]:
    """`calls` come with their jids."""
    model: Any = None
    parcel: Any = None
    head = middle = tail = b""
    max_size, join = packer.max_size, b"".join
    for call, jid in calls:
        if (
            model
            and type(call) is Call
            and call.overrides is model.overrides
            and call.spec is model.spec
            and call.tenant == model.tenant
            and call.priority == model.priority
            and call.has_kwargs is model.has_kwargs
            and not (call.unsurrounded and surrounding_tenant.get())
            # As JSON, since to Python 1 is equal to True.
            and (not (call.custom or model.custom) or encode(call.custom) == encode(model.custom))
            and not packer.pins_no_tenant(call)
        ):
            if not head:
                head, middle, tail = _around_the_holes(model, parcel)
            payload = join((head, call.args, middle, jid.encode(), tail))
            if len(payload) <= max_size:
                parcel = parcel.__copy__()
                parcel.jid, parcel.payload = jid, payload
                yield parcel
                continue
        job = packer.job(packer.check("enqueue_many", call), jid, batch)
        parcel = packer.parcel(call, job)
        is_unusual = has_extras(call, job.batch) or parcel.lane.tenant != call.tenant
        is_model = not is_unusual and not packer.pins_no_tenant(call)
        model, head = call if is_model else None, b""
        yield parcel


def _around_the_holes(call: Call, parcel: Parcel) -> tuple[bytes, bytes, bytes]:
    """What stands before the arguments, between them and the jid, and after that."""
    payload = parcel.payload
    start = payload.index(b'"args":') + len(b'"args":')
    end = start + len(call.args)
    at = payload.index(b'"jid":"', end) + len(b'"jid":"')
    return payload[:start], payload[end:at], payload[at + len(parcel.jid) :]
