"""The tenant policy's counters."""

from msgspec import Struct


class PolicyStats(Struct):
    cache_hits: int = 0
    """Decisions that took no call of their own."""
    cache_misses: int = 0
    """Decisions for which the policy was called."""
    allowed: int = 0
    denied: int = 0
    completed: int = 0
    """Allowed runs that succeeded."""
    errors: int = 0
    """Allowed runs that failed."""
    retried: int = 0
    """Those of the errors that will be retried."""
    bypassed: int = 0
    """Jobs with no tenant."""
