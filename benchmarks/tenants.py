"""Measures what tenants get: latency beside a flood, shares of time, and what it all costs."""

import argparse
import json
import random
import sys
import time
from collections import Counter
from contextlib import contextmanager
from statistics import median, quantiles

import psutil

from benchmarks import isolation, peers, policy_cache
from benchmarks.rig import rig, wait_for
from fairkiq import App, Limit

BACKLOGS = (100, 1_000, 10_000, 100_000)
PROBES = 300
ROUNDS = 3


class Bench:
    def __init__(self, rig):
        self.rig, self.redis = rig, rig.redis
        self.app = App(url=rig.url, defaults={"queue": "default"})
        for name in ("noop", "nap", "probe", "timed_nap", "count_blocks"):
            setattr(self, name, self.app.job(name=name)(lambda *args: None))

    def fill(self, job, count, *args):
        self.app.enqueue_many(job.bind(*args) for _ in range(count))

    def fill_noops(self, tenants):
        self.app.enqueue_many(
            self.noop.using(tenant=tenant).bind(number, "a short string", True)
            for number, tenant in enumerate(tenants)
        )

    def command(self, *flags):
        return [sys.executable, "-m", "fairkiq", "worker", "tenant_jobs", *map(str, flags)]

    @contextmanager
    def worker(self, *flags, **env):
        with self.rig.running(self.command(*flags), BENCH_JOBS=0, **env) as process:
            wait_for(lambda: self.redis.scard("processes"), "the worker")
            yield psutil.Process(process.pid)
        self.redis.flushall()

    def share_of(self, who, *flags):
        """Of the time that `timed_nap` jobs take in a worker's first 10 seconds."""
        with self.worker(*flags):
            start = time.time()
            time.sleep(10.5)
        used = Counter()
        for name, began, ended in self.results():
            used[name] += max(0, min(float(ended), start + 10) - max(float(began), start))
        return used[who] / used.total()

    def results(self):
        return [line.split() for line in self.rig.result.read_text().split("\n")[:-1]]


