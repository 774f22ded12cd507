"""Background jobs for multi-tenant Python applications."""

import importlib
from typing import TYPE_CHECKING, Any

from fairkiq.app import App
from fairkiq.client.builder import Call
from fairkiq.client.enqueuer import JobDef
from fairkiq.client.ref import JobRef
from fairkiq.features.batches.batch import Batch, current_batch
from fairkiq.features.batches.status import BatchStatus
from fairkiq.features.plans.plan import Plan
from fairkiq.features.policy.request import PolicyRequest
from fairkiq.job.context import (
    acheckpoint,
    checkpoint,
    current_job,
    current_tenant,
    cursor,
    progress,
    stopping,
    tenant,
)
from fairkiq.job.errors import (
    ArgumentError,
    ConfigError,
    Denied,
    EnqueueUncertain,
    FairkiqError,
    Interrupted,
    JobFailed,
    JobTimeout,
    ProcessCrashed,
    StoreError,
    StoreFull,
    StoreUnavailable,
    UnknownJob,
    Unsupported,
)
from fairkiq.job.job import Job
from fairkiq.job.limit import Limit
from fairkiq.job.resource import Resource
from fairkiq.job.retry import Discard, Retry
from fairkiq.job.status import JobStatus
from fairkiq.job.uniqueness import Debounce, Unique
from fairkiq.job.util.version import __version__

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
    "Plan",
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
