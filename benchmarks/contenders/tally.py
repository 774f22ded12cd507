"""Shared by the Python contenders: jobs count themselves, and time all but the first tenth."""

import itertools
import os
import sys
import time

URL = os.environ["BENCH_URL"]
JOBS = int(os.environ["BENCH_JOBS"])
WARM_UP = JOBS // 10

_counter = itertools.count(1)
_started = 0.0


def count():
    global _started
    done = next(_counter)
    if done == WARM_UP:
        _started = time.perf_counter()
    elif done == JOBS:
        report((JOBS - WARM_UP) / (time.perf_counter() - _started))


def report(rate):
    with open(os.environ["BENCH_RESULT"], "w") as result:
        result.write(f"{rate}\n")


def fill(**ways):
    """Enqueue the jobs in the way that the command line names, and report that rate."""
    started = time.perf_counter()
    ways[sys.argv[1]]((number, "a short string", True) for number in range(JOBS))
    report(JOBS / (time.perf_counter() - started))


def singly(enqueue):
    def enqueue_each(calls):
        for args in calls:
            enqueue(*args)

    return enqueue_each
