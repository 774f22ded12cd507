"""All that the client and the worker ask of a store."""

import os
import socket
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from fairkiq.job.catalog import QueueSpec
from fairkiq.job.definition import JobSpec
from fairkiq.job.outcome import Claim, EncodedJob, Outcome, Rejection

# About the most that one push holds, since the store serves nobody else meanwhile.
MAX_PUSH_JOBS = 1000
MAX_PUSH_BYTES = 1_000_000

DEAD_MAX_JOBS = 10_000
DEAD_TIMEOUT = 180 * 86_400.0

Group = tuple[str, str, str]
"""Tenant, job and queue: what decisions are cached by, and held jobs wait by."""


class ConsumerConfig(Struct, frozen=True):
    """How a worker takes jobs."""

    queues: Mapping[str, float]
    """With their weights, in order."""
    declared: Mapping[str, QueueSpec]
    """What the code says of those queues that have jobs."""
    jobs: Sequence[str]
    """Every name that it has code for."""
    strict: bool
    concurrency: int
    spare_slots: int | None
    """None leaves it to the store."""
    lease: float
    tag: str
    allow_eviction: bool
    dead_max_jobs: int
    dead_timeout: float


class ProcessInfo(Struct, frozen=True):
    """One worker process, as the heartbeat presents it to the fleet."""

    identity: str
    pid: int
    started_at: float
    config: ConsumerConfig
    state: Literal["starting", "running", "quiet"]
    rss_kb: int
    retiring: bool = False
    """It takes no more jobs, and wants a successor."""
    claimed_at: float = 0.0
    """By this host's monotonic clock."""


class Producer(Protocol):
    def push(self, jobs: Sequence[EncodedJob], /) -> list[Rejection]:
        """Store them in one step, but for those that are refused."""

    async def apush(self, jobs: Sequence[EncodedJob], /) -> list[Rejection]: ...


class StoreProducer(Producer, Protocol):
    def check_jobs(self, jobs: Sequence[EncodedJob], /) -> None:
        """Raise now what a later push would, for a job that this kind of store cannot keep."""


class ConsumerEvents(Protocol):
    """What a consumer needs from its worker."""

    def joining(self, identity: str) -> None:
        """Called before a lease is taken under this name, so that someone will beat for it."""

    def wake(self) -> None:
        """There may be work: claim soon."""

    def cancel(self, tokens: Iterable[int]) -> None:
        """These jobs are not to go on. Some may be among the claims that it is about to get."""

    def tenant_of(self, payload: bytes) -> str | None:
        """For a store that has no lanes."""


class Consumer(Protocol):
    round_trip: float
    """Seconds that the latest claims took to come; infinite if they come one by one."""

    async def open(self) -> None: ...

    async def ack_and_claim(self, outcomes: Sequence[Outcome], want: int) -> list[Claim]:
        """Hand in outcomes and claim up to `want` jobs. It outlasts any outage.

        Call it a few times a second even with nothing to say: time in use is charged here.
        """

    async def abandon(self, timeout: float) -> None:
        """The worker has given up on the jobs that it still holds. They may be running, so they
        wait for their lease to be released; but where there are no leases, they go back now."""

    async def close(self) -> None: ...


class Leases(Protocol):
    """The heartbeat's side of a store. It can live in another process than the consumer."""

    async def beat(self, processes: Sequence[ProcessInfo]) -> list[str]:
        """Renew these leases and recover expired ones. Returns signals sent through the store."""

    async def release(self, identity: str, crashed: bool, overran: Collection[int] = ()) -> None:
        """End a lease and put back its jobs. `overran` has the tokens of those past a timeout."""

    async def running(self, identity: str) -> list[bytes]:
        """The payloads claimed under a lease."""

    async def unserved(self) -> list[str]:
        """The queues that hold work which no live worker will take."""

    async def close(self) -> None: ...


class Store(Protocol):
    url: str
    name: str
    """The URL without its secrets."""

    @property
    def producer(self) -> StoreProducer: ...

    def feature[T](self, kind: Callable[..., T]) -> T:
        """A feature's calls to the store, such as `BatchStore`. Redis makes one of that class.

        Another store has a stand-in under the class's `feature` name, or raises `Unsupported`.
        """

    def queue_loads(self, queues: Collection[str]) -> dict[str, QueueLoad]: ...

    def now(self) -> float:
        """By the store's clock, where that is known. It is cheap."""

    def check_worker(self, config: ConsumerConfig, jobs: Iterable[JobSpec]) -> None:
        """Raise `Unsupported` if a worker would need what this store cannot do."""

    def require(self, feature: str) -> None:
        """The same, for one feature."""

    def consumer(self, config: ConsumerConfig, events: ConsumerEvents) -> Consumer: ...

    def leases(self) -> Leases: ...

    def close(self) -> None: ...


def new_identity() -> str:
    host = os.environ.get("DYNO") or socket.gethostname()
    return f"{host}:{os.getpid()}:{os.urandom(6).hex()}"


def host_of(identity: str) -> str:
    return identity.rsplit(":", 2)[0]


class QueueLoad(Struct):
    backlog: int = 0
    """Jobs that wait for a worker. Those below, and those not yet due, are left out."""
    latency: float = 0.0
    """Seconds that the oldest of them has waited."""
    paused: int = 0
    held: int = 0
    unstaged: int = 0
    """Those on its Sidekiq list, and not yet in lanes."""
    priorities: dict[int, int] = {}
    """The backlog and the paused jobs together, by priority."""


class TenantLoad(Struct, array_like=True, gc=False):
    waiting: int = 0
    held: int = 0
    latency: float = 0.0
