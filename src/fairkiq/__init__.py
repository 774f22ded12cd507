"""Background jobs for multi-tenant Python applications."""

import importlib
from typing import TYPE_CHECKING, Any

from fairkiq.app import App
from fairkiq.client.batch import Batch, current_batch
from fairkiq.client.call import Call
from fairkiq.client.ref import JobRef
from fairkiq.core.context import current_job, current_tenant, tenant
from fairkiq.core.errors import (
    ArgumentError,
    ConfigError,
    Denied,
    Discard,
    EnqueueUncertain,
    FairkiqError,
    Interrupted,
    JobFailed,
    JobTimeout,
    ProcessCrashed,
    Retry,
    StoreError,
    StoreFull,
    StoreUnavailable,
    UnknownJob,
    Unsupported,
)
from fairkiq.core.job import Job
from fairkiq.core.limit import Limit
from fairkiq.core.resources import Resource
from fairkiq.core.running import acheckpoint, checkpoint, cursor, progress, stopping
from fairkiq.core.status import BatchStatus, JobStatus
from fairkiq.core.uniqueness import Debounce, Unique
from fairkiq.core.version import __version__
from fairkiq.definition import JobDef
from fairkiq.policy.request import PolicyRequest

__all__ = [
    "App",
    "ArgumentError",
    "Batch",
    "BatchStatus",
    "Call",
    "ConfigError",
    "Debounce",
    "Denied",
    "Discard",
    "EnqueueUncertain",
    "FairkiqError",
    "Interrupted",
    "Job",
    "JobDef",
    "JobFailed",
    "JobRef",
    "JobStatus",
    "JobTimeout",
    "Limit",
    "PolicyRequest",
    "ProcessCrashed",
    "Resource",
    "Retry",
    "StoreError",
    "StoreFull",
    "StoreUnavailable",
    "Unique",
    "UnknownJob",
    "Unsupported",
    "__version__",
    "acheckpoint",
    "checkpoint",
    "current_batch",
    "current_job",
    "current_tenant",
    "cursor",
    "progress",
    "stopping",
    "tenant",
]


if TYPE_CHECKING:
    from fairkiq import testing as testing
else:

    def __getattr__(name: str) -> Any:
        """`fairkiq.testing` needs no import of its own, and costs nothing until it is used."""
        if name != "testing":
            raise AttributeError(f"module 'fairkiq' has no attribute {name!r}")
        return importlib.import_module("fairkiq.testing")
