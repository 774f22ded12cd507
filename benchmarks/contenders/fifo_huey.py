"""A first-in, first-out peer: how long a job waits behind a backlog of 10 ms jobs."""

import time

import tally
from huey import RedisHuey

huey = RedisHuey("bench", url=tally.URL, results=False)
first_start = []


@huey.task()
def nap():
    first_start.append(time.time())
    time.sleep(0.01)


@huey.task()
def probe():
    # From the first job's start, so that the worker's start-up is left out.
    tally.report(time.time() - first_start[0])


if __name__ == "__main__":
    import fifo_huey  # huey names a task after its module

    for _ in range(tally.JOBS):
        fifo_huey.nap()
    fifo_huey.probe()
    tally.report(0)
