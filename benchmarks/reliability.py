"""How soon work goes on after each kind of fault, and whether size wears a worker down."""

import argparse
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import psutil

from benchmarks import peers
from benchmarks.costs import print_medians
from benchmarks.rig import START_UP, kill_all, rig, wait_for
from fairkiq import App

WORK = [sys.executable, "-m", "fairkiq", "worker", "stuck_jobs"]
MANY = 5_000_000


@contextmanager
def stuck_jobs(bench):
    """Gives a job that notes its start and never ends, and a wait for the n-th such start."""

    def started(count):
        wait_for(lambda: bench.result.read_text().count("\n") >= count, "a start", every=0.01)
        return float(bench.result.read_text().split()[count - 1])

    bench.redis.flushall()
    with closing(App(url=bench.url, jobs=[])) as app:
        yield app.remote("stuck", queue="stuck"), started


def killed_child(bench):
    with stuck_jobs(bench) as (job, started), bench.running(WORK) as supervisor:
        job.enqueue()
        started(1)
        killed_at = time.time()
        psutil.Process(supervisor.pid).children()[0].kill()
        yield "A killed process's job runs again, start-up included", started(2) - killed_at, "s"


def dead_host(bench):
    with stuck_jobs(bench) as (job, started), bench.running(WORK) as doomed:
        job.enqueue()
        started(1)
        with bench.running(WORK):  # which empties the file of starts
            time.sleep(START_UP)
            killed_at = time.time()
            kill_all(doomed)
            yield "A dead host's job runs again elsewhere", started(1) - killed_at, "s"


def outage(bench):
    with stuck_jobs(bench) as (job, started), bench.running(WORK):
        time.sleep(START_UP)
        job.using(delay=5).enqueue()
        bench.redis.save()
        bench.stop_redis()
        time.sleep(10)
        bench.start_redis()
        back_at = time.time()
        yield "Work resumes when Redis is back from 10 s away", started(1) - back_at, "s"
    (bench.folder / "dump.rdb").unlink()


def size(bench):
    few = replace(peers.fairkiq("def", 50), jobs=100_000)
    bench.fill(few)
    yield "Drain rate with a backlog of 100,000", bench.drain(few), "jobs/s"
    bench.fill(few, BENCH_JOBS=MANY + 2 * few.jobs)
    yield "With a backlog of 5,000,000", bench.drain(few), "jobs/s"

    lane = bench.redis.keys("fairkiq:lane:*")[0]
    total = bench.redis.llen(lane)
    with bench.running(few.work, BENCH_JOBS=total) as supervisor:
        wait_for(lambda: bench.redis.llen(lane) < total, "the worker")
        [child] = psutil.Process(supervisor.pid).children()
        for name, left in (("first", total - 10**6), (None, 10**6), ("fifth", 0)):
            peak = 0
            while bench.redis.llen(lane) > left:
                peak = max(peak, child.memory_info().rss)
                time.sleep(0.1)
            if name:
                yield f"A worker's peak memory in its {name} million jobs", peak / 1e6, "MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with rig() as bench:
        print(f"{bench.describe()}. Medians of {options.rounds} rounds.\n")
        print_medians(bench, (killed_child, dead_host, outage, size), options.rounds)


if __name__ == "__main__":
    main()
