import asyncio
import os
import random
from contextlib import nullcontext

import tally

from fairkiq import App

FEATURE = os.environ.get("BENCH_FEATURE")
OPTIONS = {"unique": {"unique": True}, "track": {"track": 600}}

app = App(url=tally.URL, defaults=OPTIONS.get(FEATURE))


@app.job
def noop(number, text, flag):
    tally.work(number)


@app.job
async def async_noop(number, text, flag):
    if tally.WAIT:
        await asyncio.sleep(tally.WAIT)
        tally.count()
    else:
        tally.work(number)


@app.job(name="Noop", queue="default")
def from_ruby(number, text, flag):
    tally.work(number)


def in_bulk(job):
    return lambda calls: app.enqueue_many(job.bind(*args) for args in calls)


def concurrently(calls):
    import uvloop

    uvloop.run(tally.from_tasks(100, noop.aenqueue, calls))


def delay(sent_at, *args):
    seconds = random.uniform(0, 0.05)
    noop.using(delay=seconds).enqueue(sent_at + int(seconds * 1e9), *args)


if __name__ == "__main__":
    with app.batch() if FEATURE == "batch" else nullcontext():
        tally.fill(
            single=tally.singly(noop.enqueue),
            concurrent=concurrently,
            bulk=in_bulk(noop),
            bulk_async=in_bulk(async_noop),
            delayed=tally.singly(delay),
            scheduled=in_bulk(noop.using(at=float(os.environ.get("BENCH_AT", 1)))),
        )
