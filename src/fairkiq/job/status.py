"""What can be read of a tracked job."""

from typing import Literal

import msgspec
from msgspec import Raw, Struct

Ending = Literal["done", "discarded", "expired", "replaced", "failed", "cancelled"]
State = Literal["unknown", "scheduled", "waiting", "held", "running", "retrying"] | Ending
ENDINGS = frozenset({"done", "discarded", "expired", "replaced", "failed", "cancelled"})


class Progress(Struct, frozen=True):
    done: float
    total: float | None = None
    message: str | None = None

    def in_words(self) -> str:
        amount = " of ".join(f"{n:,.12g}" for n in (self.done, self.total) if n is not None)
        return f"{amount}: {self.message}" if self.message else amount


class Report(Struct, frozen=True, omit_defaults=True):
    """What a worker says of an attempt."""

    job: str = ""
    result: Raw = Raw()
    error_class: str | None = None
    error_message: str | None = None


class JobStatus(Struct, frozen=True):
    """The error is that of the latest attempt."""

    state: State
    tenant: str | None = None
    progress: Progress | None = None
    error_class: str | None = None
    error_message: str | None = None

    @property
    def ended(self) -> bool:
        return self.state in ENDINGS


class Record(Struct, frozen=True):
    """All that a store keeps of a tracked job."""

    state: State = "unknown"
    tenant: str | None = None
    progress: bytes | None = None
    report: bytes | None = None
    notes: dict[str, bytes] = {}
    """What an adapter keeps with it."""

    def read_report(self) -> Report:
        return msgspec.json.decode(self.report or b"{}", type=Report)

    def status(self) -> JobStatus:
        report = self.read_report()
        progress = msgspec.json.decode(self.progress, type=Progress) if self.progress else None
        return JobStatus(
            self.state, self.tenant, progress, report.error_class, report.error_message
        )
