"""1,000 tenants, a policy, 3 priorities, 20 queues, typed arguments, middleware and failures."""

import random
import time
from contextvars import ContextVar
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import tally

from fairkiq import App

app = App(url=tally.URL)
locale = ContextVar("locale")
busy = 0.0


@app.tenant_policy
def policy(request):
    return request.tenant != "suspended"


@app.client_middleware.add
def send_locale(job):
    job.custom["locale"] = "de"
    yield


@app.worker_middleware.add
def restore_locale(job):
    locale.set(job.custom["locale"])
    yield


@app.worker_middleware.add
def stopwatch(job):
    global busy
    started = time.perf_counter()
    try:
        yield
    finally:
        busy += time.perf_counter() - started


def bill(number: int, order: UUID, total: Decimal, at: datetime):
    tally.count()
    if number % 100 == 0:
        raise ConnectionError("The bank is away.")


JOBS = [app.job(name=f"bill{n}", queue=f"queue{n}", backoff=3600)(bill) for n in range(20)]


def call(number):
    job = random.choice(JOBS).using(tenant=random.randrange(1000), priority=random.randrange(3))
    return job.bind(number, UUID(int=number), Decimal("19.99"), datetime.now(UTC))


if __name__ == "__main__":
    tally.fill(bulk=lambda calls: app.enqueue_many(call(number) for number, *_ in calls))
