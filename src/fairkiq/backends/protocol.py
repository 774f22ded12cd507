"""All that the client and the worker ask of a store."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from msgspec import Struct

from fairkiq.core.cron import Timing
from fairkiq.core.history import Figures
from fairkiq.core.outcome import Claim, Lane, Outcome, Parcel, Refusal
from fairkiq.core.registry import JobSpec, QueueSpec
from fairkiq.core.stats import QueueLoad
from fairkiq.core.status import BatchStatus, Record, State

if TYPE_CHECKING:
    from concurrent.futures import Future

    from fairkiq.backends.redis.inspection.inspection import Inspection

# About the most that one push holds, since the store serves nobody else meanwhile.
MAX_PUSH_JOBS = 1000
MAX_PUSH_BYTES = 1_000_000

DEAD_MAX_JOBS = 10_000
DEAD_TIMEOUT = 180 * 86_400.0

Group = tuple[str, str, str]
"""Tenant, job and queue: what decisions are cached by, and held jobs wait by."""


class Terms(Struct, frozen=True):
    """How a worker takes jobs."""

    queues: Mapping[str, float]
    """With their weights, in order."""
    declared: Mapping[str, QueueSpec]
    """What the code says of those queues that have jobs."""
    jobs: Sequence[str]
    """Every name that it has code for."""
    strict: bool
    concurrency: int
    lease: float
    tag: str
    allow_eviction: bool
    dead_max_jobs: int
    dead_timeout: float


class Profile(Struct, frozen=True):
    """One worker process, as the heartbeat presents it to the fleet."""

    identity: str
    pid: int
    started_at: float
    terms: Terms
    state: Literal["starting", "running", "quiet"]
    rss_kb: int
    retiring: bool = False
    """It takes no more jobs, and wants a successor."""
    exchanged_at: float = 0.0
    """By this host's monotonic clock."""


