"""Shared by the Python contenders: jobs count themselves, and time all but the first tenth."""

import asyncio
import itertools
import os
import random
import statistics
import sys
import time

URL = os.environ["BENCH_URL"]
JOBS = int(os.environ["BENCH_JOBS"])
WARM_UP = JOBS // 10
WAIT = float(os.environ.get("BENCH_WAIT", 0))
"""Seconds that each job takes."""
PAUSE = float(os.environ.get("BENCH_PAUSE", 0))
"""With one, jobs come about that far apart, each with its time in place of its number."""
TEXT = "x" * int(os.environ.get("BENCH_BYTES", 0)) or "a short string"

_counter = itertools.count(1)
_started = 0.0
_lags = []


def count(number=None):
    global _started
    done = next(_counter)
    if done == WARM_UP:
        _started = time.perf_counter()
    elif done == JOBS:
        report((JOBS - WARM_UP) / (time.perf_counter() - _started))


def note_lag(sent_at):
    """Reports the p50, the p99 and the worst, in ms."""
    _lags.append((time.monotonic_ns() - sent_at) / 1e6)
    if len(_lags) == JOBS:
        cuts = statistics.quantiles(_lags[WARM_UP:], n=100, method="inclusive")
        report(cuts[49], cuts[98], max(_lags[WARM_UP:]))


def wait_and_count(number):
    time.sleep(WAIT)
    count()


work = note_lag if PAUSE else wait_and_count if WAIT else count


def report(*figures):
    with open(os.environ["BENCH_RESULT"], "w") as result:
        print(*figures, file=result)


def fill(**ways):
    """Enqueue the jobs in the way that the command line names, and report that rate."""
    numbers = _paced() if PAUSE else itertools.chain.from_iterable(_warm_up_and_rest())
    ways[sys.argv[1]]((number, TEXT, True) for number in numbers)
    if not PAUSE:
        report((JOBS - WARM_UP) / (time.perf_counter() - _started))


def _warm_up_and_rest():
    global _started
    yield range(WARM_UP)
    _started = time.perf_counter()
    yield range(WARM_UP, JOBS)


def _paced():
    for _ in range(JOBS):
        time.sleep(PAUSE * random.uniform(0.4, 1.6))
        yield time.monotonic_ns()


def singly(enqueue):
    def enqueue_each(calls):
        for args in calls:
            enqueue(*args)

    return enqueue_each


async def from_tasks(count, aenqueue, calls):
    async def enqueue_some():
        for args in calls:
            await aenqueue(*args)

    await asyncio.gather(*(enqueue_some() for _ in range(count)))
