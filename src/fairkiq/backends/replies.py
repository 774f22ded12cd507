"""When a command was sent and its reply never came."""

from collections.abc import Sequence

from fairkiq.core.errors import EnqueueUncertain, StoreUnavailable
from fairkiq.core.outcome import Parcel


class ReplyLost(StoreUnavailable):
    """The command may have run."""


def uncertain(error: BaseException, parcels: Sequence[Parcel]) -> EnqueueUncertain:
    """Once a reply is lost, no later error can tell whether the jobs were stored."""
    jids = [parcel.jid for parcel in parcels]
    which = f"job {jids[0]} was" if len(jids) == 1 else f"the {len(jids)} jobs in .jids were"
    return EnqueueUncertain(f"{error} It is unknown whether {which} stored.", jids)
