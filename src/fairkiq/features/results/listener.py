"""Hears of jobs that have ended. One thread blocks on one list, for all of a process's waits."""

import os
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from fairkiq.job.errors import FairkiqError
from fairkiq.store.reconnect import MAX_PAUSE
from fairkiq.store.redis.address import RedisAddress
from fairkiq.store.redis.connection import RedisConnection
from fairkiq.store.redis.keys import Keys
from fairkiq.store.redis.scripts import RedisCommand

BLOCK = 1.0
AT_ONCE = 1000


class ResultListener:
    def __init__(self, address: RedisAddress, keys: Keys) -> None:
        self._address = address
        self._prefix = keys.ended
        self.name = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._expected: dict[str, set[Future[None]]] = {}
        self._listening = False

    def expect(self, jid: str) -> Future[None]:
        ended: Future[None] = Future()
        ended.add_done_callback(lambda _: self._forget(jid, ended))
        with self._lock:
            self._expected.setdefault(jid, set()).add(ended)
            if not self._listening:
                threading.Thread(target=self._listen, name="fairkiq-results", daemon=True).start()
                self._listening = True
        return ended

    def _forget(self, jid: str, ended: Future[None]) -> None:
        with self._lock:
            self._expected[jid].remove(ended)
            if not self._expected[jid]:
                del self._expected[jid]

    def _listen(self) -> None:
        connection = RedisConnection(self._address)
        block = min(BLOCK, self._address.timeout / 2)
        pop = RedisCommand("BLMPOP", block, 1, self._prefix + self.name, "LEFT", "COUNT", AT_ONCE)
        in_doubt = False
        while self._is_needed():
            try:
                reply = connection.run(pop)
            except FairkiqError:
                time.sleep(MAX_PAUSE)
                in_doubt = True
                continue
            # A notification may have been lost with a connection, so then everyone looks again.
            self._tell(None if in_doubt else [jid.decode() for jid in reply[1]] if reply else [])
            in_doubt = False
        connection.close()

    def _is_needed(self) -> bool:
        with self._lock:
            self._listening = bool(self._expected)
            return self._listening

    def _tell(self, jids: list[str] | None) -> None:
        with self._lock:
            told = self._expected if jids is None else jids
            futures = [ended for jid in told for ended in self._expected.get(jid, ())]
        for ended in futures:
            with suppress(InvalidStateError):  # its waiter has given up
                ended.set_result(None)