def latency(bench, chart):
    """How long tenant B's one job waits behind tenant A's 10 ms jobs, with 10 slots."""

    def from_python(count):
        bench.fill(bench.nap.using(tenant="A"), count, 0.01)

    def from_ruby(count):
        job = {"class": "nap", "queue": "default", "args": [0.01], "tenant_id": "A"}
        payloads = [json.dumps({**job, "jid": random.randbytes(12).hex()}) for _ in range(count)]
        bench.redis.lpush("queue:default", *payloads)
        wait_for(lambda: not bench.redis.exists("queue:default"), "the staging", every=0.002)

    def percentiles(backlog, push):
        with bench.worker():
            for done in range(1, PROBES + 1):
                if (short := backlog - bench.app.admin.tenant("A").status().waiting) > 0:
                    push(short + backlog // 100)
                time.sleep(random.uniform(0, 0.01))
                bench.probe.using(tenant="B").enqueue()
                wait_for(lambda done=done: len(bench.results()) == done, "B's job", every=0.002)
        cuts = quantiles((float(line[0]) for line in bench.results()), n=100)
        return cuts[49], cuts[98]

    huey = peers.huey()
    ours, theirs = [], []
    print(f"| A's backlog | fairkiq p50 | fairkiq p99 | {huey.name}, first in first out |")
    print("|--:|--:|--:|--:|")
    for backlog in BACKLOGS:
        p50, p99 = percentiles(backlog, from_python)
        python = huey.fill[0]
        bench.rig.measure([python, "fifo_huey.py"], BENCH_JOBS=backlog)
        work = [python, "-m", "huey.bin.huey_consumer", "fifo_huey.huey", "-w", "10", "-q", "-n"]
        ours.append(p99)
        theirs.append(bench.rig.measure(work, BENCH_JOBS=backlog))
        print(f"| {backlog:,} | {p50 * 1e3:.1f} ms | {p99 * 1e3:.1f} ms | {theirs[-1]:.1f} s |")
    p50, p99 = percentiles(BACKLOGS[-1], from_ruby)
    print(f"| {BACKLOGS[-1]:,}, as Ruby pushes them | {p50 * 1e3:.1f} ms | {p99 * 1e3:.1f} ms | |")
    if chart:
        from benchmarks.chart import draw

        draw(chart, BACKLOGS, {f"{huey.name}, first in first out": theirs, "fairkiq, p99": ours})


def shares(bench):
    """The share of worker time that 200 ms jobs get beside 10 ms jobs, over 10 seconds."""

    def share(processes, slots, weight, between):
        flags = ["-p", processes, "-c", slots]
        if between == "tenants":
            bench.app.admin.tenant("slow").configure(weight=weight)
        else:
            flags += ["-q", f"slow,{weight}", "-q", "quick"]
        for who, seconds in (("slow", 0.2), ("quick", 0.01)):
            job = bench.timed_nap.using(**{between.removesuffix("s"): who})
            bench.fill(job, int(15 * processes * slots / seconds), who, seconds)
        return bench.share_of("slow", *flags)

    print(
        "| Between | Processes | Slots in each | At weights 1:1 | At 3:1 |\n|---|--:|--:|--:|--:|"
    )
    for between, processes, slots in [
        ("tenants", 1, 1),
        ("tenants", 1, 10),
        ("tenants", 1, 200),
        ("tenants", 4, 5),
        ("queues", 1, 10),
    ]:
        even, weighted = (share(processes, slots, weight, between) for weight in (1, 3))
        print(f"| {between} | {processes} | {slots} | {even:.1%} | {weighted:.1%} |")


def across_queues(bench):
    """Shares of 10 slots over 10 seconds, where A has 50 ms jobs in three queues and B in one."""
    print("| B's weight | B's share | By the rules |\n|--:|--:|--:|")
    for weight in (1, 5):
        bench.app.admin.tenant("B").configure(weight=weight)
        for who, queue in zip("AAAB", "abcd", strict=True):
            bench.fill(bench.timed_nap.using(tenant=who, queue=queue), 3000, who, 0.05)
        share = bench.share_of("B", *(flag for queue in "abcd" for flag in ("-q", queue)))
        print(f"| {weight} | {share:.1%} | {weight / (weight + 1):.1%} |")


def newcomer(bench):
    """How long B's job waits on 10 slots, beside a backlog of A's ten-minute jobs."""

    def wait_for_probes(count):
        bench.probe.using(tenant="B").enqueue()
        wait_for(lambda: len(bench.results()) == count, "B's job", every=0.002)

    with bench.worker():
        wait_for_probes(1)  # so that more than one tenant has had jobs
        bench.fill(bench.nap.using(tenant="A"), 1000, 600)
        for count in range(2, PROBES + 2):
            time.sleep(random.uniform(0.005, 0.02))
            wait_for_probes(count)
    cuts = quantiles((float(line[0]) for line in bench.results()[1:]), n=100)
    print(f"| p50 | p99 |\n|--:|--:|\n| {cuts[49] * 1e3:.1f} ms | {cuts[98] * 1e3:.1f} ms |")


def store(bench):
    """What tenant A can do to the store, and so to its neighbour B."""
    isolation.measure(bench)


def scale(bench):
    """No-op jobs on 50 slots, with every tenant and queue backlogged."""
    print("| Tenants | Queues | Jobs/s | Redis CPU for each job |\n|--:|--:|--:|--:|")
    for tenants, queues in (
        (100, 1),
        (100_000, 1),
        (100, 10),
        (100_000, 10),
        (100_000, 100),
        (100_000, 1000),
    ):
        bench.redis.flushall()
        calls = (
            bench.noop.using(tenant=n % tenants, queue=f"idle{n % tenants % queues}").bind(n, "", 1)
            for n in range(400_000)
        )
        bench.app.enqueue_many(calls)
        jobs, before = 100_000, bench.rig.cpu()
        env = {"BENCH_JOBS": jobs, "BENCH_IDLE_QUEUES": queues}
        rate = bench.rig.measure(bench.command("-c", 50), **env)
        cpu = bench.rig.cpu() - before
        ran = 400_000 - sum(queue.waiting for queue in bench.app.admin.queues(count=1000))
        print(f"| {tenants:,} | {queues:,} | {rate:,.0f} | {cpu / ran * 1e6:,.0f} µs |")
    bench.redis.flushall()


def drain(bench):
    """No-op `def` jobs a second, as the median of three rounds."""
    jobs = 300_000
    cases = {
        "No tenants, one queue": ([None] * jobs, {}),
        "10,000 tenants and a policy": (
            [number % 10_000 for number in range(jobs)],
            {"BENCH_POLICY_TTL": 60},
        ),
        "200 queues, one busy": ([None] * jobs, {"BENCH_IDLE_QUEUES": 199}),
    }

    def rate(slots, tenants, env):
        bench.redis.flushall()
        bench.fill_noops(tenants)
        return bench.rig.measure(bench.command("-c", slots), BENCH_JOBS=jobs, **env)

    columns = []
    for slots in (10, 50):
        rounds = [[rate(slots, *case) for case in cases.values()] for _ in range(ROUNDS)]
        rates = list(map(median, zip(*rounds, strict=True)))
        columns.append([f"{one:,.0f} ({one / rates[0]:.0%})" for one in rates])
    bench.redis.flushall()
    print("| Case | 10 slots | 50 slots |\n|---|--:|--:|")
    for row in zip(cases, *columns, strict=True):
        print(f"| {' | '.join(row)} |")


def cpu_seconds(bench, supervisor):
    info = bench.redis.info("cpu")
    ours = sum(sum(process.cpu_times()[:2]) for process in (supervisor, *supervisor.children()))
    return info["used_cpu_sys"] + info["used_cpu_user"], ours


def idle(bench):
    """What one worker with nothing that it may run costs, in shares of a core over 5 seconds."""
    tenant, queue = bench.app.admin.tenant("A"), bench.app.admin.queue("default")
    cases = {
        "No jobs": None,
        "50,000 behind a tenant's rate": lambda: tenant.configure(limit=Limit(rate="10/h")),
        "50,000 behind a queue's rate": lambda: queue.configure(limit=Limit(rate="10/h")),
        "50,000 of a paused tenant": tenant.pause,
        "50,000 in a paused queue": queue.pause,
    }
    print("| Waiting | Redis | Worker and supervisor |\n|---|--:|--:|")
    for name, block in cases.items():
        if block:
            block()
            bench.fill_noops(["A"] * 50_000)
        with bench.worker() as supervisor:
            time.sleep(1)

            before = cpu_seconds(bench, supervisor)
            time.sleep(5)
            after = cpu_seconds(bench, supervisor)
        used = [(end - start) / 5 for start, end in zip(before, after, strict=True)]
        print(f"| {name} | {used[0]:.2%} | {used[1]:.1%} |")


def growth(bench):
    """Memory after waves of 100,000 new tenants with one job each."""
    print("| Policy | Tenants | Redis keys | Redis memory | Worker's live blocks | Worker's RSS |")
    print("|---|--:|--:|--:|--:|--:|")
    for policy, env in (("None", {}), ("`ttl=2`", {"BENCH_POLICY_TTL": 2})):
        with bench.worker(**env) as supervisor:
            [worker] = supervisor.children()
            for wave in range(4):
                bench.fill_noops(f"{wave}-{number}" for number in range(100_000 if wave else 100))
                wait_for(lambda: not bench.redis.exists("fairkiq:lanes"), "the wave")
                time.sleep(3)
                bench.count_blocks.enqueue()
                [blocks] = wait_for(lambda wave=wave: bench.results()[wave:], "the count")[0]
                redis, ours = bench.redis.info()["used_memory"], worker.memory_info().rss
                print(
                    f"| {policy} | {wave * 100_000 + 100:,} | {bench.redis.dbsize()} "
                    f"| {redis / 1e6:.1f} MB | {int(blocks):,} | {ours / 1e6:.1f} MB |"
                )


def cache(bench):
    """One tenant, job and queue, under a policy that takes 35 microseconds."""
    policy_cache.measure(bench.rig)


def main():
    every = (latency, newcomer, shares, across_queues, store, scale, drain, idle, growth, cache)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--chart", help="a PNG file to draw the latencies in")
    options = parser.parse_args()
    with rig() as private:
        print(private.describe())
        bench = Bench(private)
        for name in options.only or parts:
            print(f"\n{parts[name].__doc__}\n", flush=True)
            parts[name](bench, *([options.chart] if name == "latency" else []))


if __name__ == "__main__":
    main()
