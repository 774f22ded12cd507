"""A backend that keeps what is pushed in a list."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct

from fairkiq.backends.locate import is_faktory
from fairkiq.core.errors import ConfigError, Unsupported
from fairkiq.core.outcome import Parcel
from fairkiq.testing.runner import Runner, run_here, run_on_a_thread
from fairkiq.worker.threads import InThread

if TYPE_CHECKING:
    from fairkiq.app import App

MAX_INLINE_DEPTH = 25


class Entry(Struct, eq=False):
    parcel: Parcel
    held: bool = False


class Recorder:
    url = name = "the testing kit"

    def __init__(self, app: "App", at_once: bool) -> None:
        self.app = app
        self.runner = Runner(app)
        self.producer = self.policy_feed = self
        self._at_once = at_once
        self._vet = _checks_of_the_real_store(app)
        self._entries: dict[Entry, None] = {}  # a set that keeps its order
        self._lock = threading.Lock()

    def entries(self) -> list[Entry]:
        with self._lock:
            return list(self._entries)

    def take(self, entry: Entry) -> bool:
        with self._lock:
            return self._entries.pop(entry, False) is None

    async def run(self, entry: Entry, in_thread: InThread) -> tuple[bool, Any]:
        """Run an entry that has been taken. Gives whether the policy let it, and its result."""
        ran, result = await self.runner.run(entry.parcel, in_thread)
        if not ran and self.app.policy and self.app.policy.options.on_deny == "hold":
            self._add([Entry(entry.parcel, held=True)])
        return ran, result

    def push(self, parcels: Sequence[Parcel]) -> list[Parcel]:
        if entries := self._record(parcels):
            run_here(partial(self._run_at_once, entries))
        return []

    async def apush(self, parcels: Sequence[Parcel]) -> list[Parcel]:
        await self._run_at_once(self._record(parcels), run_on_a_thread)
        return []

    def _record(self, parcels: Sequence[Parcel]) -> list[Entry]:
        """Returns those to run now."""
        for parcel in parcels:
            self._vet(parcel)
        self._add(entries := [Entry(parcel) for parcel in parcels])
        return [entry for entry in entries if self._at_once and not entry.parcel.remote]

    def _add(self, entries: Iterable[Entry]) -> None:
        with self._lock:
            self._entries.update(dict.fromkeys(entries))

    async def _run_at_once(self, entries: list[Entry], in_thread: InThread) -> None:
        for entry in entries:
            if self.runner.depth() >= MAX_INLINE_DEPTH:
                raise AssertionError(
                    f"Jobs have enqueued jobs {MAX_INLINE_DEPTH} deep, down to "
                    f"{entry.parcel.name}. For one that enqueues itself, use fake() and run_one()."
                )
            if self.take(entry):
                await self.run(entry, in_thread)

    def sync(self, version: int, counts: Mapping[str, int]) -> tuple[int, set[str] | None]:
        return version, set()

    def invalidate(self, tenant: str | None) -> None:
        for entry in self.entries():
            if tenant in (None, entry.parcel.lane.tenant):
                entry.held = False

    def _needs_a_store(self, *args: object, **kwargs: object) -> NoReturn:
        raise Unsupported(
            "fake() and inline() have no store, which app.admin and workers need. "
            "Use fairkiq.testing.live().",
            "store",
        )

    vet = holds = consumer = leases = _needs_a_store

    @property
    def controls(self) -> NoReturn:
        self._needs_a_store()

    def close(self) -> None:
        pass


def _checks_of_the_real_store(app: "App") -> Callable[[Parcel], object]:
    with suppress(ConfigError):  # a test needs no sound URL
        if is_faktory(app.store.configured_url() or ""):
            from fairkiq.backends.faktory.translation import to_faktory

            return partial(to_faktory, tenant_key=app.wire.tenant_key)
    return lambda parcel: None
