"""Background jobs for multi-tenant Python applications."""

from fairkiq.app import App
from fairkiq.client.call import Call
from fairkiq.client.ref import JobRef
from fairkiq.core.context import current_job, current_tenant, tenant
from fairkiq.core.errors import (
    ArgumentError,
    ConfigError,
    Discard,
    EnqueueUncertain,
    FairkiqError,
    ProcessCrashed,
    Retry,
    StoreError,
    StoreFull,
    StoreUnavailable,
    UnknownJob,
)
from fairkiq.core.job import Job
from fairkiq.core.version import __version__
from fairkiq.definition import JobDef

__all__ = [
    "App",
    "ArgumentError",
    "Call",
    "ConfigError",
    "Discard",
    "EnqueueUncertain",
    "FairkiqError",
    "Job",
    "JobDef",
    "JobRef",
    "ProcessCrashed",
    "Retry",
    "StoreError",
    "StoreFull",
    "StoreUnavailable",
    "UnknownJob",
    "__version__",
    "current_job",
    "current_tenant",
    "tenant",
]
