"""The recorded jobs: look at them, assert on them, and run them."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from fairkiq.client.call import Call
from fairkiq.core import checks
from fairkiq.core.job import Job
from fairkiq.core.outcome import Parcel
from fairkiq.core.tenants import TenantId, some_tenant
from fairkiq.definition import Enqueuer
from fairkiq.testing import matching
from fairkiq.testing.recorder import Entry, Recorder
from fairkiq.testing.runner import run_here, run_on_a_thread
from fairkiq.worker.threads import InThread

MAX_GENERATIONS = 1000

Which = Enqueuer[...] | str


class Jobs:
    """A live view of the jobs that wait, oldest first. Each is a `Job`, with its types back."""

    def __init__(self, recorder: Recorder, test: Callable[[Parcel], bool] = lambda _: True) -> None:
        self._recorder = recorder
        self._test = test

    def __len__(self) -> int:
        return len(self._entries())

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs(self._entries()))

    def __getitem__(self, index: int) -> Job:
        return self._jobs([self._entries()[index]])[0]

    def __repr__(self) -> str:
        return f"<Jobs{matching.listing(list(self))}>"

    @property
    def held(self) -> list[Job]:
        """Those that the policy denied when they were to run. An invalidation brings them back."""
        return self._jobs(self._entries(held=True))

    def where(
        self, job: Which | None = None, *, queue: str | None = None, tenant: TenantId | None = None
    ) -> "Jobs":
        """A narrower view, on which everything here works too."""
        name = None if job is None else _name_of(job)
        queue = None if queue is None else self._recorder.app.registry.checked_queue(queue)
        who = None if tenant is None else some_tenant(tenant)

        def test(parcel: Parcel) -> bool:
            lane = parcel.lane
            fits = name in (None, parcel.name) and queue in (None, lane.queue)
            return fits and who in (None, lane.tenant) and self._test(parcel)

        return Jobs(self._recorder, test)

    def clear(self) -> None:
        for entry in (*self._entries(), *self._entries(held=True)):
            self._recorder.take(entry)

    def assert_enqueued(self, wanted: Which | Call, *, times: int | None = None) -> Job | None:
        """Pass a job, or `job.bind(...)` to check its arguments and what `using` gave it.

        It must wait at least once, or exactly `times`. Returns the first that matches.
        """
        __tracebackhide__ = True
        if times is not None and (not checks.is_integer(times) or times < 0):
            checks.refuse("times", times, "a whole number")
        named = self.where(wanted.spec.name if isinstance(wanted, Call) else wanted)
        expectation = matching.Expectation(wanted)
        found = [job for job in named if expectation.fits(job)]
        if not found if times is None else len(found) != times:
            expected = "at least once" if times is None else f"{times} time{'s' * (times != 1)}"
            raise AssertionError(
                f"Expected {expectation} to be enqueued {expected}, but found {len(found)}. "
                f"Enqueued:{matching.listing(list(Jobs(self._recorder)))}"
            )
        return found[0] if found else None

    def assert_not_enqueued(self, wanted: Which | Call) -> None:
        __tracebackhide__ = True
        self.assert_enqueued(wanted, times=0)

    def run_one(self) -> Any:
        """Run the next job and return its result. Its error is raised, and it is not retried."""
        return run_here(self._run_one)

    async def arun_one(self) -> Any:
        """The same, with `async def` jobs on this loop."""
        return await self._run_one(run_on_a_thread)

    def drain(self) -> int:
        """Run jobs, delayed ones and children too, until none is left. Returns how many."""
        return run_here(self._drain)

    async def adrain(self) -> int:
        return await self._drain(run_on_a_thread)

    async def _run_one(self, in_thread: InThread) -> Any:
        for entry in self._in_turn():
            if self._recorder.take(entry):
                ran, result = await self._recorder.run(entry, in_thread)
                if ran:
                    return result
        everything = matching.listing(list(Jobs(self._recorder)))
        denied = f" The tenant policy holds {len(self.held)}." if self.held else ""
        raise AssertionError(f"There is no job to run.{denied} Enqueued:{everything}")

    async def _drain(self, in_thread: InThread) -> int:
        count = 0
        for _ in range(MAX_GENERATIONS):
            if not (entries := self._in_turn()):
                return count
            # What is delayed waits for the children of what is not.
            for entry in [entry for entry in entries if not _delay(entry)] or entries:
                if self._recorder.take(entry):
                    count += (await self._recorder.run(entry, in_thread))[0]
        raise AssertionError(
            f"Jobs still enqueue jobs after {MAX_GENERATIONS:,} generations. For one that enqueues "
            f"itself, use run_one(). Enqueued:{matching.listing(list(self))}"
        )

    def _in_turn(self) -> list[Entry]:
        """The soonest due first, then the highest priority, then the oldest."""
        ours = [entry for entry in self._entries() if not entry.parcel.remote]
        return sorted(ours, key=lambda entry: (_delay(entry), -entry.parcel.lane.priority))

    def _entries(self, held: bool = False) -> list[Entry]:
        entries = self._recorder.entries()
        return [entry for entry in entries if entry.held == held and self._test(entry.parcel)]

    def _jobs(self, entries: list[Entry]) -> list[Job]:
        return [self._recorder.runner.job_of(entry.parcel) for entry in entries]


def _name_of(job: Which) -> str:
    if not isinstance(job, Enqueuer | str):
        checks.refuse("The job", job, "one that the app has registered, or its name")
    return job if isinstance(job, str) else job.name


def _delay(entry: Entry) -> float:
    parcel = entry.parcel
    return parcel.delay or max(0.0, (parcel.at or 0) - time.time())
