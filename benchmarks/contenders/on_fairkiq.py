import os
from contextlib import nullcontext

import tally

from fairkiq import App

FEATURE = os.environ.get("BENCH_FEATURE")
OPTIONS = {"unique": {"unique": True}, "track": {"track": 600}}

app = App(url=tally.URL, defaults=OPTIONS.get(FEATURE))


@app.job
def noop(number, text, flag):
    tally.count()


@app.job
async def async_noop(number, text, flag):
    tally.count()


if __name__ == "__main__":
    with app.batch() if FEATURE == "batch" else nullcontext():
        tally.fill(
            single=tally.singly(noop.enqueue),
            bulk=lambda calls: app.enqueue_many(noop.bind(*args) for args in calls),
            bulk_async=lambda calls: app.enqueue_many(async_noop.bind(*args) for args in calls),
        )
