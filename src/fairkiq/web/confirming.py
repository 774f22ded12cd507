"""Ties an action to the jobs that the operator saw, and to one time."""

import base64
import hashlib
import secrets
import time
from collections import Counter
from collections.abc import Iterable
from itertools import batched
from typing import Self

from msgspec import Struct

from fairkiq.admin.job_info import JobInfo
from fairkiq.admin.selection import Selection
from fairkiq.job.util import checks
from fairkiq.job.util.pages import MAX_COUNT

MOST = 80_000  # jobs in one question, whose marks must fit in a form
COUNT_FOR = 15.0  # seconds
MARK_BYTES = 8


class Count(Struct):
    """The jobs that a question is about."""

    marks: str
    tenants: Counter[str | None]
    has_more: bool

    @classmethod
    def of(cls, selection: Selection) -> Self:
        deadline, marks = time.monotonic() + COUNT_FOR, list[int]()
        tenants, cursor = Counter[str | None](), None
        while True:
            page = selection.page(cursor, min(MAX_COUNT, MOST - len(marks)), within=0.1)
            marks += (job.mark for job in page)
            tenants.update(job.tenant for job in page)
            if not (cursor := page.cursor) or len(marks) == MOST or time.monotonic() > deadline:
                return cls(pack_marks(marks), tenants, cursor is not None)

    @property
    def total(self) -> int:
        return self.tenants.total()


def pick(job: JobInfo) -> dict[str, str]:
    return {"jid": job.jid, "cursor": job.cursor, "mark": pack_marks([job.mark])}


def pack_marks(marks: Iterable[int]) -> str:
    data = b"".join(mark.to_bytes(MARK_BYTES) for mark in marks)
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def unpack_marks(text: str) -> list[int]:
    try:
        data = base64.urlsafe_b64decode(f"{text}==")
        return list(map(int.from_bytes, batched(data, MARK_BYTES, strict=True)))
    except ValueError:
        checks.refuse("The list of jobs", text, "as the page gave it")


def new_id() -> str:
    return secrets.token_hex(12)


def action_id(once: str, *choices: str) -> str:
    """One page can serve several actions, on different jobs."""
    return hashlib.blake2s(repr((once or new_id(), choices)).encode(), digest_size=16).hexdigest()


def already_done(outcome: str) -> str:
    if not outcome:
        return "!That was begun earlier and has not ended, so it was not begun again."
    is_bad = "!" * outcome.startswith("!")
    return f"{is_bad}{outcome.removeprefix('!')} That was already done, and was not repeated."
