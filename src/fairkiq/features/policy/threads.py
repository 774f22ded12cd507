"""Threads for a `def` policy, shared so that a policy that hangs for one tenant holds few."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

THREADS = 32
FOR_ONE_TENANT = 4

Action = Callable[[], object]


class _Line:
    def __init__(self) -> None:
        self.waiting: deque[tuple[float, Action, Action]] = deque()
        self.busy_since: dict[object, float] = {}
        """For each thread that serves this line."""


class PolicyThreads:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._pool = ThreadPoolExecutor(THREADS, "fairkiq-policy")
        self._lock = threading.Lock()
        self._lines: dict[str, _Line] = {}

    def submit(self, tenant: str, call: Action, give_up: Action) -> None:
        """Runs `call`, or else `give_up` if its answer could only come too late."""
        with self._lock:
            now = monotonic()
            line = self._lines.setdefault(tenant, _Line())
            full = len(line.busy_since) == FOR_ONE_TENANT
            stuck = full and max(line.busy_since.values()) + self._timeout < now
            if not stuck:
                line.waiting.append((now + self._timeout, call, give_up))
            if not full:
                line.busy_since[server := object()] = now
                self._pool.submit(self._serve, tenant, line, server)
        if stuck:
            give_up()

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def _serve(self, tenant: str, line: _Line, server: object) -> None:
        while True:
            with self._lock:
                if not line.waiting:
                    del line.busy_since[server]
                    if not line.busy_since:
                        del self._lines[tenant]
                    return
                deadline, call, give_up = line.waiting.popleft()
                now = line.busy_since[server] = monotonic()
            (call if now < deadline else give_up)()