class Producer(Protocol):
    def push(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        """Store them in one step, but for those that are refused."""

    async def apush(self, parcels: Sequence[Parcel]) -> list[Refusal]: ...


class StoreProducer(Producer, Protocol):
    def vet_jobs(self, parcels: Sequence[Parcel]) -> None:
        """Raise now what a later push would, for a job that this kind of store cannot keep."""


class Listener(Protocol):
    """What a consumer needs from its worker."""

    def joining(self, identity: str) -> None:
        """Called before a lease is taken under this name, so that someone will beat for it."""

    def wake(self) -> None:
        """There may be work: exchange soon."""

    def cancel(self, tokens: Iterable[int]) -> None:
        """These jobs are not to go on. Some may be among the claims that it is about to get."""

    async def lanes(self, payloads: Sequence[tuple[bytes, str]]) -> list[Lane | None]:
        """The lane for each (payload, queue); None for what is no job."""

    def tenant_of(self, payload: bytes) -> str | None:
        """For a store that has no lanes."""


class Consumer(Protocol):
    round_trip: float
    """Seconds that the latest exchange waited for its claims; infinite if they come one by one."""

    async def open(self) -> None: ...

    async def exchange(self, outcomes: Sequence[Outcome], want: int) -> list[Claim]:
        """Hand in outcomes and claim up to `want` jobs. It outlasts any outage.

        Call it a few times a second even with nothing to say: time in use is charged here.
        """

    async def conclude(self, patience: float) -> None:
        """The worker has given up on the jobs that it still holds. They may be running, so they
        wait for their lease to be released; but where there are no leases, they go back now."""

    async def close(self) -> None: ...


class Leases(Protocol):
    """The heartbeat's side of a store. It can live in another process than the consumer."""

    async def beat(self, profiles: Sequence[Profile]) -> list[str]:
        """Renew these leases and recover expired ones. Returns signals sent through the store."""

    async def release(self, identity: str, crashed: bool, overran: Collection[int] = ()) -> None:
        """End a lease and put back its jobs. `overran` has the tokens of those past a timeout."""

    async def running(self, identity: str) -> list[bytes]:
        """The payloads claimed under a lease."""

    async def unserved(self) -> list[str]:
        """The queues that hold work which no live worker will take."""

    async def close(self) -> None: ...


class PolicyFeed(Protocol):
    def sync(self, version: int, counts: Mapping[str, int]) -> tuple[int, set[str] | None]:
        """Add to the fleet's counters. Returns the latest version of the invalidations, and the
        tenants invalidated since `version`: None for all."""

    def invalidate(self, tenant: str | None) -> None: ...


class Holds(Protocol):
    """The jobs that the tenant policy has denied. Each has a number within its group."""

    async def due(self, again_in: float, sooner: Mapping[Group, float]) -> list[Group]:
        """Groups to ask about now. No other worker gets them until `again_in` has passed.

        First, each group in `sooner` is made due within that many seconds.
        """

    async def page(self, group: Group, after: int, size: int) -> list[tuple[int, bytes]]: ...

    async def release(self, group: Group, numbers: Sequence[int] | None) -> None:
        """None is all of them."""

    async def aclose(self) -> None: ...


class Controls(Protocol):
    """What an operator reads and changes. A scope is (tenant, queue), and either may be None."""

    def change(self, tenant: str | None, queue: str | None, changes: Mapping[str, Any]) -> None:
        """None removes a setting."""

    def settings(self, tenant: str | None, queue: str | None) -> dict[str, Any]: ...

    def backlog(self, tenant: str, queue: str | None) -> tuple[int, int]:
        """Jobs waiting, and jobs held."""

    def purge(self, tenant: str, queue: str | None, matches: Callable[[bytes], bool]) -> int:
        """`matches` picks its payloads out of the schedule and the retry set."""

    def policy_counts(self) -> dict[str, int]: ...

    def loads(self, queues: Collection[str]) -> dict[str, QueueLoad]: ...


class Records(Protocol):
    """What is known of tracked jobs."""

    def read(self, jid: str) -> Record: ...

    def expect(self, jid: str) -> Future[None]:
        """Done when a watched job may have ended. Cancel it when you no longer wait."""

    def watch(self, jid: str) -> Record: ...

    def note(self, jid: str, name: str, value: bytes) -> None: ...

    def cancel(self, jid: str) -> State:
        """Returns "cancelled", or how it had ended."""


class Batches(Protocol):
    def open(
        self, batch: str, description: str, parent: str | None, callbacks: Mapping[str, Parcel]
    ) -> bool:
        """False if the parent is over."""

    def close(self, batch: str, aborted: bool, parent: str | None) -> None:
        """Now it becomes a member of its parent."""

    def abort(self, batch: str) -> None:
        """Rule out its success."""

    def status(self, batch: str) -> BatchStatus | None: ...


class Declaration(Struct):
    name: str
    entry: bytes
    timing: Timing
    former_names: Sequence[str]
    """Those that earlier code may have given it."""


class DueSchedules(Struct):
    """By the store's clock."""

    now: float
    watched_since: float
    """Since when some worker has kept looking. An earlier tick was missed."""
    next_tick: float
    schedules: list[tuple[str, float, bytes]]
    """Name, tick and entry."""


class Schedules(Protocol):
    """Cron. Each app has its own, by its name."""

    def declare(
        self,
        app: str,
        schedules: Sequence[Declaration],
        starting: bool,
        forget_after: float,
    ) -> None: ...

    def change(self, app: str, name: str, new: tuple[bytes, Timing] | None) -> bool | None:
        """With no `new`, remove it, and say if there was one. None if code declares it."""

    def page(self, app: str, skip: int, count: int) -> list[tuple[str, bytes, float, bool]]:
        """Name, entry, next tick, and whether code declares it."""

    def due(self, app: str, mine: Collection[str], grace: Mapping[str, float]) -> DueSchedules:
        """Of those that are declared in code, it gives only `mine`. Those in `grace` must be that
        many seconds overdue."""

    def fire(
        self,
        app: str,
        name: str,
        marks: Sequence[str],
        tick: float,
        next_tick: float,
        parcels: Sequence[Parcel],
    ) -> list[Refusal] | None:
        """None if another worker has been quicker, with this name or with one of these marks."""


class History(Protocol):
    """What workers have run. A slot is a time divided by a step; see core/history.py."""

    def record(
        self, jobs: Mapping[str, Figures], usage: Mapping[str, float], failing: Mapping[str, int]
    ) -> None:
        """The last two are by tenant: worker time in milliseconds, and failed runs."""

    def introduce(self, parameters: Mapping[str, Sequence[str]], tenant_key: str) -> None: ...

    def parameters(self) -> dict[str, list[list[str]]]:
        """Each list of positional parameters that a job's name has had."""

    def tenant_keys(self) -> dict[str, str]:
        """By job. Under "" is that of the worker which started last."""

    def now(self) -> float: ...

    def series(self, job: str, step: int, slots: range) -> list[Figures]: ...

    def minute(self, slot: int) -> dict[str, Figures]: ...

    def usage(self, slot: int) -> dict[str, float]: ...

    def failing(self, slot: int) -> dict[str, float]: ...


class Backend(Protocol):
    url: str
    name: str
    """The URL without its secrets."""

    @property
    def producer(self) -> StoreProducer: ...

    @property
    def policy_feed(self) -> PolicyFeed: ...

    @property
    def controls(self) -> Controls: ...

    @property
    def records(self) -> Records: ...

    @property
    def batches(self) -> Batches: ...

    @property
    def schedules(self) -> Schedules: ...

    @property
    def history(self) -> History: ...

    @property
    def inspection(self) -> Inspection: ...

    def now(self) -> float:
        """By the store's clock, where that is known. It is cheap."""

    def vet(self, terms: Terms, jobs: Iterable[JobSpec]) -> None:
        """Raise `Unsupported` if a worker would need what this store cannot do."""

    def require(self, feature: str) -> None:
        """The same, for one feature."""

    def holds(self, terms: Terms) -> Holds | None:
        """None for a store that puts denied jobs off, and brings them back by itself."""

    def consumer(self, terms: Terms, listener: Listener) -> Consumer: ...

    def leases(self) -> Leases: ...

    def close(self) -> None: ...
