import os
import sys

import faktory
import tally


def noop(number, text, flag):
    tally.count()


if sys.argv[1] == "work":
    slots = int(os.environ["BENCH_SLOTS"])
    worker = faktory.Worker(faktory=tally.URL, concurrency=slots, use_threads=True)
    worker.register("noop", noop)
    worker.run()
else:
    with faktory.connection(tally.URL) as client:
        tally.fill(single=tally.singly(lambda *args: client.queue("noop", args=args)))
