"""What a web request passes on to its jobs."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fairkiq.job.context import tenant as surrounding
from fairkiq.job.tenants import TenantId

HEADER = "X-Request-ID"
request_id: ContextVar[str] = ContextVar("request_id")


@contextmanager
def serving(tenant: TenantId | None, given_id: str | None) -> Iterator[None]:
    """The caller chooses the id, so one that could forge a log line is replaced."""
    is_plain = given_id and re.fullmatch(r"[\w.:=/+-]{1,200}", given_id, re.ASCII)
    token = request_id.set(given_id if given_id and is_plain else uuid.uuid4().hex)
    try:
        with surrounding(tenant):
            yield
    finally:
        request_id.reset(token)
