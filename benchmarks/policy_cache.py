"""What the policy's cache saves."""

from statistics import median
from time import perf_counter

from fairkiq import App
from fairkiq.job.outcome import EncodedJob, Lane

COUNT = 25_000


def slow_policy(request):
    end = perf_counter() + 35e-6
    while perf_counter() < end:
        pass
    return True


def microseconds_each(rig, work):
    def once():
        rig.redis.flushall()
        started = perf_counter()
        work()
        return (perf_counter() - started) / COUNT * 1e6

    return median(once() for _ in range(5))


def costs(rig, ttl):
    app = App(url=rig.url)
    job = app.job(name="noop")(lambda tenant_id: None)
    encoded_jobs = [EncodedJob("", "noop", b"", Lane("noop", tenant="acme"))] * COUNT
    deciding = 0.0
    if ttl is not None:
        app.tenant_policy(ttl=ttl)(slow_policy)
        deciding = microseconds_each(rig, lambda: app.policy.screen(encoded_jobs))
    single = microseconds_each(rig, lambda: [job.enqueue("acme") for _ in range(COUNT)])
    bulk = microseconds_each(rig, lambda: app.enqueue_many(map(job.bind, ["acme"] * COUNT)))
    app.close()
    return deciding, single, bulk


def measure(rig):
    print("| Policy | A decision | An `enqueue` | A job in `enqueue_many` |\n|---|--:|--:|--:|")
    for name, ttl in (("None", None), ("Cached", 60), ("Uncached, `ttl=0`", 0)):
        cells = (f"{cost:.2f} µs" if cost else "" for cost in costs(rig, ttl))
        print(f"| {name} | {' | '.join(cells)} |")
    rig.redis.flushall()
