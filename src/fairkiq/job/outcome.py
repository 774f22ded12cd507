"""What passes between fairkiq and a store: jobs going in, claims coming out, outcomes."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from fairkiq.job.options import NO_OPTIONS, Options
from fairkiq.job.status import Ending

if TYPE_CHECKING:
    from asyncio import Future

Move = Literal[
    "done",  # it has ended, well or badly, and is deleted
    "retry",  # to the retry set, for `delay`
    "dead",  # to the dead set
    "return",  # back to the front of its lane, as if it had not been claimed
    "resume",  # the same, after a run that stopped at a checkpoint
    "hold",  # the policy has denied it, and it waits to be asked about again
    "drop",  # it ends without having run
    "checkpoint",  # it stays claimed, with a new payload
    "progress",  # it stays claimed, and its record gets the report
]


class Lane(Struct, frozen=True, gc=False):
    """Where a job waits. A lane is first in, first out."""

    queue: str
    priority: int = 0
    tenant: str | None = None


class EncodedJob(Struct, gc=False):
    """A payload on its way into the store."""

    jid: str
    name: str
    payload: bytes
    lane: Lane
    remote: bool = False
    """It goes on the queue's Sidekiq list, where another codebase looks for it."""
    delay: float | None = None
    at: float | None = None
    options: Options = NO_OPTIONS
    has_header: bool = False
    on_commit: bool = True
    args_size: int = 0
    """How many bytes of the payload are its arguments."""


class Rejection(Struct, gc=False):
    job: EncodedJob
    reason: str
    jid: str
    """For a duplicate, the first job's."""


class Claim(Struct, gc=False):
    """A worker's right to run one job, until it hands in an outcome under this token."""

    token: int
    payload: bytes
    lane: Lane
    stub: bytes | None = None
    """The payload without its arguments, if the store keeps those apart."""
    loading: Future[None] | None = None
    """Until this is done, the payload lacks them too."""


class Hold(Struct, gc=False):
    job: str
    version: int
    """Of the latest invalidation that the denial took into account."""
    is_new: bool = True
    """It has never started."""


class Outcome(Struct, gc=False):
    """What the store is to do with a claimed job."""

    claim: Claim
    move: Move = "done"
    payload: bytes | None = None
    """What to store in place of the claimed payload."""
    delay: float = 0.0
    """Until a retry, or until a held job is reviewed."""
    failed: bool = False
    hold: Hold | None = None
    default_delay: bool = False
    """The job did not choose this retry's delay, so a store's own back-off will do."""
    report: bytes | None = None
    """For a tracked job's record."""
    ending: Ending | None = None
    lane: Lane | None = None
    """Where a retry, or a dead job that is revived, is to wait. By default, where it came from."""

    def how_it_ends(self) -> Ending:
        if self.ending:
            return self.ending
        if self.move == "drop":
            return "cancelled"
        return "failed" if self.failed or self.move == "dead" else "done"
