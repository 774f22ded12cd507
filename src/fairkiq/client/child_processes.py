"""A process that a job starts with `multiprocessing` does not know the job's tenant.

We cannot hand the tenant on, since a pool may outlive the job and then serve another tenant's.
So such a process has to state one, where that matters.
"""

import sys
from collections.abc import Callable
from typing import Any

from fairkiq.job.context import current_run, surrounding_tenant
from fairkiq.job.errors import ArgumentError

KEY = "fairkiq.needs_a_tenant"
_UNSTATED = object()


class _Mark:
    """It is pickled for each new process, in the context of the code that starts it."""

    def __init__(self, has_policy: Callable[[], bool]) -> None:
        self._has_policy = has_policy

    def __reduce__(self) -> tuple[Any, ...]:
        is_for_any_job = current_run.get() is None  # as a resource is
        has_tenant = surrounding_tenant.get() is not None
        return bool, (has_tenant or (is_for_any_job and self._has_policy()),)


def mark_child_processes(has_policy: Callable[[], bool]) -> None:
    _inherited()[KEY] = _Mark(has_policy)


def check_no_tenant_was_lost(job: str) -> None:
    if "multiprocessing" not in sys.modules or _inherited().get(KEY) is not True:
        return
    if surrounding_tenant.get(_UNSTATED) is _UNSTATED and current_run.get() is None:
        raise ArgumentError(
            f"{job} would have no tenant, since a process that a job starts does not know the "
            "job's. Pass fairkiq.current_tenant() to the process, and enqueue there inside "
            "`with fairkiq.tenant(...)`. For a job with no tenant, give that None."
        )


def _inherited() -> dict[str, Any]:
    """The one thing that reaches each child as it is then. A fork server's environment is old."""
    from multiprocessing import current_process

    return getattr(current_process(), "_config", {})
