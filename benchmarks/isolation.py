"""What one tenant, A, can do to the store and to its neighbour B. Each case yields table rows."""

import json
import time
from statistics import median

from benchmarks.rig import wait_for
from fairkiq import Denied


def due_at_once(bench):
    due = time.time() + 10
    bench.fill(bench.nap.using(tenant="A", at=due), 200_000, 0)
    bench.timed_nap.using(tenant="B", at=due + 0.001).enqueue("B", 0)
    with bench.worker():
        assert time.time() < due
        bench.redis.slowlog_reset()
        [[_, started, _]] = wait_for(bench.results, "B's job")
        wait_for(lambda: not bench.app.admin.totals().scheduled, "A's jobs")
        late = (float(started) - due) * 1000
        yield (
            "A has 200,000 jobs due at one moment, and B one just after",
            (f"B starts {late:.0f} ms late. {longest_call(bench)}"),
        )


def deaths(bench):
    fail, admin = bench.nap.using(retry=0), bench.app.admin
    with bench.worker():
        for tenant, count in (("B", 1), ("A", 10_500)):
            bench.fill(fail.using(tenant=tenant), count, -1)
            wait_for(lambda: not (now := admin.totals()).waiting + now.running, "the deaths")
        a, b = (admin.jobs("dead", tenant=tenant).count() for tenant in "AB")
    yield "One of B's jobs dies, and then 10,500 of A's", f"{b} of B's and {a:,} of A's are kept"


def backlog(bench):
    a, job = bench.app.admin.tenant("A"), bench.nap.using(tenant="A")
    a.configure(max_backlog=10)
    stored = 0
    try:
        while stored < 1000:
            stored += job.using(delay=3600).enqueue(0).enqueued
    except Denied:
        pass
    yield "A has `max_backlog=10`, and enqueues with a delay", f"{stored} jobs are accepted"

    times = []
    for priorities in (1, 20_000):
        bench.redis.flushall()
        bench.app.enqueue_many(job.using(priority=n).bind(0) for n in range(priorities))
        a.configure(max_backlog=1_000_000)
        times.append(median(seconds(job.enqueue, 0) for _ in range(1000)) * 1e6)
    yield (
        "A has `max_backlog`, and jobs at 20,000 priorities",
        (f"An enqueue takes {times[1]:.0f} µs, and {times[0]:.0f} µs with one priority"),
    )


def large_jobs(bench):
    bench.redis.slowlog_reset()
    bench.fill(bench.noop.using(tenant="A"), 200, 0, "x" * 2_000_000, True)
    with bench.worker("-c", 30):
        wait_for(lambda: not bench.redis.keys("fairkiq:body:*"), "the jobs")
        yield "A enqueues jobs of 2 MB, and 30 slots claim them", longest_call(bench)


def cancels(bench):
    tracked = bench.app.job(name="tracked", track=600)(print).using(tenant="A", at=4e9)
    times = []
    for count in (400, 40_000):
        bench.redis.flushall()
        refs = [tracked.enqueue() for _ in range(count)]
        times.append(median(seconds(ref.cancel) for ref in refs[:: count // 200]) * 1e6)
    yield (
        "One tracked job is cancelled among 40,000 due at one time",
        (f"It takes {times[1]:.0f} µs, and {times[0]:.0f} µs among 400"),
    )


def migration(bench):
    job = {"class": "nap", "queue": "default", "args": [0], "retry": True}
    for first in range(0, 1_000_000, 1000):
        jobs = (
            job | {"jid": f"{n:024x}", "tenant_id": n % 10_000} for n in range(first, first + 1000)
        )
        bench.redis.zadd("schedule", {json.dumps(one): 4e9 + first for one in jobs})
    bench.redis.set("fairkiq:format", 1)
    bench.redis.slowlog_reset()
    with bench.worker():
        took = seconds(wait_for, lambda: bench.redis.sismember("fairkiq:migration", "*"), "it")
        moved = bench.redis.zcard("fairkiq:set:schedule")
        yield (
            f"{moved:,} scheduled jobs of 10,000 tenants migrate from format 1",
            (f"It takes {took:.0f} s. {longest_call(bench)}"),
        )


def seconds(action, *args):
    started = time.perf_counter()
    action(*args)
    return time.perf_counter() - started


def longest_call(bench):
    longest = max((entry["duration"] for entry in bench.redis.slowlog_get(100_000)), default=0)
    return f"The longest call to Redis takes {longest / 1000:.1f} ms"


def measure(bench):
    bench.redis.config_set("slowlog-log-slower-than", 200)
    bench.redis.config_set("slowlog-max-len", 100_000)
    print("| Case | Result |\n|---|---|")
    for case in (due_at_once, deaths, backlog, large_jobs, cancels, migration):
        bench.redis.flushall()
        for row in case(bench):
            print(f"| {' | '.join(row)} |", flush=True)
    bench.redis.flushall()
    bench.redis.config_set("slowlog-log-slower-than", 10_000)
    bench.redis.slowlog_reset()
