"""The campaign's app. Each run leaves one line in its process's own file, outside Redis."""

import asyncio
import functools
import os
import time
from contextlib import contextmanager

import msgspec

import fairkiq
from chaos.ledger import Run
from fairkiq import Limit

LARGE = "x" * 33_000  # so that it has a body
CAPS = {"capped": 6, "capped_tenant": 2, "key": 1}

app = fairkiq.App("chaos", jobs=[], defaults={"backoff": 0.05})


@functools.cache
def ledger():
    return os.open(f"{os.getpid()}.runs", os.O_WRONLY | os.O_CREAT | os.O_APPEND)


@contextmanager
def noted(*scopes, about=None):
    job, began, succeeded = fairkiq.current_job(), time.time(), False
    try:
        yield job
        succeeded = True
    finally:
        times = os.getpid(), began, time.time()
        run = Run(job.jid, job.attempt, succeeded, *times, scopes, job.batch, about)
        os.write(ledger(), msgspec.json.encode(run) + b"\n")


@app.job
def plain(number: int):
    with noted():
        pass


@app.job
async def plain_async(number: int):
    with noted():
        await asyncio.sleep(0)


@app.job
def slow(number: int):
    with noted():
        time.sleep(0.4)


@app.job(limit=Limit(CAPS["capped"], "5000/s"), tenant_limit=Limit(CAPS["capped_tenant"]))
def capped(number: int):
    with noted("capped", f"capped_tenant:{fairkiq.current_tenant()}"):
        time.sleep(0.01)


@app.job(unique=True)
def unique(key: int):
    with noted(f"key:{fairkiq.current_tenant()}:{key}"):
        time.sleep(0.002)


@app.job(track=600)
def flaky(number: int):
    with noted() as job:
        if job.attempt == 1:
            raise ConnectionError("on purpose")


@app.job
def large(text: str):
    with noted() as job:
        if job.attempt == 1 or text != LARGE:
            raise ConnectionError("on purpose")


@app.job(retry=1)
def doomed(number: int):
    with noted():
        raise ValueError("on purpose")


@app.job
def callback(event: str):
    with noted(about=event):
        pass


@app.job
def tick():
    with noted(about=int(fairkiq.current_job().tick.timestamp())):
        pass
