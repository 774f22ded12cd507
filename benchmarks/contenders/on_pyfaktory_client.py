import os
import sys
import time
from pathlib import Path

import tally
from pyfaktory import Client, Consumer, Job, Producer

STARTED = Path(os.environ["BENCH_RESULT"] + ".started")


def noop(number, text, flag):
    """Its jobs run in a pool of processes, so they go by their numbers and not by a count."""
    if number == tally.WARM_UP:
        STARTED.write_text(str(time.time()))
    elif number == tally.JOBS - 1:
        tally.report((tally.JOBS - tally.WARM_UP) / (time.time() - float(STARTED.read_text())))


if __name__ == "__main__":
    with Client(faktory_url=tally.URL, role="both") as client:
        if sys.argv[1] == "work":
            consumer = Consumer(client, concurrency=int(os.environ["BENCH_SLOTS"]))
            consumer.register("noop", noop)
            consumer.run()
        else:
            push = Producer(client).push
            tally.fill(single=tally.singly(lambda *args: push(Job(jobtype="noop", args=args))))
