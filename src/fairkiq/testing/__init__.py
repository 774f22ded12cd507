"""Test the code that enqueues jobs, and the jobs, with no store or with a private one."""

from fairkiq.testing.jobs import Jobs
from fairkiq.testing.live import Live, live
from fairkiq.testing.modes import fake, inline

__all__ = ["Jobs", "Live", "fake", "inline", "live"]
