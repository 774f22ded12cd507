"""Reads, awaits and cancels tracked jobs; see lua/lib/tied/records.lua."""

from concurrent.futures import Future
from typing import Any

from fairkiq.backends.redis.address import Address
from fairkiq.backends.redis.mailbox import Mailbox
from fairkiq.backends.redis.pool import Pool
from fairkiq.backends.redis.scripts import Command, Scripts
from fairkiq.core.forks import PerProcess
from fairkiq.core.status import Record, State
from fairkiq.core.text import escape, unescape


class RedisRecords:
    def __init__(self, address: Address, pool: Pool, scripts: Scripts) -> None:
        self._run = pool.run
        self._scripts = scripts
        self._mailbox = PerProcess(lambda: Mailbox(address, scripts.keys))

    def read(self, jid: str) -> Record:
        return _record(self._run(Command("HGETALL", self._scripts.keys.job + escape(jid))))

    def expect(self, jid: str) -> Future[None]:
        return self._mailbox.get().expect(escape(jid))

    def watch(self, jid: str) -> Record:
        request = self._scripts.watch.request(jid=escape(jid), mailbox=self._mailbox.get().name)
        return _record(self._run(request))

    def note(self, jid: str, name: str, value: bytes) -> None:
        self._run(self._scripts.note(escape(jid), f"+{name}", value))

    def cancel(self, jid: str) -> State:
        more = [0]
        while more:
            state, *more = self._run(self._scripts.cancel.request(jid=escape(jid), skip=more[0]))
        return state.decode() if state else "unknown"


def _record(reply: list[bytes]) -> Record:
    fields: dict[bytes, Any] = dict(zip(reply[::2], reply[1::2], strict=True))
    state = b"cancelled" if fields.get(b"cancel") == b"before" else fields.get(b"state", b"unknown")
    tenant = unescape(fields.get(b"tenant", b"").decode()) or None
    notes = {name[1:].decode(): value for name, value in fields.items() if name[:1] == b"+"}
    return Record(state.decode(), tenant, fields.get(b"progress"), fields.get(b"report"), notes)  # type: ignore[arg-type]
