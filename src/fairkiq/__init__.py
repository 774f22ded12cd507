"""Background jobs for multi-tenant Python applications."""

import importlib
from typing import TYPE_CHECKING, Any

from fairkiq.app import App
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
from fairkiq.core.version import __version__
from fairkiq.definition import JobDef
from fairkiq.policy.request import PolicyRequest

__all__ = [
    "App",
    "ArgumentError",
    "Call",
    "ConfigError",
    "Denied",
    "Discard",
    "EnqueueUncertain",
    "FairkiqError",
    "Job",
    "JobDef",
    "JobRef",
    "Limit",
    "PolicyRequest",
    "ProcessCrashed",
    "Retry",
    "StoreError",
    "StoreFull",
    "StoreUnavailable",
    "UnknownJob",
    "Unsupported",
    "__version__",
    "current_job",
    "current_tenant",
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
