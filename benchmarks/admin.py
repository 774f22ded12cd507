"""Times the dashboard's pages, and how long any admin call holds Redis, on a large store."""

import http.client
import json
import random
import sys
import time
from contextlib import closing, suppress
from statistics import median

from benchmarks.rig import free_port, rig, wait_for
from fairkiq import App
from fairkiq.features.history import figures as history
from fairkiq.job.outcome import EncodedJob, Lane
from fairkiq.store.redis.client import RedisClient

TENANTS, KINDS, WORKERS = 10_000, 50, 100
ROUNDS = 5
PAGES = [
    "/",
    "/?range=24h",
    "/queues",
    "/tenants",
    "/tenants?order=share&search=99",
    "/tenant?id=flood",
    *(f"/jobs?place={place}" for place in ("waiting", "running", "scheduled", "retrying", "dead")),
    "/jobs?place=waiting&tenant=tenant-9000",
    "/jobs?place=retrying&tenant=tenant-9000",
    "/jobs?place=waiting&error=nothing-has-this",
    "/confirm?place=retrying&action=retry",
    "/workers",
    "/history",
    "/cron",
    "/batches",
]


def payload(number, tenant, **more):
    job = {"class": f"job_{number % KINDS}", "args": [number, "a short string"], "retry": True}
    where = {"queue": f"queue-{number % 20}", "tenant_id": tenant, "jid": f"{number:024x}"}
    return json.dumps(job | where | {"enqueued_at": time.time()} | more).encode()


def fill(bench, app):
    """A million jobs: 300,000 of one tenant, and the rest spread over 10,000."""
    redis, push, now = bench.redis, app.store.get().producer.push, time.time()
    for first in range(0, 700_000, 1000):
        numbers = range(first, first + 1000)
        tenants = [f"tenant-{n // 40}" if n < 400_000 else "flood" for n in numbers]
        lanes = [
            Lane(f"queue-{n // 40 % 20 * (n < 400_000)}", 0, t)
            for n, t in zip(numbers, tenants, strict=True)
        ]
        push(
            [
                EncodedJob("", "", payload(n, lane.tenant), lane)
                for n, lane in zip(numbers, lanes, strict=True)
            ]
        )
    client = app.store.feature(RedisClient)
    failure = {
        "error_class": "TimeoutError",
        "error_message": "No answer in 30 s",
        "retry_count": 3,
    }
    for key, start, stop in (("schedule", 700, 850), ("retry", 850, 990), ("dead", 990, 1000)):
        more = {} if key == "schedule" else failure
        for first in range(start * 1000, stop * 1000, 1000):
            numbers = range(first, first + 1000)
            jobs = {payload(n, f"tenant-{n % TENANTS}", **more): now + n for n in numbers}
            redis.zadd(key, jobs)
            lanes = [f"tenant-{n % TENANTS}|queue-{n % 20}|0" for n in numbers]
            client.run(client.scripts.migrate_jobs.request(*jobs, set=key, lanes=lanes))

    for worker in range(WORKERS):
        identity, info = (
            f"host-{worker}:1:0",
            {"concurrency": 10, "labels": ["fairkiq"], "queues": ["queue-0"]},
        )
        redis.sadd("processes", identity)
        redis.hset(identity, mapping={"info": json.dumps(info), "beat": now})
        claims = {n: f"{now} 1 tenant-{n}|queue-0|0\n".encode() + payload(n, "") for n in range(10)}
        redis.hset(f"fairkiq:claims:{identity}", mapping=claims)
    lengths = history.bands("r", [random.lognormvariate(-3, 1) for _ in range(500)])
    figures = json.dumps({"n": 500, "f": 5, "ms": 40_000, **lengths})
    for minute in range(int(now // 60) - 1440, int(now // 60) + 10):
        names = ["", *(f"job_{kind}" for kind in range(KINDS))]
        redis.hset(f"fairkiq:minute:{minute}", mapping=dict.fromkeys(names, figures))
        if minute > now // 60 - 2:
            for figure in ("usage", "failing"):
                redis.zadd(f"fairkiq:{figure}:{minute}", {f"tenant-{n}": n for n in range(1000)})
    for tenant in range(TENANTS):
        app.admin.cron.add(f"report {tenant}", "@yearly", app.remote("report").bind(tenant))
        if tenant % 10 == 0:
            app.admin.tenant(f"tenant-{tenant}").configure(weight=2)
    member = app.job(name="member")(print).using(delay=3600)
    for _ in range(1000):
        with app.batch():
            member.enqueue()


def timed(bench, action):
    """How long it took, and the longest that any one command held Redis."""
    bench.redis.slowlog_reset()
    started = time.perf_counter()
    action()
    elapsed = time.perf_counter() - started
    return elapsed * 1000, max(
        (entry["duration"] for entry in bench.redis.slowlog_get(10_000)), default=0
    ) / 1000


def get(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as web:
        web.request("GET", path)
        response = web.getresponse()
        assert response.status == 200, response.read()
        return response.read()


def main():
    with rig() as bench, closing(App(url=bench.url, jobs=[])) as app:
        fill(bench, app)
        bench.redis.config_set("slowlog-log-slower-than", 100)
        bench.redis.config_set("slowlog-max-len", 10_000)
        print(f"{bench.describe()}. Medians of {ROUNDS}.\n")
        time_pages(bench)
        time_changes(bench, app.admin)


def time_pages(bench):
    port = free_port()

    def answers():
        with suppress(OSError):
            return get(port, "/workers")

    def fresh(path):
        bench.redis.delete("fairkiq:survey")
        return timed(bench, lambda: get(port, path))

    print("| Page | Renders in | With a fresh count | Longest Redis call |\n|---|--:|--:|--:|")
    with bench.running(
        [sys.executable, "-m", "fairkiq", "web", "--url", bench.url, "--port", str(port)]
    ):
        wait_for(answers, "the dashboard")
        job = f"/job?place=dead&jid={995_000:024x}"
        for path in [*PAGES, job]:
            cold = [fresh(path) for _ in range(ROUNDS)]
            get(port, "/")
            warm = [timed(bench, lambda path=path: get(port, path)) for _ in range(ROUNDS)]
            longest = max(held for _, held in cold + warm)
            times = " | ".join(f"{median(ms for ms, _ in runs):.0f} ms" for runs in (warm, cold))
            print(f"| `{path.replace(job, '/job')}` | {times} | {longest:.1f} ms |")


def time_changes(bench, admin):
    middle = admin.jobs("waiting", tenant="flood", jid=f"{550_000:024x}")
    changes = {
        "Find one job in the middle of 300,000, and change its priority": lambda: (
            middle.set_priority(5)
        ),
        "Retry one tenant's 14 of 140,000": admin.jobs("retrying", tenant="tenant-77").retry,
        "Retry 10,000 dead jobs": admin.jobs("dead").retry,
        "Delete one kind of job, 6,000 of those 300,000": admin.jobs(
            "waiting", tenant="flood", job="job_7"
        ).delete,
        "Purge that tenant": admin.tenant("flood").purge,
        "The doctor": admin.doctor,
    }
    print("\n| Call | Takes | Longest Redis call |\n|---|--:|--:|")
    for label, action in changes.items():
        elapsed, longest = timed(bench, action)
        print(f"| {label} | {elapsed / 1000:.2f} s | {longest:.1f} ms |")


if __name__ == "__main__":
    main()
