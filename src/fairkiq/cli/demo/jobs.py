"""The demo's app. Each job appends what it saw to a ledger, a file that outlives any worker."""

import json
import os
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from fairkiq.app import App
from fairkiq.features.policy.request import PolicyRequest
from fairkiq.job.context import current_job, current_tenant
from fairkiq.job.job import Job

LEDGER = "FAIRKIQ_DEMO_LEDGER"

app = App("demo", jobs=[])
user: ContextVar[str | None] = ContextVar("user", default=None)


@app.client_middleware.add
def remember_user(job: Job) -> Iterator[None]:
    job.custom["user"] = user.get()
    yield


@app.worker_middleware.add
def restore_user(job: Job) -> Iterator[None]:
    user.set(job.custom["user"])
    note("started")
    yield
    note("finished", user=user.get(), tenant=current_tenant())


def suspension(tenant: str) -> Path:
    """A file that exists while the tenant is suspended. A real app would ask its database."""
    return Path(os.environ[LEDGER]).with_name(f"suspended-{tenant}")


@app.tenant_policy
def in_good_standing(request: PolicyRequest) -> bool:
    return not suspension(request.tenant).exists()


def note(event: str, **facts: Any) -> None:
    job = current_job()
    assert job
    entry = {"event": event, "jid": job.jid, "pid": os.getpid(), "time": time.time()}
    entry |= {"priority": job.priority, "attempt": job.attempt, **facts}
    with open(os.environ[LEDGER], "a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


@app.job
async def send_email() -> None:
    pass


@app.job(backoff=0.3)
def charge_card() -> None:
    if (job := current_job()) and job.attempt == 1:
        raise ConnectionError("the bank hung up")


@app.job
def resize_image(number: int) -> None:
    time.sleep(0.04)
