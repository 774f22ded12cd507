"""The `fairkiq` logger. Where its records go is the app's choice."""

import logging
from typing import Any

from fairkiq.job.context import current_job
from fairkiq.job.util.text import printable


class _Logger(logging.LoggerAdapter[logging.Logger]):
    names_the_job = True
    """False under our own formats, which do so for every logger."""

    def isEnabledFor(self, level: int) -> bool:
        # By default dictConfig disables every logger that it is not told of, and would hide
        # each failure. Setting a level is the way to quiet this one.
        self.logger.disabled = False
        return self.logger.isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, kwargs


def job_fields() -> dict[str, str]:
    if (job := current_job()) is None:
        return {}
    fields = {"job": job.name, "jid": job.jid}
    return fields if job.tenant is None else {**fields, "tenant": job.tenant}


def _complete(record: logging.LogRecord) -> bool:
    """Put all that we know where any formatter will show it."""
    record.stack_info = vars(record).pop("stack", None) or record.stack_info
    if log.names_the_job and isinstance(record.args, tuple) and (fields := job_fields()):
        context = " ".join(f"{name}={value}" for name, value in fields.items())
        record.msg, record.args = f"{record.msg} (%s)", (*record.args, printable(context))
        record.names_job = True
    return True


log = _Logger(logging.getLogger("fairkiq"))
log.logger.addFilter(_complete)
