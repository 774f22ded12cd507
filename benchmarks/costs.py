"""What fairkiq costs by itself: in Redis, in memory, at start-up, and with large payloads."""

import argparse
import subprocess
import time
from statistics import median

import psutil

from benchmarks import peers
from benchmarks.compare import print_row
from benchmarks.rig import START_UP, rig, wait_for
from fairkiq import App, testing

WHO = peers.fairkiq("def", 50)


def in_redis(bench):
    bench.redis.flushall()
    empty = bench.redis.info("memory")["used_memory"]

    def cpu_for(action, *args):
        before = bench.cpu()
        action(WHO, *args)
        return (bench.cpu() - before) / WHO.jobs * 1e6

    yield "Redis CPU to enqueue a job in bulk", cpu_for(bench.fill), "µs"
    yield "The waiting job", (bench.redis.info("memory")["used_memory"] - empty) / WHO.jobs, "bytes"
    yield "Redis CPU to claim and finish it, at 50 slots", cpu_for(bench.drain), "µs"
    yield "Redis CPU to enqueue a job by itself", cpu_for(bench.fill, "single"), "µs"


def idle(bench):
    bench.redis.flushall()
    work = [peers.fairkiq_as_installed(), *peers.fairkiq("def", 10).work[1:]]
    with bench.running(work, BENCH_JOBS=1) as supervisor:
        time.sleep(START_UP)
        processes = [parent := psutil.Process(supervisor.pid), *parent.children()]

        def used():
            return bench.cpu(), sum(sum(one.cpu_times()[:2]) for one in processes)

        before = used()
        time.sleep(10)
        for what, then, now in zip(("Redis", "the worker"), before, used(), strict=True):
            yield f"An idle worker's CPU in {what}", (now - then) * 10, "% of a core"
        memory = [one.memory_full_info() for one in processes]
        yield "Its memory with its supervisor's", sum(one.pss for one in memory) / 1e6, "MB"
        yield "The same, with shared pages counted twice", sum(m.rss for m in memory) / 1e6, "MB"


def delays(bench):
    lags = bench.lags(peers.fairkiq("def", 10), "delayed", jobs=150, pause=0.1)
    for which, lag in zip(("p50", "p99", "worst"), lags, strict=True):
        yield f"From a delayed job's time to its start, {which}", lag, "ms"
    due = time.time() + 5
    bench.fill(WHO, "scheduled", BENCH_JOBS=100_000, BENCH_AT=due)
    with bench.running(WHO.work, BENCH_JOBS=100_000):
        wait_for(lambda: not bench.redis.exists("schedule"), "the schedule", every=0.01)
        yield "Until 100,000 jobs that are due at once are queued", time.time() - due, "s"


def start_up(bench):
    python = peers.fairkiq_as_installed()

    def seconds(*args):
        started = time.perf_counter()
        subprocess.run([python, *args], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    def beyond_python(*args):
        return median(seconds(*args) - seconds("-c", "pass") for _ in range(7)) * 1000

    yield "`from fairkiq import App`", beyond_python("-c", "from fairkiq import App"), "ms"
    yield "`fairkiq --help`", beyond_python("-m", "fairkiq", "--help"), "ms"
    yield "`fairkiq stats`", beyond_python("-m", "fairkiq", "stats", "--url", bench.url), "ms"


def payloads(bench):
    for name, size, jobs in (
        ("100 B", 100, 200_000),
        ("10 kB", 10**4, 50_000),
        ("1 MB", 10**6, 800),
    ):
        env = {"BENCH_BYTES": size, "BENCH_JOBS": jobs}
        few = env | {"BENCH_JOBS": min(jobs, 20_000)}
        yield f"{name}, `enqueue`", bench.fill(WHO, "single", **few), "jobs/s"
        yield f"{name}, `enqueue_many`", bench.fill(WHO, **env), "jobs/s"
        yield f"{name}, drain with 50 slots", bench.drain(WHO, **env), "jobs/s"


def testing_kit(bench):
    app = App(jobs=[])
    job = app.job(name="noop")(lambda number: None)

    def microseconds(action, times):
        started = time.perf_counter()
        for number in range(times):
            action(number)
        return (time.perf_counter() - started) / times * 1e6

    def one_test(number):
        with testing.fake(app) as jobs:
            job.enqueue(number)
            jobs.assert_enqueued(job.bind(number))
            jobs.drain()

    yield "A test that enqueues, asserts and drains under `fake`", microseconds(one_test, 500), "µs"
    with testing.fake(app) as jobs:
        yield "`fake`: an enqueue, of 20,000", microseconds(job.enqueue, 20_000), "µs"
        yield (
            "`fake`: draining one of those",
            microseconds(lambda _: jobs.drain(), 1) / 20_000,
            "µs",
        )
    with testing.inline(app):
        yield "`inline`: an enqueue and its run", microseconds(job.enqueue, 20_000), "µs"


CASES = {one.__name__: one for one in (in_redis, idle, delays, start_up, payloads, testing_kit)}


def print_medians(bench, cases, rounds):
    print("| What | Figure |\n|---|--:|")
    for case in cases:
        for same in zip(*[list(case(bench)) for _ in range(rounds)], strict=True):
            figure, (what, _, unit) = median(row[1] for row in same), same[0]
            print_row(what, f"{figure:,.0f} {unit}" if figure >= 100 else f"{figure:.3g} {unit}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    with rig() as bench:
        print(f"{bench.describe()}. Medians of {options.rounds} rounds.\n")
        print_medians(bench, [CASES[name] for name in options.only], options.rounds)


if __name__ == "__main__":
    main()
