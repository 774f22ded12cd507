"""Keeps large arguments out of Lua, which hashes every byte that it touches while Redis waits.

They become the job's body, under a key of their own. Scripts move about a stub: the payload with
`"args": null`, so that it can never run without them, and with a header that names the body.

A payload in one of Sidekiq's keys always has its arguments, since Ruby may run or delete it.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec import Raw, structs

from fairkiq.job.errors import BadPayload
from fairkiq.job.header import HEADER_START, Header
from fairkiq.job.payload import RawFields
from fairkiq.store.redis.keys import Keys
from fairkiq.store.redis.scripts import ReadLargeValues

LARGE = 32_000
READ_AT_ONCE = 4_000_000

_names_a_body = re.compile(re.escape(HEADER_START) + rb'[^"]* body=([0-9a-f]+)').match


class NewBodies(dict[str, memoryview]):
    """The bodies that one call to Redis is to write, by id."""

    def split(self, payload: bytes) -> bytes:
        """The payload as one of our own keys holds it."""
        if len(payload) <= LARGE:
            return payload
        with suppress(BadPayload, ValueError, TypeError, AttributeError):  # it stays as it is
            fields = RawFields(payload)
            if len(args := fields.raw("args")) > LARGE // 2:
                return self._add(fields, memoryview(args))
        return payload

    def split_own(self, payload: bytes, args_size: int) -> bytes:
        """The same for one that `Serializer.write` has made, which need not be parsed whole."""
        if args_size <= LARGE // 2:
            return payload
        start = payload.index(b',"args":') + len(b',"args":')
        rest = RawFields(b"%bnull%b" % (payload[:start], payload[start + args_size :]))
        return self._add(rest, memoryview(payload)[start : start + args_size])

    def _add(self, fields: RawFields, args: memoryview) -> bytes:
        _keep_freed_memory()
        id = f"{len(args):08x}{os.urandom(10).hex()}"  # readers go by its size
        payload = _with_header(fields, id, args=None)
        self[id] = args
        return payload


@cache
def _keep_freed_memory() -> None:
    """glibc hands freed memory back at once, up to twice the largest block that it has seen.
    Getting it again for each body would take as long as all the rest of the work."""
    bytes(30_000_000)


def body_id(payload: bytes) -> str | None:
    match = _names_a_body(payload)
    return match[1].decode() if match else None


def without_args(payload: bytes) -> bytes:
    """Undoes `with_bodies`, for a job that keeps its body."""
    return RawFields(payload).rewritten({"args": None}) if body_id(payload) else payload


def for_sidekiq(payload: bytes) -> bytes:
    """For a payload from `with_bodies`. The script that stores this one deletes the body."""
    if body_id(payload) and (fields := RawFields(payload)).raw("args") != Raw(b"null"):
        return _with_header(fields, "")
    return payload


def with_bodies(payloads: list[bytes], keys: Keys, run: Callable[..., Any]) -> list[bytes]:
    """The payloads with their arguments. One whose body is gone stays unreadable."""
    return _joined(payloads, [body for read in _reads(payloads, keys) for body in run(read)])


async def awith_bodies(payloads: list[bytes], keys: Keys, run: Callable[..., Any]) -> list[bytes]:
    return _joined(payloads, [body for read in _reads(payloads, keys) for body in await run(read)])


def in_reads[T](jobs: Iterable[T], payload_of: Callable[[T], bytes]) -> Iterator[list[T]]:
    """Those that have a body, in groups that one call should read."""
    group, size = [], 0
    for job in jobs:
        if id := body_id(payload_of(job)):
            group.append(job)
            if (size := size + int(id[:8], 16)) >= READ_AT_ONCE:
                yield group
                group, size = [], 0
    if group:
        yield group


def _reads(payloads: Iterable[bytes], keys: Keys) -> Iterator[ReadLargeValues]:
    for stubs in in_reads(payloads, bytes):
        _keep_freed_memory()
        yield ReadLargeValues(*(f"{keys.body}{body_id(stub)}" for stub in stubs))


def _joined(payloads: list[bytes], bodies: list[bytes | None]) -> list[bytes]:
    bodies.reverse()  # so that each is freed as soon as it has been copied
    return [
        RawFields(payload).rewritten({"args": Raw(body)})
        if body_id(payload) and (body := bodies.pop())
        else payload
        for payload in payloads
    ]


def _with_header(fields: RawFields, body: str, **changes: object) -> bytes:
    meta = fields.get("fairkiq") or {}
    text = meta.pop("ties", None)
    header = Header.parse(text) if text else Header(str(fields.get("jid") or "-"))
    if (header := structs.replace(header, body=body)) != Header(header.jid):
        meta = {"ties": str(header), **meta}
    return fields.rewritten({**changes, "fairkiq": meta})
