"""Reads, awaits and cancels tracked jobs; see lua/lib/records.lua."""

from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from fairkiq.job.status import Record, State
from fairkiq.job.util.forks import PerProcess
from fairkiq.job.util.text import escape, unescape
from fairkiq.store.redis.scripts import RedisCommand

if TYPE_CHECKING:  # redis is slow to import
    from fairkiq.store.redis.client import RedisClient


class ResultStore:
    feature = "track"

    def __init__(self, redis: RedisClient) -> None:
        from fairkiq.features.results.listener import ResultListener

        self._run = redis.run
        self._scripts = redis.scripts
        self._listener = PerProcess(lambda: ResultListener(redis.address, redis.scripts.keys))

    def read(self, jid: str) -> Record:
        return _record(self._run(RedisCommand("HGETALL", self._scripts.keys.job + escape(jid))))

    def expect(self, jid: str) -> Future[None]:
        return self._listener.get().expect(escape(jid))

    def watch(self, jid: str) -> Record:
        request = self._scripts.watch.request(jid=escape(jid), listener=self._listener.get().name)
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
