"""The recorded jobs: look at them, assert on them, and run them."""

import math
from collections.abc import Callable, Iterator
from typing import Any, overload

from fairkiq.client.builder import Call
from fairkiq.client.enqueuer import Enqueuer
from fairkiq.job.errors import ConfigError
from fairkiq.job.job import Job
from fairkiq.job.outcome import EncodedJob
from fairkiq.job.tenants import TenantId, some_tenant
from fairkiq.job.util import checks
from fairkiq.job.util.text import suggest
from fairkiq.testing import matching
from fairkiq.testing.fake_store import Entry, FakeStore
from fairkiq.testing.runner import RunResult
from fairkiq.worker.loops import run_on_a_thread
from fairkiq.worker.threads import InThread

MAX_GENERATIONS = 1000
ANY_STATE = ("waiting", "held", "ran")

Which = Enqueuer[..., Any] | str


class Jobs:
    """A live view of the jobs that wait, oldest first. Each is a `Job`, with its types back."""

    def __init__(
        self, fake: FakeStore, test: Callable[[EncodedJob], bool] = lambda _: True
    ) -> None:
        self._fake = fake
        self._test = test

    def __len__(self) -> int:
        return len(self._entries())

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs(self._entries()))

    @overload
    def __getitem__(self, index: int) -> Job: ...
    @overload
    def __getitem__(self, index: slice) -> list[Job]: ...
    def __getitem__(self, index: int | slice) -> Job | list[Job]:
        entries = self._entries()
        return (
            self._jobs(entries[index])
            if isinstance(index, slice)
            else self._jobs([entries[index]])[0]
        )

    def __repr__(self) -> str:
        return f"<Jobs{matching.listing(list(self))}>"

    @property
    def held(self) -> list[Job]:
        """Those that the policy denied when they were to run. An invalidation brings them back."""
        return self._jobs(self._entries("held"))

    def where(
        self, job: Which | None = None, *, queue: str | None = None, tenant: TenantId | None = None
    ) -> Jobs:
        """A narrower view, on which everything here works too."""
        name = None if job is None else self._name_of(job)
        queue = None if queue is None else self._fake.app.catalog.checked_queue(queue)
        who = None if tenant is None else some_tenant(tenant)

        def test(encoded: EncodedJob) -> bool:
            lane = encoded.lane
            fits = name in (None, encoded.name) and queue in (None, lane.queue)
            return fits and who in (None, lane.tenant) and self._test(encoded)

        return Jobs(self._fake, test)

    def clear(self) -> None:
        doomed = self._entries(*ANY_STATE)
        others = set(self._fake.entries()).difference(doomed)
        while doomed:  # and the callbacks of their batches, which that sets off
            for entry in doomed:
                self._fake.delete(entry)
            doomed = [entry for entry in self._fake.entries() if entry not in others]

    def assert_enqueued(self, wanted: Which | Call, *, times: int | None = None) -> Job | None:
        """Pass a job, or `job.bind(...)` to check its arguments and what `using` gave it.

        It must be there at least once, or exactly `times`. Returns the first that matches.
        """
        __tracebackhide__ = True
        if times is not None and (not checks.is_integer(times) or times < 0):
            checks.refuse("times", times, "a whole number")
        named = self.where(wanted.spec.name if isinstance(wanted, Call) else wanted)
        expectation = matching.Expectation(wanted)
        entries = [
            one for one in named._entries(*ANY_STATE) if expectation.expires_like(one.encoded)
        ]
        found = list(filter(expectation.fits, self._jobs(entries)))
        if not found if times is None else len(found) != times:
            expected = "at least once" if times is None else f"{times} time{'s' * (times != 1)}"
            raise AssertionError(
                f"Expected {expectation} to be enqueued {expected}, but found {len(found)}. "
                f"Enqueued:{matching.listing(Jobs(self._fake)._everything())}"
            )
        return found[0] if found else None

    def assert_not_enqueued(self, wanted: Which | Call) -> None:
        __tracebackhide__ = True
        self.assert_enqueued(wanted, times=0)

    def run_one(self) -> Any:
        """Run the next job and return its result. Its error is raised, and it is not retried."""
        self._fake.catch_up()
        return self._fake.loop.run(self._run_one).unwrap()

    async def arun_one(self) -> Any:
        """The same, with `async def` jobs on this loop."""
        return (await self._run_one(run_on_a_thread)).unwrap()

    def drain(self) -> int:
        """Run jobs, delayed ones and children too, until none is left. Returns how many."""
        self._fake.catch_up()
        count: int = self._fake.loop.run(self._drain).unwrap()
        return count

    async def adrain(self) -> int:
        count: int = (await self._drain(run_on_a_thread)).unwrap()
        return count

    async def _run_one(self, in_thread: InThread) -> RunResult:
        while entries := self._next_due():
            if (ran := await self._fake.run(entries[0], in_thread)) and ran.outcome:
                return ran
        everything = matching.listing(list(Jobs(self._fake)))
        denied = f" The tenant policy holds {len(self.held)}." if self.held else ""
        raise AssertionError(f"There is no job to run.{denied} Enqueued:{everything}")

    async def _drain(self, in_thread: InThread) -> RunResult:
        """The run that failed, or else the count."""
        count = 0
        while entries := self._next_due():
            self._fake.top_priority = -math.inf
            for entry in entries:
                if self._fake.top_priority > entry.encoded.lane.priority:
                    break
                if entry.parents >= MAX_GENERATIONS:
                    raise AssertionError(
                        f"Jobs still enqueue jobs after {MAX_GENERATIONS:,} generations, down to "
                        f"{entry.encoded.name}. For one that enqueues itself, use run_one()."
                    )
                if (ran := await self._fake.run(entry, in_thread)) and ran.outcome:
                    if ran.outcome.failed:
                        return ran
                    count += 1
        return RunResult(result=count)

    def _next_due(self) -> list[Entry]:
        """Those that are due, or else those that will be first: by priority, and then by age."""
        ours = [entry for entry in self._entries() if not entry.encoded.remote]
        now = max(self._fake.clock, min((entry.due for entry in ours), default=0))
        due = (entry for entry in ours if entry.due <= now)
        return sorted(due, key=lambda entry: -entry.encoded.lane.priority)

    def _entries(self, *states: str) -> list[Entry]:
        entries, wanted = self._fake.entries(), states or ("waiting",)
        return [entry for entry in entries if entry.state in wanted and self._test(entry.encoded)]

    def _everything(self) -> list[Job]:
        return self._jobs(self._entries(*ANY_STATE))

    def _jobs(self, entries: list[Entry]) -> list[Job]:
        return [self._fake.runner.job_of(entry.encoded) for entry in entries]

    def _name_of(self, job: Which) -> str:
        """A misspelt name would let an assertion pass unseen."""
        if isinstance(job, Enqueuer):
            return job.name
        catalog = self._fake.app.catalog
        if spec := catalog.jobs.get(checks.text("The job", job)):
            return spec.name
        if job not in catalog.remote_names:
            hint = suggest(job, [*catalog.jobs, *catalog.remote_names])
            raise ConfigError(f"The app has no job named {job!r}.{hint}")
        return job
